"""Normal noise, plus a Gaussian process along one column (Kennedy and O'Hagan 2001).

The process is integrated out, so it adds two parameters and no model runs.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector, record
from covey.problem.kernels import KERNELS
from covey.problem.likelihoods.covariance import Factor, Positions
from covey.problem.likelihoods.kalman import KalmanFilter
from covey.problem.likelihoods.noise import describe_noise
from covey.problem.likelihoods.restricted import Restricted
from covey.problem.likelihoods.tabulated import Spectra, Tabulated
from covey.problem.likelihoods.term import Term
from covey.problem.priors import LOG_ROOT_TWO_PI
from covey.problem.quantity import Quantity

TOGETHER = 2**15  # numbers in the factors of the points that are worked on at once
MOST_COVARIANCES = 2**22  # between fitted rows and new ones, held at once


def _log_density(z: Array, sd: Array) -> Array:
    return np.asarray(-0.5 * z * z - np.log(sd) - LOG_ROOT_TWO_PI)


def _left_out(factor: Factor, differences: Array) -> Array:
    sd = factor.left_out_sd()
    return _log_density(factor.solve(differences) * sd, sd)


@record
class Discrepancy(Term):
    """The covariance is the noise's, plus `size² kernel(|x - x'| / length)` within each member."""

    PER_ROW = (*Term.PER_ROW, "sd", "along")

    sd: Vector  # the noise's stated errors, on the linked scale
    correlation: Matrix | None  # between them
    levels: tuple[int, ...]  # the parameters that multiply them
    along_column: str
    along: Vector  # x, at each observation
    kernel: str
    size: Quantity
    length: Quantity

    @cached_property
    def own(self) -> tuple[int, ...]:
        return (*self.sizes, *self.length.parameters)

    @property
    def sizes(self) -> tuple[int, ...]:
        return (*self.levels, *self.size.parameters)

    @property
    def signature(self) -> tuple[Any, ...]:
        noise = (self.sd, self.correlation, self.log_scale, self.levels, self.offset, self.gain)
        return (*noise, self.along, self.members, self.kernel, self.size, self.length)

    def describe(self, labels: Sequence[str]) -> str:
        return (
            f"normal noise{' in the logarithm' * self.log_scale} with sd "
            f'{describe_noise(self.sd, self.levels, labels)}, and a discrepancy along "{self.along_column}"'
            f"{' in each member' * (self.members is not None)} with sd {self.size.describe(labels)}, "
            f"length {self.length.describe(labels)} and the {self.kernel} kernel"
        )

    @cached_property
    def _members(self) -> Indices:
        return np.zeros(len(self.along), np.intp) if self.members is None else self.members

    @cached_property
    def _order(self) -> Indices:
        return np.lexsort((self.along, self._members))

    @cached_property
    def _places(self) -> Indices:
        return np.argsort(self._order)

    def _positions_of(self, order: Indices) -> Positions:
        correlation = None if self.correlation is None else self.correlation[np.ix_(order, order)]
        return Positions(self.along[order], self._members[order], self.kernel, correlation)

    @cached_property
    def _positions(self) -> Positions:
        return self._positions_of(self._order)

    def _level(self, points: Array) -> Array:
        return np.asarray(points[..., list(self.levels)].prod(axis=-1, keepdims=True))

    def _factor(self, points: Matrix, positions: Positions, order: Indices) -> Factor:
        return positions.factor(
            self.sd[order] * self._level(points), self.size.at(points), self.length.at(points)
        )

    def _apply(self, operation: Callable[[Factor, Array], Array], points: Array, values: Array) -> Array:
        """With each point's factor, on its values. One point may serve many rows of values."""
        count, positions = len(self.along), self._positions
        shape = np.broadcast_shapes(points.shape[:-1], values.shape[:-1])
        if points.ndim > 1:
            points = np.broadcast_to(points, (*shape, points.shape[-1]))
        points = points.reshape(-1, points.shape[-1])
        if not np.prod(shape):
            return np.empty((*shape, count))
        values = np.broadcast_to(values, (*shape, count)).reshape(len(points), -1, count)
        found, together = np.empty(values.shape), max(1, TOGETHER // positions.cost)
        with np.errstate(all="ignore"):
            for first in range(0, len(points), together):
                part = slice(first, first + together)
                factor = self._factor(points[part], positions, self._order)
                found[part] = operation(factor, values[part].take(self._order, axis=2)).take(
                    self._places, axis=2
                )
        return found.reshape(*shape, count)

    def pointwise(self, points: Array, outputs: Array) -> Array:
        """Each observation's log density, given those before it along its member."""
        differences = self.differences(points, outputs)
        density = self._apply(
            lambda factor, d: _log_density(factor.whiten(d), factor.sd), points, differences
        )
        return density - self.target if self.log_scale else density

    def left_out(self, points: Array, outputs: Array) -> Array:
        return (
            self._apply(_left_out, points, self.differences(points, outputs)) - self.log_scale * self.target
        )

    def residuals(self, points: Array, outputs: Array) -> Array:
        """Each observation's surprise, given those before it along its member."""
        return self.standardise(points, outputs, self.differences(points, outputs))

    def standardise(self, point: Vector, outputs: Vector, changes: Matrix) -> Matrix:
        return self._apply(lambda factor, values: factor.whiten(values), point, changes)

    def pull(self, points: Array, outputs: Array) -> Array:
        return self._apply(lambda factor, d: factor.solve(d), points, self.differences(points, outputs))

    def spread(self, points: Array, outputs: Array) -> Array:
        return np.hypot(self.noise_sd(points, outputs), self.size.at(points))

    def separable(self, chosen: Mask) -> bool:
        return super().separable(chosen) and not np.isin(self._members[chosen], self._members[~chosen]).any()

    def noise_sd(self, points: Array, outputs: Array) -> Array:
        return self.sd * self._level(points)

    def resolution(self, points: Array, outputs: Array) -> Array:
        """Each observation's sd, given those before it along its member."""
        return self._apply(lambda factor, _: factor.sd, points, outputs)

    def simulate(self, points: Array, outputs: Array, rng: np.random.Generator) -> Array:
        errors = self._apply(lambda factor, z: factor.colour(z), points, rng.standard_normal(outputs.shape))
        return self.with_errors(self.centre(points, outputs), errors)

    def _scales(self, points: Matrix) -> tuple[Vector, Vector, Vector]:
        return self._level(points)[:, 0], self.size.at(points)[:, 0], self.length.at(points)[:, 0]

    @cached_property
    def _spectra(self) -> Spectra:
        return Spectra(self._positions, self.sd[self._order])

    def restricted(self, centre: Vector, basis: Matrix) -> Restricted:
        if self.shifts:
            return super().restricted(centre, basis)
        spanning = np.vstack([basis, centre - self.target])[:, self._order]
        constant = -len(self.sd) * LOG_ROOT_TWO_PI - self.log_scale * self.target.sum()
        if not self._positions.markov:
            return Tabulated(self._spectra, spanning, self._scales, constant)
        kalman = KalmanFilter(self._positions, self.sd[self._order], spanning, self._scales, constant)
        return kalman if kalman.pays else super().restricted(centre, basis)

    def conditional(
        self, points: Matrix, outputs: Matrix, along: Vector, member: int = 0
    ) -> tuple[Matrix, Matrix]:
        """The process's mean and sd at new places along a fitted member, given the data: (point, place)."""
        own = self._members[self._order] == member
        order = self._order[own] if self.correlation is None else self._order
        positions, differences = self._positions_of(order), self.differences(points, outputs)[:, order]
        mean, variance = np.empty((2, len(points), len(along)))
        together = max(1, MOST_COVARIANCES // len(order))
        for i, point in enumerate(points):
            factor, prior = self._factor(point[None], positions, order), self.size.at(point) ** 2
            surprises = factor.whiten(differences[i, None, None])[0, 0]
            for first in range(0, len(along), together):
                part = slice(first, first + together)
                distances = abs(along[part, None] - positions.along) / self.length.at(point)
                covariances = prior * KERNELS[self.kernel](distances) * (positions.members == member)
                shares = factor.whiten(covariances[None])[0]
                mean[i, part], variance[i, part] = shares @ surprises, prior - (shares * shares).sum(axis=1)
        return mean, np.sqrt(np.maximum(variance, 0))
