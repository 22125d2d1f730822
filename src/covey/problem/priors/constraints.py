"""Conditions on the parameters, outside which the prior is zero."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, log, sqrt

import numpy as np

from covey.problem.arrays import Array, Mask, Matrix, Vector, record
from covey.problem.expressions import Expression, parse_expression
from covey.problem.seams import stream

Places = Mapping[str, int | slice]  # where each free parameter lies in a point
VALUES, MOST_DRAWS, ENOUGH = 2_000_000, 200_000, 1000  # of plain sampling: numbers, draws, and hits to trust
PARTICLES, SURVIVING, MOVES, MOST_LEVELS = 2000, 0.2, 10, 40  # of subset simulation


@record
class Constraints:
    texts: tuple[str, ...]
    fixed: dict[str, float | Vector]  # the fixed values that they use
    definitions: dict[str, str]  # and the derived quantities, each after those that it uses


class Conditions:
    """Constraints, ready to test points."""

    def __init__(self, constraints: Constraints, places: Places) -> None:
        self.texts, self._fixed = constraints.texts, constraints.fixed
        sizes = sizes_of(places, constraints.fixed)
        self._definitions: dict[str, Expression] = {}
        for name, text in constraints.definitions.items():
            self._definitions[name] = parse_expression(text, sizes, f"derived.{name}")
            sizes[name] = self._definitions[name].size
        self._tests = [parse_expression(text, sizes, "constraints", condition=True) for text in self.texts]
        names = {name for each in (*self._tests, *self._definitions.values()) for name in each.names}
        self.places = {name: place for name, place in places.items() if name in names}

    def _values(self, points: Array) -> dict[str, float | Array]:
        values = self._fixed | {name: points[..., place] for name, place in self.places.items()}
        for name, definition in self._definitions.items():
            values[name] = definition(values)
        return values

    def hold(self, points: Array) -> Mask:
        values, held = self._values(points), np.ones(points.shape[:-1], bool)
        for test in self._tests:
            held &= test.holds(values)
        return held

    def margins(self, points: Array) -> list[Array]:
        """For each constraint, (..., comparison): by how much it holds."""
        values, shape = self._values(points), points.shape[:-1]
        return [
            np.concatenate([np.broadcast_to(m, (*shape, m.shape[-1])) for m in test.margins(values)], axis=-1)
            for test in self._tests
        ]


def sizes_of(places: Places, fixed: Mapping[str, float | Vector]) -> dict[str, int | None]:
    """As expressions want them."""
    sizes = {name: at.stop - at.start if isinstance(at, slice) else None for name, at in places.items()}
    return sizes | {name: None if isinstance(value, float) else len(value) for name, value in fixed.items()}


Shortfall = Callable[[Matrix], Vector]  # of points on the normal scale; below 0 only where they are feasible


@dataclass(frozen=True)
class Feasible:
    """The part of the prior where the constraints hold, on the normal scale."""

    shortfall: Shortfall
    size: int

    @cached_property
    def _found(self) -> tuple[float, float, Matrix, float]:
        """By plain sampling or, if that hits too seldom, by subset simulation (Au and Beck 2001)."""
        rng, count = stream(0, "feasible"), min(MOST_DRAWS, VALUES // self.size)
        u = rng.standard_normal((count, self.size))
        heights = self.shortfall(u)
        if (hits := int((heights < 0).sum())) >= ENOUGH:
            return log(hits / count), sqrt(1 / hits - 1 / count), u[heights < 0][:PARTICLES], 1.0
        log_mass, variance, step, keep = 0.0, 0.0, 0.5, round(SURVIVING * PARTICLES)
        for _ in range(MOST_LEVELS):
            level = max(float(np.partition(heights, keep)[keep]), 0.0)
            inside = np.flatnonzero(heights < level)
            if not len(inside):
                break
            log_mass += log(len(inside) / len(u))
            variance += 3 * (1 / len(inside) - 1 / len(u))  # the particles are not independent
            u, step = self._wander(u[np.resize(inside, PARTICLES)], level, step, rng)
            if level == 0:
                return log_mass, sqrt(variance), u, step
            heights = self.shortfall(u)
        return -inf, 0.0, u, step

    def _wander(self, u: Matrix, level: float, step: float, rng: np.random.Generator) -> tuple[Matrix, float]:
        """Crank-Nicolson moves that keep the prior, and stay below a level."""
        for _ in range(MOVES):
            moved = sqrt(1 - step * step) * u + step * rng.standard_normal(u.shape)
            taken = self.shortfall(moved) < level
            u, step = np.where(taken[:, None], moved, u), min(step * float(np.exp(taken.mean() - 0.4)), 1.0)
        return u, step

    @property
    def log_mass(self) -> float:
        """Minus infinity if nothing feasible was found."""
        return self._found[0]

    @property
    def log_mass_error(self) -> float:
        return self._found[1]

    @property
    def points(self) -> Matrix:
        """Some feasible ones or, if there are none, those that came nearest."""
        return self._found[2]

    def sample(self, rng: np.random.Generator, count: int) -> Matrix:
        """By rejection, or where that is slow by a random walk from points that are known."""
        kept, chance = np.empty((0, self.size)), np.exp(self.log_mass)
        while chance > 0.01 and len(kept) < count:
            u = rng.standard_normal((min(int(1.2 * count / chance) + 10, VALUES // self.size), self.size))
            kept = np.vstack([kept, u[self.shortfall(u) < 0]])
        if len(kept) >= count:
            return kept[:count]
        u, step = self.points[rng.integers(len(self.points), size=count)], min(self._found[3], 0.5)
        for _ in range(10):
            u = self._wander(u, 0.0, step, rng)[0]
        return u
