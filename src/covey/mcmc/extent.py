"""Signs that a posterior is improper, so that no number of draws can describe it."""

import numpy as np

from covey.mcmc.adaptation import Adaptation
from covey.mcmc.state import Sampling
from covey.problem.arrays import Matrix
from covey.problem.seams import Evaluator

DISTANCES = (30.0, 1e3, 1e5, 1e7)  # in sds
DROP = (
    21.0  # in log posterior: a plateau this far down, and as long as the last distance, holds 1% of the mass
)
ROUNDING = 1e-12  # noise, relative to the data
GROWTH = 1e5  # of an sd since the summit, which no proper posterior explains
COLLINEAR = 1e7  # a marginal sd over a conditional one, where finite differences can no longer tell


def vanishing(sampling: Sampling, inner: Adaptation) -> list[str]:
    """The noise levels that have fallen to rounding error, because the model fits the data exactly."""
    problem, point = sampling.problem, max(inner.survey.modes, key=lambda mode: mode.lp).point
    found: set[int] = set()
    for term in problem.terms:
        size = 1.0 if term.log_scale else np.linalg.norm(term.observed)
        if term.level(point)[0] * np.linalg.norm(term.sd) < ROUNDING * size:
            found.update(term.levels)
    return [problem.parameters.labels[index] for index in sorted(found)]


def endless(sampling: Sampling, inner: Adaptation) -> list[str]:
    """The parameters along which the posterior does not fall away."""
    parameters, mixture = sampling.problem.parameters, inner.proposal.mixture
    open_ended = ~parameters.proper & ~np.isfinite(parameters.upper - parameters.lower)
    if not open_ended.any():
        return []
    region = mixture.regions[mixture.shares.argmax()]
    sd = np.linalg.norm(region.root, axis=1)
    growth = sd / np.max(
        [np.linalg.norm(mode.root, axis=1) for mode in inner.survey.modes if mode.covered], axis=0
    )
    thinness = np.linalg.norm(region.outline.root, axis=1) * np.linalg.norm(region.outline.inverse, axis=0)
    found = open_ended & ((growth > GROWTH) | ((growth > 30) & (thinness > COLLINEAR)))
    # Each parameter moves by itself, and with the others following as they do in the posterior.
    flat = np.flatnonzero(open_ended)
    rays = np.vstack([np.diag(sd)[flat], (region.root[flat] / sd[flat, None]) @ region.root.T])
    rays, owners = np.vstack([rays, -rays]), np.tile(flat, 4)
    if not found.any() and sampling.settings.max_evaluations - sampling.ensemble.evaluations > 5 * len(rays):
        found[
            owners[sampling.ensemble.once(lambda evaluate: _level(sampling, evaluate, region.centre, rays))]
        ] = True
    return [parameters.labels[index] for index in np.flatnonzero(found)]


def _level(sampling: Sampling, evaluate: Evaluator, centre: Matrix, rays: Matrix) -> list[int]:
    """The rays that stay high. Each goes further only while it does, so few runs are made far out."""
    going, top = np.arange(len(rays)), np.inf
    for distance in DISTANCES:
        points = centre + distance * rays[going]
        if top == np.inf:
            points = np.vstack([points, centre])
        lp = sampling.problem.log_posterior(points, evaluate(points).outputs)
        if top == np.inf:
            top, lp = lp[-1], lp[:-1]
        going = going[lp > top - DROP] if np.isfinite(top) else going[:0]
        if not len(going):
            break
    return list(going.tolist())
