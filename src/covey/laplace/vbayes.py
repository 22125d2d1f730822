"""Schmid and Andrews' VBayes: linearise the model, solve a bounded quadratic problem, and repeat."""

from contextlib import suppress

import numpy as np

from covey.laplace.climb import Ascent, Stop
from covey.laplace.curvature import definite
from covey.laplace.differences import Differences
from covey.laplace.gaussian import Gaussian
from covey.laplace.search import (
    TOLERANCE,
    Ending,
    NoStartError,
    conclude,
    first_site,
    gaussian_of,
    last_run,
    stepped,
)
from covey.laplace.site import Site
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

NEAR = 0.1  # posterior sds: from here the last step may be taken without a new Jacobian
DRIFT = 0.004  # if it would change the covariance by less than this share
RETRIES = 5
CAUTIOUS_RADIUS = 0.1


def vbayes(problem: Problem, evaluate: Evaluator, seed: int) -> Gaussian:
    """The mode, and the covariance of the paper's Eq. 13 extended to any prior and noise."""
    with np.errstate(all="ignore"):
        differences = Differences(problem, evaluate.remembering())
        ascent = Ascent(first_site(differences, seed), differences)
        ending, notes = second_opinions(finish(ascent), seed)
        reason = f"converged: the last step was {ending.ascent.full.length:.1g} posterior sds long"
        return gaussian_of(stepped(ending), reason, notes)


def finish(ascent: Ascent) -> Ending:
    last = last_run(ascent.differences)
    stop = ascent.run(NEAR, last)
    if stop == Stop.CONVERGED and not _settled(ascent):
        stop = ascent.run(TOLERANCE, last)
    return conclude(ascent, stop)


def _settled(ascent: Ascent) -> bool:
    """Whether, going by the last iteration, the next step will reach the mode and leave the covariance be."""
    now, before = ascent.quadratic, ascent.previous
    if before is None or not definite(now.precision):
        return False
    move = now.point - before.point
    share = ascent.full.length / np.sqrt(move @ now.precision @ move)
    whitener = np.linalg.inv(np.linalg.cholesky(now.precision))
    change = np.linalg.norm(whitener @ (now.precision - before.precision) @ whitener.T, 2)
    return bool(share < 0.05 and share * change < DRIFT)


def second_opinions(best: Ending, seed: int) -> tuple[Ending, list[str]]:
    """Search again while the best end looks like a dead end, until a second search agrees with it."""
    first, searches = best, 1
    problem, evaluate = best.site.problem, best.ascent.evaluate
    while searches <= RETRIES and _suspect(best):
        differences = Differences(problem, evaluate, best.ascent.differences.roughness)
        searches += 1
        with suppress(NoStartError):
            other = finish(Ascent(first_site(differences, seed, searches - 2), differences, CAUTIOUS_RADIUS))
            gain = other.site.lp - best.site.lp
            if gain > 0.01 or (gain > -0.01 and _suspect(best) and not _suspect(other)):
                best = other
            if abs(gain) <= 0.01 and searches > 2:
                break
    if searches == 1:
        return best, []
    outcome = "none did better" if best is first else "a later one did better"
    return best, [
        f"The first search ended with no clear mode or a poor fit. Of {searches} searches, {outcome}."
    ]


def _suspect(ending: Ending) -> bool:
    return ending.stop != Stop.CONVERGED or ending.inverse.lost.size > 0 or _misfits(ending.site)


def _misfits(site: Site) -> bool:
    """Whether the residuals are far larger than Gaussian noise allows."""
    terms = [term for term in site.problem.terms if term.gaussian]
    squares = sum(float((term.residuals(site.point, site.outputs[term.span]) ** 2).sum()) for term in terms)
    return squares > 4 * sum(len(term.observed) for term in terms) + 30
