"""Where in parameter space runs fail: a classification tree that splits only on strong evidence."""

from dataclasses import dataclass
from math import log, sqrt

import numpy as np
from scipy.special import expit, xlogy

from covey.problem.arrays import Mask, Matrix, Vector

DEEPEST = 8
SURPRISE = 8.0  # failures unrelated to position cause a split less than once in e^8


@dataclass(frozen=True)
class Side:
    """The points with `point @ direction` above, or else not above, the edge."""

    direction: Vector
    edge: float
    above: bool

    def holds(self, points: Matrix) -> Mask:
        return np.equal(points @ self.direction > self.edge, self.above)


@dataclass(frozen=True)
class Region:
    sides: tuple[Side, ...]
    runs: int
    failures: int

    @property
    def rate(self) -> float:
        return self.failures / self.runs

    def holds(self, points: Matrix) -> Mask:
        return np.asarray(
            np.all([np.ones(len(points), bool), *(s.holds(points) for s in self.sides)], axis=0)
        )


def _fit(failures: Vector, runs: Vector) -> Vector:
    """The log likelihood of a constant failure rate."""
    return np.asarray(xlogy(failures, failures / runs) + xlogy(runs - failures, 1 - failures / runs))


def _best_edge(values: Vector, failed: Mask) -> tuple[float, float]:
    """The gain in log likelihood from the best split of these values, and where it is."""
    order = np.argsort(values)
    ranked, failures, runs = (
        values[order],
        np.cumsum(failed[order], dtype=float),
        np.arange(1.0, len(order) + 1),
    )
    gains = _fit(failures[:-1], runs[:-1]) + _fit(failures[-1] - failures[:-1], runs[-1] - runs[:-1])
    best = int(np.where(ranked[1:] > ranked[:-1], gains, -np.inf).argmax())
    gain = gains[best] - _fit(failures[-1:], runs[-1:])[0] if ranked[-1] > ranked[0] else 0.0
    return float(gain), float(ranked[best : best + 2].mean())


def _separating(z: Matrix, failed: Mask) -> Vector:
    """The direction in which failures grow likelier, by logistic regression. Far points weigh less."""
    x = np.column_stack([z, np.ones(len(z))]) / np.maximum(np.linalg.norm(z, axis=1, keepdims=True) / 5, 1)
    slopes, ridge = np.zeros(x.shape[1]), 1e-4
    for _ in range(12):
        chance = expit(x @ slopes)
        curvature = (x.T * (chance * (1 - chance) + 1e-6)) @ x + ridge * np.eye(len(slopes))
        slopes += np.linalg.solve(curvature, x.T @ (failed - chance) - ridge * slopes)
    return slopes[:-1]


def regions(points: Matrix, failed: Mask, whitener: Matrix, sides: tuple[Side, ...] = ()) -> list[Region]:
    """Split along a parameter, or along the direction in which the failures lie.

    `points @ whitener` has the posterior's covariance made round.
    """
    count, size = points.shape
    whole = [Region(sides, count, int(failed.sum()))]
    if len(sides) == DEEPEST or whole[0].failures in (0, count):
        return whole
    z = points @ whitener
    z -= np.median(z, axis=0)
    oblique = whitener @ _separating(z, failed)
    splits = [(*_best_edge(points[:, i], failed), np.eye(size)[i]) for i in range(size)]
    gain, edge = _best_edge(points @ oblique, failed)
    # That direction was fitted to these failures, which gains about half a unit for each parameter.
    splits.append((0.9 * gain - size - 3 * sqrt(size), edge, oblique))
    gain, edge, direction = max(splits, key=lambda split: split[0])
    if gain < SURPRISE + log(size * log(count + 2)):
        return whole
    halves = [Side(direction, edge, above) for above in (False, True)]
    inside = [half.holds(points) for half in halves]
    if not all(rows.any() for rows in inside):
        return whole
    return [
        r
        for half, rows in zip(halves, inside, strict=True)
        for r in regions(points[rows], failed[rows], whitener, (*sides, half))
    ]


def describe(region: Region, labels: list[str], sd: Vector) -> str:
    """Only the tightest side in each direction is named."""
    phrases = {}
    for side in region.sides:
        weights = abs(side.direction) * sd
        if np.count_nonzero(weights) == 1:
            label = labels[weights.argmax()]
            phrases[label, side.above] = f"{label} {'>' if side.above else '<'} {side.edge:.4g}"
        else:
            main = [i for i in np.argsort(-weights)[:4] if weights[i] > 0.2 * weights.max()]
            trends = [
                f"{labels[i]} {'high' if (side.direction[i] > 0) == side.above else 'low'}" for i in main
            ]
            phrases.setdefault(("", True), f"a combination has {', '.join(trends)}")
    return " and ".join(phrases.values())
