"""Make the next proposal from all chains' recent runs."""

from dataclasses import replace
from math import log

import numpy as np

from covey.mcmc.hamiltonian import Guide, settle
from covey.mcmc.mixture import Mixture, Region
from covey.mcmc.mixture_fit import fit_region
from covey.mcmc.proposal import Proposal
from covey.mcmc.sketch import Sketcher
from covey.mcmc.surrogate import fit_surrogate
from covey.mcmc.trials import Sample
from covey.mcmc.weights import clipped, effective_count, log_sum, normalised, possible, resample
from covey.problem.arrays import Matrix, Vector
from covey.problem.posterior import Problem

DEFENCES = (0.04, 0.08, 0.16, 0.32)
MOST_GUIDES = 6
LEAST_SHARE = 0.02  # of the proposals, spread over all regions whatever their mass


def _levelled(log_weights: Vector, size: int) -> Vector:
    return clipped(log_weights, min(len(log_weights) / 4, 20 + 8 * size))


def _claims(mixture: Mixture, points: Matrix) -> Matrix:
    """(region, point): the log of each region's share in each point."""
    if len(mixture.regions) == 1:
        return np.zeros((1, len(points)))
    flat = np.zeros(points.shape[::-1])
    logs = np.array([region.log_densities(points, flat)[0] for region in mixture.regions])
    logs += np.log(mixture.shares)[:, None]
    return possible(logs - log_sum(logs))


def _shares(masses: Vector, doubt: float) -> Vector:
    floor = max(LEAST_SHARE, doubt)
    return (1 - floor) * masses + floor / len(masses)


def _masses(sample: Sample, claims: Matrix) -> Vector:
    """Each region's share of the next proposals; nearer to equal while the weights say little."""
    weights = normalised(sample.log_weights)
    return _shares(np.exp(claims) @ weights, min(0.5, len(claims) / effective_count(weights)))


def _defend(problem: Problem, proposal: Proposal, sample: Sample) -> Proposal:
    """Give the defence the share that would have made these runs' weights most even."""
    least, most = (
        replace(proposal, defended=share).place(problem.parameters, sample.points).heights
        for share in (DEFENCES[0], DEFENCES[-1])
    )
    costs = []
    for share in DEFENCES:
        blend = (share - DEFENCES[0]) / (DEFENCES[-1] - DEFENCES[0])
        heights = np.logaddexp(least + np.log1p(-blend), most + np.log(blend))
        costs.append(log_sum(possible(sample.log_weights + sample.lp - heights)))
    return replace(proposal, defended=DEFENCES[int(np.argmin(costs))])


def tune_transport(problem: Problem, mixture: Mixture, sample: Sample) -> Proposal:
    """Fit each region to the runs, by their true weights."""
    claims, regions = _claims(mixture, sample.points), []
    for region, claim in zip(mixture.regions, claims, strict=True):
        mine = claim > log(0.01)
        if mine.any():
            weights = _levelled((sample.log_weights + claim)[mine], problem.parameters.size)
            region = fit_region(problem, sample.points[mine], weights, (sample.lp + claim)[mine], region)
        regions.append(region)
    return _defend(
        problem, Proposal(Mixture.of(problem.parameters, regions, _masses(sample, claims)), 0.0), sample
    )


def _rehearse(
    problem: Problem, sketcher: Sketcher, region: Region, sample: Sample, rng: np.random.Generator
) -> tuple[Guide, Region, Matrix, float] | None:
    """A guide for one region, a fit to its draws, the draws, and their log evidence. None if too few runs."""
    parameters, size = problem.parameters, problem.parameters.size
    mass = _levelled(sample.log_weights, size)
    surrogate = fit_surrogate(problem, sketcher, sample.points, sample.lp, sample.sketches, mass)
    if surrogate is None:
        return None
    starts = sample.points[resample(rng, mass, 192 + size)]
    guide, region, draws = settle(problem, surrogate, region, starts, rng, sweeps=12)
    heights = surrogate.log_density(parameters, draws)
    # Successive draws are alike, so the fit sees every other sweep.
    rows = np.flatnonzero(np.arange(len(draws)) // len(starts) % 2)
    region = fit_region(
        problem, draws[rows], np.full(len(rows), 1 / len(rows)), heights[rows], region, most_parts=3
    )
    # The geometric bridge (Meng and Wong 1996) between the surrogate and its fit.
    others, flat = region.sample(rng, len(draws)), np.zeros(draws.shape[::-1])
    outward = possible(surrogate.log_density(parameters, others) - region.log_densities(others, flat)[0])
    inward = possible(region.log_densities(draws, flat)[0] - heights)
    evidence = float(log_sum(outward / 2) - log_sum(inward / 2))
    return (guide, region, draws, evidence) if np.isfinite(evidence) else None


def tune_surrogate(
    problem: Problem,
    sketcher: Sketcher,
    mixture: Mixture,
    sample: Sample,
    rng: np.random.Generator,
    guided: bool,
) -> Proposal:
    """Fit a surrogate in each of the main regions, and the mixture to its draws, which cost no runs.

    If not `guided`, only that mixture is kept. Where no surrogate can be made, this is `tune_transport`.
    """
    claims = _claims(mixture, sample.points)
    regions, shares, cells = list(mixture.regions), _masses(sample, claims), claims.argmax(axis=0)
    guides: list[Guide | None] = [None] * len(regions)
    draws, evidences = {}, {}
    for cell in np.argsort(-shares, kind="stable")[:MOST_GUIDES].tolist():
        mine = np.flatnonzero(cells == cell)
        if len(mine) and (found := _rehearse(problem, sketcher, regions[cell], sample.take(mine), rng)):
            guides[cell], regions[cell], draws[cell], evidences[cell] = found
    if not evidences:
        return tune_transport(problem, mixture, sample)
    cells, logs = np.array(list(evidences)), np.array(list(evidences.values()))
    together = float(shares[cells].sum())
    shares[cells] = together * _shares(normalised(logs), 0.0)
    proposal = Proposal(Mixture.of(problem.parameters, regions, shares), DEFENCES[0])
    if not guided:
        return _defend(problem, proposal, sample)
    proposal = replace(proposal, guides=tuple(guides), log_evidence=float(log_sum(logs)) - log(together))
    proposal = replace(_defend(problem, proposal, sample), hops=2)
    pool = np.concatenate(list(draws.values()))
    weights = np.concatenate([np.full(len(draws[cell]), shares[cell]) for cell in draws])
    return proposal.timed(problem.parameters, rng, pool[resample(rng, weights, 512)])
