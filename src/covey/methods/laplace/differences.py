"""Finite-difference Jacobians that keep inside the bounds and rise above the model's own noise.

A step balances truncation against noise (Gill, Murray and Wright, Practical Optimization, 8.6). The
noise is taken to be rounding alone until the model shows otherwise; only then is it measured, from a
difference table along a line (Moré and Wild 2011, "Estimating computational noise").

Many models round their inputs, as by printing them in a deck. Steps therefore have one significant digit:
such a step is a whole number of the model's last place, or else under one, so the difference is exact or
plainly wrong.
"""

from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from math import comb, sqrt

import numpy as np

from covey.methods.laplace.evaluated import EvaluatedPoint, norm
from covey.problem.arrays import Indices, Matrix, Vector
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

ROUNDING = 1e-15  # the relative noise of a smooth model
FIRST_STEP = 1e-4  # relative to the parameter, before anything is known of its effect
SINGLE_STEP = 2e-5  # and one that a model which holds its inputs in single precision gets to 0.5%
WIDEST_STEP = 0.05  # relative to the parameter's size
MULTIPLES = (1.0, -1.0, 0.37, -0.37, 2.3, -2.3, 0.05, -0.05)  # of a step, in the order tried after failures
PROBE_POINTS = 7
MOST_PROBES = 4
MOST_ATTEMPTS = 5  # to find steps for one Jacobian
PREFETCHED = 2**19  # the most outputs that are left to the evaluator's memory


def _one_digit(steps: Vector) -> Vector:
    """Rounded to one significant digit."""
    return np.array([float(f"{step:.0e}") for step in steps.tolist()])


# It is told of each iterate as a Jacobian is begun there, and again with that Jacobian.
WITNESS = ContextVar[Callable[[EvaluatedPoint, Matrix | None], None]](
    "witness", default=lambda iterate, jacobian: None
)


