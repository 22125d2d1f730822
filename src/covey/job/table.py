"""Tables of data, from files or from memory."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from covey.errors import InputError, listing, suggest

Columns = Mapping[str, str] | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length, which remember where each row came from."""

    name: str
    rows: int
    names: tuple[str, ...]
    columns: dict[str, NDArray[Any]]
    lines: NDArray[np.int64] | None = None

    def place(self, row: int) -> str:
        """Where a row (counted from 0) is, for messages."""
        return f"row {row + 1}" if self.lines is None else f"{self.name}, line {self.lines[row]}"

    def column(self, name: str) -> NDArray[Any]:
        """A column of numbers or of text."""
        if name not in self.columns:
            known = f"Its columns are {listing(self.names)}.{suggest(name, self.names)}"
            raise InputError(f'{self.name} has no column "{name}". {known}')
        return self.columns[name]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column of numbers, with NaN for empty cells."""
        values = self.column(name)
        if values.dtype.kind != "f":
            raise InputError(f'{self.name}: column "{name}" holds text, not numbers.')
        return values


def read_table(path: Path, columns: Columns = None) -> Table:
    """Read a table file. `columns` renames columns (new name to old) or names those of a file with no header."""
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path.name} cannot be read: {error}") from None
    kept = {n: line for n, line in enumerate(text.splitlines(), 1) if line.strip() and line[0] != "#"}
    rows = [[cell.strip() or "nan" for cell in row] for row in csv.reader(kept.values())]
    names = rows.pop(0) if columns is None or isinstance(columns, Mapping) else list(columns)
    data = dict(zip(names, zip(*rows, strict=True), strict=True))
    table = table_from(data, path.name, columns if isinstance(columns, Mapping) else None)
    return Table(table.name, table.rows, table.names, table.columns, np.array(list(kept)[-len(rows) :]))


def table_from(data: Mapping[str, ArrayLike], name: str, columns: Columns = None) -> Table:
    """Copy a mapping of columns, or a pandas DataFrame."""
    new = {old: new for new, old in columns.items()} if isinstance(columns, Mapping) else {}
    arrays: dict[str, NDArray[Any]] = {}
    for key, values in data.items():
        try:
            array: NDArray[Any] = np.array(values, dtype=float)
        except ValueError:
            array = np.array(values, dtype=str)
        array.flags.writeable = False
        arrays[new.get(key, key)] = array
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) != 1:
        raise InputError(f"{name}: the columns differ in length.")
    return Table(name, lengths.pop(), tuple(arrays), arrays)


def read_matrix(path: Path) -> NDArray[np.float64]:
    """A file of numbers, as a 2-D array."""
    return np.loadtxt(path, delimiter=",", ndmin=2)
