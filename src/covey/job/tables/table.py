"""Tables of data, from files as people save them or from memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from covey.errors import InputError, listing, suggest
from covey.job.tables.cells import Fault, Kind, decimal_mark, first_fault, kind, read_column
from covey.job.tables.header import Header, heading_unit
from covey.job.tables.layout import Layout, find_layout
from covey.job.tables.source import Source, check_size, read_source
from covey.job.tables.split import SPACES
from covey.job.tables.typed import TypedFile, spelling
from covey.problem.arrays import Indices, Matrix, Vector

Columns = Mapping[str, str] | Sequence[str] | None
Column = NDArray[Any] | Fault


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length, which remember where each row came from.

    A spoilt column is in `names` but not in `columns`, and is refused only when something asks for it.
    """

    name: str
    rows: int
    names: tuple[str, ...]
    columns: dict[str, NDArray[Any]]  # read-only: floats with NaN for empty cells, or text
    lines: Indices | None = None  # of each row in its file
    faults: dict[str, Fault] = field(default_factory=dict)
    header_line: int | None = None  # known if there was more than one line to choose from
    typed: dict[str, NDArray[np.str_] | tuple[TypedFile, int]] = field(default_factory=dict)  # for `text`
    units: dict[str, str] = field(default_factory=dict)  # of the columns that state one

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __post_init__(self) -> None:
        for values in self.columns.values():
            values.flags.writeable = False

    def place(self, row: int) -> str:
        """Where a row (counted from 0) is, for messages."""
        return f"row {row + 1}" if self.lines is None else f"{self.name}, line {self.lines[row]}"

    def column(self, name: str) -> NDArray[Any]:
        """A column of numbers or of text."""
        if name in self.faults:
            raise self._refusal(name, self.faults[name])
        if name not in self.columns:
            raise _no_column(self.name, name, self.names, self.header_line)
        return self.columns[name]

    def numbers(self, name: str) -> Vector:
        """A column of numbers, with NaN for empty cells."""
        values = self.column(name)
        if values.dtype.kind != "f":
            raise self._refusal(name, first_fault(values.tolist()))
        return values

    def text(self, name: str) -> NDArray[np.str_]:
        """Any column as it was typed, so that the label 007 is not 7.0. Decimal marks become points."""
        values, typed = self.columns.get(name), self.typed.get(name)
        if isinstance(typed, tuple) and self.lines is not None:
            typed = typed[0].cells(typed[1], self.lines)
        if not isinstance(typed, np.ndarray):
            return spelling(self.column(name))
        return typed if values is None else spelling(values, typed)

    def take(self, rows: Indices) -> "Table":
        """These rows alone."""
        place = {int(row): i for i, row in enumerate(rows)} if self.faults else {}
        return replace(
            self,
            rows=len(rows),
            columns={name: values[rows] for name, values in self.columns.items()},
            lines=None if self.lines is None else self.lines[rows],
            faults={
                name: fault if fault.row is None else fault._replace(row=place.get(fault.row))
                for name, fault in self.faults.items()
            },
            typed={name: t if isinstance(t, tuple) else t[rows] for name, t in self.typed.items()},
        )

    def _refusal(self, name: str, fault: Fault) -> InputError:
        place = self.name if fault.row is None else self.place(fault.row)
        return InputError(f'{place}, column "{name}": {fault.cause}.')


def read_table(path: Path, columns: Columns = None) -> Table:
    """Read a text or .xlsx file. `columns` renames (new to old), or names those of a file with no header."""
    given = None if columns is None or isinstance(columns, Mapping) else list(columns)
    source = read_source(path)
    layout, found = _parse(source, given)
    header = layout.header.number if layout.header and layout.titled else None
    renames = columns if isinstance(columns, Mapping) else {}
    names = _names(layout, given)
    file = TypedFile.of(layout.rows, len(names), layout.header.text if layout.header else "")
    table = _table(source.name, len(layout.rows.lines), found, renames, file.numbers, header)
    table = _with_typed(table, [(name, (file, i)) for i, name in enumerate(names)], renames)
    return _with_units(table, names, layout.header, renames)


