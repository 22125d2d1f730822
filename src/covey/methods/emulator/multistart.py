"""Climbs on the model itself, from many starts at once: a witness that owes the emulator nothing.

Each is Levenberg-Marquardt on the likelihood with the prior centred on a random point, so that the climbs
end spread along a ridge, not all at its peak (randomised maximum likelihood; Oliver, He and Reynolds 1996).
A climb borrows the emulator's Jacobian while that works, corrected by Broyden's update, and otherwise takes
finite differences. A logarithmic barrier lets it slide along a constraint.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from covey.methods.emulator.likelihood import EmulatedLikelihood
from covey.methods.emulator.noise import coordinate_search
from covey.methods.population.scales import WALL, MarginalScale
from covey.methods.population.weights import possible
from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector
from covey.problem.likelihoods.restricted import LONG, shortened
from covey.problem.posterior import Problem

WHOLE_STEPS = 3  # which cut across a curved valley that shorter ones would creep along
MOST_ROUNDS = 60
JACOBIAN_VALUES = 12_000_000  # held at once, which limits the climbs that go together
STRAGGLERS, PROMISING = 0.125, 15.0  # so few climbs hold up a round only if this close to the posterior
IN_CACHE = 200_000  # values
FEWEST_REHEARSED = 16  # climbs, whose starts are a fair test of the emulator
FINE = 0.02  # a step after which differences are as good as derivatives
MOST_SHARPENED = 10  # inputs, up to which a climb's end is worth one more Jacobian
STEP = 1e-5  # of differences that cost no runs


class Aim(IntEnum):
    POSTERIOR = auto()  # to end anywhere in it
    NARROW = auto()  # likewise, from a basin that the usual differences would step out of
    SUMMIT = auto()  # to end at a maximum, with the prior where it really is


@dataclass(frozen=True)
class Optima:
    """Where climbs ended."""

    points: Matrix
    log_likelihood: Vector
    roots: Array  # of Laplace's approximation on the marginal scale: (climb, parameter, parameter)
    paths: Array  # (climb, round, parameter)


class Climbs:
    """`run` gives the outputs of a batch: NaN for a run that failed, or that the budget did not allow.
    It is told which runs are worth learning from: a stencil far from the data says little.

    With a `perturbation` of some sds for each, climbs fit randomly moved data and priors, at the noise that
    they start with. The model must then be cheap: they take finite differences at every step.
    """

    def __init__(
        self,
        problem: Problem,
        run: Callable[[Matrix, Mask], Matrix],
        starts: Matrix,
        emulated: EmulatedLikelihood | None,
        shortest: float,
        perturbation: tuple[np.random.Generator, Matrix] | None = None,
        aim: Aim | Indices = Aim.POSTERIOR,
    ) -> None:
        self._problem, self._run, self._emulated, self._shortest = problem, run, emulated, shortest
        self._parameters, self._scale = problem.parameters, MarginalScale(problem.parameters)
        self._inputs, count = np.flatnonzero(problem.modelled), len(starts)
        self._z, self._outputs, self._shifts = (
            self._scale.place(starts),
            run(starts, np.ones(count, bool)),
            None,
        )
        if perturbation:
            rng, sizes = perturbation
            first = int(np.isfinite(self._outputs).all(axis=1).argmax())
            moved = problem.unlink(
                problem.link(self._outputs)
                + 0.01 * (spread := problem.spread(starts[first], self._outputs[first]))
            )
            pulls = abs(problem.residuals(starts, moved) - problem.residuals(starts, self._outputs)).mean(
                axis=1, keepdims=True
            )
            spreads = spread * pulls[first] / pulls
            self._shifts = sizes * spreads * rng.standard_normal(spreads.shape)
            self._outputs = problem.unlink(problem.link(self._outputs) + self._shifts)
        self._alive: Mask = np.isfinite(problem.log_posterior(starts, self._outputs))
        widths = self._noise_widths(starts)
        self._widths, self._moved = np.flatnonzero(widths), np.flatnonzero(~widths)
        anchors = (
            sizes * rng.standard_normal(starts.shape) if perturbation else self._parameters.to_normal(starts)
        )
        aims = np.broadcast_to(aim, count)
        self._summit = aims == Aim.SUMMIT
        if not perturbation:  # another's start, which pulls a climb off a plateau
            anchors = np.where(
                (aims == Aim.POSTERIOR)[:, None], np.roll(anchors, count // 2, axis=0), anchors
            )
        self._anchors = np.where(widths | self._parameters.endless | self._summit[:, None], 0, anchors)
        self._noise_steps, self._costs = np.full(starts.shape, 0.1), np.full(count, np.inf)
        self._slopes = np.zeros((count, len(self._inputs), problem.observations))  # by the marginal values
        self._radius = np.full(count, 1.0 + len(self._inputs) ** 0.5 / 2)
        self._last = 0.2 * (aims != Aim.NARROW)  # step, which sizes the differences
        self._wanted, self._fresh = self._alive.copy(), np.zeros(count, bool)  # finite differences
        self._foreseen, self._errors = np.zeros(count, bool), np.ones(count)  # relative, of the emulator
        self._failures, self._steps_taken = np.zeros(count, int), 0
        rows = np.flatnonzero(self._alive)
        if len(rows):
            self._z[rows], self._costs[rows] = self._refitted(rows, self._z[rows], self._outputs[rows], 12)
            self._borrow(rows)

    def _noise_widths(self, starts: Matrix) -> Mask:
        """The parameters that set the noise's size or shape. Gauss-Newton would only inflate them."""
        problem, found = self._problem, np.zeros(self._parameters.size, bool)
        for row in np.flatnonzero(self._alive)[:1]:
            points = self._scale.points(
                self._z[row] + 0.1 * np.vstack([np.zeros(len(found)), np.eye(len(found))])
            )
            data = problem.unlink(problem.target)
            for index in np.flatnonzero(problem.in_likelihood & ~problem.modelled):
                pair = points[np.array([0, index + 1])]
                constants = (
                    problem.log_likelihood(pair, data) + (problem.residuals(pair, data) ** 2).sum(axis=-1) / 2
                )
                found[index] = not abs(constants[1] - constants[0]) < 1e-6
        return found

    def _prior_residuals(self, rows: Indices, points: Array) -> Array:
        return np.where(self._parameters.endless, 0, self._parameters.to_normal(points) - self._anchors[rows])

    def _margins(self, points: Array) -> Array:
        """Of the constraints; as good as infinite where one is not a positive number."""
        margins = self._parameters.margins(points)
        return np.where(margins > 0, np.minimum(margins, 1e30), 1e30)

    def _cost(self, rows: Indices, z: Array, outputs: Matrix) -> Array:
        points = self._scale.points(z)
        prior = (self._prior_residuals(rows, points) ** 2).sum(axis=-1) / 2
        if self._parameters.conditions:
            prior += np.log1p(WALL / self._margins(points)).sum(axis=-1)
        return -possible(self._problem.log_likelihood(points, outputs) - prior)

    def _refitted(self, rows: Indices, z: Matrix, outputs: Matrix, sweeps: int) -> tuple[Matrix, Vector]:
        z, self._noise_steps[rows] = coordinate_search(
            lambda trials: self._cost(rows, trials, outputs),
            z,
            self._noise_steps[rows],
            self._widths,
            sweeps * (self._shifts is None),
        )
        return z, self._cost(rows, z, outputs)

    def _borrow(self, rows: Indices) -> None:
        """Take the emulator's Jacobian where it foretold the run well."""
        if self._emulated is None or not len(rows) or not len(self._inputs):
            return
        problem, points = self._problem, self._scale.points(self._z[rows])
        real = problem.residuals(points, self._outputs[rows])
        error = np.linalg.norm(problem.residuals(points, self._emulated.outputs(points)) - real, axis=1)
        self._foreseen[rows], self._errors[rows] = error < 0.3, error / np.linalg.norm(real, axis=1)
        good = (self._errors[rows] < 0.3) & (self._failures[rows] == 0)
        if good.any():
            self._slopes[rows[good]], self._wanted[rows[good]] = self._emulated.slopes(points[good]), False

    def _marginal(self, z: Array) -> Array:
        return self._parameters.to_marginal(self._scale.points(z))[..., self._inputs]

    def _linearised(self, rows: Indices) -> tuple[Matrix, Array]:
        """The residuals of the data and the prior, and their Jacobian (climb, residual, coordinate)."""
        problem, z, linked = self._problem, self._z[rows], self._problem.link(self._outputs[rows])
        steps = STEP * np.vstack([np.zeros(z.shape[1]), np.eye(z.shape[1])[self._moved]])[:, None]
        points, marginal = self._scale.points(z + steps), self._marginal(z + steps)
        moves, outputs = (marginal[1:] - marginal[0]).transpose(1, 0, 2), self._outputs[rows]
        base, spread = problem.residuals(points[0], outputs), problem.spread(points[0, 0], outputs[0])
        by_outputs = moves @ (self._slopes if len(rows) == len(self._z) else self._slopes[rows])
        size, step = 1e-4 * (1 + abs(base).max(axis=1)[:, None, None]), max(1, IN_CACHE // outputs.size)
        for first in range(0, len(self._moved), step):
            # A change in the outputs is scaled to what neither rounding nor curvature will spoil.
            changes = by_outputs[:, first : first + step]
            sizes = abs(changes / spread).max(axis=2, keepdims=True)
            gains = np.where(sizes > 0, size / sizes, 1)
            moved = problem.residuals(points[0][:, None], problem.unlink(linked[:, None] + gains * changes))
            changes[:] = (moved - base[:, None]) / gains
        for place in np.flatnonzero(problem.in_likelihood[self._moved]):
            by_outputs[:, place] += problem.residuals(points[place + 1], self._outputs[rows]) - base
        if base.shape[1] > LONG:
            short = shortened(np.concatenate([by_outputs, base[:, None]], axis=1))
            by_outputs, base = short[:, :-1], short[:, -1]
        prior = self._prior_residuals(rows, points)
        # These rows give the barrier its own gradient and curvature, not Gauss-Newton's.
        margins = self._margins(points)
        nearness, rises = np.sqrt(WALL / (WALL + margins[0])), np.minimum(margins[1:] / margins[0] - 1, 1)
        others = np.concatenate([prior[1:] - prior[0], nearness * rises], axis=2).transpose(1, 0, 2)
        jacobian = np.nan_to_num(np.concatenate([by_outputs, others], axis=2) / STEP, posinf=0, neginf=0)
        return np.nan_to_num(np.hstack([base, prior[0], -nearness])), jacobian.transpose(0, 2, 1)

    def _steps(self, rows: Indices) -> tuple[Matrix, Vector, Vector]:
        """The best step within each radius, the gain that it promises, and that of a step of any length."""
        residuals, jacobian = self._linearised(rows)
        left, values, right = np.linalg.svd(jacobian, full_matrices=False)
        along = np.einsum("ci,cij->cj", residuals, left) * (values > 1e-14 * values[:, :1])
        damping = np.append(0, np.geomspace(1e-14, 1e4, 90))[:, None, None] * values[:, :1] ** 2 + 1e-300
        steps = -along * values / (values**2 + damping)
        inside = np.linalg.norm(steps, axis=2) <= self._radius[rows]
        if self._parameters.conditions:  # and at most nine tenths of the way to a constraint
            ends = np.repeat(self._z[None, rows], len(steps), axis=0)
            ends[..., self._moved] += np.einsum("dcj,cji->dci", steps, right)
            margins = self._parameters.margins(self._scale.points(ends))
            inside &= ~(margins < 0.1 * self._parameters.margins(self._scale.points(self._z[rows]))).any(
                axis=2
            )
        inside[-1] = True
        step = steps[inside.argmax(axis=0), np.arange(len(rows))]
        step *= np.minimum(self._radius[rows] / (np.linalg.norm(step, axis=1) + 1e-300), 1)[:, None]
        promised = (along**2 - (along + values * step) ** 2).sum(axis=1) / 2
        full = np.zeros((len(rows), self._z.shape[1]))
        full[:, self._moved] = np.einsum("cj,cji->ci", step, right)
        return full, promised, (along**2).sum(axis=1) / 2

    def _stencil(self, rows: Indices) -> Array:
        """(climb, input, parameter). Steps go towards the middle, away from bounds."""
        points = self._scale.points(self._z[rows])
        marginal = self._parameters.to_marginal(points)
        size = np.clip(0.05 * self._last[rows, None], self._shortest, None) / np.sqrt(len(self._inputs))
        steps = np.where(marginal > 0, -size, size) * np.maximum(
            np.where(self._parameters.endless, 1e-3 * abs(marginal), 0), 1
        )
        stencil, moved = (
            np.repeat(points[:, None], len(self._inputs), axis=1),
            self._parameters.from_marginal(marginal + steps),
        )
        stencil[:, np.arange(len(self._inputs)), self._inputs] = moved[:, self._inputs]
        return stencil

    def _differenced(self, rows: Indices, stencil: Array, outputs: Array) -> None:
        link, diagonal = self._problem.link, (slice(None), np.arange(len(self._inputs)), self._inputs)
        steps = self._parameters.to_marginal(stencil)[diagonal] - self._marginal(self._z[rows])
        slopes = (link(outputs) - link(self._outputs[rows])[:, None]) / steps[..., None]
        self._slopes[rows] = np.nan_to_num(slopes, posinf=0, neginf=0)
        self._wanted[rows], self._fresh[rows], self._failures[rows] = False, True, 0

    def _tried(self, rows: Indices, steps: Matrix, promised: Vector, outputs: Matrix) -> None:
        z, costs = self._refitted(rows, self._z[rows] + steps, outputs, 2)
        ratio, length = (self._costs[rows] - costs) / promised, np.linalg.norm(steps, axis=1)
        moved, link = self._marginal(z) - self._marginal(self._z[rows]), self._problem.link
        miss = link(outputs) - link(self._outputs[rows]) - np.einsum("ci,cio->co", moved, self._slopes[rows])
        self._steps_taken += 1
        bold = self._shifts is not None and self._steps_taken <= WHOLE_STEPS
        ratio = np.where(bold & np.isfinite(costs), np.maximum(ratio, 0.5), ratio)
        better, good, fresh = ratio > 0, ratio > 0.25, self._fresh[rows]
        update = better & np.isfinite(miss).all(axis=1) & moved.any(axis=1)
        self._slopes[rows[update]] += (moved / (moved**2).sum(axis=1, keepdims=True))[update, :, None] * miss[
            update, None
        ]
        shrunk = np.where(fresh, 0.3, 0.7) * length
        self._radius[rows] = np.where(
            ratio > 0.7,
            np.maximum(self._radius[rows], 2.5 * length),
            np.where(good, self._radius[rows], shrunk),
        )
        self._failures[rows] += ~good
        self._wanted[rows] = (~good & ~fresh) | (better & (self._shifts is not None))
        taken = rows[better]
        self._z[taken], self._outputs[taken], self._costs[taken] = z[better], outputs[better], costs[better]
        self._fresh[taken], self._last[taken] = False, length[better]
        self._borrow(taken)

    def _round(self, bar: float) -> None:
        """One run or one stencil for each climb. `bar` is the log likelihood of a typical posterior draw."""
        rows, steps, promised = (
            np.flatnonzero(self._alive & ~self._wanted),
            np.zeros((0, self._z.shape[1])),
            np.zeros(0),
        )
        if len(rows):
            steps, promised, possible_gain = self._steps(rows)
            logs = self._problem.log_likelihood(self._scale.points(self._z[rows]), self._outputs[rows])
            gap = max(bar, logs.max() - self._z.shape[1]) - logs
            stalled = promised < np.minimum(0.1 + 0.002 * np.maximum(gap, 0), 0.01 * possible_gain + 0.1)
            summit = self._summit[rows]
            enough = np.where(gap > 5, np.maximum(0.2, 0.003 * gap), 0.5 + 0.05 * len(self._inputs))
            level = (possible_gain < enough * (1 if self._shifts is None else 0.2)) | stalled
            level = np.where(summit, promised < 0.05, level)
            arrived = (gap < 0) & (possible_gain < 2 + len(self._inputs) / 2) & (self._shifts is None)
            arrived |= self._foreseen[rows] & (logs > bar)  # the emulator knows the way from here
            trusted = self._fresh[rows] | np.where(summit, self._foreseen[rows], gap < 0)  # of the Jacobian
            ended = (arrived & ~summit) | (level & trusted)
            if ended.any() and len(self._widths):  # the noise may still have far to fall
                done, before = rows[ended], self._costs[rows[ended]]
                self._z[done], self._costs[done] = self._refitted(done, self._z[done], self._outputs[done], 5)
                level |= ended
                ended[ended] = (before - self._costs[done] < 2) | self._foreseen[done]
            self._alive[rows[ended]], self._wanted[rows[level & ~ended]] = False, True
            going = ~(ended | level)
            rows, steps, promised = rows[going], steps[going], promised[going]
        differenced = np.flatnonzero(self._alive & self._wanted)
        stencil = self._stencil(differenced)
        near = (
            self._costs[differenced] < 10 + 3 * self._z.shape[1] - bar
            if len(self._inputs) <= 10
            else differenced >= 0
        )
        telling = np.append(np.ones(len(rows), bool), np.repeat(near, len(self._inputs)))
        outputs = self._run(
            np.vstack([self._scale.points(self._z[rows] + steps), stencil.reshape(-1, self._z.shape[1])]),
            telling,
        )
        if self._shifts is not None:
            shifts = self._shifts[np.append(rows, np.repeat(differenced, len(self._inputs)))]
            outputs = self._problem.unlink(self._problem.link(outputs) + shifts)
        if len(differenced):
            self._differenced(
                differenced, stencil, outputs[len(rows) :].reshape(*stencil.shape[:2], outputs.shape[1])
            )
        if len(rows):
            self._tried(rows, steps, promised, outputs[: len(rows)])

    def _rehearse(self, bar: float) -> None:
        """If the emulator foretold every start, climb on it, and make one run to go where that ended."""
        rows, emulated = np.flatnonzero(self._alive), self._emulated
        if emulated is None or len(rows) < FEWEST_REHEARSED or np.quantile(self._errors[rows], 0.9) > 0.05:
            return
        twin = copy(self)
        vars(twin).update({name: a.copy() for name, a in vars(self).items() if isinstance(a, np.ndarray)})
        twin._run = lambda points, _: emulated.outputs(points)
        for _ in range(MOST_ROUNDS // 4):
            if twin._alive.any():
                twin._round(bar)
        outputs = self._run(self._scale.points(twin._z[rows]), np.ones(len(rows), bool))
        costs = self._cost(rows, twin._z[rows], outputs)
        better = costs < self._costs[rows]
        rows, self._noise_steps = rows[better], twin._noise_steps
        self._z[rows], self._outputs[rows], self._costs[rows] = twin._z[rows], outputs[better], costs[better]
        self._wanted[rows] = True
        self._borrow(rows)

    def _sharpen(self, arrived: Mask) -> None:
        """Laplace's approximation needs a true Jacobian. A borrowed one will do only for a foreseen end."""
        rows = np.flatnonzero(arrived & ~self._foreseen & ~(self._fresh & (self._last < FINE)))
        if len(rows) and len(self._inputs):
            self._last[rows] = np.minimum(self._last[rows], FINE)
            stencil = self._stencil(rows)
            points = stencil.reshape(-1, stencil.shape[-1])
            outputs = self._run(points, np.ones(len(points), bool)).reshape(*stencil.shape[:2], -1)
            ran = np.isfinite(outputs).all(axis=(1, 2))
            self._differenced(rows[ran], stencil[ran], outputs[ran])

    def climb(
        self, bar: float, allowed: Callable[[], bool], rounds: int = MOST_ROUNDS, rehearsing: bool = False
    ) -> Optima:
        if self._parameters.endless.any():
            self._radius[:] = np.inf
        paths, busy = [self._scale.points(self._z)], 0
        if rehearsing:
            self._rehearse(bar)
        while self._alive.any() and len(paths) <= rounds and allowed():
            self._round(bar)
            paths.append(self._scale.points(self._z))
            busy += bool(self._alive.mean() > 0.5)
            if len(paths) > 1.5 * busy + 1 and self._alive.mean() <= STRAGGLERS and self._shifts is None:
                logs = self._problem.log_likelihood(paths[-1], self._outputs)
                self._alive &= logs > max(bar, logs.max() - self._z.shape[1]) - PROMISING
        points, size = paths[-1], self._z.shape[1]
        logs = self._problem.log_likelihood(points, self._outputs)
        if self._shifts is None and len(self._inputs) <= MOST_SHARPENED:
            self._sharpen(logs > max(bar, logs.max() - size) - 3)
        rows, roots = np.flatnonzero(np.isfinite(logs)), np.tile(np.eye(size), (len(points), 1, 1))
        if len(rows) and len(self._moved):
            _, values, right = np.linalg.svd(self._linearised(rows)[1], full_matrices=False)
            least = 1e-12 if self._parameters.endless.any() else 0.5
            roots[np.ix_(rows, self._moved, self._moved)] = (
                right / np.maximum(values, least)[..., None]
            ).transpose(0, 2, 1)
        roots[:, self._widths, self._widths] = 2 * self._noise_steps[:, self._widths]
        return Optima(points, logs, roots, np.array(paths).transpose(1, 0, 2))


def at_once(problem: Problem) -> int:
    return max(
        1, JACOBIAN_VALUES // (problem.parameters.size * (problem.observations + problem.parameters.size))
    )


def climb(
    problem: Problem,
    run: Callable[[Matrix, Mask], Matrix],
    starts: Matrix,
    allowed: Callable[[], bool],
    bar: float = -np.inf,
    emulated: EmulatedLikelihood | None = None,
    shortest: float = 1e-6,
    rounds: int = MOST_ROUNDS,
    aim: Aim | Indices = Aim.POSTERIOR,
    rehearsing: bool = False,
) -> Optima:
    """Climbs end early once `allowed` is false. `shortest` is the least step of a finite difference."""
    together, aims = at_once(problem), np.broadcast_to(aim, len(starts))
    parts = [
        Climbs(problem, run, starts[rows], emulated, shortest, aim=aims[rows]).climb(
            bar, allowed, rounds, rehearsing
        )
        for rows in (slice(first, first + together) for first in range(0, len(starts), together))
    ]
    longest = max(part.paths.shape[1] for part in parts)
    paths = [np.pad(p.paths, ((0, 0), (0, longest - p.paths.shape[1]), (0, 0)), "edge") for p in parts]
    points, logs, roots = map(
        np.concatenate, zip(*((p.points, p.log_likelihood, p.roots) for p in parts), strict=True)
    )
    return Optima(points, logs, roots, np.concatenate(paths))