class Differences:
    """Takes Jacobians along one search, and learns from each the steps for the next."""

    def __init__(self, problem: Problem, evaluate: Evaluator, roughness: float = 0.0) -> None:
        self.problem = problem
        self.evaluate = evaluate
        self.roughness = roughness  # the measured noise, relative to the outputs
        self.central = False
        self.columns = np.flatnonzero(problem.modelled)
        self.steps = np.zeros(len(self.columns))  # those of the last Jacobian
        self.slopes = np.zeros(len(self.columns))  # the lengths of its columns
        self.miss = 0.0  # by which the last audit missed its prediction, in sds of the observations
        self.message = ""  # the model's words about the last failure in a stencil
        self._reach: Vector | None = None  # the change in each parameter that would double the outputs
        self.rough = roughness > 0  # whether the model has shown noise or rounding, measured or not
        self._least = np.zeros(len(self.columns))  # shorter steps than these were lost in rounding
        self._probes = 0

    @property
    def cost(self) -> int:
        """The runs in one Jacobian."""
        return len(self.columns) * (1 + self.central)

    @property
    def noise(self) -> float:
        return max(self.roughness, ROUNDING)

    def jacobian(self, iterate: EvaluatedPoint) -> Matrix | None:
        """(observation, parameter). None if some parameter cannot be moved without the model failing."""
        WITNESS.get()(iterate, None)
        transposed = np.zeros((len(iterate.point), len(iterate.outputs)))
        self.steps = self._choose(iterate)
        pending, tried = np.arange(len(self.columns)), self.steps
        for attempt in range(MOST_ATTEMPTS):
            before, steps = self.slopes, self.steps.copy()
            previous = transposed[self.columns[pending]]
            if not self._fill(iterate, transposed, pending):
                return None
            self.learn(iterate, transposed.T)
            if attempt:
                self._heed_rounding(iterate, transposed, pending, previous, before, tried)
            wanted, tried = self._choose(iterate), steps
            pending = np.flatnonzero(
                (wanted > 30 * self.steps) | (wanted < self.steps / 300) | (self.steps < self._least)
            )
            if not len(pending) or attempt == MOST_ATTEMPTS - 1:
                break
            self.steps[pending] = wanted[pending]
        WITNESS.get()(iterate, transposed.T)
        return transposed.T

    def _heed_rounding(
        self,
        iterate: EvaluatedPoint,
        transposed: Matrix,
        pending: Indices,
        previous: Matrix,
        slopes: Vector,
        steps: Vector,
    ) -> None:
        """Compare columns with their `previous` values, `slopes` and `steps`, and keep the longer step's.

        A step that changes nothing, where a longer one does, is too short for this model.
        """
        grew = (slopes[pending] == 0) & (self.slopes[pending] > 0)
        vanished = (slopes[pending] > 0) & (self.slopes[pending] == 0)
        if not (grew | vanished).any():
            return
        lost = pending[grew | vanished]
        self._least[lost] = np.maximum(self._least[lost], 10 * np.minimum(steps, self.steps)[lost])
        transposed[self.columns[pending[vanished]]] = previous[vanished]
        self.learn(iterate, transposed.T)
        self.rough = True
        if grew.any() and not self.roughness:
            self.probe(iterate)

    def prefetch(self, iterate: EvaluatedPoint, audited: bool = False) -> None:
        """Run an iterate's stencil ahead, to share a batch with its own run or with its audit.

        Only the iterate's point is read. The runs are found again in the evaluator's memory.
        """
        if self.central or len(self.columns) * self.problem.observations > PREFETCHED:
            return
        steps, values = self._choose(iterate), iterate.point[self.columns]
        inside = values + steps < self.problem.parameters.upper[self.columns]
        moves = zip(
            self.columns.tolist(), np.where(inside, values + steps, values - steps).tolist(), strict=True
        )
        points = self._stencil(iterate, list(moves), together=True)[0]
        self.evaluate(
            np.vstack([self._audit_points(iterate, steps, 1.0) if audited else iterate.point, points])
        )

    def learn(self, iterate: EvaluatedPoint, jacobian: Matrix) -> None:
        """Take each parameter's effect from a Jacobian at this iterate."""
        self.slopes = np.sqrt(np.einsum("ij,ij,i->j", jacobian, jacobian, iterate.weights**2))[self.columns]
        self._reach = iterate.magnitude / self.slopes

    def spans(self, iterate: EvaluatedPoint) -> Vector:
        """For each modelled parameter, a guess at the change over which its effect stops being linear."""
        sizes = iterate.sizes[self.columns]
        return sizes if self._reach is None else np.minimum(sizes, self._reach)

    def _choose(self, iterate: EvaluatedPoint) -> Vector:
        parameters, values = self.problem.parameters, abs(iterate.point[self.columns])
        sizes = np.minimum(iterate.sizes, 10 * parameters.scale)[self.columns]
        if self._reach is None:
            steps = FIRST_STEP * np.where(values > 0, np.minimum(values, sizes), sizes)
        else:
            spans = self.spans(iterate)
            resolution = self.noise * self._reach / spans
            steps = spans * (np.cbrt(resolution) if self.central else 2 * np.sqrt(resolution))
            # A thousandth of an sd costs no accuracy that matters, and clears noise not yet noticed.
            steps = np.maximum(steps, np.minimum(1e-3 / self.slopes, FIRST_STEP * spans))
            steps = np.maximum(steps, np.minimum(SINGLE_STEP * values, 3 * FIRST_STEP * spans))
        widest = np.minimum(WIDEST_STEP * sizes, (parameters.upper - parameters.lower)[self.columns] / 5)
        steps = np.minimum(np.maximum(steps, self._least), widest)
        return _one_digit(np.maximum(steps, 32 * np.spacing(values)))

    def _stencil(
        self, iterate: EvaluatedPoint, moves: list[tuple[int, float]], together: bool
    ) -> tuple[Matrix, list[int]]:
        """Points that set these parameters to these values, and each move's row among them.

        If `together`, members move in one run, as none affects another (Curtis, Powell and Reid 1974).
        """
        confined, turns = self.problem.confined if together else {}, Counter[int]()
        rows: dict[tuple[str | int, int], int] = {}
        places = []
        for j, _ in moves:
            turns[j] += 1
            places.append(rows.setdefault((confined[j][0] if j in confined else j, turns[j]), len(rows)))
        points = np.repeat(iterate.point[None], len(rows), axis=0)
        for row, (j, value) in zip(places, moves, strict=True):
            points[row, j] = value
        return points, places

    def _fill(self, iterate: EvaluatedPoint, transposed: Matrix, pending: Indices) -> bool:
        """Difference the pending columns in one batch, and in further ones only where runs fail."""
        parameters, wanted = self.problem.parameters, 1 + self.central
        found: dict[int, list[tuple[float, Vector]]] = {int(j): [] for j in self.columns[pending]}
        steps = dict(zip(found, self.steps[pending].tolist(), strict=True))
        untried, confined, first = {j: list(MULTIPLES) for j in found}, self.problem.confined, True
        while True:
            moves = []
            for j, have in found.items():
                missing, here = wanted - len(have), iterate.point.item(j)
                while missing and untried[j]:
                    value = here + untried[j].pop(0) * steps[j]
                    if parameters.lower.item(j) < value < parameters.upper.item(j) and value != here:
                        moves.append((j, value))
                        missing -= 1
            if not moves:
                break
            points, rows = self._stencil(iterate, moves, together=first)
            runs, first = self.evaluate(points), False
            self.message = runs.message or self.message
            for (j, value), row, ok in zip(moves, rows, runs.ok[rows].tolist(), strict=True):
                outputs = runs.outputs[row]
                if j in confined:
                    outputs, own = iterate.outputs.copy(), confined[j][1]
                    outputs[own] = runs.outputs[row, own]
                if ok:
                    found[j].append((value - iterate.point.item(j), outputs))  # the step really taken
        for j, have in found.items():
            if not have:
                return False
            a, b = have[0][0], have[-1][0]
            slope = (have[0][1] - iterate.outputs) / a
            if len(have) == 2:  # the parabola through three points, on one side or on both
                slope = (slope * b - (have[1][1] - iterate.outputs) * (a / b)) / (b - a)
            transposed[j] = slope
        return True

    def _inward(self, iterate: EvaluatedPoint, lengths: Vector) -> Vector:
        """A move of all modelled parameters by `lengths`, each toward its farther bound."""
        parameters = self.problem.parameters
        above, below = parameters.upper - iterate.point, iterate.point - parameters.lower
        move = np.zeros_like(iterate.point)
        move[self.columns] = np.minimum(lengths, 0.9 * np.maximum(above, below)[self.columns])
        return np.where(above >= below, move, -move)

    def belied(self, iterate: EvaluatedPoint, jacobian: Matrix, trial: EvaluatedPoint) -> bool:
        """Whether a short move missed its prediction by more than curvature and known noise explain."""
        move = trial.point - iterate.point
        sizes = abs(move[self.columns])
        extent = float((sizes / self.spans(iterate)).max(initial=0))
        if extent > 0.02:
            return False
        curved = norm(sizes * self.slopes) * (0.01 + 20 * extent)
        noisy = 10 * self.noise * iterate.magnitude * (1 + norm(sizes / self.steps))
        belied = iterate.length(trial.outputs - iterate.outputs - jacobian @ move) > curved + noisy
        self.rough |= belied
        return belied and self._probes < MOST_PROBES

    def probe(self, iterate: EvaluatedPoint) -> bool:
        """Measure the model's noise. True if it is well above what the steps had allowed for."""
        self._probes += 1
        before = self.noise
        # Unequal shares keep the parameters' effects, and their roundings, from cancelling.
        lengths = self.spans(iterate) * (1 + np.arange(len(self.columns)) * 0.618 % 1)
        for spacing in (3e-5, 1e-3, 2e-2):
            line = np.outer(
                np.arange(1, PROBE_POINTS + 1) / PROBE_POINTS,
                self._inward(iterate, np.maximum(lengths * spacing, 0.37 * self._least) * PROBE_POINTS),
            )
            runs = self.evaluate(iterate.point + line)
            if not runs.ok.any():
                runs = self.evaluate(iterate.point - line)
            table = np.vstack([iterate.outputs, runs.outputs]) * iterate.weights
            changed = np.diff(table, axis=0) != 0
            if changed.sum() > 0.7 * PROBE_POINTS * changed.any(axis=0).sum():
                break  # otherwise most runs printed the same digits, so the line was too short
        levels = []
        for order in (2, 3, 4):
            squares = (np.diff(table, order, axis=0) ** 2).sum(axis=1)
            if np.isfinite(squares).any():
                levels.append(sqrt(np.nanmean(squares) / comb(2 * order, order)))
        measured = levels[-1] / iterate.magnitude if levels else 0.0
        # Noise gives the same level at every order; curvature gives less at each.
        if measured > 10 * ROUNDING and (len(levels) < 2 or levels[-1] > 0.3 * levels[-2]):
            self.roughness, self.rough = measured, True
        return self.noise > 3 * before

    def _audit_points(self, iterate: EvaluatedPoint, steps: Vector, multiple: float) -> Matrix:
        """Off the decimal grid of the steps, so that a model's rounding of its inputs shows."""
        move = multiple * self._inward(
            iterate, steps * (0.4 + (0.0345454 + np.arange(len(steps)) * 0.618) % 0.4)
        )
        return iterate.point + np.outer([1.0, 0.5][: 1 + self.central], move)

    def sharpen(self, iterate: EvaluatedPoint, errors: Vector) -> bool:
        """Make later Jacobians more accurate than one with these errors. False if nothing can."""
        curved = 10 * self.slopes * self.steps / self.spans(iterate)
        unexplained = self.central or norm(errors[self.columns] * self.steps) > norm(curved * self.steps)
        noisy = unexplained and self.miss > 10 * self.noise * iterate.magnitude
        measured = noisy and self._probes < MOST_PROBES and self.probe(iterate)
        if noisy and self.rough and not measured:
            # The probe's line can lie within one step of a rounded input, where the model is smooth.
            self.roughness, measured = max(self.roughness, self.miss / iterate.magnitude), True
        improved, self.central = measured or not self.central, True
        return improved

    def audit(self, iterate: EvaluatedPoint, jacobian: Matrix) -> Vector:
        """The error of each column, in sds of the observations for a unit change in the parameter.

        It is measured at a point that the Jacobian was not made from, so it includes both noise and
        truncation. That costs one run, or two for central differences.
        """
        errors = np.zeros_like(iterate.point)
        if not len(self.columns):
            return errors
        miss = 0.0
        for multiple in MULTIPLES[:4]:
            points = self._audit_points(iterate, self.steps, multiple)
            runs = self.evaluate(points)
            if runs.ok.all():
                misses = runs.outputs - iterate.outputs - (points - iterate.point) @ jacobian.T
                # The second point takes out the curvature, which central differences do not suffer from.
                miss = iterate.length((4 * misses[1] - misses[0]) / 4 if self.central else misses[0])
                break
        self.miss = miss
        floor = self.noise * iterate.magnitude / (1 + self.central)
        errors[self.columns] = (
            np.where(self.slopes > 0, max(miss / sqrt(len(self.columns)), floor), 0) / self.steps
        )
        return errors
