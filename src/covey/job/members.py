"""An experiment's data, and the like members that `group` or `each` divides it into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from covey.errors import InputError, listing
from covey.job.places import at
from covey.job.schema import ExperimentKeys
from covey.job.tables.table import Table, read_table, table_from
from covey.problem.arrays import Indices

MOST_MEMBERS = 10_000
LABEL = "member"  # the column that names each row's member, where the members come from a list


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    rows: Indices  # of the whole table
    table: Table  # those rows, as the model gets them
    constants: Mapping[str, float] = field(default_factory=dict)
    held_out: bool = False


@dataclass(frozen=True, eq=False)
class Dataset:
    """An experiment that is not divided has one member, whose name and `label` are empty."""

    table: Table  # of all members
    members: tuple[Member, ...]
    label: str = ""  # the column that names them
    files: tuple[Path, ...] = ()  # those that a list names

    @cached_property
    def fitted(self) -> tuple[Member, ...]:
        return tuple(member for member in self.members if not member.held_out)

    def swapped(self) -> "Dataset":
        """With the held-out members in the place of the fitted ones."""
        return replace(self, members=tuple(replace(m, held_out=not m.held_out) for m in self.members))


@dataclass(frozen=True, eq=False)
class Joined(Table):
    """Several files, one after another."""

    parts: tuple[Table, ...] = ()

    def place(self, row: int) -> str:
        for part in self.parts:
            if row < part.rows:
                break
            row -= part.rows
        return part.place(row)


def _read(given: Any, folder: Path, name: str, columns: Any = None) -> Table:
    if isinstance(given, str | PathLike):
        return read_table(folder / given, columns)
    if not hasattr(given, "keys"):
        raise InputError("must be a file's name, or a table of named columns.")
    return table_from(given, name, columns)


def _filled(table: Table, column: str) -> list[str]:
    cells: list[str] = table.text(column).tolist()
    if "" in cells:
        raise InputError(
            f'{table.place(cells.index(""))}, column "{column}": is empty. Every row needs a value.'
        )
    return cells


def _require_few(count: int) -> None:
    if count > MOST_MEMBERS:
        raise InputError(f"gives {count:,} members. The limit is {MOST_MEMBERS:,}.")


def grouped(table: Table, column: str) -> Dataset:
    """A member for each value of a column, in the order of their first rows."""
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(_filled(table, column)):
        rows.setdefault(name, []).append(row)
    _require_few(len(rows))
    members = (Member(name, np.array(own), table.take(np.array(own))) for name, own in rows.items())
    return Dataset(table, tuple(members), column)


def _with_columns(table: Table, values: Mapping[str, Any]) -> Table:
    added = {name: np.full(table.rows, value) for name, value in values.items()}
    return replace(table, names=(*table.names, *added), columns=table.columns | added)


def _names(listed: Table, files: Sequence[str]) -> list[str]:
    """The `name` column, or else each file's name without its folder and ending, or else its whole path."""
    stems = [Path(file).stem for file in files]
    names = (
        _filled(listed, "name")
        if "name" in listed.names
        else stems
        if len(set(stems)) == len(stems)
        else files
    )
    for row, name in enumerate(names):
        if name in names[:row]:
            raise InputError(
                f'{listed.place(row)}: the member "{name}" is listed twice. A "name" column tells them apart.'
            )
    return list(names)


def _join(name: str, tables: Sequence[Table]) -> Table:
    """The columns that can be read in every file that has them."""
    columns = {}
    for column in dict.fromkeys(column for table in tables for column in table.names):
        found = [table.columns.get(column) for table in tables if column in table.names]
        kinds = {None if values is None else values.dtype.kind == "f" for values in found}
        if kinds in ({True}, {False}):
            empty = np.nan if True in kinds else ""
            columns[column] = np.concatenate([t.columns.get(column, np.full(t.rows, empty)) for t in tables])
    return Joined(name, sum(table.rows for table in tables), tuple(columns), columns, parts=tuple(tables))


