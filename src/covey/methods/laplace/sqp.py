"""Schmid and Andrews' SQP: SciPy's SLSQP (Kraft 1988), then a finite-difference Hessian.

SLSQP begins by taking the Hessian to be the identity, so it works in coordinates that the Gauss-Newton
precision makes white. The bounds become linear constraints there.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import sqrt

import numpy as np

from covey.methods.laplace.differences import Differences
from covey.methods.laplace.evaluated import EvaluatedPoint, evaluate_at
from covey.methods.laplace.gauss_newton import GaussNewton, Termination
from covey.methods.laplace.gaussian import Gaussian
from covey.methods.laplace.hessian import inverse_hessian
from covey.methods.laplace.inversion import blank
from covey.methods.laplace.search import (
    TOLERANCE,
    SearchResult,
    conclude,
    first_iterate,
    gaussian_of,
    last_run,
)
from covey.methods.laplace.stages import in_stages
from covey.methods.laplace.vbayes import finish, second_opinions
from covey.problem.arrays import Matrix, Vector
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

FAR = 3.0  # posterior sds for each parameter, beyond which whitening says little about the way to the mode
ROUNDS = 4  # of SLSQP, each whitened afresh
ITERATIONS = 10  # in a round
BACKTRACKS = 5  # in a line search
STALE = 0.7  # the change in an axis's log curvature that ends a round
PENALTY = 1e6  # the drop in lp that stands for a failed run, so that the line search backs away


def sqp(problem: Problem, evaluate: Evaluator, seed: int, warm: Gaussian | None = None) -> Gaussian:
    """The mode, and the inverse of minus the log posterior's Hessian. `warm` is VBayes's result."""
    with np.errstate(all="ignore"):
        return in_stages(problem, evaluate, partial(_search, seed=seed), warm)


def _search(problem: Problem, evaluate: Evaluator, warm: Gaussian | None, seed: int) -> Gaussian:
    differences = Differences(problem, evaluate.remembering(), warm.roughness if warm else 0.0)
    optimiser, notes = _begin(differences, seed, warm)
    for _ in range(ROUNDS):
        if not optimiser.blind and not _Round(optimiser).run():
            break
    if optimiser.arrived(TOLERANCE) and not optimiser.try_other_levels():
        outcome = conclude(optimiser, Termination.CONVERGED)
    else:
        notes.append("SLSQP stopped short of the mode, so Gauss-Newton steps went on from there.")
        outcome = finish(optimiser)
    if warm is None:
        outcome, remarks = second_opinions(outcome, seed)
        notes += remarks
    if outcome.stop == Termination.CONVERGED and not outcome.optimiser.arrived(TOLERANCE):
        outcome = conclude(outcome.optimiser, outcome.optimiser.run(TOLERANCE, last_run(differences)))
    return _with_hessian(outcome, notes)


def _begin(differences: Differences, seed: int, warm: Gaussian | None) -> tuple[GaussNewton, list[str]]:
    if warm is not None:
        iterate = EvaluatedPoint(differences.problem, warm.mode, warm.outputs)
        differences.learn(iterate, warm.jacobian)
        differences.prefetch(iterate, audited=True)
        return GaussNewton(iterate, differences), ["Started from VBayes's mode."]
    optimiser = GaussNewton(first_iterate(differences, seed), differences)
    far = FAR * sqrt(len(optimiser.iterate.point))
    if optimiser.full.length <= far:
        return optimiser, []
    optimiser.run(far, last_run(differences))
    return optimiser, ["The start was far from the mode, so Gauss-Newton steps came before SLSQP."]


class _Done(Exception):
    """Ends SLSQP, whose own tests know nothing of posterior sds or of the model's noise."""


class _Stale(Exception):
    """Ends a round whose coordinates are no longer white."""


