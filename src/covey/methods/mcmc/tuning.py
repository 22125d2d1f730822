"""Make the next mixture from weighted points: all chains' recent runs, or a surrogate's draws."""

from collections.abc import Sequence
from dataclasses import replace
from math import log

import numpy as np

from covey.methods.mcmc.mixture import Mixture, Region
from covey.methods.mcmc.mixture_fit import MOST_PARTS, fit_region
from covey.methods.mcmc.proposal import Proposal
from covey.methods.mcmc.trials import Sample
from covey.methods.mcmc.weights import blend, clipped, effective_count, log_sum, normalised, possible
from covey.problem.arrays import Indices, Matrix, Vector
from covey.problem.posterior import Problem

DEFENCES = (0.04, 0.08, 0.16, 0.32)
LADDERED = (0.1, 0.3, 0.6, 0.9)
NEAR = 3.0  # sds beyond the usual radius
OVERLAP = 0.03
LEAST_SHARE = 0.02  # of the proposals, spread over all regions whatever their mass


def levelled(log_weights: Vector, size: int) -> Vector:
    return clipped(log_weights, min(np.isfinite(log_weights).sum() / 4, 20 + 8 * size))


def lessons_for(regions: Sequence[Region], points: Matrix, log_weights: Vector) -> Vector:
    """Levelled weights for fitting these regions; all zero if no point is near one.

    Levelling must not promote the defence's far misses, so a far point counts only if it is heavy.
    """
    size = points.shape[1]
    radii = [region.outline.radii(region.coordinates.to_free(points))[0] for region in regions]
    near = np.min(radii, axis=0) < (NEAR + 1.3 * size**0.5) ** 2
    if not np.isfinite(log_weights[near]).any():
        return np.zeros(len(points))
    return levelled(np.where(near | (log_weights > log_weights[near].max() - 7), log_weights, -np.inf), size)


def claims_of(mixture: Mixture, points: Matrix) -> Matrix:
    """(region, point): the log of each region's share in each point."""
    if len(mixture.regions) == 1:
        return np.zeros((1, len(points)))
    logs = mixture.log_regions(points)
    return possible(logs - log_sum(logs))


def basins_of(mixture: Mixture, sample: Sample, claims: Matrix) -> Indices:
    """Regions that share some of their mass lie in one basin, as those along a ridge do."""
    parts, shares, pairs = np.exp(claims), mixture.shares, zip(mixture.regions, claims, strict=True)
    # Each row: how much of one region's mass the others also claim. A point wholly theirs is not shared.
    overlaps = np.array(
        [
            parts @ (lessons_for([r], sample.points, sample.log_weights + c) * (c > log(OVERLAP)))
            for r, c in pairs
        ]
    )
    linked = (np.maximum(overlaps, overlaps.T) > OVERLAP) | np.eye(len(shares), dtype=bool)
    for _ in range(len(shares).bit_length()):
        linked = linked @ linked
    return np.asarray(np.where(linked, shares, -1).argmax(axis=1))


def refitted(
    problem: Problem, mixture: Mixture, sample: Sample, members: Indices, most_parts: int
) -> Mixture:
    """With these regions fitted to their claims in a sample, and their shares divided as its mass is."""
    regions, shares = list(mixture.regions), mixture.shares.copy()
    some = replace(mixture, regions=tuple(regions[index] for index in members), shares=shares[members])
    claims = claims_of(some, sample.points)
    for index, claim in zip(members.tolist(), claims, strict=True):
        if (mine := claim > log(0.01)).any():
            weights = lessons_for([regions[index]], sample.points[mine], (sample.log_weights + claim)[mine])
            lp = (sample.lp + claim)[mine]
            regions[index] = fit_region(problem, sample.points[mine], weights, lp, regions[index], most_parts)
    shares[members] = shares[members].sum() * shares_of(sample, claims)
    return replace(mixture, regions=tuple(regions), shares=shares)


def completed(problem: Problem, mixture: Mixture, sample: Sample) -> Mixture:
    """With its defence about the new fit, and the ladders' share chosen by likelihood."""
    fresh = Mixture.of(problem.parameters, list(mixture.regions), mixture.shares, mixture.ladders)
    if mixture.ladders:
        fit, rungs = log_sum(mixture.log_regions(sample.points)), mixture.log_ladders(sample.points)
        weights = levelled(sample.log_weights, problem.parameters.size)
        share = max(LADDERED, key=lambda share: float(weights @ np.maximum(blend(fit, rungs, share), -1e6)))
        fresh = replace(fresh, laddered=share)
    return replace(fresh, basins=mixture.basins)


def floored(masses: Vector, doubt: float) -> Vector:
    floor = max(LEAST_SHARE, doubt)
    return (1 - floor) * masses + floor / len(masses)


def shares_of(sample: Sample, claims: Matrix) -> Vector:
    """Each region's share of the next proposals; nearer to equal while the weights say little."""
    weights = normalised(sample.log_weights)
    return floored(np.exp(claims) @ weights, min(0.5, len(claims) / effective_count(weights)))


def defend(problem: Problem, proposal: Proposal, sample: Sample) -> Proposal:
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
    mixture = refitted(problem, mixture, sample, np.arange(len(mixture.regions)), MOST_PARTS)
    mixture = replace(mixture, basins=basins_of(mixture, sample, claims_of(mixture, sample.points)))
    return defend(problem, Proposal(completed(problem, mixture, sample), 0.0), sample)
