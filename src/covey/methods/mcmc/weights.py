"""Importance weights, and the exact chain move that consumes a batch of them."""

import numpy as np

from covey.problem.arrays import Array, Indices, Matrix, Vector


def log_sum(logs: Array) -> Array:
    """log(sum(exp(logs))) over the first axis."""
    if len(logs) == 1:
        return np.asarray(logs[0])
    top = np.maximum(logs.max(axis=0), -1e300)
    total: Array = top + np.log(np.exp(logs - top).sum(axis=0))
    return total


def blend(first: Array, second: Array, share: float) -> Array:
    """The log density of a mixture, in which the second has this share."""
    return np.asarray(np.logaddexp(first + np.log1p(-share), second + np.log(share)))


def possible(logs: Array) -> Array:
    """Log densities or weights, with every failure of arithmetic made a zero probability."""
    return np.where(np.isfinite(logs), logs, -np.inf)


def normalised(log_weights: Vector) -> Vector:
    """Weights that sum to 1, or all zero if none is possible."""
    top = log_weights.max(initial=-np.inf)
    if top == -np.inf:
        return np.zeros_like(log_weights)
    weights: Vector = np.exp(log_weights - top)
    return np.asarray(weights / weights.sum())


def effective_count(weights: Vector) -> float:
    """Kish's effective sample size."""
    squares = float(weights.dot(weights))
    return float(weights.sum()) ** 2 / squares if squares > 0 else 0.0


def clipped(log_weights: Vector, count: float) -> Vector:
    """Normalised weights with the heaviest levelled, just enough to be worth `count` points.

    A fit to a few dominant points collapses; one to levelled weights moves toward them instead
    (Koblents and Míguez 2015).
    """
    weights = normalised(log_weights)
    ranked, rank = np.sort(log_weights[log_weights > -np.inf])[::-1], 1
    while effective_count(weights) < count and rank < len(ranked):
        weights = normalised(np.minimum(log_weights, ranked[rank]))
        rank = min(rank + 1 + rank // 3, len(ranked) - 1) if rank < len(ranked) - 1 else rank + 1
    return weights


def moments(points: Matrix, weights: Vector) -> tuple[Vector, Matrix]:
    """Mean and covariance, for weights that sum to 1."""
    mean = weights @ points
    centred = (points - mean) * np.sqrt(weights)[:, None]
    return mean, centred.T @ centred


def _at(weights: Vector, positions: Vector) -> Indices:
    edges = np.cumsum(weights)
    return np.searchsorted(edges / edges[-1], positions % 1, side="right")


def resample(rng: np.random.Generator, weights: Vector, count: int) -> Indices:
    """Systematic resampling."""
    return _at(weights, (rng.random() + np.arange(count)) / count)


def rotate(rng: np.random.Generator, log_weights: Vector, draws: int) -> tuple[Indices, int]:
    """A chain's next draws among exchangeable points, of which it is at the first; and where it ends.

    The points are laid round a circle, each on an arc as long as its weight, and the chain stands at a
    uniform place on its own arc. If the chain follows the posterior, that place is uniform on the
    circle, and stays so under any fixed turn (Suwa and Todo 2010; Murray and Elliott 2012). So equal
    steps round the circle are exact draws. They repeat a point half as often as Metropolis-Hastings
    does, and need no serial scan. The chain goes on from the far side, which best frees it from a
    heavy point.
    """
    weights = normalised(log_weights)
    if not weights.any():
        return np.zeros(draws, np.intp), 0
    place = rng.random() * weights[0]
    chosen = _at(weights, place + np.append(np.arange(1, draws + 1) / (draws + 1), 0.5))
    return chosen[:-1], int(chosen[-1])


def tail_index(heaviest: Vector) -> float:
    """The generalised Pareto shape k of the largest weights (Zhang and Stephens 2009).

    Above 0.7, the weights not yet seen outweigh those that were (Vehtari et al. 2024).
    """
    ranked = np.sort(heaviest)
    excess, count = ranked[1:] - ranked[0], len(ranked) - 1
    if count < 5 or not excess[count // 4] > 0:
        return 0.0
    grid = np.arange(30 + int(count**0.5)) + 0.5
    rates = 1 / excess[-1] + (1 - np.sqrt(len(grid) / grid)) / (3 * excess[count // 4])
    shapes = np.log1p(-np.outer(rates, excess)).mean(axis=1)
    belief = normalised(possible(count * (np.log(-rates / shapes) - shapes - 1)))
    shape = float(np.log1p(-(belief @ rates) * excess).mean())
    return (count * shape + 5) / (count + 10)
