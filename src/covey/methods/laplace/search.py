"""What VBayes and SQP share: a start that works, an audited end, and the words for how it went."""

from dataclasses import dataclass, replace

import numpy as np

from covey.errors import CoveyError, listing
from covey.methods.laplace.curvature import observed_precision
from covey.methods.laplace.differences import Differences
from covey.methods.laplace.evaluated import EvaluatedPoint
from covey.methods.laplace.gauss_newton import GaussNewton, Termination
from covey.methods.laplace.gaussian import Gaussian
from covey.methods.laplace.inversion import Inverse, invert_differenced
from covey.problem.arrays import Mask, Matrix, Vector
from covey.problem.parameters import Parameters
from covey.problem.seams import stream

TOLERANCE = 0.003  # posterior sds
COARSE = 0.1  # a last step this long is worth a note
MOST_ITERATIONS = 400
SHARP = 200.0**2  # a margin at which the Jacobian's error is 0.5% of its weakest direction
BLURRED = 50.0**2  # and one at which users are told of it


def last_run(differences: Differences) -> int:
    """The evaluator's count at which a search that begins now gives up."""
    return differences.evaluate.evaluations + MOST_ITERATIONS * (len(differences.columns) + 2)


def first_iterate(differences: Differences, seed: int, attempt: int = 0) -> EvaluatedPoint:
    """The job's start. Where that fails, and on later attempts, a draw near it or from the prior."""
    problem, evaluate = differences.problem, differences.evaluate
    parameters, rng = problem.parameters, stream(seed, "laplace start", attempt)
    batches = [np.array([parameters.perturb(rng, 0.5) for _ in range(count)]) for count in (1, 2, 4)]
    batches += [parameters.sample(rng, count) for count in (1, 4, 16, 32)]
    if attempt > 1 and parameters.proper.all():
        del batches[:3]
    if not attempt:
        batches.insert(0, parameters.start[None])
        differences.prefetch(EvaluatedPoint(problem, parameters.start, np.empty(0)))
    message = ""
    for points in batches:
        runs = evaluate(points)
        message = message or runs.message
        for index in np.flatnonzero(np.isfinite(problem.log_posterior(points, runs.outputs)))[:1]:
            return EvaluatedPoint(problem, points[index], runs.outputs[index])
    raise NoStartError(
        f"The model fails, or the posterior is zero, at the start ({parameters.describe(batches[0][0])}) "
        f"and at {sum(map(len, batches)) - 1} points drawn in its place"
        + (f": {message}" if message else ". Give the parameters a start at which the model works.")
    )


class NoStartError(CoveyError):
    """No point was found from which to search."""


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The end of a search, with the Gauss-Newton covariance there."""

    optimiser: GaussNewton
    stop: Termination
    iterate: EvaluatedPoint
    inverse: Inverse
    pressure: Matrix | float = 0.0  # added to the precision, for bounds that hold the mode


def conclude(optimiser: GaussNewton, stop: Termination) -> SearchResult:
    """Measure the Jacobian's error. If it could matter, difference more carefully and go on."""
    differences, size = optimiser.differences, len(optimiser.iterate.point)
    while not optimiser.blind:
        iterate = optimiser.iterate
        errors = differences.audit(iterate, optimiser.jacobian)
        sharp = invert_differenced(optimiser.precision + np.diag(_unfelt(optimiser)), errors).margin > SHARP
        if (
            stop == Termination.BUDGET
            or (sharp and stop != Termination.STALLED)
            or not differences.sharpen(iterate, errors)
        ):
            return _ending(optimiser, stop, errors)
        optimiser.restart()
        stop = optimiser.run(TOLERANCE, last_run(differences))
    nothing, nobody = np.full((size, size), np.nan), np.zeros(size, bool)
    return SearchResult(
        optimiser, Termination.BLOCKED, optimiser.iterate, Inverse(nothing, nobody, nobody, np.eye(size), 0.0)
    )


