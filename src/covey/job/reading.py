"""Where an experiment finds its outputs among the files that a program writes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.functions import digest
from covey.job.program_keys import STDOUT, ListingKeys, ProgramKeys
from covey.job.tables.listing import Section, read_block, read_values
from covey.job.tables.table import Table, read_table, table_from
from covey.problem.arrays import Indices

STREAMS = {"stdout", "stderr"}


@dataclass(frozen=True)
class Reading:
    file: str
    columns: dict[str, str] | list[str] | None
    interpolate: str | None  # the column that is the abscissa of both the data and the result
    block: Section | None = None  # if the file is a listing, and not a table alone
    values: dict[str, str] | None = None  # the text before each single value

    @cached_property
    def name(self) -> str:
        """Of the table that is read. It begins the names of that table's outputs."""
        how = self.columns if self.block is None else (self.columns, *vars(self.block).values(), self.values)
        return self.file if how is None else f"{self.file}#{digest(repr(how).encode())[:6]}"

    def read(self, folder: Path) -> Table:
        path = folder / self.file
        if not path.is_file():
            stems = {each.stem for each in path.parent.glob("*") if each.suffix == path.suffix} - STREAMS
            hint = suggest(path.stem, stems).replace('"?', f'{path.suffix}"?')
            raise InputError(f'it wrote no "{self.file}".{hint}')
        if self.block is None:
            return read_table(path, self.columns)
        try:
            if self.values is not None:
                return read_values(path, self.file, self.block, list(self.values.items()))
            if isinstance(self.columns, dict):
                headed = read_block(path, self.file, self.block, None)
                return replace(table_from(headed.columns, self.file, self.columns), lines=headed.lines)
            return read_block(path, self.file, self.block, self.columns)
        except OSError as error:
            raise InputError(f'"{self.file}" cannot be read: {error.strerror}.') from None


def load_reading(keys: ProgramKeys, place: str, table: Table, observed: list[str]) -> Reading:
    if keys.result is None:
        raise InputError(
            f'{place}: "result" is missing. It names the table that the program writes; '
            f'if the program prints it, say result = "{STDOUT}".'
        )
    if keys.interpolate is not None:
        _check_abscissa(keys.interpolate, f"{place}.interpolate", table)
    if isinstance(keys.result, str):
        return Reading(keys.result, keys.result_columns, keys.interpolate)
    result = keys.result
    if sum(each is not None for each in (result.columns, result.values, keys.result_columns)) > 1:
        raise InputError(f'{place}.result: give only one of "columns", "values" and "result_columns".')
    columns = result.columns or keys.result_columns
    _check_listing(result, f"{place}.result")
    if names := result.values or (columns if isinstance(columns, list) else None):
        wide = any(name not in names for name in _names(keys.match))
        for name in [*(() if wide else observed), *filter(None, [keys.interpolate])]:
            if name not in names:
                raise InputError(
                    f'{place}.result: names {listing(names)}, but not "{name}".{suggest(name, names)}'
                )
    block = Section(result.after, result.until, result.occurrence)
    return Reading(result.file, columns, keys.interpolate, block, result.values)


def _check_listing(keys: ListingKeys, place: str) -> None:
    texts = {"after": keys.after, "until": keys.until}
    for key, text in (texts | {f"values.{name}": text for name, text in (keys.values or {}).items()}).items():
        if text is not None and (not text.strip() or "\n" in text):
            raise InputError(f"{place}.{key}: must be some text within one line of the listing.")
    if keys.occurrence != 1 and keys.after is None and keys.values is None:
        raise InputError(f'{place}.occurrence: counts the lines that hold "after", which is not given.')
    for name in (name for name in keys.columns or () if keys.columns and keys.columns.count(name) > 1):
        raise InputError(f'{place}.columns: names "{name}" twice.')


def _names(match: str | list[str] | None) -> tuple[str, ...]:
    return (match,) if isinstance(match, str) else tuple(dict.fromkeys(match or ()))


def load_match(
    keys: ProgramKeys, place: str, table: Table, observed: Mapping[str, Indices]
) -> tuple[str, ...] | None:
    """The columns by which rows are paired. None leaves that to the columns that both sides have."""
    for name in _names(keys.match):
        if name not in table.names:
            raise InputError(f'{place}.match: the data has no column "{name}".{suggest(name, table.names)}')
        if name in observed or name == keys.interpolate:
            role = "observed" if name in observed else 'the column of "interpolate"'
            raise InputError(f'{place}.match: "{name}" is {role}, so it cannot label the rows.')
        needed = np.concatenate(list(observed.values()))
        for row in needed[table.text(name)[needed] == ""][:1]:
            raise InputError(f'{place}.match: "{name}" has no value at {table.place(row)}.')
    return None if keys.match is None else _names(keys.match)


def _check_abscissa(name: str, place: str, table: Table) -> None:
    if name not in table.names:
        raise InputError(f'{place}: the data has no column "{name}".{suggest(name, table.names)}')
    try:
        empty = np.flatnonzero(~np.isfinite(table.numbers(name)))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if len(empty):
        raise InputError(f'{place}: "{name}" has no value at {table.place(empty[0])}.')
