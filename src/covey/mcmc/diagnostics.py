"""Convergence statistics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

They equal ArviZ's, which the tests check. They are computed here so that one sort serves them all:
for a cheap model, ArviZ's import and repeated ranking would cost more than the sampling.
"""

from dataclasses import fields

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Indices, Matrix, Vector, record

FEWEST_DRAWS = 4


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
    if lags <= 64:
        sums = np.array([np.vecdot(centred[:, : count - k], centred[:, k:]).sum() for k in range(lags)])
    else:
        length = 1 << (2 * count - 1).bit_length()
        power = sum(abs(np.fft.rfft(chain, length)) ** 2 for chain in centred)
        sums = np.fft.irfft(power, length)[:lags]
    return np.asarray(sums / centred.size)


def ess(draws: Matrix) -> float:
    """Effective sample size of (chain, draw), by Geyer's initial monotone sequence."""
    chains, count = draws.shape
    means = draws.mean(axis=1)
    centred = draws - means[:, None]
    for most in (16, 64, count):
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


def _normal_scores(values: Vector, order: Indices) -> Vector:
    """Rank-normalise, given the sorting order. Ties share their mean rank."""
    ranked = values[order]
    edges = np.flatnonzero(np.concatenate([[True], ranked[1:] != ranked[:-1], [True]]))
    ranks = (edges[:-1] + edges[1:] + 1) / 2
    scores = np.empty(len(values))
    scores[order] = np.repeat(sp.ndtri((ranks - 3 / 8) / (len(values) + 1 / 4)), np.diff(edges))
    return scores


def diagnose(draws: Matrix) -> Vector:
    """The fields of Diagnostics, in order, for one parameter's (chain, draw)."""
    count = draws.shape[1]
    if count < FEWEST_DRAWS or draws.min() == draws.max():
        return np.full(len(fields(Diagnostics)), np.nan)
    half = count // 2
    split = np.concatenate([draws[:, :half], draws[:, count - half :]])
    values = split.ravel()
    order = np.argsort(values)
    ranked = values[order]
    folded = abs(values - ranked[half * len(draws) - 1 : half * len(draws) + 1].mean())
    folded_order = order[np.argsort(folded[order], kind="stable")]  # two sorted runs: a quick merge
    with np.errstate(all="ignore"):
        scores = _normal_scores(values, order).reshape(split.shape)
        spread = gelman_rubin(_normal_scores(folded, folded_order).reshape(split.shape))
        below = [split <= edge for edge in np.quantile(ranked if count % 2 == 0 else draws, [0.05, 0.95])]
        return np.array(
            [
                gelman_rubin(draws),
                np.fmax(gelman_rubin(scores), spread),
                ess(scores),
                np.min([ess(indicator.astype(float)) for indicator in below]),
                draws.std(ddof=1) / np.sqrt(ess(split)),
            ]
        )


def tabulate(rows: list[Vector]) -> Diagnostics:
    """Diagnostics from one `diagnose` row for each parameter."""
    return Diagnostics(*np.array(rows).T.copy())
