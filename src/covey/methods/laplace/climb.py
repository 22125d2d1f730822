"""Bounded Gauss-Newton on the log posterior, with a trust region.

Jacobians are the expense, so each is used more than once. A trial's miss shows how the valley curves,
and one more run corrects for it: the geodesic acceleration of Transtrum and Sethna (2012), with the
trial itself as the second difference.
"""

from collections.abc import Callable
from enum import StrEnum
from math import inf, sqrt

import numpy as np

from covey.methods.laplace.curvature import observed_precision, working_precision
from covey.methods.laplace.differences import Differences
from covey.methods.laplace.nuisance import nuisance_of
from covey.methods.laplace.quadratic import Quadratic, Step
from covey.methods.laplace.secant import Secant
from covey.methods.laplace.site import Site, norm, visit
from covey.problem.arrays import Mask, Matrix, Vector, record
from covey.problem.matrices import definite
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

FIRST_RADIUS = 1.0
MOST_CORRECTIONS = 4
NEAR_TOP = 3.0  # posterior sds
BLUR = 0.5  # posterior sds: the longest step that may be put down to the model's noise or rounding
PATIENCE = 3  # iterations without a new best point, on a rough model


class Stop(StrEnum):
    CLIMBING = "the search is still under way"
    CONVERGED = "the next step was within the tolerance"
    ABANDONED = "the search was dropped"
    BUDGET = "the search used all the model runs allowed"
    STALLED = "no step, however short, raised the posterior"
    BLOCKED = "the model fails, or is infeasible, just beyond the best point"
    NO_START = "the model fails, or the posterior is zero, at the start"


@record
class Summit:
    """Where a climb ended. After `Stop.NO_START`, lp is minus infinity and the arrays are NaN."""

    point: Vector
    lp: float
    outputs: Vector
    jacobian: Matrix  # (observation, parameter)
    precision: Matrix  # never indefinite, but singular where neither data nor prior curve the posterior
    path: Matrix  # (iteration, parameter), from the start to `point`
    reason: str  # the value of a Stop
    remaining: float  # the length of the next step, in posterior sds

    @property
    def converged(self) -> bool:
        return self.reason == Stop.CONVERGED


Abandon = Callable[[Summit, Vector], bool]


def climb(
    problem: Problem,
    evaluate: Evaluator,
    start: Vector,
    *,
    tolerance: float,
    max_evaluations: int,
    abandon: Abandon | None = None,
) -> Summit:
    """Climb until the next step is shorter than `tolerance` posterior sds.

    After each Jacobian, `abandon` is given the summit so far and where a full step would lead, and ends
    the climb by returning True. `max_evaluations` can be passed by the runs of one iteration.
    """
    last = evaluate.evaluations + max_evaluations
    with np.errstate(all="ignore"):
        site = visit(problem, evaluate, start)
        if site is None:
            size, nothing = len(start), np.full(problem.observations, np.nan)
            jacobian = np.broadcast_to(np.nan, (problem.observations, size))
            precision = np.full((size, size), np.nan)
            return Summit(start, -inf, nothing, jacobian, precision, start[None], Stop.NO_START.value, inf)
        ascent = Ascent(site, Differences(problem, evaluate))
        return ascent.summit(ascent.run(tolerance, last, abandon))


