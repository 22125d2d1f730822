"""Finding a data column's labels or coordinates among a model's, allowing for rounding and nothing else."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.job.tables.table import Table
from covey.job.tables.typed import spelling
from covey.problem.arrays import Array, Indices, Mask, Vector

PRINTED_PRECISION = 1e-5  # the most that printing six digits changes a number
COARSE = 0.02  # of the gap to the data's next value: the most that printing fewer may
LARGEST_ID = 1e9  # whole numbers below this name things, and are never taken to be rounded
NONE = -1


class Label:
    """One column of the data. Each distinct value has a code, and `codes` has those of its rows."""

    def __init__(self, table: Table, name: str) -> None:
        values = table.columns.get(name)
        self.is_text = values is None or values.dtype.kind != "f"
        self.typed = table.text(name)
        cells = self.typed if values is None else values
        present = cells != "" if self.is_text else np.isfinite(cells)
        self.distinct, codes = np.unique(cells[present], return_inverse=True)
        self.codes: Indices = np.full(table.rows, NONE)
        self.codes[present] = codes
        self._cells = cells
        if not self.is_text and len(self.distinct):
            gaps = np.diff(self.distinct, prepend=-np.inf, append=np.inf)
            self._gaps = np.minimum(gaps[:-1], gaps[1:]) if len(gaps) > 2 else abs(self.distinct) / 10

    def find(self, values: NDArray[Any]) -> Indices:
        """The code of each of a model's values, or NONE."""
        if values.dtype.kind == self._cells.dtype.kind and np.array_equal(values, self._cells):
            return self.codes
        if not len(self.distinct):
            return np.full(len(values), NONE)
        if self.is_text or values.dtype.kind != "f":
            known = dict(zip(self.typed.tolist(), self.codes.tolist(), strict=True))
            codes = np.array([known.get(cell.strip(), NONE) for cell in spelling(values).tolist()], np.intp)
            return codes
        nearest = self._nearest(values)
        wanted, gaps = self.distinct[nearest], self._gaps[nearest]
        miss = abs(values - wanted)
        slack = PRINTED_PRECISION * abs(wanted) + 1e-9 * np.ptp(self.distinct)
        same = miss <= np.minimum(slack, gaps / 4)
        if (close := ~same & (miss <= COARSE * gaps)).any():
            units = np.maximum(_last_place(values, wanted), _last_place(self.distinct, wanted))
            same |= close & (miss <= 0.5001 * units)
        same &= (miss == 0) | (values % 1 != 0) | (wanted % 1 != 0) | (abs(wanted) >= LARGEST_ID)
        least = np.full(len(self.distinct), np.inf)
        np.minimum.at(least, nearest[same], miss[same])
        return np.where(same & (miss == least[nearest]), nearest, NONE)

    def might_be(self, values: Array, row: int) -> Mask:
        """A quick look at many runs: whether each one's last axis has anything near one row's value."""
        code = self.codes[row]
        if self.is_text or code == NONE:
            return np.ones(values.shape[:-1], bool)
        return np.asarray((abs(values - self.distinct[code]) <= self._gaps[code] / 4).any(axis=-1))

    def _nearest(self, values: Vector) -> Indices:
        return np.searchsorted((self.distinct[1:] + self.distinct[:-1]) / 2, values)


def _last_place(column: Vector, at: Vector) -> Vector:
    """The unit of the last digit to which a column seems to be printed, at these values; 0 if it is whole."""
    sample = column[np.isfinite(column)]
    sample = sample[:: 1 + len(sample) // 200]
    if not (sample % 1).any():
        return np.zeros_like(at)
    parts = [np.format_float_scientific(abs(value), trim="-").split("e") for value in sample[sample != 0]]
    digits, exponents = np.array([(len(front.replace(".", "")), int(power)) for front, power in parts]).T
    with np.errstate(divide="ignore"):
        significant = np.floor(np.log10(abs(at))) + 1 - digits.max()
    units: Vector = 10.0 ** np.maximum(significant, (exponents + 1 - digits).min())
    return units
