"""How wide a posterior is beside its prior, on the scale where the prior is a standard normal.

On that scale heavy tails, bounds and a change of units or to logarithms make no difference, and for a
normal prior it is the usual ratio of sds.
"""

from math import isfinite

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Matrix, Vector
from covey.problem.parameters import Parameters
from covey.problem.priors import Prior
from covey.problem.priors.truncated import Truncated
from covey.problem.seams import stream

LEVELS = np.linspace(0.025, 0.975, 21)
_NORMAL_GAPS = np.diff(sp.ndtri(LEVELS))


def width(quantiles: Vector) -> float:
    """The sd of the normal that has the same entropy, by Vasicek's spacings between the LEVELS.

    Unlike the sd, this is small for a few narrow modes that lie far apart.
    """
    with np.errstate(all="ignore"):
        return float(np.exp(np.log(np.diff(quantiles) / _NORMAL_GAPS).mean()))


def effective(prior: Prior) -> Prior:
    """A flat prior between two bounds is a uniform one."""
    bounded = not prior.proper and isfinite(prior.upper - prior.lower)
    return Prior("uniform", (prior.lower, prior.upper), prior.lower, prior.upper) if bounded else prior


def normal_scores(prior: Prior, values: Vector) -> Vector:
    with np.errstate(all="ignore"):
        return Truncated(prior.family, prior.arguments, prior.lower, prior.upper).score(values)


def _against(prior: Prior, quantiles: Vector) -> tuple[float, float]:
    if not prior.proper:
        return 0.0, np.nan
    scores = normal_scores(prior, quantiles)
    if not width(scores) > 0 or not np.isfinite(scores).all():  # so far out that probabilities underflow
        scores = (quantiles - prior.quantile(0.5)) / prior.scale
    return width(scores), float(scores[len(scores) // 2])


def reshaped(parameters: Parameters) -> dict[int, Vector]:
    """Quantiles of the priors that differ from their stated ones: under constraints, in a hierarchy, and
    where a bound on one correlated normal reshapes the others.
    """
    count = min(40_000, 2_000_000 // parameters.size)
    hierarchical = [i for i, prior in enumerate(parameters.priors) if prior.stands_for]
    found = _tied_by_bounds(parameters)
    if chosen := [i for i in {*hierarchical, *parameters.constrained.tolist()} if parameters.proper[i]]:
        points = parameters.sample(stream(0, "reshaped priors"), count // 4)[:, chosen]
        found |= dict(zip(chosen, np.nanquantile(points, LEVELS, axis=0).T, strict=True))
    return found


def _tied_by_bounds(parameters: Parameters) -> dict[int, Vector]:
    correlation = parameters.correlation
    if correlation is None:
        return {}
    tied = np.flatnonzero((np.count_nonzero(correlation, axis=0) > 1) & ~parameters.tied)
    if all(parameters.priors[i].mass > 0.99 for i in tied):
        return {}
    mean, sd = np.array([parameters.priors[i].arguments for i in tied]).T
    z = stream(0, "tied priors").standard_normal((min(40_000, 2_000_000 // len(tied)), len(tied)))
    points = mean + sd * (z @ np.linalg.cholesky(correlation[np.ix_(tied, tied)]).T)
    points = points[((points >= parameters.lower[tied]) & (points <= parameters.upper[tied])).all(axis=1)]
    if len(points) < 200:
        return {}
    return dict(zip(tied.tolist(), np.quantile(points, LEVELS, axis=0).T, strict=True))


def against_priors(parameters: Parameters, quantiles: Matrix) -> tuple[Vector, Vector]:
    """From (parameter, level): each width over the prior's, and the median's shift in prior sds.

    Beside a flat prior, the width is 0 and the shift is NaN.
    """
    priors = [effective(prior) for prior in parameters.priors]
    ratio, shift = np.array([_against(*pair) for pair in zip(priors, quantiles, strict=True)]).T
    for index, own in reshaped(parameters).items():
        unit, origin = _against(priors[index], own)
        ratio[index], shift[index] = ratio[index] / unit, (shift[index] - origin) / unit
    return ratio, shift


def local_scales(parameters: Parameters, quantiles: Matrix, ratio: Vector) -> Vector:
    """Each prior's sd as the posterior meets it, in the user's units: infinite if flat, NaN if unknown.

    Normal scores stretch without limit at a bound, so a posterior that is pressed against one gets the
    prior's own scale.
    """
    spread, median = np.array([width(each) for each in quantiles]), quantiles[:, len(LEVELS) // 2]
    priors, local = [effective(prior) for prior in parameters.priors], spread / ratio
    for index in np.flatnonzero(ratio < 0.8):
        prior = priors[index]
        bounds = np.array([prior.lower, prior.upper])
        near = abs(bounds - median[index]) < 3 * spread[index]
        if np.isfinite(prior.log_density(bounds)[near]).any():
            local[index] = max(local[index], prior.scale)
    return np.where(spread > 0, local, np.nan)
