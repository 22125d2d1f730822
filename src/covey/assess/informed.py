"""What the data informed: each parameter, and the combinations of them that are measured.

The combinations span the likelihood-informed subspace (Cui, Martin, Marzouk, Solonen and Spantini 2014),
in which the data outweigh the prior. Its eigenvectors mix everything that is measured, so it is brought
to reduced row echelon form, where a parameter that is measured on its own stands on its own.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from covey.assess import information
from covey.assess.view import PosteriorView
from covey.assess.widths import LEVELS, against_priors, effective, local_scales, width
from covey.methods.laplace.analysis import prior_values
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.posterior import Problem
from covey.problem.priors import Prior

NARROW, WIDE = 0.5, 0.8  # posterior width over prior width
MOVED, CONFLICT = 1.0, 3.0  # prior sds
LINEAR_ENOUGH = 0.6  # of the outputs' variance, for linear combinations to mean anything
# The members of a combination are such that the others' uncertainty moves it by under MAJOR of what the
# largest one's does. So is any with a TRACE of that, if 1% of it counts for ELASTIC of 1% of any other.
MAJOR, TRACE, ELASTIC = 0.2, 0.03, 0.1
VAGUE = 1e3  # posterior sds: a wider prior is as good as flat
DRAWS = 8000


@dataclass(frozen=True)
class Combination:
    members: tuple[int, ...]  # the parameters that matter in it
    weights: Vector  # on every parameter, in the user's units; the leading one's is 1
    leader: int
    width: float  # its posterior sd over its prior sd


@dataclass(frozen=True)
class Informed:
    width: Vector  # the posterior's over the prior's; 0 for a flat prior, and NaN if unknown
    shift: Vector  # of the median, in prior sds
    noise: Mask  # the parameters that only describe the noise
    combinations: tuple[Combination, ...] | None  # None if they cannot be told

    @property
    def shrinkage(self) -> Vector:
        """The share of the prior's variance that the data removed."""
        return 1 - self.width**2

    @property
    def verdicts(self) -> list[str]:
        kinds = {
            "unknown": np.isnan(self.width),
            "narrowed": self.width <= NARROW,
            "partly narrowed": self.width <= WIDE,
            "moved": abs(self.shift) > MOVED,
        }
        return [str(kind) for kind in np.select(list(kinds.values()), list(kinds), "prior")]


@dataclass(frozen=True)
class _Local:
    """Prior and posterior as normals, about the posterior's centre and in the user's units."""

    prior_sd: Vector  # at most VAGUE posterior sds
    covariance: Matrix
    flat: Mask


def _prior_correlation(problem: Problem) -> Matrix:
    return problem.parameters.score_correlation(problem.parameters.start)


def _only_noise(problem: Problem) -> Mask:
    noise = ~problem.modelled
    noise[[i for term in problem.terms for i in term.shifts]] = False
    return noise


def _echelon(rows: Matrix) -> tuple[Matrix, list[int]]:
    """Gauss-Jordan elimination with complete pivoting, and the pivots' columns."""
    rows, leaders = rows.copy(), []
    for done in range(len(rows)):
        row, column = divmod(int(abs(rows[done:]).argmax()), rows.shape[1])
        rows[[done, done + row]] = rows[[done + row, done]]
        pivot = rows[done] / rows[done, column]
        rows -= np.outer(rows[:, column], pivot)
        rows[done] = pivot
        leaders.append(column)
    return rows, leaders


def _combinations(
    problem: Problem, local: _Local, among: Indices, fisher: Matrix | None, ess: float
) -> tuple[Combination, ...] | None:
    """Without the Fisher information, the draws' covariance serves, as far as its sampling noise allows."""
    square, scale = np.ix_(among, among), local.prior_sd[among]
    correlation, covariance = _prior_correlation(problem)[square], local.covariance[square]
    root, trace = np.linalg.cholesky(correlation), TRACE
    whitener = np.linalg.inv(root)
    if fisher is not None:
        gains, vectors = np.linalg.eigh(root.T @ (fisher * np.outer(scale, scale)) @ root)
        measured = gains > max(1.0, 1e-13 * gains[-1])
    elif ess > 4 * len(among):
        left, vectors = np.linalg.eigh(whitener @ (covariance / np.outer(scale, scale)) @ whitener.T)
        measured = left < 0.5 * (1 - sqrt(len(among) / ess)) ** 2  # Marchenko and Pastur's lower edge
        trace = max(TRACE, 4 / sqrt(ess))
    else:
        return None
    rows, leaders = _echelon(vectors[:, measured].T @ whitener)
    sd = np.sqrt(local.covariance.diagonal())
    values, found = abs(prior_values(problem.parameters, sd))[among], []
    for row, leader in zip(rows, leaders, strict=True):
        own = row / scale * scale[leader]
        sway = abs(own) * sd[among]
        present = sway >= min(trace, MAJOR) * sway.max()
        present[leader] = True
        elasticity = abs(own) * values * present
        members, rising = elasticity >= ELASTIC * elasticity.max(), np.argsort(sway)
        together = np.sqrt(np.cumsum((sway * present)[rising] ** 2))
        members[rising] |= together >= max(trace, MAJOR) * sway.max()
        members[leader] = True
        weights = np.zeros(len(sd))
        weights[among] = own * present
        ratio = sqrt(max(own @ covariance @ own, 0) / (row @ correlation @ row)) / scale[leader]
        ratio *= not local.flat[among[members]].any()
        found.append(Combination(tuple(among[members].tolist()), weights, int(among[leader]), ratio))
    return tuple(sorted(found, key=lambda each: each.leader))


