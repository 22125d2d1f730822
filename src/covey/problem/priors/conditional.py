"""The prior of some elements of one parameter, given the parameters that supply its arguments."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import inf

import numpy as np

from covey.problem.arrays import Array, Indices
from covey.problem.priors.families import FAMILIES
from covey.problem.priors.prior import Prior
from covey.problem.priors.truncated import Truncated

STEP = 1e-4  # of a central difference, relative to the distance over which the density changes
SPREAD_BY_LAST = ("normal", "student_t", "cauchy")
LOCATIONS = ("mean", "loc", "mu", "lower", "upper")  # the keys that move a prior; the others shape it


class Conditional:
    """`links` gives, for some keys of the priors, the index of each element's parent.

    The *inputs* of an element are its own value and then its parents', each an array (..., element).
    """

    def __init__(self, members: Indices, priors: Sequence[Prior], links: Mapping[str, Indices]) -> None:
        self.members, self.links, self.family = members, dict(links), priors[0].family
        self.inputs = np.array([members, *links.values()])  # (input, element): their places in a point
        self.moves = np.array([True, *(key in LOCATIONS for key in links)])  # the other inputs shape it
        self._keys = FAMILIES[self.family].arguments
        self._stated = dict(zip(self._keys, np.array([prior.arguments for prior in priors]).T, strict=True))
        self._lower, self._upper = np.array([(prior.lower, prior.upper) for prior in priors]).T

    def read(self, points: Array) -> list[Array]:
        return [points[..., places] for places in self.inputs]

    def given(self, parents: Sequence[Array]) -> Truncated:
        values = self._stated | dict(zip(self.links, parents, strict=True))
        lower = np.maximum(self._lower, values["lower"]) if "lower" in self.links else self._lower
        upper = np.minimum(self._upper, values["upper"]) if "upper" in self.links else self._upper
        return Truncated(self.family, [values[key] for key in self._keys], lower, upper)

    def from_score(self, z: Array, points: Array) -> Array:
        """NaN where the parents leave no room."""
        prior = self.given(self.read(points)[1:])
        return np.where(prior.lower < prior.upper, prior.from_score(z), np.nan)

    def score(self, points: Array) -> Array:
        x, *parents = self.read(points)
        return self.given(parents).score(x)

    def log_densities(self, points: Array) -> Array:
        x, *parents = self.read(points)
        prior = self.given(parents)
        return np.where((x >= prior.lower) & (x <= prior.upper), prior.log_density(x), -inf)

    def _steps(self, inputs: Sequence[Array], scored: bool) -> list[Array]:
        """A score is singular at the bounds, and a density only at the ends of its support."""
        x, prior = inputs[0], self.given(inputs[1:])
        lower, upper = (prior.lower, prior.upper) if scored else FAMILIES[self.family].support
        unit = prior.arguments[-1] if self.family in SPREAD_BY_LAST else prior.upper - prior.lower
        reach = np.minimum(unit, np.minimum(x - lower, upper - x))
        reach = np.where(reach > 0, reach, np.minimum(unit, 1e-6))
        sizes = [reach] + [
            prior.arguments[-1] if key == "mu" else reach if key in LOCATIONS else value
            for key, value in zip(self.links, inputs[1:], strict=True)
        ]
        return [(value + STEP * size) - value for value, size in zip(inputs, sizes, strict=True)]

    def _both(self, inputs: Sequence[Array], moves: Mapping[int, Array], scored: bool) -> Array:
        x, *parents = (value + moves.get(i, 0.0) for i, value in enumerate(inputs))
        prior = self.given(parents)
        return np.array([prior.log_density(x), prior.score(x) if scored else np.zeros_like(x)])

    def slopes(self, points: Array, scored: bool) -> Array:
        """(input, 2, ..., element): the derivatives of the log density and, if `scored`, of the score."""
        inputs = self.read(points)
        return np.array(
            [
                (self._both(inputs, {i: step}, scored) - self._both(inputs, {i: -step}, scored)) / (2 * step)
                for i, step in enumerate(self._steps(inputs, scored))
            ]
        )

    def bends(self, point: Array, scored: bool) -> Array:
        """(2, element, input, input): their second derivatives."""
        inputs = self.read(point)
        steps, middle = self._steps(inputs, scored), self._both(inputs, {}, scored)
        bends = np.empty((*middle.shape, len(inputs), len(inputs)))

        def at(*moves: tuple[int, int]) -> Array:
            return self._both(inputs, {i: sign * steps[i] for i, sign in moves}, scored)

        for i, step in enumerate(steps):
            bends[..., i, i] = (at((i, 1)) - 2 * middle + at((i, -1))) / step**2
        for i, j in combinations(range(len(inputs)), 2):
            twist = at((i, 1), (j, 1)) - at((i, 1), (j, -1)) - at((i, -1), (j, 1)) + at((i, -1), (j, -1))
            bends[..., i, j] = bends[..., j, i] = twist / (4 * steps[i] * steps[j])
        return bends