def read_matrix(path: Path) -> Matrix:
    """A file of numbers, which may have labels above the columns and before the rows."""
    source = read_source(path)
    layout, found = _parse(source, [])
    table = _table(source.name, len(layout.rows.lines), found, {}, np.array(layout.rows.numbers))
    if not found:
        raise InputError(f"{source.name} has no numbers.")
    labelled = "1" in table.columns and table.columns["1"].dtype.kind != "f" and len(found) > 1
    matrix = np.column_stack([table.numbers(name) for name in table.names[labelled:]])
    if len(matrix) > 1 and np.isnan(matrix[0, 0]) and np.array_equal(matrix[0, 1:], matrix[1:, 0]):
        return matrix[1:, 1:]  # the labels are numbers, as pandas writes them
    return matrix


def table_from(data: Mapping[str, ArrayLike] | Any, name: str, columns: Columns = None) -> Table:
    """Copy a mapping of columns, or a pandas DataFrame. A list of `columns` names them all, in order."""
    items = [(str(key), values) for key, values in data.items()]
    headings = [key for key, _ in items]
    if columns is not None and not isinstance(columns, Mapping):
        if len(columns) != len(items):
            raise InputError(f'{name} has {len(items)} columns, but "columns" names {len(columns)}.')
        items = [(new, values) for new, (_, values) in zip(columns, items, strict=True)]
    arrays = [(key, _as_array(values, f'{name}, column "{key}"')) for key, values in items]
    rows = len(arrays[0][1]) if arrays else 0
    for key, array in arrays:
        if len(array) != rows:
            raise InputError(
                f'{name}: column "{key}" has {len(array)} rows, but "{arrays[0][0]}" has {rows}.'
            )
    if not rows:
        raise InputError(f"{name} has no rows.")
    check_size(name, rows, len(arrays))
    found = [(key, _from_memory(array)) for key, array in arrays]
    renames = columns if isinstance(columns, Mapping) else {}
    typed = [
        (key, array.astype(str))
        for (key, array), (_, column) in zip(arrays, found, strict=True)
        if array.dtype.kind in "iuOU" and (isinstance(column, Fault) or column.dtype.kind == "f")
    ]
    table = _with_typed(_table(name, rows, found, renames), typed, renames)
    return _with_units(table, [key for key, _ in arrays], Header(0, "", headings), renames)


def _with_units(table: Table, names: list[str], header: Header | None, renames: Mapping[str, str]) -> Table:
    """From a row of units, or else from the headings, which `names` may have replaced."""
    stated = {name: heading_unit(name) for name in names}
    if header and len(header.names) == len(named := names[len(names) > len(header.names) and not names[0] :]):
        for cells in (map(heading_unit, header.names), header.units):
            stated |= {name: unit for name, unit in zip(named, cells, strict=False) if unit}
    units = {name: stated.get(renames.get(name, name), "") for name in table.names}
    return replace(table, units={name: unit for name, unit in units.items() if unit})


def _with_typed(table: Table, typed: list[tuple[str, Any]], renames: Mapping[str, str]) -> Table:
    by_old = dict(typed)
    olds = {name: renames.get(name, name) for name in table.names}
    single = {name for name in olds if name not in table.faults or table.faults[name].row is not None}
    return replace(
        table, typed={new: by_old[old] for new, old in olds.items() if old in by_old and new in single}
    )


def _as_array(values: Any, place: str) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.asanyarray(values)
    except ValueError:
        raise InputError(f"{place}: must have one value for each row.") from None
    if array.ndim != 1:
        raise InputError(f"{place}: must have one value for each row, but its shape is {array.shape}.")
    return array


def _from_memory(array: NDArray[Any]) -> Column:
    if array.dtype.kind in "fiub":
        return np.array(np.ma.filled(array.astype(float), np.nan) if hasattr(array, "mask") else array, float)
    items = array.astype(str).tolist() if array.dtype.kind in "MmS" else array.tolist()
    cells = [
        "" if item is None or (isinstance(item, float) and item != item) else str(item) for item in items
    ]
    return read_column([cell.strip() for cell in cells])


