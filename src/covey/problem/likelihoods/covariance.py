"""Factors of `noise + size² kernel(distance / length)`, for several values of those at once.

Observations are sorted by member and then by position, and members are independent. Arrays that the
methods take and give are (point, copy, observation). A point with no usable covariance gives NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
import scipy

from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector
from covey.problem.kernels import KERNELS

HUGE = 1e100  # beyond this, one point's arithmetic could overflow into its neighbour's
JITTER = 1e-12  # of the kernel's diagonal, so that a smooth kernel can be factored with hardly any noise


@dataclass(frozen=True, eq=False)
class Positions:
    along: Vector
    members: Indices
    kernel: str
    correlation: Matrix | None = None  # of the noise

    @property
    def markov(self) -> bool:
        return self.kernel == "exponential" and self.correlation is None

    @cached_property
    def gaps(self) -> Vector:
        """From the observation before; infinite at a member's first."""
        return np.append(np.inf, np.where(np.diff(self.members) == 0, np.diff(self.along), np.inf))

    @cached_property
    def starts(self) -> Indices:
        return np.flatnonzero(np.isinf(self.gaps))

    @cached_property
    def blocks(self) -> list[slice]:
        """Runs of observations that are independent of all others."""
        starts = self.starts.tolist() if self.correlation is None else [0]
        return [slice(*ends) for ends in pairwise([*starts, len(self.along)])]

    @cached_property
    def cost(self) -> int:
        """The numbers in one point's factor."""
        return len(self.along) if self.markov else sum((part.stop - part.start) ** 2 for part in self.blocks)

    def factor(self, sd: Matrix, size: Matrix, length: Matrix) -> "Factor":
        """From the noise's (point, observation), and the others' (point, 1)."""
        return Tridiagonal(self.gaps, sd, size, length) if self.markov else Dense(self, sd, size, length)


class Factor(Protocol):
    """L, where L L' is the covariance."""

    sd: Array  # its diagonal: each observation's sd, given those before it

    def whiten(self, values: Array) -> Array:
        """Divide by L."""

    def colour(self, values: Array) -> Array:
        """Multiply by L."""

    def solve(self, values: Array) -> Array:
        """Divide by the covariance."""

    def left_out_sd(self) -> Array:
        """Each observation's sd, given all the others."""


