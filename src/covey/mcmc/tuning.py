"""Make the next proposal from all chains' recent runs."""

from dataclasses import replace
from math import log

import numpy as np

from covey.mcmc.hamiltonian import Guide, settle
from covey.mcmc.mixture import Mixture, Region
from covey.mcmc.mixture_fit import MOST_PARTS, fit_region
from covey.mcmc.proposal import Proposal
from covey.mcmc.sketch import Sketcher
from covey.mcmc.surrogate import fit_surrogate
from covey.mcmc.trials import Sample
from covey.mcmc.weights import blend, clipped, effective_count, log_sum, normalised, possible, resample
from covey.problem.arrays import Indices, Matrix, Vector
from covey.problem.posterior import Problem

DEFENCES = (0.04, 0.08, 0.16, 0.32)
LADDERED = (0.1, 0.3, 0.6, 0.9)
OVERLAP = 0.03
PARTICLES = 224  # that explore a surrogate, and one more for each parameter
REHEARSED_PARTS = 3
MOST_GUIDES = 6
LEAST_SHARE = 0.02  # of the proposals, spread over all regions whatever their mass


def _levelled(log_weights: Vector, size: int) -> Vector:
    return clipped(log_weights, min(len(log_weights) / 4, 20 + 8 * size))


def _claims(mixture: Mixture, points: Matrix) -> Matrix:
    """(region, point): the log of each region's share in each point."""
    if len(mixture.regions) == 1:
        return np.zeros((1, len(points)))
    logs = mixture.log_regions(points)
    return possible(logs - log_sum(logs))


def _basins(sample: Sample, claims: Matrix, shares: Vector) -> Indices:
    """Regions that share some of their mass lie in one basin, as those along a ridge do."""
    parts = np.exp(claims)
    overlaps = np.array([parts @ _levelled(sample.log_weights + claim, 0) for claim in claims])
    linked = (np.maximum(overlaps, overlaps.T) > OVERLAP) | np.eye(len(shares), dtype=bool)
    for _ in range(len(shares).bit_length()):
        linked = linked @ linked
    return np.asarray(np.where(linked, shares, -1).argmax(axis=1))


def _refitted(
    problem: Problem, mixture: Mixture, sample: Sample, members: Indices, most_parts: int
) -> Mixture:
    """With these regions fitted to their claims in a sample, and their shares divided as its mass is."""
    regions, shares = list(mixture.regions), mixture.shares.copy()
    some = replace(mixture, regions=tuple(regions[index] for index in members), shares=shares[members])
    claims = _claims(some, sample.points)
    for index, claim in zip(members.tolist(), claims, strict=True):
        if (mine := claim > log(0.01)).any():
            weights = _levelled((sample.log_weights + claim)[mine], problem.parameters.size)
            lp = (sample.lp + claim)[mine]
            regions[index] = fit_region(problem, sample.points[mine], weights, lp, regions[index], most_parts)
    shares[members] = shares[members].sum() * _masses(sample, claims)
    return replace(mixture, regions=tuple(regions), shares=shares)


def _completed(problem: Problem, mixture: Mixture, sample: Sample) -> Mixture:
    """With its defence about the new fit, and the ladders' share chosen by likelihood."""
    fresh = Mixture.of(problem.parameters, list(mixture.regions), mixture.shares, mixture.ladders)
    if mixture.ladders:
        fit, rungs = log_sum(mixture.log_regions(sample.points)), mixture.log_ladders(sample.points)
        weights = _levelled(sample.log_weights, problem.parameters.size)
        share = max(LADDERED, key=lambda share: float(weights @ np.maximum(blend(fit, rungs, share), -1e6)))
        fresh = replace(fresh, laddered=share)
    return replace(fresh, basins=mixture.basins)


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
        heights = blend(least, most, (share - DEFENCES[0]) / (DEFENCES[-1] - DEFENCES[0]))
        costs.append(log_sum(possible(sample.log_weights + sample.lp - heights)))
    return replace(proposal, defended=DEFENCES[int(np.argmin(costs))])