def _no_column(table: str, name: str, names: Sequence[str], header_line: int | None) -> InputError:
    with_unit = [other for other in names if other.startswith(name) and not other[len(name) :][:1].isalnum()]
    hint = f' Did you mean "{with_unit[0]}"?' if with_unit else suggest(name, names)
    where = f", from line {header_line}," if header_line else ""
    return InputError(f'{table} has no column "{name}". Its columns{where} are {listing(names)}.{hint}')


def _table(
    name: str,
    rows: int,
    found: list[tuple[str, Column]],
    renames: Mapping[str, str],
    lines: Indices | None = None,
    header_line: int | None = None,
) -> Table:
    for old in renames.values():
        if old not in dict(found):
            raise _no_column(name, old, list(dict(found)), header_line)
    named: dict[str, Column] = {}
    for old, column in found:
        for new in [new for new in renames if renames[new] == old] or [old]:
            named[new] = Fault(None, "more than one column has this name") if new in named else column
    faults = {key: column for key, column in named.items() if isinstance(column, Fault)}
    sound = {key: column for key, column in named.items() if not isinstance(column, Fault)}
    return Table(name, rows, tuple(named), sound, lines, faults, header_line)


def _parse(source: Source, given: list[str] | None) -> tuple[Layout, list[tuple[str, Column]]]:
    layout = find_layout(source, given)
    try:
        return layout, _named_columns(source, layout, given)
    except InputError as error:
        if layout.rows.delimiter != "\t" or source.sheet:
            raise
        try:  # runs of tabs may only be lining the columns up
            layout = find_layout(source, given, SPACES)
            return layout, _named_columns(source, layout, given)
        except InputError:
            raise error from None


def _named_columns(source: Source, layout: Layout, given: list[str] | None) -> list[tuple[str, Column]]:
    rows, names = layout.rows, _names(layout, given)
    values = rows.plain_numbers(len(names))
    if values is not None and all(names[1:]):
        return [(name, column) for name, column in zip(names, values, strict=True) if name]
    cells = rows.columns(len(names), layout.header.text if layout.header else "")
    for index in (i for i, name in enumerate(names) if i and not name and rows.delimiter == ","):
        for row in (r for r, cell in enumerate(cells[index]) if kind(cell) is Kind.NUMBER):
            raise InputError(  # a stray comma may have pushed it there
                f'{source.name}, line {rows.numbers[row]}, column {index + 1}: "{cells[index][row]}" is in a '
                "column with no name. Name the column, or mend the line."
            )
    mark = decimal_mark(cells, usual="," if rows.delimiter == ";" else ".")
    return [(name, read_column(column, mark)) for name, column in zip(names, cells, strict=True) if name]


def _names(layout: Layout, given: list[str] | None) -> list[str]:
    """A name for each column; an empty one for an index or a margin, which is left out."""
    rows, header, cells = layout.rows, layout.header, layout.typical.cells
    if given is None:
        if header is None:
            raise InputError(
                f"{rows.name}, line {rows.numbers[0]}: the rows begin with no line of column names "
                'above them. Add one, or name the columns in the job, as in columns = ["x", "y"].'
            )
        return [""] * _has_unnamed_index(layout) + header.names
    if not given:
        named = header.names if header and len(header.names) == len(cells) else cells
        index = header is not None and not named[0]
        return [str(i + 1) if (i or not index) and (cell or named[i]) else "" for i, cell in enumerate(cells)]
    if header and header.names != given and sorted(header.names) == sorted(given):
        raise InputError(
            f"{rows.name}, line {header.number}: the file names its columns {listing(header.names)}, "
            'but "columns" has them in another order. Remove one or the other.'
        )
    return given


def _has_unnamed_index(layout: Layout) -> bool:
    """R quotes its row names, and pandas leaves the space above its index blank. Nothing else is proof."""
    assert layout.header is not None
    header, first = layout.header, layout.rows.lines[0]
    if len(header.names) != len(layout.typical.cells) - 1:
        return False
    if layout.rows.delimiter == SPACES and first.startswith("0 ") and len(first) == len(header.text):
        return header.text.startswith("  ")
    return first.startswith('"1"') and not first.endswith(('"', layout.rows.delimiter))