class Tridiagonal:
    """The exponential kernel, in time proportional to the observations.

    That process is Markov, so each value less a share of the last has a tridiagonal covariance (Ansley
    1979). All points' matrices are laid end to end, and LAPACK factors them in one call.
    """

    def __init__(self, gaps: Vector, sd: Matrix, size: Matrix, length: Matrix) -> None:
        self._given = gaps, sd, size, length
        fade = np.expm1(gaps / -length)
        kept, noise = 1 + fade, sd * sd
        below = -kept * np.roll(noise, 1, axis=1)
        diagonal = noise - kept * below - size * size * fade * (2 + fade)
        sound = (np.minimum(size, length)[:, 0] >= 0) & (sd.min(axis=1) > 0) & (diagonal.max(axis=1) < HUGE)
        while True:
            diagonal[~sound], below[~sound], kept[~sound] = 1.0, 0.0, 0.0
            # The first of `below` is 0. It goes to the end, where SciPy wants one number even for one row.
            flat = below.ravel()[1:] if below.size > 1 else below.ravel()
            self._pivots, self._multipliers, failed = scipy.linalg.lapack.dpttrf(diagonal.ravel(), flat)
            if not failed:
                break
            sound[(failed - 1) // len(gaps)] = False
        self._kept = kept[:, None]
        self._lower = np.append(0.0, self._multipliers)[: kept.size].reshape(self._kept.shape)
        self._sound: Mask = sound[:, None, None]
        self.sd = np.where(self._sound, np.sqrt(self._pivots).reshape(self._kept.shape), np.nan)

    def _through(self, solver: Callable[[Matrix], Matrix], values: Array) -> Array:
        """Apply a solver of the long system. What is not finite is kept out, as it would spread along it."""
        points, copies, count = values.shape
        sound = self._sound & (abs(values).max(axis=2, keepdims=True) < HUGE)
        stacked = (values if sound.all() else np.where(sound, values, 0.0)).transpose(1, 0, 2)
        solved = solver(stacked.reshape(copies, -1).T).T.reshape(copies, points, count).transpose(1, 0, 2)
        return solved if sound.all() else np.where(sound, solved, np.nan)

    def _solve_differenced(self, values: Array) -> Array:
        differenced = values - self._kept * np.roll(values, 1, axis=2)
        return self._through(
            lambda b: scipy.linalg.lapack.dpttrs(self._pivots, self._multipliers, b)[0], differenced
        )

    def whiten(self, values: Array) -> Array:
        solved = self._solve_differenced(values)
        return np.asarray(self.sd * (solved + np.roll(self._lower * solved, -1, axis=2)))

    def solve(self, values: Array) -> Array:
        solved = self._solve_differenced(values)
        return np.asarray(solved - np.roll(self._kept * solved, -1, axis=2))

    def colour(self, values: Array) -> Array:
        scaled = values * self.sd
        band = np.array([np.ones(self._kept.size), -np.roll(self._kept.ravel(), -1)])
        differenced = scaled + self._lower * np.roll(scaled, 1, axis=2)
        return self._through(lambda b: scipy.linalg.lapack.dtbtrs(band, b, uplo="L")[0], differenced)

    def left_out_sd(self) -> Array:
        """The process's precisions given the rows on each side add, less its prior precision."""
        gaps, sd, size, length = self._given
        backward = Tridiagonal(np.roll(gaps[::-1], 1), sd[:, ::-1], size, length).sd[..., ::-1]
        noise, prior = sd[:, None] ** 2, np.maximum(size[:, None] ** 2, 1 / HUGE)
        before, after = (np.clip(side**2 - noise, 1e-16 * prior, prior) for side in (self.sd, backward))
        return np.asarray(np.sqrt(noise + 1 / (1 / before + 1 / after - 1 / prior)))


class Dense:
    """Any kernel, by Cholesky's factor of each member."""

    def __init__(self, positions: Positions, sd: Matrix, size: Matrix, length: Matrix) -> None:
        self._blocks, self._factors = positions.blocks, list[Array]()
        sound = (np.minimum(size, length)[:, 0] >= 0) & (sd.min(axis=1) > 0)
        for part in self._blocks:
            x, own = positions.along[part], sd[:, part]
            matrices = (
                KERNELS[positions.kernel](abs(x[:, None] - x) / length[..., None]) * size[..., None] ** 2
            )
            diagonal = np.einsum("pii->pi", matrices)
            diagonal *= 1 + JITTER
            if positions.correlation is None:
                diagonal += own * own
            else:
                matrices *= positions.members[:, None] == positions.members
                matrices += positions.correlation * own[:, None] * own[..., None]
            for matrix, usable in zip(matrices, sound, strict=True):
                upper, failed = scipy.linalg.lapack.dpotrf(matrix.T, overwrite_a=True)
                matrix[:] = upper.T if usable and not failed else np.nan
            self._factors.append(matrices)
        self.sd = np.concatenate([np.einsum("pii->pi", each) for each in self._factors], axis=1)[:, None]

    def _each(self, apply: Callable[[Matrix, Matrix], Matrix], values: Array) -> Array:
        """`apply` takes L' and some columns, as LAPACK has them."""
        result = np.empty(values.shape)
        for part, factors in zip(self._blocks, self._factors, strict=True):
            for factor, given, found in zip(factors, values[..., part], result[..., part], strict=True):
                found[:] = apply(factor.T, given.T).T
        return result

    def whiten(self, values: Array) -> Array:
        return self._each(lambda upper, b: scipy.linalg.lapack.dtrtrs(upper, b, trans=1)[0], values)

    def solve(self, values: Array) -> Array:
        return self._each(lambda upper, b: scipy.linalg.lapack.dpotrs(upper, b)[0], values)

    def colour(self, values: Array) -> Array:
        return self._each(lambda upper, b: upper.T @ b, values)

    def left_out_sd(self) -> Array:
        return self._each(
            lambda upper, _: scipy.linalg.lapack.dpotri(upper)[0].diagonal()[:, None] ** -0.5, self.sd
        )