def _listed(keys: ExperimentKeys, folder: Path, name: str) -> Dataset:
    """Files are relative to the list. Its numbers become constants, and its other text becomes columns."""
    listed = _read(keys.each, folder, f'the list of "{name}"')
    _require_few(listed.rows)
    files, others = (
        _filled(listed, "data"),
        [column for column in listed.names if column not in ("data", "name")],
    )
    folder = (folder / keys.each).parent if isinstance(keys.each, str | PathLike) else folder
    others = [column for column in others if any(listed.text(column))]
    numeric = [column for column in others if listed.column(column).dtype.kind == "f"]
    for column in numeric:
        if not (sound := np.isfinite(listed.columns[column])).all():
            raise InputError(
                f'{listed.place(int(sound.argmin()))}, column "{column}": needs a finite number.'
            )
    members, wholes, first = [], [], 0
    for row, (member, file) in enumerate(zip(_names(listed, files), files, strict=True)):
        with at(listed.place(row)):
            table = read_table(folder / file, keys.columns)
            for column in {LABEL, *others}.intersection(table.names):
                raise InputError(
                    f'{table.name} has a column "{column}", which the list gives too. Rename it.'
                )
            for column in keys.observe:
                table.numbers(column)
        constants = {column: float(listed.columns[column][row]) for column in numeric}
        table = _with_columns(table, {c: listed.columns[c][row] for c in others if c not in numeric})
        members.append(Member(member, first + np.arange(table.rows), table, constants))
        wholes.append(_with_columns(table, {**constants, LABEL: member}))
        first += table.rows
    return Dataset(_join(listed.name, wholes), tuple(members), LABEL, tuple(folder / file for file in files))


def _hold_out(dataset: Dataset, patterns: Sequence[str | int]) -> Dataset:
    if not dataset.label:
        raise InputError('leaves out members, so it needs "group" or "each".')
    held: set[str] = set()
    for pattern in map(str, patterns):
        names = [member.name for member in dataset.members]
        found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        stem = Path(pattern).stem if dataset.label == LABEL else ""  # a pattern for the files' names
        if not (found := found or [name for name in names if fnmatchcase(name, stem)]):
            raise InputError(f'"{pattern}" matches no member. They are {listing(names)}.')
        held.update(found)
    if len(held) == len(dataset.members):
        raise InputError("leaves out every member, so none is left to fit.")
    return replace(dataset, members=tuple(replace(m, held_out=m.name in held) for m in dataset.members))


def undivided(table: Table) -> Dataset:
    return Dataset(table, (Member("", np.arange(table.rows), table),))


def _labelled(dataset: Dataset, keys: ExperimentKeys, place: str) -> Dataset:
    """With the units of its files and of the job, which has the last word."""
    table, stated = dataset.table, dict[str, tuple[str, str]]()
    for part in table.parts if isinstance(table, Joined) else [table]:
        for column, unit in part.units.items():
            first, file = stated.setdefault(column, (unit, part.name))
            if first != unit and column not in keys.units:
                raise InputError(
                    f'{place}.each: "{column}" is in {first} in {file}, but in {unit} in {part.name}, and '
                    'nothing is converted. If these are the same unit, give it under "units".'
                )
    for column in (column for column in keys.units if column not in table.names):
        with at(f"{place}.units"):
            table.column(column)
    if keys.plot_against is not None:
        with at(f"{place}.plot_against"):
            if keys.plot_against in keys.observe:
                raise InputError(f'"{keys.plot_against}" is observed. Name an input.')
            used = np.any([~np.isnan(table.numbers(column)) for column in keys.observe], axis=0)
            for row in np.flatnonzero(used & ~np.isfinite(table.numbers(keys.plot_against))):
                raise InputError(
                    f'{table.place(int(row))}, column "{keys.plot_against}": must be a finite number.'
                )
    units = {column: unit for column, (unit, _) in stated.items()} | keys.units
    return replace(
        dataset, table=replace(table, units={column: unit for column, unit in units.items() if unit})
    )


def read_dataset(keys: ExperimentKeys, folder: Path, name: str, place: str) -> Dataset:
    if keys.each is not None:
        for key in sorted(keys.model_fields_set & {"data", "group"}):
            raise InputError(
                f'{place}.{key}: "each" lists the members and their data, so "{key}" has no place.'
            )
        with at(f"{place}.each"):
            dataset = _listed(keys, folder, name)
    elif keys.data is None:
        raise InputError(f'{place}: the key "data" is missing.')
    else:
        with at(f"{place}.data"):
            table = _read(keys.data, folder, f'the data of "{name}"', keys.columns)
        with at(f"{place}.group"):
            dataset = undivided(table) if keys.group is None else grouped(table, keys.group)
    dataset = _labelled(dataset, keys, place)
    with at(f"{place}.holdout"):
        return _hold_out(dataset, keys.holdout) if keys.holdout else dataset
