"""Cells as they were typed. A column of digits may be labels, which a float would respell."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.job.tables.split import Rows
from covey.problem.arrays import Indices

RESPELT = re.compile(r"0\d+|\d{16,}")


def is_label(typed: NDArray[np.str_]) -> bool:
    """Whether a column of numbers has digits that a float would not give back, as in 007."""
    return any(map(RESPELT.fullmatch, typed.tolist()))


@dataclass(frozen=True, eq=False)
class TypedFile:
    """A table's lines, which are cut into cells again only if their text is asked for."""

    name: str
    lines: str
    numbers: Indices
    delimiter: str
    width: int
    header: str

    @classmethod
    def of(cls, rows: Rows, width: int, header: str) -> "TypedFile":
        return cls(rows.name, "\n".join(rows.lines), np.array(rows.numbers), rows.delimiter, width, header)

    @cached_property
    def _columns(self) -> list[list[str]]:
        rows = Rows(self.name, self.lines.split("\n"), self.numbers.tolist(), self.delimiter)
        return rows.columns(self.width, self.header)

    def cells(self, column: int, lines: Indices) -> NDArray[np.str_]:
        cells = self._columns[column]
        return np.array([cells[row] for row in np.searchsorted(self.numbers, lines)], dtype=str)


def spelling(values: NDArray[Any], typed: NDArray[np.str_] | None = None) -> NDArray[np.str_]:
    """Each value as it was typed, if that reads as the same number anywhere, and else to every digit."""
    if values.dtype.kind != "f":
        return values.astype(str)
    cells = [""] * len(values) if typed is None else typed.tolist()
    return np.array([_spelt(*pair) for pair in zip(values.tolist(), cells, strict=True)], dtype=str)


def _spelt(value: float, cell: str) -> str:
    try:
        if float(cell) == value:
            return cell.strip()
    except ValueError:
        pass
    return "" if value != value else repr(value).removesuffix(".0")
