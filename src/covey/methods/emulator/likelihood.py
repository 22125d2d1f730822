"""The likelihood that an emulator implies, with its uncertainty in it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import ceil

import numpy as np

from covey.methods.emulator.experts import NEAR, Emulator, Expert, inputs_of
from covey.methods.emulator.failure_regions import Region, regions
from covey.methods.emulator.training import TrainingSet
from covey.methods.population.moves import Target
from covey.methods.population.weights import possible
from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector
from covey.problem.likelihoods.restricted import Subspace
from covey.problem.posterior import Problem

CAUTION = 4.0  # how many times larger than it claims the emulator's variance may be
UNSURE = 0.5  # a variance of the log likelihood beyond which a point counts as unexplored
HIDDEN = np.log(6)  # what a region that it cannot resolve may hold, over what its variance implies
CAUTIOUS_SHARE = 0.25  # of the proposal
FEWEST_FOR_GRADIENTS = 9  # inputs
POINTS_AT_ONCE = 750


@dataclass(frozen=True)
class Emulation:
    """Log likelihoods at some points."""

    plain: Vector  # of the emulator's mean
    expected: Vector  # integrated over its uncertainty (Kennedy and O'Hagan 2001)
    cautious: Vector  # if it is overconfident, and the model can match the data wherever it is unsure
    variance: Vector  # of the true log likelihood

    @property
    def need(self) -> Vector:
        """How much a run here would settle, from 0 to 2."""
        return np.asarray(
            np.nan_to_num(self.variance + np.maximum(self.cautious - self.plain, 0)).clip(1e-9, 2)
        )

    @property
    def speculative(self) -> Mask:
        """Where the proposal rests on doubt alone."""
        return np.less(self.plain, self.proposal - 5)

    @property
    def proposal(self) -> Vector:
        return np.asarray(
            np.logaddexp(self.expected + np.log1p(-CAUTIOUS_SHARE), self.cautious + np.log(CAUTIOUS_SHARE))
        )


class EmulatedLikelihood:
    def __init__(
        self,
        problem: Problem,
        training: TrainingSet,
        emulator: Emulator,
        discount: float = 0.0,
        repeats: float = 0.0,
    ) -> None:
        """A `discount` lowers the likelihood where the emulator is very unsure, by a power of its doubt.

        What rests on doubt alone is also cut by Laplace's rule of succession, as the more `repeats` of each
        mode that climbs have made, the less likely is another.
        """
        self._repeats = repeats
        self.problem, self._training, self._emulator, self._discount = problem, training, emulator, discount
        self._whitening, self._size = emulator.whitening, int(problem.modelled.sum())
        self._bases = [expert.basis @ self._whitening.backward for expert in emulator.experts]
        self._components = np.array([len(basis) for basis in self._bases])
        self._roughness = np.array([expert.process.roughness for expert in emulator.experts])
        self._calibrations = np.array([(e.calibration, e.calibrated) for e in emulator.experts])
        self._bests = np.zeros((len(self._bases), max(map(len, self._bases))))
        for best, expert in zip(self._bests, emulator.experts, strict=True):
            best[: len(expert.basis)] = expert.basis @ emulator.reachable
        self._reachable = self._whitening.origin + emulator.reachable @ self._whitening.backward
        # How far that lies outside each expert's components.
        self._beyond = np.maximum(emulator.reachable @ emulator.reachable - (self._bests**2).sum(axis=1), 0)

    def target(self) -> Target:
        """The proposal: the posterior under a mixture of the expected and the cautious likelihood."""
        gradient = self.gradient if self._size >= FEWEST_FOR_GRADIENTS else None
        return Target(self.problem.parameters, lambda points: self(points).proposal, gradient)

    @cached_property
    def _subspace(self) -> Subspace:
        return self._training.likelihood(self.problem)

    def _by_cell(self, inputs: Matrix) -> Iterator[tuple[int, Expert, Indices]]:
        cells = self._emulator.partition.cells(inputs)
        order, ends = np.argsort(cells, kind="stable"), np.cumsum(np.bincount(cells)).tolist()
        for cell, (first, last) in enumerate(pairwise([0, *ends])):
            expert = self._emulator.experts[cell]
            step = max(64, 50_000 // len(expert.rows))
            for at in range(first, last, step):
                yield cell, expert, order[at : min(at + step, last)]

    def _coefficients(self, cell: int, components: Array) -> Array:
        basis = self._bases[cell]
        return self._emulator.experts[cell].outputs.backward(
            self._whitening.origin + components[..., : len(basis)] @ basis
        )

    @cached_property
    def _regions(self) -> list[Region]:
        training = self._training
        if training.ok.all():
            return []
        inputs = inputs_of(self.problem, training.points)
        return regions(inputs, ~training.ok, np.eye(inputs.shape[1]))

    def log_success(self, inputs: Matrix) -> Vector:
        """The chance that a run succeeds, by Laplace's rule; squared where none has."""
        logs = np.zeros(len(inputs))
        for region in self._regions:
            good = region.runs - region.failures
            logs[region.holds(inputs)] = np.log((good + 1) / (region.runs + 2)) * (1 if good else 2)
        return logs

    def _logs(self, points: Matrix, inputs: Matrix) -> Matrix:
        """The fields of an Emulation, as rows."""
        count, size = len(points), self._bests.shape[1]
        mean, variance, cells = np.zeros((count, size)), np.zeros((count, size)), np.empty(count, np.intp)
        coefficients = np.tile(self._reachable, (2 * count, 1))
        for cell, expert, rows in self._by_cell(inputs):
            own, found = slice(len(expert.basis)), expert.process.predict(expert.inputs.forward(inputs[rows]))
            cells[rows], (mean[rows, own], variance[rows, own]) = cell, found
            coefficients[rows] = self._coefficients(cell, found[0])
        plain, top = self._subspace(np.vstack([points, points]), coefficients).reshape(2, count)
        squares, noise = (mean - self._bests[cells]) ** 2, self._whitening.variance(points)
        distance, beyond = squares.sum(axis=1), self._beyond[cells] + 1e-12
        remote, (factor, reach) = np.maximum(distance - 4 * self._size - 12, 0), self._calibrations[cells].T
        variance *= (factor ** (1 / (1 + variance.sum(axis=1) / reach + remote / NEAR**2)))[:, None]
        if self.problem.scatter is None:  # away from the data, what a fit calls noise may hide a match
            constant, linear, quadratic = self._roughness[cells].T
            rough = remote * (constant / (remote + 25) + linear + quadratic * remote)
            variance += rough[:, None] * (np.arange(size) < self._components[cells, None])
        variance /= noise
        # For normal noise, the variance shrinks each component's misfit, and lowers the density's peak.
        # Only the misfit beyond the best that is reachable is shrunk, so that doubt cannot outdo the model.
        wide, wider, drop = 1 + variance, 1 + CAUTION * variance, (top - plain) / (distance + beyond)
        doubt = np.log(wide).sum(axis=1) / 2
        discount = self._discount * np.maximum(doubt - self._size / 2, 0)
        expected = top - drop * ((squares / wide).sum(axis=1) + beyond) - doubt - discount
        # The model's outputs form a sheet, which needs luck in only as many directions as it has inputs.
        luck = np.log(wider[:, : self._size]).sum(axis=1) / 2 - HIDDEN * np.clip(
            doubt / max(self._size, 1) - 1, 0, 1
        )
        cautious = top - drop * ((squares / wider).sum(axis=1) + beyond) - luck - discount
        empty = 2 * np.log1p(self._repeats * np.nan_to_num((cautious - plain - 3) / 4).clip(0, 1))
        return np.array(
            [
                plain,
                expected - empty,
                cautious - empty,
                (variance * (mean**2 / noise + variance / 2)).sum(axis=1),
            ]
        )

    def __call__(self, points: Matrix) -> Emulation:
        inputs, pieces = inputs_of(self.problem, points), ceil(len(points) / POINTS_AT_ONCE)
        parts = (
            zip(np.array_split(points, pieces), np.array_split(inputs, pieces), strict=True) if pieces else ()
        )
        results = np.hstack([np.zeros((4, 0)), *(self._logs(*part) for part in parts)])
        logs = possible(results[:3] + self.log_success(inputs))
        return Emulation(logs[0], logs[1], logs[2], np.nan_to_num(results[3], nan=np.inf))

    def gradient(self, points: Matrix) -> Matrix:
        """Of the expected log likelihood by the marginal values, if the variance were its typical one."""
        problem, inputs, gradient = self.problem, inputs_of(self.problem, points), np.zeros(points.shape)
        modelled, noise = np.flatnonzero(problem.modelled), np.flatnonzero(problem.in_likelihood)
        steps = 1e-6 * problem.parameters.slope_marginal(points) if len(noise) else points
        for cell, expert, rows in self._by_cell(inputs):
            linear, shrinkage = (
                expert.process.linearised(expert.inputs.forward(inputs[rows])),
                expert.shrinkage,
            )
            best = self._bests[cell, : len(shrinkage)]
            here, coefficients = (
                points[rows],
                self._coefficients(cell, best + (linear.mean - best) * shrinkage),
            )
            pulls = self._subspace.gradient(here, coefficients) / expert.outputs.slope(coefficients)
            by_inputs = linear.pull_back(pulls @ self._bases[cell].T * shrinkage)
            gradient[rows[:, None], modelled] = by_inputs * expert.inputs.slope(inputs[rows])
            base = self._subspace(here, coefficients) if len(noise) else 0.0
            for index in noise:
                moved = here.copy()
                moved[:, index] += steps[rows, index]
                gradient[rows, index] += (self._subspace(moved, coefficients) - base) / 1e-6
        return gradient

    def outputs(self, points: Matrix) -> Matrix:
        inputs, coefficients = (
            inputs_of(self.problem, points),
            np.empty((len(points), len(self._whitening.best))),
        )
        for cell, expert, rows in self._by_cell(inputs):
            coefficients[rows] = self._coefficients(
                cell, expert.process.linearised(expert.inputs.forward(inputs[rows])).mean
            )
        return self._training.outputs(self.problem, coefficients)

    def slopes(self, points: Matrix) -> Array:
        """Of the linked outputs by the inputs: (point, input, observation)."""
        inputs = inputs_of(self.problem, points)
        slopes = np.empty((*inputs.shape, len(self._whitening.best)))
        for cell, expert, rows in self._by_cell(inputs):
            mean, own = expert.slopes(inputs[rows])
            slopes[rows] = (
                own @ self._bases[cell] / expert.outputs.slope(self._coefficients(cell, mean))[:, None]
            )
        return self._training.expand(slopes)
