"""Convergence statistics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

They equal ArviZ's, which the tests check. They are computed here so that one sort serves them all:
for a cheap model, ArviZ's import and repeated ranking would cost more than the sampling.
"""

from dataclasses import fields
from itertools import pairwise

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Indices, Mask, Matrix, Vector, record

FEWEST_DRAWS = 4
SLICE = 1 << 15  # values ranked at once


@record
class Diagnostics:
    """One value for each parameter; NaN where the draws are too few or never moved."""

    gelman_rubin: Vector
    rhat: Vector
    ess_bulk: Vector
    ess_tail: Vector
    mcse_mean: Vector

    @property
    def worst_rhat(self) -> float:
        return float(np.nan_to_num(self.rhat, nan=np.inf, posinf=np.inf).max())

    @property
    def least_ess(self) -> float:
        return float(np.nan_to_num(np.minimum(self.ess_bulk, self.ess_tail)).min())


def gelman_rubin(draws: Matrix) -> float:
    """The classic statistic, of (chain, draw)."""
    chains, count = draws.shape
    if chains < 2:
        return np.nan
    within, between = draws.var(axis=1, ddof=1).mean(), draws.mean(axis=1).var(ddof=1)
    return float(np.sqrt(between / within + (count - 1) / count))


def _autocovariance(centred: Matrix, lags: int) -> Vector:
    """Mean over chains. A few lags are quicker summed directly than transformed."""
    count = centred.shape[1]
    if lags <= 64:  # chain by chain, which stays in the cache
        sums = np.sum([[chain[: count - k].dot(chain[k:]) for k in range(lags)] for chain in centred], axis=0)
    else:
        length = 1 << (2 * count - 1).bit_length()
        power = sum(abs(np.fft.rfft(chain, length)) ** 2 for chain in centred)
        sums = np.fft.irfft(power, length)[:lags]
    return np.asarray(sums / centred.size)


def ess(draws: Matrix | Mask) -> float:
    """Effective sample size of (chain, draw), by Geyer's initial monotone sequence."""
    chains, count = draws.shape
    means = draws.mean(axis=1)
    centred = draws - means[:, None]
    for most in (8, 24, 64, count):
        covariance = _autocovariance(centred, min(most, count))
        within = covariance[0] * count / (count - 1)
        total = covariance[0] + (means.var(ddof=1) if chains > 1 else 0.0)
        if not total > 0:
            return np.nan
        rho = 1 - (within - covariance) / total
        rho[0] = 1.0
        usable = max(1, min(len(rho) // 2, (count - 1) // 2))
        pairs = rho[: 2 * usable].reshape(-1, 2).sum(axis=1)
        ended = np.flatnonzero(pairs <= 0)
        if len(ended) or most >= count:
            break
    last = ended[0] if len(ended) else usable - 1
    remainder = rho[2 * last] if pairs[last] >= 0 else max(rho[2 * last], 0.0)
    tau = -1 + 2 * np.minimum.accumulate(pairs[:last]).sum() + remainder
    return float(draws.size / max(tau, 1 / np.log10(draws.size)))


def _normal_scores(ranked: Vector, order: Indices) -> Vector:
    """Rank-normalise the values that `order` sorts into `ranked`. Ties share their mean rank."""
    count = len(ranked)
    scores = np.empty(count)
    cuts = np.unique(np.append(np.searchsorted(ranked, ranked[::SLICE]), count))  # none parts equal values
    for first, last in pairwise(cuts):
        part = ranked[first:last]
        edges = first + np.flatnonzero(np.concatenate([[True], part[1:] != part[:-1], [True]]))
        levels = ((edges[:-1] + edges[1:]) / 2 + 1 / 8) / (count + 1 / 4)
        scores[order[first:last]] = np.repeat(sp.ndtri(levels), np.diff(edges))
    return scores


def _quantile(ranked: Vector, level: float) -> float:
    below, share = divmod(level * (len(ranked) - 1), 1)
    low, high = ranked[int(below) : int(below) + 2]
    return float(low + share * (high - low))


def diagnose(draws: Matrix) -> Vector:
    """The fields of Diagnostics, in order, for one parameter's (chain, draw).

    Each copy is dropped once it has served, since they are as large as the draws.
    """
    count = draws.shape[1]
    if count < FEWEST_DRAWS or draws.min() == draws.max():
        return np.full(len(fields(Diagnostics)), np.nan)
    half = count // 2
    with np.errstate(all="ignore"):
        classic, sd, ranked = gelman_rubin(draws), draws.std(ddof=1), np.sort(draws, axis=None)
        quantiles = [_quantile(ranked, level) for level in (0.05, 0.95)]
        split = (np.delete(draws, half, axis=1) if count % 2 else draws).reshape(-1, half)
        del draws, ranked
        tail = np.min([ess(split <= quantile) for quantile in quantiles])
        mcse = sd / np.sqrt(ess(split))
        order = np.argsort(split, axis=None)
        ranked, shape = split.ravel()[order], split.shape
        del split
        scores = _normal_scores(ranked, order).reshape(shape)
        location, bulk = gelman_rubin(scores), ess(scores)
        del scores
        ranked -= ranked[len(ranked) // 2 - 1 : len(ranked) // 2 + 1].mean()
        np.abs(ranked, out=ranked)
        merge = np.argsort(ranked, kind="stable")  # two sorted runs, so this is quick
        ranked = ranked[merge]
        order = order[merge]
        del merge
        spread = gelman_rubin(_normal_scores(ranked, order).reshape(shape))
    return np.array([classic, np.fmax(location, spread), bulk, tail, mcse])


def tabulate(rows: list[Vector]) -> Diagnostics:
    """Diagnostics from one `diagnose` row for each parameter."""
    return Diagnostics(*np.array(rows).T.copy())
