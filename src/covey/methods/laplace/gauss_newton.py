"""Bounded Gauss-Newton on the log posterior, with a trust region.

Jacobians are the expense, so each is used more than once. A trial's miss shows how the valley curves,
and one more run corrects for it: the geodesic acceleration of Transtrum and Sethna (2012), with the
trial itself as the second difference.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from math import inf, sqrt

import numpy as np

from covey.methods.laplace.curvature import observed_precision, working_precision
from covey.methods.laplace.differences import Differences
from covey.methods.laplace.evaluated import EvaluatedPoint, evaluate_at, norm
from covey.methods.laplace.nuisance import nuisance_of
from covey.methods.laplace.quadratic import Quadratic, Step
from covey.methods.laplace.secant import Secant
from covey.problem.arrays import Mask, Matrix, Vector
from covey.problem.matrices import definite
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

FIRST_RADIUS = 1.0
MOST_CORRECTIONS = 4
NEAR_TOP = 3.0  # posterior sds
BLUR = 0.5  # posterior sds: the longest step that may be put down to the model's noise or rounding
PATIENCE = 3  # iterations without a new best point, on a rough model


class Termination(StrEnum):
    RUNNING = "the search is still under way"
    CONVERGED = "the next step was within the tolerance"
    ABANDONED = "the search was dropped"
    BUDGET = "the search used all the model runs allowed"
    STALLED = "no step, however short, raised the posterior"
    BLOCKED = "the model fails, or is infeasible, just beyond the best point"
    NO_START = "the model fails, or the posterior is zero, at the start"


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a search ended. After `Termination.NO_START`, lp is minus infinity and the arrays are NaN."""

    point: Vector
    lp: float
    outputs: Vector
    jacobian: Matrix  # (observation, parameter)
    precision: Matrix  # never indefinite, but singular where neither data nor prior curve the posterior
    reason: Termination

    @property
    def converged(self) -> bool:
        return self.reason == Termination.CONVERGED


Abandon = Callable[[Optimum, Vector], bool]


def maximise(
    problem: Problem,
    evaluate: Evaluator,
    start: Vector,
    *,
    tolerance: float,
    max_evaluations: int,
    abandon: Abandon | None = None,
) -> Optimum:
    """Iterate until the next step is shorter than `tolerance` posterior sds.

    After each Jacobian, `abandon` is given the optimum so far and where a full step would lead, and ends
    the search by returning True. `max_evaluations` can be passed by the runs of one iteration.
    """
    last = evaluate.evaluations + max_evaluations
    with np.errstate(all="ignore"):
        iterate = evaluate_at(problem, evaluate, start)
        if iterate is None:
            size, nothing = len(start), np.full(problem.observations, np.nan)
            jacobian = np.broadcast_to(np.nan, (problem.observations, size))
            precision = np.full((size, size), np.nan)
            return Optimum(start, -inf, nothing, jacobian, precision, Termination.NO_START)
        optimiser = GaussNewton(iterate, Differences(problem, evaluate))
        return optimiser.optimum(optimiser.run(tolerance, last, abandon))


