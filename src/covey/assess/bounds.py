"""Parameters whose posterior is piled against a bound, so that the data give only a limit."""

from dataclasses import dataclass
from math import isfinite

import numpy as np
from scipy import special as sp

from covey.assess.view import PosteriorView
from covey.assess.widths import effective, normal_scores
from covey.problem.arrays import Matrix, Vector
from covey.problem.priors import Prior

LEVELS = np.linspace(0.05, 0.95, 19)
NEAREST = 0.2  # the share of the posterior that is looked at, beside each bound
CROWDED = 0.8  # its density over the bulk's; that of a normal whose peak is one sd inside the bound
PRIOR_SHARE = 0.1  # of the prior in the same range, at most: the pile must be the data's doing
DRAWS = 8000


@dataclass(frozen=True)
class Pile:
    side: str  # "lower" or "upper"
    bound: float
    limit: float  # 95% of the posterior lies between the bound and this


def quantiles(view: PosteriorView, levels: Vector) -> Matrix:
    """(parameter, level). A Gaussian is cut at the bounds, and gives NaN where it has no variance."""
    if view.chains is not None:
        return np.asarray(np.quantile(view.sample(DRAWS), levels, axis=0).T)
    parameters, gaussian = view.problem.parameters, view.normal
    sd = np.sqrt(gaussian.covariance.diagonal())
    return np.array(
        [
            Prior("normal", (m, s), low, high).quantile(levels) if 0 < s < np.inf else levels * np.nan
            for m, s, low, high in zip(gaussian.mode, sd, parameters.lower, parameters.upper, strict=True)
        ]
    )


def _is_piled(prior: Prior, bound: float, inwards: Vector) -> bool:
    """`inwards` are the quantiles, from the bound's side."""
    if not (isfinite(bound) and np.isfinite(inwards).all()):
        return False
    near, half = round(NEAREST / LEVELS[0]) - 1, len(LEVELS) // 2 + 1
    distances = abs(np.log(inwards / bound)) if prior.family == "loguniform" else abs(inwards - bound)
    if NEAREST / distances[near] < CROWDED * 0.5 / (distances[half:] - distances[:-half]).min():
        return False
    if not prior.proper:
        return True
    score = normal_scores(prior, inwards[near : near + 1])[0]
    open_end = bound == 0 and prior.family == "lognormal"  # which only a linear scale makes a bound
    return not open_end and bool(sp.ndtr(score if bound == prior.lower else -score) < PRIOR_SHARE)


def piles(view: PosteriorView) -> dict[int, Pile]:
    """By the parameter's index."""
    found = {}
    with np.errstate(all="ignore"):
        for index, own in enumerate(quantiles(view, LEVELS)):
            prior = effective(view.problem.parameters.priors[index])
            for side, bound, inwards in (("lower", prior.lower, own), ("upper", prior.upper, own[::-1])):
                on_it = view.chains is None and view.normal.mode[index] == bound
                if on_it or (np.ptp(own) > 0 and _is_piled(prior, bound, inwards)):
                    found[index] = Pile(side, bound, float(inwards[-1]))
    return found