def tune_transport(problem: Problem, mixture: Mixture, sample: Sample) -> Proposal:
    """Fit each region to the runs, by their true weights."""
    mixture = _refitted(problem, mixture, sample, np.arange(len(mixture.regions)), MOST_PARTS)
    mixture = replace(mixture, basins=_basins(sample, _claims(mixture, sample.points), mixture.shares))
    return _defend(problem, Proposal(_completed(problem, mixture, sample), 0.0), sample)


def _rehearse(
    problem: Problem, sketcher: Sketcher, region: Region, sample: Sample, rng: np.random.Generator
) -> tuple[Guide, Sample] | None:
    """A guide for one basin, and draws from its surrogate. None if there are too few runs."""
    mass = _levelled(sample.log_weights, problem.parameters.size)
    surrogate = fit_surrogate(problem, sketcher, sample.points, sample.lp, sample.sketches, mass)
    if surrogate is None:
        return None
    starts = sample.points[resample(rng, mass, PARTICLES + problem.parameters.size)]
    guide, draws = settle(problem, surrogate, region, starts, rng)
    heights = surrogate.log_density(problem.parameters, draws)
    return (guide, Sample.of(draws, heights)) if np.isfinite(heights).all() else None


def _evidence(
    problem: Problem, mixture: Mixture, basin: int, guide: Guide, draws: Sample, rng: np.random.Generator
) -> float:
    """The log of the surrogate's mass in its basin, by a geometric bridge (Meng and Wong 1996)."""
    shares = np.where(mixture.basins == basin, mixture.shares, 1e-300)
    near = Proposal(replace(mixture, shares=shares / shares.sum()), DEFENCES[0])
    others = near.fresh(problem.parameters, rng, len(draws.lp))
    outward = possible(guide.surrogate.log_density(problem.parameters, others.points) - others.heights)
    inward = possible(near.place(problem.parameters, draws.points).heights - draws.lp)
    return float(log_sum(outward / 2) - log_sum(inward / 2))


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
    claims = _claims(mixture, sample.points)
    shares = _masses(sample, claims)
    basins = _basins(sample, claims, shares)
    cells, masses = basins[claims.argmax(axis=0)], np.bincount(basins, shares)
    fitted = replace(mixture, shares=shares, basins=basins)
    guides: list[Guide | None] = [None] * len(shares)
    draws, evidences = {}, {}
    for basin in np.argsort(-masses, kind="stable")[:MOST_GUIDES].tolist():
        mine = np.flatnonzero(cells == basin)
        if len(mine) and (
            found := _rehearse(problem, sketcher, mixture.regions[basin], sample.take(mine), rng)
        ):
            fitted = _refitted(problem, fitted, found[1], np.flatnonzero(basins == basin), REHEARSED_PARTS)
            if np.isfinite(evidence := _evidence(problem, fitted, basin, *found, rng)):
                (guides[basin], draws[basin]), evidences[basin] = found, evidence
    if not evidences:
        return tune_transport(problem, mixture, sample)
    # The guided basins divide their share as their surrogates say.
    logs, together = np.array(list(evidences.values())), float(masses[list(evidences)].sum())
    shares, parts = fitted.shares.copy(), []
    for basin, share in zip(evidences, _shares(normalised(logs), 0.0), strict=True):
        shares[basins == basin] *= together * share / masses[basin]
        parts.append(replace(draws[basin], log_weights=draws[basin].log_weights + log(share)))
    rehearsal = Sample.join(parts)
    proposal = Proposal(_completed(problem, replace(fitted, shares=shares), rehearsal), DEFENCES[0])
    if not guided:
        return _defend(problem, proposal, sample)
    proposal = replace(proposal, guides=tuple(guides), log_evidence=float(log_sum(logs)) - log(together))
    points = rehearsal.points[resample(rng, normalised(rehearsal.log_weights), 512)]
    return _defend(problem, proposal, sample).timed(problem.parameters, rng, points)
