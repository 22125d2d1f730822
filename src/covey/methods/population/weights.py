"""Importance weights, and the exact chain move that consumes a batch of them."""

import numpy as np

from covey.problem.arrays import Array, Indices, Vector


def log_sum(logs: Array) -> Array:
    """log(sum(exp(logs))) over the first axis."""
    if len(logs) == 1:
        return np.asarray(logs[0])
    top = np.maximum(logs.max(axis=0), -1e300)
    total: Array = top + np.log(np.exp(logs - top).sum(axis=0))
    return total


def log_mean(logs: Vector) -> float:
    return float(log_sum(logs) - np.log(len(logs)))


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


def effective_count(log_weights: Vector) -> float:
    """Kish's effective sample size."""
    weights = normalised(log_weights)
    return 1 / float(weights.dot(weights)) if weights.any() else 0.0


def _at(weights: Array, positions: Array) -> Indices:
    """For each row of weights laid round a circle of unit length, the arcs on which its positions lie."""
    edges = np.atleast_2d(np.cumsum(weights, axis=-1))
    rows = np.arange(len(edges))[:, None]
    found = np.searchsorted((edges / edges[:, -1:] + rows).ravel(), positions % 1 + rows, side="right")
    return np.asarray(np.minimum(found - rows * edges.shape[1], edges.shape[1] - 1).reshape(positions.shape))


def resample(rng: np.random.Generator, weights: Vector, count: int) -> Indices:
    """Systematic resampling, in a random order."""
    return rng.permutation(_at(weights, (rng.random() + np.arange(count)) / count))


def rotate(rng: np.random.Generator, log_weights: Array, draws: int) -> tuple[Indices, Indices]:
    """Multiple-proposal MCMC (Tjelmeland 2004; Calderhead 2014): a chain's next draws, and where it ends.

    `log_weights` is log posterior minus log proposal, with the current state first; it may have a row for
    each of many chains. The points are laid round a circle, each on an arc as long as its weight, and the
    chain stands at a uniform place on its own arc. If the chain follows the posterior, that place is uniform
    on the circle, and stays so under any fixed turn (Suwa and Todo 2010; Murray and Elliott 2012). So equal
    steps round the circle are exact draws. The chain goes on from the far side, which best frees it from a
    heavy point.
    """
    weights = np.exp(log_weights - np.maximum(log_weights.max(axis=-1, keepdims=True), -1e300))
    weights[..., 0] += ~weights.any(axis=-1)
    place = rng.random((*weights.shape[:-1], 1)) * weights[..., :1] / weights.sum(axis=-1, keepdims=True)
    chosen = _at(weights, place + np.append(np.arange(1, draws + 1) / (draws + 1), 0.5))
    return chosen[..., :-1], chosen[..., -1]