class Ascent:
    """A climb's state. Between calls, `jacobian`, `precision`, `quadratic` and `full` describe `site`."""

    quadratic: Quadratic
    previous: tuple[Vector, Matrix]  # the last move, and the precision before it
    full: Step  # the step with no trust region

    def __init__(self, site: Site, differences: Differences, radius: float = FIRST_RADIUS) -> None:
        self.problem, self.evaluate, self.differences = site.problem, differences.evaluate, differences
        self.nuisance = nuisance_of(self.problem)
        self.path = [site.point]
        self.radius = radius
        self.setbacks = 0  # steps that fell well short of their promise
        self.site, self.precision = site, np.zeros((len(site.point), len(site.point)))
        self._secant = Secant()
        self._grain = (
            0.0  # steps this short, in posterior sds, have gained nothing: the model rounds its inputs
        )
        self.jacobian = np.zeros((len(site.outputs), len(site.point)))
        self._stepped = np.ones(len(site.point), bool)
        self._stepped[self.nuisance.scales] = False
        self._plain = all(term.normal and not term.own for term in self.problem.terms)
        self.move_to(self.nuisance.search(site, self.nuisance.everything))

    def move_to(self, site: Site) -> None:
        """Take the Jacobian at a site, and make it the current one."""
        jacobian = self.differences.jacobian(site)
        self.blind = jacobian is None
        self.adopt(site, self.jacobian if jacobian is None else jacobian)

    def adopt(self, site: Site, jacobian: Matrix) -> None:
        if site.point is not self.path[-1]:
            self.path.append(site.point)
        gradient, precision = site.gradient(jacobian), working_precision(site, jacobian)
        if not np.isfinite(precision.sum() + gradient.sum()):
            self.blind, precision, gradient = True, np.zeros_like(precision), np.zeros_like(gradient)
        move, turn = site.point - self.site.point, site.gradient(self.jacobian) - gradient
        self.previous = (move, self.precision)
        self.site, self.jacobian, self.precision = site, jacobian, precision
        self._model(gradient, precision, self._stepped)
        if self.blind or self.full.length > NEAR_TOP:
            self._secant.forget()
            return
        # Near the top, Gauss-Newton is safe but can be slow, so put back the curvature that it leaves out.
        moving = self._stepped
        if not self._plain and self.full.length < 1:
            observed = observed_precision(site, jacobian)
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
        self.quadratic = Quadratic(self.problem.parameters, self.site.point, gradient, precision, moving)
        self.full = self.quadratic.solve(self.site.sizes)

    def summit(self, stop: Stop) -> Summit:
        site, remaining = self.site, inf if self.blind else self.full.length
        precision, path = self.precision, np.array(self.path)
        return Summit(
            site.point, site.lp, site.outputs, self.jacobian, precision, path, stop.value, remaining
        )

    def run(self, tolerance: float, last: int, abandon: Abandon | None = None) -> Stop:
        """Iterate until converged, or until the evaluator's count would pass `last`."""
        best, idle = self.site.lp, 0
        for _ in range(max(last - self.evaluate.evaluations, 0) + 100):  # remembered runs are not counted
            if self.blind:
                return Stop.BLOCKED
            if self.arrived(tolerance):
                if self.leap():
                    continue
                return Stop.CONVERGED
            if abandon and abandon(self.summit(Stop.CLIMBING), self.quadratic.arrive(self.full.move)):
                return Stop.ABANDONED
            if self.evaluate.evaluations + self.differences.cost >= last:
                break
            stop = self._advance()
            best, idle = (self.site.lp, 0) if self.site.lp > best + 1e-4 else (best, idle + 1)
            if self.differences.rough and (stop == Stop.STALLED or idle >= PATIENCE):
                if self.full.length >= BLUR:
                    return Stop.STALLED
                self._grain, idle = max(self._grain, 1.01 * self.full.length), 0
            elif stop:
                return stop
        return Stop.BUDGET

    def arrived(self, tolerance: float) -> bool:
        """Whether the next step is within the tolerance, or within what the model's noise can resolve."""
        length = self.full.length
        return not self.blind and (
            length <= tolerance or (length < BLUR and length <= max(self.resolution(), self._grain))
        )

    def restart(self) -> None:
        """Difference the current site again, and forget what a worse Jacobian did to the trust region."""
        self.radius, self._grain = max(self.radius, FIRST_RADIUS), 0.0
        self.move_to(self.site)

    def polish(self) -> Site:
        """Where the next full step leads, if that is no worse. The current site stays."""
        for share in (1.0, 0.97, 0.94):  # a run may fail for reasons that have nothing to do with its point
            if site := visit(self.problem, self.evaluate, self.quadratic.arrive(share * self.full.move)):
                return site if site.lp >= self.site.lp - 3 * self.jitter() else self.site
        return self.site

    def misled(self, trial: Site) -> bool:
        """Whether a trial shows that noise had spoilt the Jacobian, which is then taken again."""
        if not (
            self.differences.belied(self.site, self.jacobian, trial) and self.differences.probe(self.site)
        ):
            return False
        self.restart()
        return True

    def jitter(self) -> float:
        """How much the model's noise moves the log posterior."""
        return self.differences.noise * norm(self.site.gradients[0] * self.site.outputs)

    def resolution(self) -> float:
        """The length of a step, in posterior sds, that the model's noise alone would produce."""
        site, differences = self.site, self.differences
        variances = np.zeros_like(site.point)
        variances[self.full.free] = abs(self.full.inverse.diagonal())
        spread = np.sqrt(variances[differences.columns]) * (differences.slopes > 0) / differences.steps
        return 2 * self.jitter() * norm(spread) + differences.noise * site.magnitude / sqrt(len(site.outputs))

    def _advance(self) -> Stop | None:
        """Shrink the trust region until a step is accepted."""
        site, units, slack = self.site, self.site.sizes, 3 * self.jitter()
        failed = False
        for _ in range(40):
            fits = norm(self.full.move / units) <= 1.2 * self.radius
            step = self.full if fits else self.quadratic.solve(units, self.radius)
            length, point = norm(step.move / units), self.quadratic.arrive(step.move)
            if not step.gain > 1e-9 * min(self.full.gain, 1.0) or (point == site.point).all():
                break
            trial = visit(self.problem, self.evaluate, point)
            if trial is None:
                failed, self.radius = True, length / 3
                continue
            if self.misled(trial):
                return None
            trial = self._correct(trial, step, units)
            ratio = (trial.lp - site.lp + slack) / (step.gain + slack)
            if ratio < 0.25:
                self.setbacks += 1
                self.radius = length / (2 if ratio > 0 else 3)
            elif ratio > 0.7:
                self.radius = max(self.radius, 2 * length)
            if ratio > 1e-3:
                self.move_to(self.nuisance.follow(trial))
                return None
        return Stop.BLOCKED if failed else Stop.STALLED

    def _correct(self, trial: Site, step: Step, units: Vector) -> Site:
        """Bend a trial back toward the valley's floor with the same Jacobian, while that repays a run."""
        limit = 0.5 * norm(step.move / units)
        for _ in range(MOST_CORRECTIONS):
            move = trial.point - self.site.point
            restraint = (self.quadratic.precision - self.precision) @ move + step.damping * move / units**2
            force = (trial.gradient(self.jacobian) - restraint)[step.free]
            change = step.inverse @ force
            hope, gained = 0.5 * float(force @ change), trial.lp - self.site.lp
            size = norm(change / units[step.free])
            # A run is worth making if it promises its share of what a whole iteration gains.
            worth = hope > step.gain / (len(self.differences.columns) + 1) or (
                step.damping == 0 and hope > 0.005
            )
            if not (worth and size < limit and gained + 2 * hope > 0):
                break
            move[step.free] += change
            better = visit(self.problem, self.evaluate, self.quadratic.arrive(move))
            if better is None or better.lp <= trial.lp:
                break
            trial, limit = better, 0.7 * size
        return trial

    def leap(self) -> bool:
        """Look for a higher summit at other noise levels, on the linearised model; go there if it is real.

        A large level lets the fit stay loose, and a loose fit keeps the level large, so neither a search of
        the level alone nor one of the fit alone finds a summit where both are tight.
        """
        site, nuisance = self.site, self.nuisance
        best = nuisance.search(site, nuisance.everything)
        if nuisance.levels:
            point = site.point.copy()
            point[nuisance.levels] = np.maximum(point / 100, self.problem.parameters.lower)[nuisance.levels]
            guess = Site(self.problem, point, site.outputs)
            for _ in range(2):
                gradient, precision = guess.gradient(self.jacobian), working_precision(guess, self.jacobian)
                if not np.isfinite(precision.sum() + gradient.sum()):
                    break
                quadratic = Quadratic(
                    self.problem.parameters, guess.point, gradient, precision, self._stepped
                )
                point = quadratic.arrive(quadratic.solve(site.sizes).move)
                guess = Site(self.problem, point, site.outputs + self.jacobian @ (point - site.point))
                guess = nuisance.follow(guess)
            if guess.lp > site.lp + self.full.gain + 0.5 and (
                real := visit(self.problem, self.evaluate, guess.point)
            ):
                best = max(best, nuisance.follow(real), key=lambda option: option.lp)
        if not best.lp > site.lp + self.full.gain + 0.01:
            return False
        if best.outputs is site.outputs:
            self.adopt(best, self.jacobian)
        else:
            self.move_to(best)
        return True
