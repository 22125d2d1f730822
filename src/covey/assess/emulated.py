"""A slow model's outputs at many posterior draws, from few runs.

A Gaussian process stands in for the model only after it has predicted runs that it had not seen.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covey.methods.emulator.process import fit_process
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.seams import Runs

TOLERANCE = 0.05  # the rms error of each output on held-out runs, in its posterior sds
NEGLIGIBLE = 0.01  # of the largest sd in a column: smaller sds are judged as if they were this large
TESTS = 8  # the fewest held-out runs
APART = 0.1  # posterior sds: closer runs, as in a finite difference, would flatter a test
MOST_STORED = 300


@dataclass(frozen=True)
class Emulated:
    outputs: Matrix  # (draw, output)
    learnt: int  # from this many runs
    tested: int  # on this many others
    error: float  # the largest rms error of any output in that test, in posterior sds
    uncertain: bool = False  # whether `outputs` have draws of the emulator's error in them


def first_runs(size: int) -> int:
    """To learn from, for a model of `size` parameters."""
    return 2 * size + 4


def spread_out(points: Matrix, taken: Matrix, most: int, apart: float = 0.0) -> Indices:
    """Each next point is the farthest from those before it, and from those `taken` (Gonzalez 1985)."""
    distance = np.full(len(points), np.inf)
    for point in taken:
        distance = np.minimum(distance, np.linalg.norm(points - point, axis=1))
    chosen: list[int] = []
    while len(chosen) < min(most, len(points)) and distance.max() > apart:
        chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, np.linalg.norm(points - points[chosen[-1]], axis=1))
    return np.array(chosen, np.intp)


class Forecaster:
    """`draws` and `stored` have only the parameters that the model reads. `columns` labels each output."""

    def __init__(self, draws: Matrix, stored: Matrix, outputs: Matrix, columns: Indices) -> None:
        positive = (draws > 0).all(axis=0) & (stored > 0).all(axis=0) & (draws.max(0) > 2 * draws.min(0))
        draws, stored = (np.log(each, where=positive, out=each.copy()) for each in (draws, stored))
        centre, sd = draws.mean(axis=0), np.where(draws.std(axis=0) > 0, draws.std(axis=0), 1.0)
        _, values, axes = np.linalg.svd((draws - centre) / sd / np.sqrt(len(draws)), full_matrices=False)
        whitener = axes.T / np.maximum(values, 1e-6) / sd[:, None]
        self._draws, stored = (draws - centre) @ whitener, (stored - centre) @ whitener
        radius = np.linalg.norm(self._draws, axis=1)
        near = np.flatnonzero(np.linalg.norm(stored, axis=1) < 2 * radius.max())
        near = near[:: 1 + len(near) // (20 * MOST_STORED)]
        near = near[spread_out(stored[near], stored[:0], MOST_STORED, APART)]
        self._inputs, self._outputs, self._columns = stored[near], outputs[near], columns

    def from_stored(self) -> Emulated | None:
        """If the stored runs cover the posterior. Those nearest to some draws are held out."""
        if len(self._inputs) < first_runs(self._draws.shape[1]) + TESTS:
            return None
        held = np.zeros(len(self._inputs), bool)
        for draw in self._draws[self._tests(np.ones(len(self._draws), bool), max(TESTS, len(held) // 5))]:
            held[np.where(held, np.inf, np.linalg.norm(self._inputs - draw, axis=1)).argmin()] = True
        reach = np.linalg.norm(self._inputs[held], axis=1).max()
        if reach < np.quantile(np.linalg.norm(self._draws, axis=1), 0.9):
            return None
        return self._judged(
            self._inputs[~held], self._outputs[~held], self._inputs[held], self._outputs[held], True
        )

    def from_runs(self, run: Callable[[Indices], Runs], most: int) -> Emulated | None:
        """Runs the model at draws, and learns from each batch once it has been a test.

        None if `most` runs do not suffice, or if one fails: where runs fail is for the model to say.
        """
        fresh = np.ones(len(self._draws), bool)
        missing = first_runs(self._draws.shape[1]) - len(self._inputs)
        batch = spread_out(self._draws, self._inputs, missing, APART)
        learning = len(batch)
        while True:
            fresh[batch] = False
            tests = self._tests(
                fresh, max(TESTS, (~fresh).sum() // 2), np.vstack([self._inputs, self._draws[batch]])
            )
            batch, fresh[tests] = np.concatenate([batch, tests]), False
            if not len(tests) or (~fresh).sum() > most or not (runs := run(batch)).ok.all():
                return None
            known = len(self._inputs) + learning
            self._inputs = inputs = np.vstack([self._inputs, self._draws[batch]])
            self._outputs = outputs = np.vstack([self._outputs, runs.outputs])
            if found := self._judged(inputs[:known], outputs[:known], inputs[known:], outputs[known:], False):
                return found
            batch, learning = batch[:0], 0

    def _tests(self, fresh: Mask, count: int, taken: Matrix | None = None) -> Indices:
        """Half are ordinary draws, and half the least like any that is `taken`."""
        free = np.flatnonzero(fresh)
        ordinary = free[:: max(1, len(free) // (count // 2))][: count // 2]
        seen = np.vstack([self._draws[ordinary], *([] if taken is None else [taken])])
        return np.concatenate([ordinary, free[spread_out(self._draws[free], seen, count - len(ordinary))]])

    def _judged(
        self, inputs: Matrix, outputs: Matrix, tests: Matrix, truths: Matrix, sure: bool
    ) -> Emulated | None:
        """If `sure`, the process must also claim that accuracy at the draws, where it has not been tested."""
        predicted, variance = _predict(inputs, outputs, np.vstack([tests, self._draws]))
        sd = predicted[len(tests) :].std(axis=0)
        largest = np.zeros(self._columns.max() + 1)
        np.maximum.at(largest, self._columns, sd)
        unit = np.maximum(sd, NEGLIGIBLE * largest[self._columns]) + 1e-12 * abs(truths).max(axis=0) + 1e-300
        error = float(np.sqrt((((predicted[: len(tests)] - truths) / unit) ** 2).mean(axis=0)).max())
        claimed = (np.sqrt(variance[len(tests) :].mean(axis=0)) / unit).max()
        if not error <= TOLERANCE or (sure and claimed > TOLERANCE):
            return None
        final, _ = _predict(np.vstack([inputs, tests]), np.vstack([outputs, truths]), self._draws)
        return Emulated(final, len(inputs), len(tests), error)


def components(outputs: Matrix) -> tuple[Vector, Vector, Matrix]:
    """Each output's level and scale, and their principal axes as rows (Higdon et al. 2008)."""
    level = np.median(outputs, axis=0)
    scale = np.where((sd := (outputs - level).std(axis=0)) > 0, sd, 1.0)
    _, values, axes = np.linalg.svd((outputs - level) / scale, full_matrices=False)
    return level, scale, axes[: max(1, int((values > 1e-4 * np.sqrt(len(outputs))).sum()))] * (sd > 0)


def _predict(inputs: Matrix, outputs: Matrix, at: Matrix) -> tuple[Matrix, Matrix]:
    """The mean and the variance."""
    level, scale, axes = components(outputs)
    mean, variance = fit_process(inputs, (outputs - level) / scale @ axes.T, floor=1e-8).predict(at)
    return level + mean @ axes * scale, variance @ axes**2 * scale**2
