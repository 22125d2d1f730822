"""A user's own log density for each row. Its derivatives are finite differences, which cost no model runs."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from covey.errors import CoveyError
from covey.problem.arrays import Array, Matrix, Vector, record
from covey.problem.likelihoods.term import STEP, Term
from covey.problem.matrices import absolute

Density = Callable[[Matrix, Matrix], Matrix]  # of points and their outputs; NaN where it has no value
Curve = Callable[[Matrix], Matrix]  # each row's log density, for several sets of outputs
MAGNITUDES = np.logspace(-12, 12, 25)
PLATEAU = 1e-6  # a log density this near its greatest is taken to have reached it
OUTPUT_STEP = 1e-3  # of a central difference, in widths
CLEARANCE = 30.0  # steps that must fit between a point and the edge of the density's domain


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, -np.inf)


def locate(curve: Curve, observed: Vector) -> tuple[Vector, Vector]:
    """The output that each row likes best, and how far from there its log density falls by a half.

    Outputs may be rates, probabilities or logits, so every magnitude is tried. Of a plateau, as a censored
    row has, the end nearest the observed value is taken.
    """
    rows, offsets = np.arange(len(observed)), np.concatenate([-MAGNITUDES, [0], MAGNITUDES])[:, None]
    grid = np.sort(
        np.vstack([observed + offsets, np.zeros_like(observed) + offsets, 0 * observed + 0.5]), axis=0
    )
    heights = _finite(curve(grid))
    # A density that rises without end has left the range that it was written for.
    endless = np.maximum(heights[0], heights[-1]) > heights[3:-3].max(axis=0) + 1
    grid[:, endless], heights[:, endless] = observed[endless], _finite(curve(observed[None]))[0, endless]
    for _ in range(14):
        best = np.where(heights >= heights.max(axis=0) - PLATEAU, abs(grid - observed), np.inf).argmin(axis=0)
        peak, top = grid[best, rows], heights[best, rows]
        below, above = (
            np.where(grid < peak, grid, -np.inf).max(axis=0),
            np.where(grid > peak, grid, np.inf).min(axis=0),
        )
        ends = [np.where(np.isfinite(end), end, peak) for end in (below, above)]
        grid = np.vstack([np.linspace(ends[0], peak, 4), np.linspace(peak, ends[1], 4)[1:]])
        heights = _finite(curve(grid))
    reach = np.geomspace(MAGNITUDES[0], MAGNITUDES[-1], 49)[:, None]
    falls = [top - curve(peak + side * reach) for side in (1, -1)]
    fall = np.fmax(*(np.where(np.isfinite(each), each, np.nan) for each in falls))
    first = (fall >= 0.25).argmax(axis=0)
    width = reach[first, 0] / np.sqrt(2 * np.clip(fall[first, rows], 0.25, 5))
    known = (fall >= 0.25).any(axis=0) & np.isfinite(top)
    return peak, np.where(known, width, np.median(width[known]) if known.any() else 1.0)


@record
class Custom(Term):
    """The function is not stored: a job binds it, and a result that is read from a file has none."""

    PER_ROW = (*Term.PER_ROW, "peak", "width")

    name: str  # as the job gives it
    source: str  # a digest of its code and constants
    reads: tuple[int, ...]  # the parameters that it is handed
    typical: Vector  # their sizes
    peak: Vector  # see `locate`
    width: Vector
    coupled: bool  # whether a row's density depends on other rows' outputs

    def bind(self, density: Density) -> "Custom":
        vars(self)["_density"] = density
        return self

    @cached_property
    def _density(self) -> Density:
        raise CoveyError(
            f"the likelihood {self.name} is code, which a result does not hold. It needs the job."
        )

    @property
    def own(self) -> tuple[int, ...]:
        return self.reads

    @property
    def scales(self) -> tuple[int, ...]:
        return ()

    @property
    def generative(self) -> bool:
        return False

    @property
    def normal(self) -> bool:
        return False

    @property
    def signature(self) -> tuple[Any, ...]:
        return (self.source, self.reads)

    @cached_property
    def target(self) -> Vector:
        return self.peak

    def describe(self, labels: Sequence[str]) -> str:
        return f"the log density that {self.name} gives"

    def pointwise(self, points: Array, outputs: Array) -> Array:
        shape = np.broadcast_shapes(points.shape[:-1], outputs.shape[:-1])
        flat = [np.broadcast_to(a, (*shape, a.shape[-1])).reshape(-1, a.shape[-1]) for a in (points, outputs)]
        density, ran = np.full(flat[1].shape, np.nan), np.isfinite(flat[1]).all(axis=1)
        if ran.any():
            density[ran] = self._density(flat[0][ran], flat[1][ran])
        return density.reshape(*shape, len(self.observed))

    def residuals(self, points: Array, outputs: Array) -> Array:
        """Deviance residuals (McCullagh and Nelder 1989, section 2.4), or else distances in widths."""
        if "_density" not in vars(self):
            return (self.peak - outputs) / self.width + 0 * points[..., :1]
        best = self.pointwise(points if self.reads else points[(0,) * (points.ndim - 1)], self.peak)
        fall = np.maximum(best - self.pointwise(points, outputs), 0)
        plain = (self.peak - outputs) / self.width
        return np.where(np.isfinite(best), np.sign(plain) * np.sqrt(2 * fall), plain)

    def spread(self, points: Array, outputs: Array) -> Array:
        return self.width + 0 * points[..., :1]

    def _output_steps(self, points: Array, outputs: Array) -> Array:
        steps = np.maximum(OUTPUT_STEP * self.width, 1e-9 * abs(outputs))
        for _ in range(6):
            sides = [self.pointwise(points, outputs + side * steps) for side in (CLEARANCE, -CLEARANCE)]
            cramped = ~np.isfinite(sides[0] + sides[1]) & np.isfinite(outputs)
            if not cramped.any():
                break
            steps = np.where(cramped, steps / CLEARANCE, steps)
        return steps

    def pull(self, points: Array, outputs: Array) -> Array:
        steps = self._output_steps(points, outputs)
        if not self.coupled:
            return (self.pointwise(points, outputs + steps) - self.pointwise(points, outputs - steps)) / (
                2 * steps
            )
        rises = [
            self.log_likelihood(points, outputs + steps * one)
            - self.log_likelihood(points, outputs - steps * one)
            for one in (np.arange(len(self.observed)) == row for row in range(len(self.observed)))
        ]
        return np.stack(rises, axis=-1) / (2 * steps)

    def standardise(self, point: Vector, outputs: Vector, changes: Matrix) -> Matrix:
        """By the slope of the deviance residuals, or near a peak by the curvature."""
        if self.coupled or "_density" not in vars(self):
            return changes / self.width
        r, bend = self.residuals(point, outputs), abs(self._bends(point, outputs))
        return np.asarray(changes * np.where(abs(r) > 0.1, abs(self.pull(point, outputs) / r), np.sqrt(bend)))

    def _bends(self, point: Vector, outputs: Vector) -> Vector:
        """Minus each row's second derivative."""
        steps = 3 * self._output_steps(point, outputs)
        low, middle, high = self.pointwise(point, outputs + np.outer([-1, 0, 1], steps))
        return np.asarray((2 * middle - low - high) / steps**2)

    def _about_readings(self, point: Vector, outputs: Vector, slopes: Matrix) -> Matrix:
        if not self.coupled:
            return (slopes.T * self._bends(point, outputs)) @ slopes
        reach = (abs(slopes.T) / self._output_steps(point, outputs)).max(axis=1) / 3
        falls = np.zeros_like(slopes.T)
        for index in np.flatnonzero(reach):
            move = slopes[:, index] / reach[index]
            falls[index] = (
                (self.pull(point, outputs - move) - self.pull(point, outputs + move)) * reach[index] / 2
            )
        information = falls @ slopes
        return (information + information.T) / 2

    def _step(self, points: Array, outputs: Array, index: int) -> Array:
        move = np.zeros_like(points)
        move[..., index] = STEP * np.maximum(
            abs(points[..., index]), 0.1 * self.typical[self.reads.index(index)]
        )
        for _ in range(4):
            sides = [self.log_likelihood(points + side * move, outputs) for side in (CLEARANCE, -CLEARANCE)]
            if np.isfinite(sides[0] + sides[1]).all():
                break
            move /= CLEARANCE
        return move

    def working_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        if self.coupled:
            return absolute(self.observed_information(point, outputs, jacobian))
        root = self.sensitivity(point, outputs, jacobian)
        return absolute(
            root.T @ root + self._across(point, outputs, jacobian) + self._about_own(point, outputs)
        )

    def expected_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        if "_density" in vars(self):
            return self.working_information(point, outputs, jacobian)
        root = self.sensitivity(point, outputs, jacobian)
        return root.T @ root

    def simulate(self, points: Array, outputs: Array, rng: np.random.Generator) -> Array:
        return np.full(outputs.shape, np.nan)
