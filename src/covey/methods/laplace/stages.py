"""VBayes and SQP under an adjusted prior: a series of plain searches, each from the last one's end."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from covey.errors import listing
from covey.methods.laplace.adjusted import Adjusted, needs_adjusting, rescaled, spreads_of
from covey.methods.laplace.curvature import observed_precision
from covey.methods.laplace.evaluated import EvaluatedPoint
from covey.methods.laplace.gauss_newton import maximise
from covey.methods.laplace.gaussian import Gaussian
from covey.methods.laplace.inversion import invert_differenced
from covey.methods.laplace.logarithms import AtLogarithms, Logarithms
from covey.methods.laplace.marginal import best_spreads
from covey.problem.arrays import Matrix, Vector
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

Search = Callable[[Problem, Evaluator, Gaussian | None], Gaussian]  # the last is a start near the mode
BARRIERS = (1.0, 0.03, 1e-3)  # each costs about that much of the log posterior
SETTLED = 0.03  # the last change of a hierarchy's spreads, in their sds
SLACK = 0.005  # the barrier's share of the precision, below which it is left in
RESCALED = "The mode of a field is that of its normal scores."
MOST_STAGES = 15
ROUGH, ITERATIONS = 0.05, 50  # the tolerance of the stages before the last, and their limit


def _adjusted(problem: Problem, start: Vector, barrier: float) -> tuple[Problem, Adjusted]:
    prior = Adjusted(problem.parameters, start, spreads_of(problem.parameters), barrier)
    stage = copy(problem)
    stage.parameters = prior
    return stage, prior


def _notes(prior: Adjusted, found: Gaussian, covariance: Matrix) -> list[str]:
    notes = []
    if len(held := spreads_of(prior)):
        notes.append(
            f"For {listing(prior.labels[i] for i in held)}, the mode is that of the logarithm, with the "
            "other parameters integrated out. Theirs is the mode given that."
        )
    if prior.rescaled.any():
        notes.append(RESCALED)
    if prior.conditions:
        normals, counts = (
            prior.normals(found.mode),
            [m.shape[-1] for m in prior.conditions.margins(found.mode)],
        )
        near = ((np.nan_to_num(covariance) @ normals) * normals).sum(axis=0) > 1
        if near.any():
            texts = dict.fromkeys(np.repeat(prior.conditions.texts, counts)[near].tolist())
            notes.append(
                f"The mode is within one sd of breaking {listing(texts)}, "
                "so a Gaussian is a poor approximation there."
            )
    return notes


def _without_barrier(stage: Problem, prior: Adjusted, found: Gaussian) -> Matrix:
    """Like a bound, a constraint has no part in the covariance."""
    if not prior.conditions or np.isnan(found.covariance).any():
        return found.covariance
    normals = prior.normals(found.mode)
    if prior.barrier * ((found.covariance @ normals) * normals).sum() < SLACK:
        return found.covariance
    prior.stiff = False
    precision = observed_precision(EvaluatedPoint(stage, found.mode, found.outputs), found.jacobian)
    return invert_differenced(precision, 1e-5 * np.sqrt(abs(precision.diagonal()))).covariance


def in_stages(
    problem: Problem, evaluate: Evaluator, search: Search, warm: Gaussian | None = None
) -> Gaussian:
    """`search` is the method itself, which makes the last stage."""
    parameters, start = problem.parameters, warm.mode if warm else None
    if not needs_adjusting(parameters):
        return search(problem, evaluate, warm)
    if (scale := Logarithms(problem, rescaled(parameters))).logged.any():
        with scale.witnessed():
            found = in_stages(
                scale.problem, AtLogarithms(evaluate, scale), search, warm and scale.inward(warm)
            )
        return replace(scale.outward(found), notes=tuple(dict.fromkeys((*found.notes, RESCALED))))
    evaluate, held = evaluate.remembering(), spreads_of(parameters)
    barriers = list(BARRIERS[: 2 * (start is None and bool(parameters.conditions))])
    point, settled = parameters.start if start is None else start, start is not None or not len(held)
    runs = ITERATIONS * (int(problem.modelled.sum()) + 2)
    for _ in range(MOST_STAGES):
        if settled and not barriers:
            break
        barrier = barriers.pop(0) if barriers else BARRIERS[-1]
        top = maximise(
            _adjusted(problem, point, barrier)[0], evaluate, point, tolerance=ROUGH, max_evaluations=runs
        )
        if top.lp == -np.inf:
            break
        point = top.point
        if len(held):
            spreads = best_spreads(
                problem, Gaussian(point, top.precision, top.lp, top.outputs, top.jacobian, ""), held, barrier
            )
            point, settled = spreads.point, spreads.shift < SETTLED
    stage, prior = _adjusted(problem, point, BARRIERS[-1])
    found = search(stage, evaluate, warm)
    covariance, doubts = _without_barrier(stage, prior, found), found.doubts
    if np.isnan(covariance).any() and not doubts:
        doubts = ("Only a constraint holds the mode in place, so no variance is given. Use MCMC.",)
    if len(held) and np.isfinite(found.jacobian).all():
        spreads = best_spreads(problem, found, held, BARRIERS[-1])
        covariance = covariance + spreads.covariance
        if not spreads.shift < 10 * SETTLED:
            doubts += (
                f"The search for {listing(parameters.labels[i] for i in held)} did not settle. Use MCMC.",
            )
    lp = float(problem.log_posterior(found.mode, found.outputs))
    return replace(
        found,
        covariance=covariance,
        lp=lp,
        notes=(*found.notes, *_notes(prior, found, covariance)),
        doubts=doubts,
    )
