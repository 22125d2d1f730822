"""The likelihood of outputs that lie in a few directions, as an emulator's do.

Methods take `points` (point, parameter) and `coefficients` (point, direction).
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from covey.problem.arrays import Matrix, Vector
from covey.problem.noise import Term

VALUES_AT_ONCE = 1 << 19


class Restricted(Protocol):
    def __call__(self, points: Matrix, coefficients: Matrix) -> Vector:
        """The log likelihood."""

    def gradient(self, points: Matrix, coefficients: Matrix) -> Matrix:
        """Its derivative by the coefficients."""


class SumOfSquares:
    """Gaussian noise, at a cost that does not grow with the observations."""

    def __init__(self, term: Term, centre: Vector, basis: Matrix) -> None:
        self._term = term
        self._factor = np.linalg.qr(term.whiten(np.vstack([basis, centre - term.target])).T, mode="r").T

    def _misfit(self, coefficients: Matrix) -> Matrix:
        return np.asarray(coefficients @ self._factor[:-1] + self._factor[-1])

    def __call__(self, points: Matrix, coefficients: Matrix) -> Vector:
        misfit = self._misfit(coefficients)
        return self._term.log_likelihood_of_squares(points, np.einsum("ij,ij->i", misfit, misfit))

    def gradient(self, points: Matrix, coefficients: Matrix) -> Matrix:
        return np.asarray(-(self._misfit(coefficients) @ self._factor[:-1].T) / self._term.level(points) ** 2)


class Expanded:
    """Any noise: the outputs are written out in full, for a few points at a time."""

    def __init__(self, term: Term, centre: Vector, basis: Matrix) -> None:
        self._term, self._centre, self._basis = term, centre, np.ascontiguousarray(basis)

    def _slices(self, count: int) -> list[slice]:
        step = max(1, VALUES_AT_ONCE // len(self._centre))
        return [slice(first, first + step) for first in range(0, max(count, 1), step)]

    def _outputs(self, coefficients: Matrix) -> Matrix:
        return self._term.unlink(self._centre + coefficients @ self._basis)

    def __call__(self, points: Matrix, coefficients: Matrix) -> Vector:
        rows = self._slices(len(points))
        return np.concatenate(
            [self._term.log_likelihood(points[r], self._outputs(coefficients[r])) for r in rows]
        )

    def gradient(self, points: Matrix, coefficients: Matrix) -> Matrix:
        parts, term = [], self._term
        for rows in self._slices(len(points)):
            outputs = self._outputs(coefficients[rows])
            slope = outputs if term.log_scale and term.offset is None else 1.0
            parts.append((term.gradients(points[rows], outputs)[0] * slope) @ self._basis.T)
        return np.concatenate(parts)


def restrict(term: Term, centre: Vector, basis: Matrix) -> Restricted:
    plain = term.gaussian and term.offset is None and term.gain is None
    return (SumOfSquares if plain else Expanded)(term, centre, basis)


class Subspace:
    """All the terms together. Where the arithmetic fails, the likelihood is zero."""

    def __init__(self, parts: Sequence[Restricted]) -> None:
        self._parts = parts

    def __call__(self, points: Matrix, coefficients: Matrix) -> Vector:
        total = sum(part(points, coefficients) for part in self._parts)
        return np.where(np.isfinite(total), total, -np.inf)

    def gradient(self, points: Matrix, coefficients: Matrix) -> Matrix:
        return np.asarray(sum(part.gradient(points, coefficients) for part in self._parts))