def _straightest(view: PosteriorView, among: Indices, draws: Matrix) -> tuple[Matrix | None, float, Mask]:
    """The regression in the user's units or, as suits a product of parameters, in their logarithms."""
    problem, marked = view.problem, view.marked
    assert marked is not None
    signed = (np.concatenate([draws, marked[:, : draws.shape[1]]]) / view.centre > 0).all(axis=0)
    signed &= view.centre != 0
    tried = [
        (*regression, logged)
        for logged in [np.zeros_like(signed), signed][: 1 + int(signed[among].any())]
        if (regression := information.by_regression(problem, marked, among, view.centre, logged))
    ]
    return max(tried, key=lambda each: each[1]) if tried else (None, 1.0, np.zeros_like(signed))


def _from_draws(view: PosteriorView, among: Indices) -> tuple[Vector, Vector, tuple[Combination, ...] | None]:
    problem, draws = view.problem, view.sample(DRAWS)
    quantiles = np.quantile(draws, LEVELS, axis=0).T
    ratio, shift = against_priors(problem.parameters, quantiles)
    spread = np.array([width(each) for each in quantiles])
    ratio[spread == 0] = np.nan  # chains that hardly moved
    if not (len(among) and spread[among].all()):
        return ratio, shift, None
    fisher, linearity, logged = _straightest(view, among, draws)
    if linearity < LINEAR_ENOUGH:
        return ratio, shift, None
    if fisher is None and view.gaussian:
        fisher = information.at_mode(problem, view.gaussian)[np.ix_(among, among)]
    covariance = np.atleast_2d(np.cov(information.straightened(draws, view.centre, logged).T))
    prior_sd = np.fmin(local_scales(problem.parameters, quantiles, ratio), VAGUE * spread)
    local = _Local(prior_sd, covariance, ratio == 0)
    return ratio, shift, _combinations(problem, local, among, fisher, min(view.ess, len(draws)))


def _from_gaussian(
    view: PosteriorView, among: Indices
) -> tuple[Vector, Vector, tuple[Combination, ...] | None]:
    """The Gaussian's own sds would mislead: at its peak a heavy-tailed prior looks narrow with no data."""
    problem, gaussian = view.problem, view.normal
    parameters, fisher = problem.parameters, information.at_mode(problem, gaussian)
    scale = np.array([effective(prior).scale for prior in parameters.priors])
    sd, flat = np.sqrt(gaussian.covariance.diagonal()), np.isinf(scale)
    known = sd > 0
    stand_in = np.where(known, sd, np.where(flat, parameters.typical, scale))
    marginals = zip(gaussian.mode, stand_in, parameters.lower, parameters.upper, strict=True)
    quantiles = np.array(
        [Prior("normal", (m, s), low, high).quantile(LEVELS) for m, s, low, high in marginals]
    )
    ratio, shift = against_priors(parameters, quantiles)
    prior_sd = local_scales(parameters, quantiles, ratio)
    prior_sd = np.where(known & (prior_sd > 0), prior_sd, scale)
    capped = np.minimum(prior_sd, VAGUE * stand_in)
    outer = np.outer(capped, capped)
    gains, vectors = np.linalg.eigh(np.linalg.inv(_prior_correlation(problem)) + fisher * outer)
    covariance = (vectors / np.maximum(gains, 1e-3)) @ vectors.T * outer
    # The data inform a hierarchy through its prior, which their Fisher information does not see.
    hierarchical = parameters.hyperparameters | [bool(prior.stands_for) for prior in parameters.priors]
    ratio = np.where(hierarchical & known, ratio, np.sqrt(covariance.diagonal()) / prior_sd)
    ratio[flat & ~known] = np.nan
    shift[(ratio > 0.99) | ~known] *= 0  # a skewed prior's own mode is not at its median
    if not len(among):
        return ratio, shift, None
    local = _Local(capped, covariance, flat)
    return ratio, shift, _combinations(problem, local, among, fisher[np.ix_(among, among)], np.inf)


def informed(view: PosteriorView) -> Informed:
    noise = _only_noise(view.problem)
    assess = _from_gaussian if view.chains is None else _from_draws
    with np.errstate(all="ignore"):
        ratio, shift, combinations = assess(view, np.flatnonzero(~noise))
    return Informed(ratio, shift, noise, () if noise.all() else combinations)
