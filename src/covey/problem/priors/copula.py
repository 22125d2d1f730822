"""Correlations between parameters' normal scores: a Gaussian copula (Nelsen 2006; Nataf's model)."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Array, Indices, Matrix, Vector, record
from covey.problem.kernels import KERNELS
from covey.problem.quantity import Quantity
from covey.problem.seams import stream

NUGGET = 1e-6  # the share of a field's variance that is independent, so that a smooth one has a density
VALUES_AT_ONCE = 1 << 20
BOX_DRAWS = 20_000


@record
class Field:
    """A vector whose elements lie at these places, and are alike where they are near."""

    places: Matrix  # (element, coordinate)
    kernel: str
    length: Quantity

    @cached_property
    def _distances(self) -> Matrix:
        return np.asarray(np.sqrt(sum((axis[:, None] - axis) ** 2 for axis in self.places.T)))

    def correlation(self, length: Array) -> Array:
        """(..., element, element), from lengths (..., 1)."""
        kernel = KERNELS[self.kernel](self._distances / length[..., None])
        return (1 - NUGGET) * kernel + NUGGET * np.eye(len(self.places))


class Copula(Protocol):
    """The scores of `members` are L u, for independent u. L L' may depend on the `parents` in `points`."""

    members: Indices
    parents: tuple[int, ...]

    def colour(self, u: Array, points: Array) -> Array:
        """L u"""

    def whiten(self, z: Array, points: Array) -> tuple[Array, Array]:
        """u, and the log determinant of L."""

    def solve(self, z: Array, points: Array) -> Array:
        """The scores over their correlation matrix."""


class Stated:
    parents: tuple[int, ...] = ()

    def __init__(self, members: Indices, correlation: Matrix) -> None:
        self.members = members
        self._factor = np.linalg.cholesky(correlation)
        self._whitener = np.linalg.inv(self._factor)
        self._log_determinant = np.log(self._factor.diagonal()).sum()

    def colour(self, u: Array, points: Array) -> Array:
        return np.asarray(u @ self._factor.T)

    def whiten(self, z: Array, points: Array) -> tuple[Array, Array]:
        return z @ self._whitener.T, self._log_determinant

    def solve(self, z: Array, points: Array) -> Array:
        return np.asarray(z @ self._whitener.T @ self._whitener)


class Inferred:
    """A field whose length is a parameter. Each point costs a Cholesky factor."""

    def __init__(self, members: Indices, field: Field) -> None:
        self.members, self.parents, self._field = members, field.length.parameters, field

    def _each(self, operation: Callable[[Matrix, Matrix], Matrix], values: Array, points: Array) -> Array:
        """`operation` takes L and some columns. One point may serve many rows of values."""
        lengths, count = self._field.length.at(points).reshape(-1, 1), len(self.members)
        rows = values.reshape(len(lengths), -1, count)
        found, step = np.full(rows.shape, np.nan), max(1, VALUES_AT_ONCE // count**2)
        usable = np.flatnonzero(lengths[:, 0] > 0)
        for first in range(0, len(usable), step):
            chosen = usable[first : first + step]
            factors = np.linalg.cholesky(self._field.correlation(lengths[chosen]))
            for i, factor in zip(chosen, factors, strict=True):
                found[i] = operation(factor, rows[i].T).T
        return found.reshape(values.shape)

    def colour(self, u: Array, points: Array) -> Array:
        return self._each(np.matmul, u, points)

    def whiten(self, z: Array, points: Array) -> tuple[Array, Array]:
        from scipy.linalg.lapack import dtrtrs

        def both(factor: Matrix, columns: Matrix) -> Matrix:
            return np.column_stack([dtrtrs(factor.T, columns[:, 0], trans=1)[0], factor.diagonal()])

        found = self._each(both, np.stack([z, z], axis=-2), points)
        return found[..., 0, :], np.log(found[..., 1, :]).sum(axis=-1)

    def solve(self, z: Array, points: Array) -> Array:
        from scipy.linalg.lapack import dpotrs

        return self._each(lambda factor, columns: dpotrs(factor.T, columns)[0], z, points)


def components(correlation: Matrix) -> list[Indices]:
    """The sets of two or more parameters that are tied to each other and to no others."""
    left, found = np.count_nonzero(correlation, axis=0) > 1, []
    while left.any():
        reached, before = correlation[left.argmax()] != 0, 0
        while reached.sum() > before:
            before, reached = reached.sum(), correlation[reached].any(axis=0)
        found.append(np.flatnonzero(reached))
        left &= ~reached
    return found


def log_box_probability(correlation: Matrix, lower: Vector, upper: Vector) -> float:
    """That correlated standard normals all lie within bounds, by the GHK simulator (Genz 1992)."""
    factor, rng = np.linalg.cholesky(correlation), stream(0, "box probability")
    count = min(BOX_DRAWS, 100 * BOX_DRAWS // len(lower))
    u, logs = np.zeros((len(lower), count)), np.zeros(count)
    for i, row in enumerate(factor):
        ends = (np.array([[lower[i]], [upper[i]]]) - row[:i] @ u[:i]) / row[i]
        side = np.where(ends[0] > 0, -1.0, 1.0)  # the lower tail keeps its digits
        first, last = sp.ndtr(side * ends)
        shares = (rng.permutation(count) + 0.5) / count
        u[i] = side * sp.ndtri(np.clip(first + shares * (last - first), 1e-300, 1 - 1e-16))
        logs += np.log(np.maximum(abs(last - first), 1e-300))
    return float(sp.logsumexp(logs) - np.log(count))