class _Round:
    """One call of SLSQP. Noise levels are kept at their best values, which costs no runs."""

    def __init__(self, optimiser: GaussNewton) -> None:
        self.optimiser, self.origin, self.quadratic = optimiser, optimiser.iterate, optimiser.quadratic
        self.axes = self._whiten()
        self.curvatures = self._curvatures()
        self.iterates: dict[bytes, EvaluatedPoint | None] = {
            np.zeros(self.axes.shape[1]).tobytes(): self.origin
        }
        self.trials = 0  # since the last gradient
        self.hopeful = True  # that a first trial is accepted, as the last one was

    def _whiten(self) -> Matrix:
        moving = self.quadratic.moving.copy()
        moving[self.optimiser.nuisance.scales] = False
        precision = self.quadratic.precision[np.ix_(moving, moving)]
        # The ridge keeps an axis finite where the posterior is flat.
        ridge = 1e-13 * precision.diagonal() + 0.01 / self.origin.sizes[moving] ** 2
        axes = np.zeros((len(moving), len(precision)))
        axes[moving] = np.linalg.inv(np.linalg.cholesky(precision + np.diag(ridge))).T
        return axes

    def _curvatures(self) -> Vector:
        """Along each axis, with a floor for those that are flat."""
        curvatures: Vector = (self.axes * (self.optimiser.precision @ self.axes)).sum(axis=0) + 0.01
        return curvatures

    def run(self) -> bool:
        """True if another round could help."""
        from scipy.optimize import minimize

        if not self.axes.size:
            return False
        gaps = np.concatenate([-self.quadratic.low, self.quadratic.high])
        normals = np.vstack([self.axes, -self.axes])
        lengths = np.linalg.norm(normals, axis=1)
        kept = gaps < 1e3 * lengths
        gaps, normals = gaps[kept] / lengths[kept], normals[kept] / lengths[kept, None]
        bounds = {"type": "ineq", "fun": lambda z: gaps + normals @ z, "jac": lambda z: normals}
        with suppress(_Done):
            try:
                minimize(
                    self._loss,
                    np.zeros(self.axes.shape[1]),
                    jac=self._slope,
                    method="SLSQP",
                    constraints=[bounds] if kept.any() else [],
                    options={"maxiter": ITERATIONS, "ftol": 1e-3 * TOLERANCE**2},
                )
            except _Stale:
                return True
            return self.optimiser.iterate.lp > self.origin.lp
        return False

    def _iterate(self, z: Vector) -> EvaluatedPoint | None:
        optimiser, key = self.optimiser, z.tobytes()
        if key not in self.iterates:
            move, low, high = self.axes @ z, self.quadratic.low, self.quadratic.high
            # SLSQP meets a bound only to rounding, from either side.
            slack = 1e-9 * np.linalg.norm(self.axes, axis=1)
            point = self.quadratic.arrive(
                np.where(move < low + slack, low, np.where(move > high - slack, high, move))
            )
            if self.trials == (0 if self.hopeful else 1):
                optimiser.differences.prefetch(EvaluatedPoint(optimiser.problem, point, np.empty(0)))
            self.trials += 1
            if self.trials > BACKTRACKS:
                raise _Done
            iterate = evaluate_at(optimiser.problem, optimiser.evaluate, point)
            if iterate and optimiser.misled(iterate):
                raise _Stale
            self.iterates[key] = iterate and optimiser.nuisance.follow(iterate)
        return self.iterates[key]

    def _loss(self, z: Vector) -> float:
        iterate = self._iterate(z)
        return PENALTY if iterate is None else min(self.origin.lp - iterate.lp, PENALTY)

    def _slope(self, z: Vector) -> Vector:
        optimiser, iterate = self.optimiser, self._iterate(z)
        if iterate is None or iterate.lp < optimiser.iterate.lp - 3 * optimiser.jitter():
            raise _Done  # the line search gave up
        if iterate is not optimiser.iterate:
            optimiser.move_to(iterate)
        self.hopeful, self.trials = self.trials <= 1, 0
        if optimiser.blind or optimiser.arrived(TOLERANCE):
            raise _Done
        curvatures = self._curvatures()
        if iterate is not self.origin and not (abs(np.log(curvatures / self.curvatures)) < STALE).all():
            raise _Stale
        return -optimiser.quadratic.gradient @ self.axes


def _with_hessian(outcome: SearchResult, notes: list[str]) -> Gaussian:
    optimiser = outcome.optimiser
    reason = f"converged: a further step would be {optimiser.full.length:.1g} posterior sds long"
    if optimiser.blind:
        return gaussian_of(outcome, reason, notes)
    inverse = inverse_hessian(outcome)
    if inverse is None:
        nothing = blank(outcome.inverse.covariance, np.ones(len(outcome.iterate.point), bool))
        gaussian = gaussian_of(
            replace(outcome, inverse=replace(outcome.inverse, covariance=nothing)), reason, notes
        )
        doubt = "The Hessian could not be taken, because model runs fail too close to the mode."
        return replace(gaussian, doubts=(*gaussian.doubts, doubt))
    return gaussian_of(replace(outcome, inverse=inverse), reason, notes)
