"""Coordinates without bounds.

One family covers both habits. Further than a few `softness` from a bound, a free coordinate is the
user's own, so linear ridges stay straight. Nearer, it is the logarithm of the distance; with a large
softness that holds everywhere, which straightens products and power laws.
"""

from functools import cached_property

import numpy as np

from covey.problem.arrays import Array, Indices, Vector, record
from covey.problem.parameters import Parameters

LOGARITHMIC = 1e6  # a softness, in sds, at which no sample reaches the linear part


@record
class Coordinates:
    lower: Vector
    upper: Vector
    softness: Vector

    @staticmethod
    def of(parameters: Parameters, softness: Vector) -> "Coordinates":
        lower, upper = parameters.lower, parameters.upper
        return Coordinates(lower, upper, np.minimum(softness, 10 * (upper - lower)))

    @cached_property
    def bounded(self) -> Indices:
        return np.flatnonzero(np.isfinite(self.lower) | np.isfinite(self.upper))

    @cached_property
    def _sides(self) -> list[tuple[Indices, Vector, Vector]]:
        """For each side that has bounds: the parameters, their bounds, and the softness signed inward."""
        sides = []
        for bounds, sign in ((self.lower, 1), (self.upper, -1)):
            if len(members := np.flatnonzero(np.isfinite(bounds))):
                sides.append((members, bounds[members], sign * self.softness[members]))
        return sides

    def to_user(self, free: Array) -> Array:
        points = free.copy()
        if not self._sides:
            return points
        bounded = self.bounded
        points[..., bounded] = np.minimum(
            np.maximum(free[..., bounded], self.lower[bounded]), self.upper[bounded]
        )
        for members, bounds, softness in self._sides:
            points[..., members] += softness * np.log1p(
                np.exp(-abs((free[..., members] - bounds) / softness))
            )
        return points

    def to_free(self, points: Array) -> Array:
        """Infinite on a bound."""
        free = points.copy()
        for members, bounds, softness in self._sides:
            free[..., members] += softness * np.log(-np.expm1((bounds - points[..., members]) / softness))
        return free

    def slopes(self, points: Array) -> Array:
        """The derivative of each free coordinate by the user's."""
        slopes = np.ones_like(points)
        for members, bounds, softness in self._sides:
            slopes[..., members] += 1 / np.expm1((points[..., members] - bounds) / softness)
        return slopes

    def log_jacobian(self, points: Array) -> Array:
        """What turns a density of free coordinates into one of the user's."""
        total: Array = np.log(self.slopes(points)[..., self.bounded]).sum(axis=-1)
        return total

    def pull_back(self, points: Array, gradient: Array) -> Array:
        """The gradient of a log density in free coordinates, from that in the user's."""
        if not self._sides:
            return gradient
        slopes, bends = np.ones_like(points), np.zeros_like(points)
        for members, bounds, softness in self._sides:
            excess = 1 / np.expm1((points[..., members] - bounds) / softness)
            slopes[..., members] += excess
            bends[..., members] += excess * (1 + excess) / softness
        return (gradient + bends / slopes) / slopes