class GaussNewton:
    """A search's state. Between calls, `jacobian`, `precision`, `quadratic` and `full` describe `iterate`."""

    quadratic: Quadratic
    previous: tuple[Vector, Matrix]  # the last move, and the precision before it
    full: Step  # the step with no trust region

    def __init__(
        self, iterate: EvaluatedPoint, differences: Differences, radius: float = FIRST_RADIUS
    ) -> None:
        self.problem, self.evaluate, self.differences = iterate.problem, differences.evaluate, differences
        self.nuisance = nuisance_of(self.problem)
        self.radius = radius
        self.setbacks = 0  # steps that fell well short of their promise
        self.iterate, self.precision = iterate, np.zeros((len(iterate.point), len(iterate.point)))
        self._secant = Secant()
        self._grain = (
            0.0  # steps this short, in posterior sds, have gained nothing: the model rounds its inputs
        )
        self.jacobian = np.zeros((len(iterate.outputs), len(iterate.point)))
        self._stepped = np.ones(len(iterate.point), bool)
        self._stepped[self.nuisance.scales] = False
        self._plain = all(term.normal and not term.own for term in self.problem.terms)
        self.move_to(self.nuisance.search(iterate, self.nuisance.everything))

    def move_to(self, iterate: EvaluatedPoint) -> None:
        """Take the Jacobian at an iterate, and make it the current one."""
        jacobian = self.differences.jacobian(iterate)
        self.blind = jacobian is None
        self.adopt(iterate, self.jacobian if jacobian is None else jacobian)

    def adopt(self, iterate: EvaluatedPoint, jacobian: Matrix) -> None:
        gradient, precision = iterate.gradient(jacobian), working_precision(iterate, jacobian)
        if not np.isfinite(precision.sum() + gradient.sum()):
            self.blind, precision, gradient = True, np.zeros_like(precision), np.zeros_like(gradient)
        move, turn = iterate.point - self.iterate.point, iterate.gradient(self.jacobian) - gradient
        self.previous = (move, self.precision)
        self.iterate, self.jacobian, self.precision = iterate, jacobian, precision
        self._model(gradient, precision, self._stepped)
        if self.blind or self.full.length > NEAR_TOP:
            self._secant.forget()
            return
        # Near the top, Gauss-Newton is safe but can be slow, so put back the curvature that it leaves out.
        moving = self._stepped
        if not self._plain and self.full.length < 1:
            observed = observed_precision(iterate, jacobian)
            if definite(observed - 0.05 * precision):
                self.precision, moving = observed, np.ones_like(moving)
        if self.differences.roughness:
            self._secant.forget()
        else:
            self._secant.update(move, turn, self.precision)
        if self._secant.trusted is not None:
            self._model(gradient, self.precision + self._secant.trusted, moving)
        elif self.precision is not precision:
            self._model(gradient, self.precision, moving)

    def _model(self, gradient: Vector, precision: Matrix, moving: Mask) -> None:
        self.quadratic = Quadratic(self.problem.parameters, self.iterate.point, gradient, precision, moving)
        self.full = self.quadratic.solve(self.iterate.sizes)

    def optimum(self, stop: Termination) -> Optimum:
        return Optimum(
            self.iterate.point, self.iterate.lp, self.iterate.outputs, self.jacobian, self.precision, stop
        )

    def run(self, tolerance: float, last: int, abandon: Abandon | None = None) -> Termination:
        """Iterate until converged, or until the evaluator's count would pass `last`."""
        best, idle = self.iterate.lp, 0
        for _ in range(max(last - self.evaluate.evaluations, 0) + 100):  # remembered runs are not counted
            if self.blind:
                return Termination.BLOCKED
            if self.arrived(tolerance):
                if self.try_other_levels():
                    continue
                return Termination.CONVERGED
            if abandon and abandon(self.optimum(Termination.RUNNING), self.quadratic.arrive(self.full.move)):
                return Termination.ABANDONED
            if self.evaluate.evaluations + self.differences.cost >= last:
                break
            stop = self._advance()
            best, idle = (self.iterate.lp, 0) if self.iterate.lp > best + 1e-4 else (best, idle + 1)
            if self.differences.rough and (stop == Termination.STALLED or idle >= PATIENCE):
                if self.full.length >= BLUR:
                    return Termination.STALLED
                self._grain, idle = max(self._grain, 1.01 * self.full.length), 0
            elif stop:
                return stop
        return Termination.BUDGET

    def arrived(self, tolerance: float) -> bool:
        """Whether the next step is within the tolerance, or within what the model's noise can resolve."""
        length = self.full.length
        return not self.blind and (
            length <= tolerance or (length < BLUR and length <= max(self.resolution(), self._grain))
        )

    def restart(self) -> None:
        """Difference the current iterate again, and forget what a worse Jacobian did to the trust region."""
        self.radius, self._grain = max(self.radius, FIRST_RADIUS), 0.0
        self.move_to(self.iterate)

    def polish(self) -> EvaluatedPoint:
        """Where the next full step leads, if that is no worse. The current iterate stays."""
        for share in (1.0, 0.97, 0.94):  # a run may fail for reasons that have nothing to do with its point
            if iterate := evaluate_at(
                self.problem, self.evaluate, self.quadratic.arrive(share * self.full.move)
            ):
                return iterate if iterate.lp >= self.iterate.lp - 3 * self.jitter() else self.iterate
        return self.iterate

    def misled(self, trial: EvaluatedPoint) -> bool:
        """Whether a trial shows that noise had spoilt the Jacobian, which is then taken again."""
        if not (
            self.differences.belied(self.iterate, self.jacobian, trial)
            and self.differences.probe(self.iterate)
        ):
            return False
        self.restart()
        return True

    def jitter(self) -> float:
        """How much the model's noise moves the log posterior."""
        return self.differences.noise * norm(self.iterate.gradients[0] * self.iterate.outputs)

    def resolution(self) -> float:
        """The length of a step, in posterior sds, that the model's noise alone would produce."""
        iterate, differences = self.iterate, self.differences
        variances = np.zeros_like(iterate.point)
        variances[self.full.free] = abs(self.full.inverse.diagonal())
        spread = np.sqrt(variances[differences.columns]) * (differences.slopes > 0) / differences.steps
        return 2 * self.jitter() * norm(spread) + differences.noise * iterate.magnitude / sqrt(
            len(iterate.outputs)
        )

    def _advance(self) -> Termination | None:
        """Shrink the trust region until a step is accepted."""
        iterate, units, slack = self.iterate, self.iterate.sizes, 3 * self.jitter()
        failed = False
        for _ in range(40):
            fits = norm(self.full.move / units) <= 1.2 * self.radius
            step = self.full if fits else self.quadratic.solve(units, self.radius)
            length, point = norm(step.move / units), self.quadratic.arrive(step.move)
            if not step.gain > 1e-9 * min(self.full.gain, 1.0) or (point == iterate.point).all():
                break
            trial = evaluate_at(self.problem, self.evaluate, point)
            if trial is None:
                failed, self.radius = True, length / 3
                continue
            if self.misled(trial):
                return None
            trial = self._correct(trial, step, units)
            ratio = (trial.lp - iterate.lp + slack) / (step.gain + slack)
            if ratio < 0.25:
                self.setbacks += 1
                self.radius = length / (2 if ratio > 0 else 3)
            elif ratio > 0.7:
                self.radius = max(self.radius, 2 * length)
            if ratio > 1e-3:
                self.move_to(self.nuisance.follow(trial))
                return None
        return Termination.BLOCKED if failed else Termination.STALLED

    def _correct(self, trial: EvaluatedPoint, step: Step, units: Vector) -> EvaluatedPoint:
        """Bend a trial back toward the valley's floor with the same Jacobian, while that repays a run."""
        limit = 0.5 * norm(step.move / units)
        for _ in range(MOST_CORRECTIONS):
            move = trial.point - self.iterate.point
            restraint = (self.quadratic.precision - self.precision) @ move + step.damping * move / units**2
            force = (trial.gradient(self.jacobian) - restraint)[step.free]
            change = step.inverse @ force
            hope, gained = 0.5 * float(force @ change), trial.lp - self.iterate.lp
            size = norm(change / units[step.free])
            # A run is worth making if it promises its share of what a whole iteration gains.
            worth = hope > step.gain / (len(self.differences.columns) + 1) or (
                step.damping == 0 and hope > 0.005
            )
            if not (worth and size < limit and gained + 2 * hope > 0):
                break
            move[step.free] += change
            better = evaluate_at(self.problem, self.evaluate, self.quadratic.arrive(move))
            if better is None or better.lp <= trial.lp:
                break
            trial, limit = better, 0.7 * size
        return trial

    def try_other_levels(self) -> bool:
        """Look for a higher optimum at other noise levels, on the linearised model; go there if it is real.

        A large level lets the fit stay loose, and a loose fit keeps the level large, so neither a search of
        the level alone nor one of the fit alone finds an optimum where both are tight.
        """
        iterate, nuisance = self.iterate, self.nuisance
        best = nuisance.search(iterate, nuisance.everything)
        if nuisance.levels:
            point = iterate.point.copy()
            point[nuisance.levels] = np.maximum(point / 100, self.problem.parameters.lower)[nuisance.levels]
            guess = EvaluatedPoint(self.problem, point, iterate.outputs)
            for _ in range(2):
                gradient, precision = guess.gradient(self.jacobian), working_precision(guess, self.jacobian)
                if not np.isfinite(precision.sum() + gradient.sum()):
                    break
                quadratic = Quadratic(
                    self.problem.parameters, guess.point, gradient, precision, self._stepped
                )
                point = quadratic.arrive(quadratic.solve(iterate.sizes).move)
                guess = EvaluatedPoint(
                    self.problem, point, iterate.outputs + self.jacobian @ (point - iterate.point)
                )
                guess = nuisance.follow(guess)
            if guess.lp > iterate.lp + self.full.gain + 0.5 and (
                real := evaluate_at(self.problem, self.evaluate, guess.point)
            ):
                best = max(best, nuisance.follow(real), key=lambda option: option.lp)
        if not best.lp > iterate.lp + self.full.gain + 0.01:
            return False
        if best.outputs is iterate.outputs:
            self.adopt(best, self.jacobian)
        else:
            self.move_to(best)
        return True