def _ending(optimiser: GaussNewton, stop: Termination, errors: Vector) -> SearchResult:
    """Where only a bound holds the mode, the posterior falls from it as an exponential does, whose variance
    is one over the square of its slope.
    """
    iterate, parameters = optimiser.iterate, optimiser.problem.parameters
    precision = observed_precision(iterate, optimiser.jacobian)
    inverse, slopes = invert_differenced(precision, errors), iterate.gradient(optimiser.jacobian)
    pressed = iterate.point == np.where(slopes > 0, parameters.upper, parameters.lower)
    if inverse.rising.any() and pressed.any():
        pressure = np.diag(np.where(pressed, slopes**2, 0.0))
        held = invert_differenced(precision + pressure, errors)
        if not held.lost.size:
            return SearchResult(optimiser, stop, iterate, held, pressure)
    return SearchResult(optimiser, stop, iterate, inverse)


def _unfelt(optimiser: GaussNewton) -> Mask:
    """Parameters with no effect at all, which no better differences would reveal."""
    unfelt: Mask = optimiser.precision.diagonal() == 0
    return unfelt


def stepped(outcome: SearchResult) -> SearchResult:
    """Take the last short step, which needs no new Jacobian."""
    optimiser = outcome.optimiser
    return replace(outcome, iterate=optimiser.polish()) if outcome.stop == Termination.CONVERGED else outcome


def gaussian_of(outcome: SearchResult, reason: str, notes: list[str]) -> Gaussian:
    """`reason` is why the search stopped, if it converged."""
    optimiser, iterate, inverse = outcome.optimiser, outcome.iterate, outcome.inverse
    parameters, roughness = iterate.problem.parameters, optimiser.differences.roughness
    doubts = []
    if outcome.stop != Termination.CONVERGED:
        reason = outcome.stop.value
        doubts.append(f"The mode was not found: {reason}.{_whereabouts(optimiser)}")
    if inverse.flat.any():
        cause = "flat, or lost in the model's numerical noise," if roughness else "flat"
        doubts.append(
            f"The posterior is {cause} along {_direction(parameters, inverse.flat)}: the data and priors do "
            "not determine it, so no variance is given. Fix a parameter, or give it an informative prior."
        )
    if inverse.rising.any():
        doubts.append(
            "The Hessian is not positive definite: the log posterior curves upward along "
            f"{_direction(parameters, inverse.rising)}, so no variance is given. Use MCMC, or another start."
        )
    notes = notes + _bound_notes(iterate, inverse.covariance)
    if roughness:
        notes.append(
            f"The model's outputs are noisy at about {roughness:.0e} of their size; steps allow for it."
        )
    if optimiser.differences.rough and not optimiser.blind and optimiser.full.length > COARSE:
        notes.append(
            f"The model does not answer to a step of {optimiser.full.length:.1g} posterior sds, so the mode "
            "is no sharper than that. If it rounds its inputs, give it more digits."
        )
    if roughness and inverse.margin < BLURRED and not doubts:
        notes.append(
            f"That noise leaves the variances uncertain by up to about {2 * inverse.margin**-0.5:.0%}."
        )
    covariance, jacobian = inverse.covariance, np.ascontiguousarray(optimiser.jacobian)
    return Gaussian(
        iterate.point,
        covariance,
        iterate.lp,
        iterate.outputs,
        jacobian,
        reason,
        tuple(notes),
        tuple(doubts),
        roughness,
    )


def _whereabouts(optimiser: GaussNewton) -> str:
    if optimiser.blind:
        return f" No derivative could be taken there. {optimiser.differences.message}".rstrip()
    parameters, full = optimiser.problem.parameters, optimiser.full
    label = parameters.labels[int(np.argmax(abs(full.move) / optimiser.iterate.sizes))]
    return f' The next step would have been {full.length:.2g} posterior sds long, mostly in "{label}".'


def _direction(parameters: Parameters, involved: Mask) -> str:
    names = [parameters.labels[index] for index in np.flatnonzero(involved)]
    return ("a combination of " if len(names) > 1 else "") + listing(names)


def _bound_notes(iterate: EvaluatedPoint, covariance: Matrix) -> list[str]:
    parameters, notes = iterate.problem.parameters, []
    gap = np.minimum(iterate.point - parameters.lower, parameters.upper - iterate.point)
    sd = np.sqrt(covariance.diagonal())
    on = (gap == 0) | (gap < TOLERANCE * np.minimum(sd, iterate.sizes))
    for where, which in (("on", on), ("within one sd of", ~on & (gap < sd))):
        if which.any():
            names = listing(parameters.labels[index] for index in np.flatnonzero(which))
            notes.append(
                f"The mode is {where} a bound of {names}, so a Gaussian is a poor approximation there."
            )
    return notes
