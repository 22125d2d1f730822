"""The likelihood under an exponential kernel, for very many points whose outputs lie in a subspace.

Kalman's filter takes one step along every member at once, for a few hundred points at a time. That keeps
the work in the cache, and is several times quicker than a tridiagonal factor for each point.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from covey.problem.arrays import Matrix, Vector
from covey.problem.likelihoods.covariance import Positions

LANES = 8000  # members times points, filtered together
MOST_DIFFERENCES = 2**21  # observations times points
FEWEST_LANES = 300  # in an average step, to repay Python's loop over the steps

Scales = Callable[
    [Matrix], tuple[Vector, Vector, Vector]
]  # the noise's level, and the process's size and length


class KalmanFilter:
    """The last row of `spanning`, plus the coefficients times the others, is the readings less the data."""

    def __init__(
        self, positions: Positions, sd: Vector, spanning: Matrix, scales: Scales, constant: float
    ) -> None:
        counts = np.diff(positions.starts, append=len(sd))
        step = np.arange(len(sd)) - np.repeat(positions.starts, counts)
        # By step and then by member, longest first, so that those still going are always the first few.
        order = np.lexsort((-np.repeat(counts, counts), step))
        self._steps = [slice(*ends) for ends in pairwise([0, *np.bincount(step).cumsum().tolist()])]
        self._members, self._scales, self._constant = len(counts), scales, constant
        self._gaps, self._noise = positions.gaps[order, None], sd[order, None] ** 2
        self._spanning = np.ascontiguousarray(spanning.T[order])
        self._together = max(1, min(LANES // len(counts), MOST_DIFFERENCES // len(sd)))

    @property
    def pays(self) -> bool:
        return self._together * len(self._gaps) >= FEWEST_LANES * len(self._steps)

    def _parts(self, count: int) -> Iterator[slice]:
        return (slice(first, first + self._together) for first in range(0, count, self._together))

    def __call__(self, points: Matrix, coefficients: Matrix) -> Vector:
        level, size, length = self._scales(points)
        deviance = 2 * len(self._gaps) * np.log(level)
        for part in self._parts(len(points)):
            squares, logs = np.zeros((2, self._members, len(level[part])))
            for surprise, variance, _, _ in self._filter(points[part], coefficients[part]):
                logs[: len(surprise)] += np.log(variance)
                surprise *= surprise
                surprise /= variance
                squares[: len(surprise)] += surprise
            deviance[part] += squares.sum(axis=0) / level[part] ** 2 + logs.sum(axis=0)
        return np.where(np.minimum(size, length) >= 0, self._constant - 0.5 * deviance, np.nan)

    def gradient(self, points: Matrix, coefficients: Matrix) -> Matrix:
        """By a pass backward over the filter's steps (de Jong 1989)."""
        gradient = np.empty(coefficients.shape)
        for part in self._parts(len(points)):
            steps = list(self._filter(points[part], coefficients[part]))
            by_mean, pulls = np.zeros_like(steps[0][0]), np.empty((len(self._gaps), len(gradient[part])))
            for rows, (surprise, variance, gain, kept) in zip(self._steps[::-1], steps[::-1], strict=True):
                later, pull = by_mean[: len(surprise)], pulls[rows]
                np.divide(surprise, variance, out=pull)
                gain *= later
                pull += gain
                later -= pull
                later *= kept
            gradient[part] = pulls.T @ self._spanning[:, :-1]
        return np.asarray(-gradient / self._scales(points)[0][:, None] ** 2)

    def _filter(
        self, points: Matrix, coefficients: Matrix
    ) -> Iterator[tuple[Matrix, Matrix, Matrix, Matrix]]:
        """For each step, (member, point): the surprise, its variance in units of the noise's level, the
        gain, and the share of the process that was kept from the step before.
        """
        level, size, length = self._scales(points)
        prior, rate = (size / level) ** 2, -1 / length
        differences = self._spanning @ np.vstack([coefficients.T, np.ones(len(points))])
        means, explained = np.zeros((2, self._members, len(points)))
        for rows in self._steps:
            surprise, kept = differences[rows], self._gaps[rows] * rate
            mean, known = means[: len(surprise)], explained[: len(surprise)]
            np.exp(kept, out=kept)
            mean *= kept
            known *= kept
            known *= kept
            surprise -= mean
            doubt = prior - known
            variance = doubt + self._noise[rows]
            gain = doubt / variance
            doubt *= gain
            known += doubt
            mean += np.multiply(gain, surprise, out=doubt)
            yield surprise, variance, gain, kept
