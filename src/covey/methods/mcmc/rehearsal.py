"""Make the next proposal from surrogates, rehearsing on them because their draws cost no runs."""

from dataclasses import replace
from math import log

import numpy as np

from covey.methods.mcmc.hamiltonian import Guide, settle
from covey.methods.mcmc.mixture import Mixture
from covey.methods.mcmc.proposal import Proposal
from covey.methods.mcmc.sketch import Sketcher
from covey.methods.mcmc.surrogate import Surrogate, fit_surrogate
from covey.methods.mcmc.trials import Sample
from covey.methods.mcmc.tuning import (
    DEFENCES,
    basins_of,
    claims_of,
    completed,
    defend,
    floored,
    lessons_for,
    levelled,
    refitted,
    shares_of,
    tune_transport,
)
from covey.methods.mcmc.weights import effective_count, log_sum, normalised, possible, resample
from covey.problem.arrays import Vector
from covey.problem.posterior import Problem

PARTICLES = 224  # that explore a surrogate, and one more for each parameter
MEMORY = {False: 0.55, True: 0.35}  # the least assumed, by whether runs are cheap
PARTS = 3
MOST_GUIDES = 6
PROBES, MOST_PROBINGS = 6000, 5
LACK, LACKING_MASS = 6.0, 0.003  # a fit is made again if it is this many times too thin over this much mass


def _alone(mixture: Mixture, basin: int, defended: float) -> Proposal:
    shares = np.where(mixture.basins == basin, mixture.shares, 1e-300)
    return Proposal(replace(mixture, shares=shares / shares.sum()), defended)


def _probed(
    problem: Problem, mixture: Mixture, basin: int, surrogate: Surrogate, rng: np.random.Generator
) -> Sample | None:
    """Weighted independent draws from the surrogate, if they show tails that the fit lacks.

    Trajectories seldom enter a stiff tail, so a fit to their draws lacks it too, and the weights of true
    runs cannot show that: they compare the posterior with the surrogate, not with its sampler.
    """
    parameters = problem.parameters
    probes = _alone(mixture, basin, 0.5).fresh(parameters, rng, PROBES)
    heights = np.where(probes.cells == basin, surrogate.log_density(parameters, probes.points), -np.inf)
    log_weights = possible(heights - probes.heights)
    weights = normalised(log_weights)
    usual = _alone(mixture, basin, DEFENCES[0]).place(parameters, probes.points).heights
    lacking = heights - usual > log_sum(log_weights) + log(LACK / PROBES)
    # A few heavy points are what is sought; without them the rest must still be a usable sample.
    usable = effective_count(np.sort(weights)[:-10]) > 30 + 10 * parameters.size
    if not usable or weights[lacking].sum() < LACKING_MASS:
        return None
    return replace(Sample.of(probes.points, heights), log_weights=log_weights).take(np.flatnonzero(weights))


def _rehearse(
    problem: Problem,
    sketcher: Sketcher,
    mixture: Mixture,
    basin: int,
    sample: Sample,
    rng: np.random.Generator,
) -> tuple[Mixture, Guide, Sample, float] | None:
    """The refitted mixture, a guide, its draws, and their log evidence. None if there are too few runs."""
    parameters, members = problem.parameters, np.flatnonzero(mixture.basins == basin)
    mass = lessons_for([mixture.regions[index] for index in members], sample.points, sample.log_weights)
    surrogate = fit_surrogate(problem, sketcher, sample.points, sample.lp, sample.sketches, mass)
    if surrogate is None:
        return None

    def explore(start: Sample, weights: Vector) -> tuple[Guide, Sample]:
        rows = resample(rng, weights, PARTICLES + parameters.size)
        guide, points = settle(problem, surrogate, mixture.regions[basin], start.points[rows], rng)
        return guide, Sample.of(points, surrogate.log_density(parameters, points))

    guide, draws = explore(sample, mass)
    if not np.isfinite(draws.lp).all():
        return None
    mixture, probes = refitted(problem, mixture, draws, members, PARTS), None
    for _ in range(MOST_PROBINGS):
        if (found := _probed(problem, mixture, basin, surrogate, rng)) is None:
            break
        mixture, probes = refitted(problem, mixture, found, members, PARTS), found
    if probes is not None:  # the step must suit the tails too
        guide, draws = explore(probes, levelled(probes.log_weights, parameters.size))
    # The geometric bridge of Meng and Wong (1996).
    near = _alone(mixture, basin, DEFENCES[0])
    others = near.fresh(parameters, rng, len(draws.lp))
    outward = possible(surrogate.log_density(parameters, others.points) - others.heights)
    inward = possible(near.place(parameters, draws.points).heights - draws.lp)
    evidence = float(log_sum(outward / 2) - log_sum(inward / 2))
    return (mixture, guide, draws, evidence) if np.isfinite(evidence) else None


def tune_surrogate(
    problem: Problem,
    sketcher: Sketcher,
    mixture: Mixture,
    sample: Sample,
    rng: np.random.Generator,
    guided: bool,
) -> Proposal:
    """Fit a surrogate in each of the main basins, and the mixture to its draws, which cost no runs.

    If not `guided`, only that mixture is kept. Where no surrogate can be made, this is `tune_transport`.
    """
    claims = claims_of(mixture, sample.points)
    shares = shares_of(sample, claims)
    basins = basins_of(replace(mixture, shares=shares), sample, claims)
    cells, masses = basins[claims.argmax(axis=0)], np.bincount(basins, shares)
    fitted = replace(mixture, shares=shares, basins=basins)
    guides: dict[int, Guide] = {}
    draws, evidences = {}, {}
    for basin in np.argsort(-masses, kind="stable")[:MOST_GUIDES].tolist():
        mine = np.flatnonzero(cells == basin)
        if len(mine) and (found := _rehearse(problem, sketcher, fitted, basin, sample.take(mine), rng)):
            fitted, guides[basin], draws[basin], evidences[basin] = found
    if not evidences:
        return tune_transport(problem, mixture, sample)
    # The guided basins divide their share as their surrogates say, within reason: one may be far out.
    earlier = masses[list(evidences)]
    divided = (earlier.sum() * floored(normalised(np.array(list(evidences.values()))), 0.0)).clip(
        earlier / 3, 3 * earlier
    )
    shares, parts = fitted.shares.copy(), []
    for basin, share in zip(evidences, divided * earlier.sum() / divided.sum(), strict=True):
        shares[basins == basin] *= share / masses[basin]
        parts.append(replace(draws[basin], log_weights=draws[basin].log_weights + log(share)))
        surrogate = guides[basin].surrogate
        surrogate = replace(surrogate, height=surrogate.height + log(share) - evidences[basin])
        guides[basin] = replace(guides[basin], surrogate=surrogate)
    rehearsal = Sample.join(parts)
    proposal = Proposal(completed(problem, replace(fitted, shares=shares), rehearsal), DEFENCES[0])
    if not guided:
        return defend(problem, proposal, sample)
    proposal = replace(proposal, guides=tuple(map(guides.get, range(len(shares)))))
    points = rehearsal.points[resample(rng, normalised(rehearsal.log_weights), 512)]
    return defend(problem, proposal, sample).timed(
        problem.parameters, rng, points, MEMORY[problem.vectorized]
    )
