"""One term's likelihood where the linked outputs are `centre + coefficients @ basis`, as an emulator's are.

Methods take `points` (point, parameter) and `coefficients` (point, direction).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from covey.problem.arrays import Array, Matrix, Vector

VALUES_AT_ONCE = 1 << 19
LONG = 5000  # values in a row
Function = Callable[[Matrix, Array], Array]  # of points, and of something at each


def shortened(rows: Array) -> Array:
    """Matrices, at most square, whose rows have the same inner products as these.

    For long rows they are roots of the Gram matrices. That is many times quicker than QR, and keeps half of
    the digits. NaN then counts as zero.
    """
    if rows.shape[-1] <= LONG:
        return np.asarray(np.linalg.qr(rows.swapaxes(-1, -2), mode="r").swapaxes(-1, -2))
    gram = rows @ rows.swapaxes(-1, -2)
    if not np.isfinite(gram).all():
        return shortened(np.nan_to_num(rows, posinf=0, neginf=0).clip(-1e100, 1e100))
    lengths = np.sqrt(np.einsum("...ii->...i", gram))[..., None] + 1e-150
    values, vectors = np.linalg.eigh(gram / lengths / lengths.swapaxes(-1, -2))
    return np.asarray(lengths * vectors * np.sqrt(np.maximum(values, 0))[..., None, :])


class Restricted(Protocol):
    def __call__(self, points: Matrix, coefficients: Matrix) -> Vector:
        """The log likelihood."""

    def gradient(self, points: Matrix, coefficients: Matrix) -> Matrix:
        """Its derivative by the coefficients."""


@dataclass(frozen=True)
class Expanded:
    """Any term: the linked outputs are written out in full, for a few points at a time."""

    log_likelihood: Function
    slopes: Function  # its derivative by the linked outputs
    centre: Vector
    basis: Matrix

    def _each(self, function: Function, points: Matrix, coefficients: Matrix) -> Array:
        step = max(1, VALUES_AT_ONCE // len(self.centre))
        parts = (slice(first, first + step) for first in range(0, max(len(points), 1), step))
        return np.concatenate(
            [function(points[p], self.centre + coefficients[p] @ self.basis) for p in parts]
        )

    def __call__(self, points: Matrix, coefficients: Matrix) -> Vector:
        return self._each(self.log_likelihood, points, coefficients)

    def gradient(self, points: Matrix, coefficients: Matrix) -> Matrix:
        return self._each(lambda at, linked: self.slopes(at, linked) @ self.basis.T, points, coefficients)


@dataclass(frozen=True)
class SumOfSquares:
    """Normal noise, at a cost that does not grow with the observations."""

    of_squares: Function  # the log likelihood, from the misfit's sum of squares
    level: Callable[[Matrix], Matrix]
    factor: Matrix  # the shortened rows of the whitened basis and then of the centre's misfit

    def _misfit(self, coefficients: Matrix) -> Matrix:
        return np.asarray(coefficients @ self.factor[:-1] + self.factor[-1])

    def __call__(self, points: Matrix, coefficients: Matrix) -> Vector:
        misfit = self._misfit(coefficients)
        return self.of_squares(points, np.einsum("ij,ij->i", misfit, misfit))

    def gradient(self, points: Matrix, coefficients: Matrix) -> Matrix:
        return np.asarray(-(self._misfit(coefficients) @ self.factor[:-1].T) / self.level(points) ** 2)


class Subspace:
    """Several terms together. Where the arithmetic fails, the likelihood is zero."""

    def __init__(self, parts: Sequence[Restricted]) -> None:
        self._parts = parts

    def __call__(self, points: Matrix, coefficients: Matrix) -> Vector:
        with np.errstate(all="ignore"):
            total = sum(part(points, coefficients) for part in self._parts)
        return np.where(np.isfinite(total), total, -np.inf)

    def gradient(self, points: Matrix, coefficients: Matrix) -> Matrix:
        with np.errstate(all="ignore"):
            return np.asarray(sum(part.gradient(points, coefficients) for part in self._parts))
