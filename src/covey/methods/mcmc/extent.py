"""Signs that a posterior is improper, so that no number of draws can describe it."""

import numpy as np

from covey.methods.mcmc.adaptation import Adaptation
from covey.methods.mcmc.schedule import runs_left
from covey.methods.mcmc.state import Sampling
from covey.methods.mcmc.trials import Sample
from covey.problem.arrays import Indices, Matrix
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
    if not open_ended.any() or inner.trial is None:
        return []
    region = mixture.regions[mixture.shares.argmax()]
    sd = np.linalg.norm(region.root, axis=1)
    growth = sd / np.max(
        [np.linalg.norm(mode.root, axis=1) for mode in inner.survey.modes if mode.covered], axis=0
    )
    thinness = np.linalg.norm(region.outline.root, axis=1) * np.linalg.norm(region.outline.inverse, axis=0)
    found = open_ended & ((growth > GROWTH) | ((growth > 30) & (thinness > COLLINEAR)))
    flat = np.flatnonzero(open_ended)
    sample = Sample.join([trial.sample for trial in (*inner.earlier, inner.trial) if trial])
    if not found.any() and len(sample.lp) and runs_left(sampling) > 4 * len(flat) * len(DISTANCES):
        # Each parameter goes out from the centre with the others following as they do in the posterior,
        # and by itself from the furthest run that was still high, where the others may suit a plateau.
        floor = float(max(np.quantile(sample.lp, 0.75), sample.lp.max() - parameters.size - 5)) - DROP
        high = sample.points[sample.lp > floor]
        ends = [high[high[:, flat].argmax(axis=0)], high[high[:, flat].argmin(axis=0)]]
        origins = np.vstack([*ends, np.tile(region.centre, (2 * len(flat), 1))])
        alone, followed = np.diag(sd)[flat], (region.root[flat] / sd[flat, None]) @ region.root.T
        rays = np.vstack([alone, -alone, followed, -followed])
        level = sampling.ensemble.once(lambda evaluate: _level(sampling, evaluate, origins, rays, floor))
        found[np.tile(flat, 4)[level]] = True
    return [parameters.labels[index] for index in np.flatnonzero(found)]


def _level(sampling: Sampling, evaluate: Evaluator, origins: Matrix, rays: Matrix, floor: float) -> Indices:
    """The rays that stay high. Each goes further only while it does, so few runs are made far out."""
    going = np.arange(len(rays))
    for distance in DISTANCES:
        if len(going):
            points = origins[going] + distance * rays[going]
            going = going[sampling.problem.log_posterior(points, evaluate(points).outputs) > floor]
    return going
