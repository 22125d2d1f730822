"""Schmid and Andrews' VBayes: linearise the model, solve a bounded quadratic problem, and repeat."""

from contextlib import suppress
from functools import partial

import numpy as np

from covey.methods.laplace.differences import Differences
from covey.methods.laplace.evaluated import EvaluatedPoint, norm
from covey.methods.laplace.gauss_newton import GaussNewton, Termination
from covey.methods.laplace.gaussian import Gaussian
from covey.methods.laplace.search import (
    TOLERANCE,
    NoStartError,
    SearchResult,
    conclude,
    first_iterate,
    gaussian_of,
    last_run,
    stepped,
)
from covey.methods.laplace.stages import in_stages
from covey.problem.matrices import definite
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

NEAR = 0.1  # posterior sds: from here the last step may be taken without a new Jacobian
DRIFT = 0.004  # if it would change the covariance by less than this share
EXTENT = 0.003  # and each parameter by less than this share of its linear range
RETRIES = 5
SAME = 0.02  # a difference in lp within which two searches have found one optimum
CAUTIOUS_RADIUS = 0.1


def vbayes(problem: Problem, evaluate: Evaluator, seed: int) -> Gaussian:
    """The mode, and the covariance of the paper's Eq. 13 extended to any prior and noise."""
    with np.errstate(all="ignore"):
        return in_stages(problem, evaluate, partial(_search, seed=seed))


def _search(problem: Problem, evaluate: Evaluator, warm: Gaussian | None, seed: int) -> Gaussian:
    differences = Differences(problem, evaluate.remembering())
    optimiser = GaussNewton(first_iterate(differences, seed), differences)
    outcome, notes = second_opinions(finish(optimiser), seed)
    reason = f"converged: the last step was {outcome.optimiser.full.length:.1g} posterior sds long"
    return gaussian_of(stepped(outcome), reason, notes)


def finish(optimiser: GaussNewton) -> SearchResult:
    last = last_run(optimiser.differences)
    stop = optimiser.run(NEAR, last)
    if stop == Termination.CONVERGED and not _settled(optimiser):
        stop = optimiser.run(TOLERANCE, last)
    return conclude(optimiser, stop)


def _settled(optimiser: GaussNewton) -> bool:
    """Whether, going by the last iteration, the next step will reach the mode and leave the covariance be."""
    now, (move, before) = optimiser.precision, optimiser.previous
    if not definite(now):
        return False
    share = optimiser.full.length / np.sqrt(move @ now @ move)
    # The next step may lie in a direction in which the last one saw nothing, so it must also be small.
    differences = optimiser.differences
    extent = (abs(optimiser.full.move[differences.columns]) / differences.spans(optimiser.iterate)).max(
        initial=0
    )
    whitener = np.linalg.inv(np.linalg.cholesky(now))
    change = np.linalg.norm(whitener @ (now - before) @ whitener.T, 2)
    return bool(share < 0.05 and share * change < DRIFT and extent < EXTENT)


def second_opinions(best: SearchResult, seed: int) -> tuple[SearchResult, list[str]]:
    """Search again if the end is no clear mode, until two others agree with it; or if it fits poorly.

    The first retry takes shorter steps from the same start; the others begin at drawn points.
    """
    first, searches, agreed = best, 1, 0
    problem, evaluate = best.iterate.problem, best.optimiser.evaluate
    # After a smooth search, a poor fit is the model's, and searching again will not mend it.
    winding = first.optimiser.setbacks > 0
    while searches <= RETRIES and ((winding and _rough(best.iterate)) or (_unclear(best) and agreed < 2)):
        differences = Differences(problem, evaluate, best.optimiser.differences.roughness)
        searches += 1
        with suppress(NoStartError):
            other = finish(
                GaussNewton(first_iterate(differences, seed, searches - 2), differences, CAUTIOUS_RADIUS)
            )
            gain = other.iterate.lp - best.iterate.lp
            agreed = 0 if gain > SAME else agreed + (gain > -SAME)
            if gain > SAME or (gain > -SAME and _unclear(best) and not _unclear(other)):
                best = other
    if searches == 1:
        return best, []
    verdict = "none did better" if best is first else "a later one did better"
    return best, [
        f"The first search ended with no clear mode or a poor fit. Of {searches} searches, {verdict}."
    ]


def _unclear(outcome: SearchResult) -> bool:
    return outcome.stop != Termination.CONVERGED or outcome.inverse.lost.size > 0


def _rough(iterate: EvaluatedPoint) -> bool:
    """Whether stated errors rule the fit out or, where the noise is inferred, it explains little."""
    misfits = False
    for term in iterate.problem.terms:
        outputs, count = iterate.outputs[term.span], len(term.observed)
        residuals = term.residuals(iterate.point, outputs)
        if term.sizes:
            sd = term.spread(iterate.point, outputs)
            spread = (term.target - term.target.mean()) / sd
            misfits |= norm(term.differences(iterate.point, outputs) / sd) > 0.6 * norm(spread)
        elif term.normal:
            misfits |= norm(residuals) ** 2 > 4 * count + 30
    return misfits
