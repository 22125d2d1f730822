"""How well each observation, or each member, is predicted by all the others. No model is run.

The posterior without it is reached by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017).
A member's own parameters are integrated out first (Li et al. 2016), on a linear fit to its outputs.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special as sp

from covey.methods.laplace.check import smoothed_weights
from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector
from covey.problem.likelihoods import Term
from covey.problem.parameters import Parameters
from covey.problem.posterior import Problem
from covey.problem.seams import stream

EVEN = 0.2  # an sd of log weights below which they need no smoothing
NEAR, FROM_PRIOR, WIDENING = 24, 8, 1.5  # trial values of a member's parameters, for each draw


@dataclass(frozen=True, eq=False)
class Draws:
    """Posterior points, and the outputs there."""

    problem: Problem
    points: Matrix
    outputs: Matrix
    densities: dict[int, Matrix]  # by a term's number, its `pointwise`, if only the job can compute that

    def of(self, number: int, left_out: bool = False) -> Matrix:
        if number in self.densities:
            return self.densities[number]
        term = self.problem.terms[number]
        return (term.left_out if left_out else term.pointwise)(self.points, self.outputs[:, term.span])


def predictive(densities: Matrix) -> tuple[Vector, Vector]:
    """From (draw, unit): each unit's log density given the rest of the data, and its weights' Pareto k."""
    densities = densities[np.isfinite(densities).all(axis=1)]
    if len(densities) < 20:
        return np.full((2, densities.shape[1]), np.nan)[0], np.full(densities.shape[1], np.inf)
    scores, k = np.log(len(densities)) - sp.logsumexp(-densities, axis=0), np.zeros(densities.shape[1])
    for unit in np.flatnonzero(densities.std(axis=0) > EVEN):
        weights, k[unit] = smoothed_weights(-densities[:, unit])
        scores[unit] = sp.logsumexp(densities[:, unit], b=weights)
    return scores, k


def by_row(draws: Draws, number: int) -> tuple[Vector, Vector]:
    return predictive(draws.of(number, left_out=True))


def _given_the_rest(term: Term, chosen: Mask, points: Array, outputs: Array) -> Array:
    """The log density of some of a term's observations. Their neighbours matter only if errors are shared."""
    if chosen.all():
        return term.log_likelihood(points, outputs)
    if term.separable(chosen):
        return term.take(np.flatnonzero(chosen)).log_likelihood(points, outputs[..., chosen])
    rest = term.take(np.flatnonzero(~chosen))
    return term.log_likelihood(points, outputs) - rest.log_likelihood(points, outputs[..., ~chosen])


def _trials(parameters: Parameters, points: Matrix, own: Mask, shared: Matrix) -> tuple[Array, Array]:
    """(trial, draw, parameter), and log weights that make them a sample of the member's prior.

    Most come from a normal about the member's posterior, given each draw's other parameters.
    """
    rng, count = stream(0, "left out"), int(own.sum())
    fit = shared @ np.linalg.lstsq(shared, points[:, own])[0]
    scatter = np.atleast_2d(np.cov((points[:, own] - fit).T))
    root = WIDENING * np.linalg.cholesky(scatter + 1e-12 * np.diag(scatter.diagonal() + 1e-300))
    trials = np.repeat(points[None], NEAR + FROM_PRIOR, axis=0)
    shares = (rng.permuted(np.indices((NEAR, len(points), count))[0], axis=0) + 0.5) / NEAR
    trials[:NEAR, :, own] = fit + sp.ndtri(shares) @ root.T
    trials[NEAR:] = [parameters.redraw(points, own, rng) for _ in range(FROM_PRIOR)]
    z = (trials[..., own] - fit) @ np.linalg.inv(root).T
    near = -0.5 * (z * z).sum(axis=-1) - np.log(root.diagonal() * np.sqrt(2 * np.pi)).sum()
    prior = parameters.log_prior_of(trials, own)
    return trials, prior - np.logaddexp(np.log(NEAR) + near, np.log(FROM_PRIOR) + prior)


def of_member(draws: Draws, chosen: dict[int, Mask], own: Mask) -> Vector:
    """At each draw, the log density of the rows `chosen` from each term, whose parameters are `own`."""
    problem, points, total = draws.problem, draws.points, np.zeros(len(draws.points))
    if not own.any() or chosen.keys() & draws.densities.keys():
        for number, rows in chosen.items():
            term = problem.terms[number]
            if number in draws.densities:
                total += draws.densities[number][:, rows].sum(axis=1)
            else:
                total += _given_the_rest(term, rows, points, draws.outputs[:, term.span])
        return total
    each = np.array([bool(block.per) for block in problem.parameters.blocks for _ in block.priors])
    spread = np.where(points.std(axis=0) > 0, points.std(axis=0), 1.0)
    scaled = (points - points.mean(axis=0)) / spread
    shared = np.column_stack([np.ones(len(points)), scaled[:, ~each]])
    trials, logs = _trials(problem.parameters, points, own, shared)
    moves, design = (trials - points)[..., own] / spread[own], np.column_stack([scaled[:, own], shared])
    for number, rows in chosen.items():
        term = problem.terms[number]
        part, outputs = term.take(np.flatnonzero(rows)), draws.outputs[:, term.span][:, rows]
        slopes = np.linalg.lstsq(design, outputs)[0][: own.sum()] * problem.modelled[own, None]
        for trial, move, log in zip(trials, moves, logs, strict=True):
            log += part.log_likelihood(trial, outputs + move @ slopes)
    return np.asarray(sp.logsumexp(np.where(np.isnan(logs), -np.inf, logs), axis=0))


def by_member(draws: Draws, units: list[Indices], count: int) -> tuple[Vector, Vector]:
    """`units` has, for each term, the unit of each observation: below `count`, or else -1."""
    densities = np.empty((len(draws.points), count))
    for unit in range(count):
        chosen = {number: each == unit for number, each in enumerate(units) if (each == unit).any()}
        names: set[str] = set()
        for number, rows in chosen.items():
            if (term := draws.problem.terms[number]).members is not None:
                names.update(
                    term.member_names[i] for i in np.setdiff1d(term.members[rows], term.members[~rows])
                )
        # A specimen that another experiment measures too keeps its values.
        for number, term in enumerate(draws.problem.terms):
            names -= set() if number in chosen else set(term.member_names)
        densities[:, unit] = of_member(draws, chosen, draws.problem.parameters.elements_of(names))
    return predictive(densities)
