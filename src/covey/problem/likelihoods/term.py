"""What every method and check may ask of one observed column's likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector
from covey.problem.likelihoods.restricted import Expanded, Restricted
from covey.problem.matrices import absolute

STEP = 1e-4  # of a central difference in a term's own parameter, relative to its size


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """One observed column's share of the likelihood, over all of its experiment's fitted members.

    With g the identity or the logarithm, `target` is g(observed), and is compared with the reading
    g(gain * outputs + offset). That is the linked scale. Parameters are named by their index.

    Methods take `points` (..., parameter) and this term's own `outputs` (..., observation); those that
    say `point` take one. A new form defines the abstract methods, and overrides others for speed.
    """

    PER_ROW: ClassVar[tuple[str, ...]] = ("rows", "observed", "members")  # the fields with a value for each

    experiment: str
    column: str
    rows: Indices  # the table's rows that were observed and fitted, ascending
    first: int  # where this term begins in the job's output vector
    observed: Vector
    _: KW_ONLY
    log_scale: bool = False
    offset: int | None = None
    gain: int | None = None
    members: Indices | None = None  # each observation's place in `member_names`
    member_names: tuple[str, ...] = ()

    @property
    @abstractmethod
    def own(self) -> tuple[int, ...]:
        """The parameters that it reads, other than the offset and the gain."""

    @abstractmethod
    def pointwise(self, points: Array, outputs: Array) -> Array:
        """Each observation's log density, given those before it. They sum to the log likelihood."""

    @abstractmethod
    def residuals(self, points: Array, outputs: Array) -> Array:
        """Standardised, and independent if the job is right."""

    @abstractmethod
    def spread(self, points: Array, outputs: Array) -> Array:
        """Each observation's whole sd, or scale, on the linked scale."""

    @abstractmethod
    def pull(self, points: Array, outputs: Array) -> Array:
        """The derivative of the log likelihood by each reading."""

    @abstractmethod
    def standardise(self, point: Vector, outputs: Vector, changes: Matrix) -> Matrix:
        """Small changes in the readings, (..., observation), as the falls in the residuals."""

    @abstractmethod
    def simulate(self, points: Array, outputs: Array, rng: np.random.Generator) -> Array:
        """New observations, with all their errors."""

    @abstractmethod
    def describe(self, labels: Sequence[str]) -> str:
        """The error model in words, given the parameters' labels."""

    @property
    @abstractmethod
    def signature(self) -> tuple[Any, ...]:
        """The numbers and arrays that define the error model, to tell whether a job has changed."""

    @cached_property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.observed))

    @cached_property
    def shifts(self) -> tuple[int, ...]:
        """The parameters that move the readings."""
        return tuple(index for index in (self.offset, self.gain) if index is not None)

    @property
    def scales(self) -> tuple[int, ...]:
        """The positive parameters that set the errors' sizes, tails and lengths."""
        return self.own

    @property
    def sizes(self) -> tuple[int, ...]:
        """Those scales that the errors grow with."""
        return ()

    @cached_property
    def parameters(self) -> tuple[int, ...]:
        """Every parameter that this term reads."""
        return (*self.own, *self.shifts)

    def proportional(self, index: int) -> bool:
        """Whether the errors are normal, and a parameter does nothing but multiply them."""
        return False

    @property
    def factors(self) -> list[tuple["Term", Indices | slice]]:
        """Simpler terms whose product this is, each with its places in the job's output vector."""
        return [(self, self.span)]

    @property
    def generative(self) -> bool:
        """Whether it can simulate data, so that fits can be checked and new observations predicted."""
        return True

    @property
    def normal(self) -> bool:
        """Whether the residuals are normal."""
        return True

    @cached_property
    def target(self) -> Vector:
        return np.log(self.observed) if self.log_scale else self.observed

    @property
    def logs_outputs(self) -> bool:
        """Whether `link` takes logarithms. With an offset, the outputs themselves may be negative."""
        return self.log_scale and self.offset is None

    def link(self, outputs: Array) -> Array:
        return np.log(outputs) if self.logs_outputs else outputs

    def unlink(self, linked: Array) -> Array:
        return np.exp(linked) if self.logs_outputs else linked

    def with_errors(self, centre: Array, errors: Array) -> Array:
        """Observations, from what would be read without error and errors on the linked scale."""
        return centre * np.exp(np.minimum(errors, 300)) if self.log_scale else centre + errors

    def centre(self, points: Array, outputs: Array) -> Array:
        """What the instrument would read without error."""
        if self.gain is not None:
            outputs = outputs * points[..., self.gain, None]
        return outputs if self.offset is None else outputs + points[..., self.offset, None]

    def differences(self, points: Array, outputs: Array) -> Array:
        """The data less the readings, on the linked scale."""
        centre = self.centre(points, outputs)
        return self.target - (np.log(centre) if self.log_scale else centre)

    def take(self, chosen: Indices) -> Self:
        """The term of some observations alone, in ascending order. It keeps this one's `first`."""
        changes = {name: array[chosen] for name in self.PER_ROW if (array := getattr(self, name)) is not None}
        if (correlation := getattr(self, "correlation", None)) is not None:
            changes["correlation"] = correlation[np.ix_(chosen, chosen)]
        return replace(self, **changes)

    def separable(self, chosen: Mask) -> bool:
        """Whether these observations' errors are independent of the others'."""
        correlation = getattr(self, "correlation", None)
        return correlation is None or not correlation[np.ix_(chosen, ~chosen)].any()

    def noise_sd(self, points: Array, outputs: Array) -> Array:
        """The part of `spread` that is the instrument's, and not the model's."""
        return self.spread(points, outputs)

    def holding(self, points: Array, point: Vector) -> Array:
        """The points, with this term's scales held at their values in `point`."""
        held = points.copy()
        held[..., list(self.scales)] = point[list(self.scales)]
        return held

    def log_likelihood(self, points: Array, outputs: Array) -> Array:
        return np.asarray(self.pointwise(points, outputs).sum(axis=-1))

    def log_likelihood_at(self, point: Vector, outputs: Vector) -> float:
        return float(self.log_likelihood(point, outputs))

    def left_out(self, points: Array, outputs: Array) -> Array:
        """Each observation's log density, given all the others (Bürkner, Gabry and Vehtari 2021)."""
        return self.pointwise(points, outputs)

    def restricted(self, centre: Vector, basis: Matrix) -> Restricted:
        """The log likelihood where the linked outputs are `centre + coefficients @ basis`."""

        def slopes(points: Matrix, linked: Matrix) -> Matrix:
            outputs = self.unlink(linked)
            by_outputs = self._by_outputs(points, outputs, self.pull(points, outputs))
            return by_outputs * outputs if self.logs_outputs else by_outputs

        def log_likelihood(points: Matrix, linked: Matrix) -> Vector:
            return self.log_likelihood(points, self.unlink(linked))

        return Expanded(log_likelihood, slopes, centre, np.ascontiguousarray(basis))

    def deviances(self, points: Array, outputs: Array) -> Array:
        """Residuals whose squares sum to minus twice the log likelihood, as a function of the outputs."""
        return self.residuals(points, outputs)

    def normal_scores(self, points: Array, outputs: Array) -> Array:
        """The residuals, mapped to standard normal ones."""
        return self.deviances(points, outputs)

    def standard_quantiles(self, points: Array, shares: Array) -> Array:
        """Quantiles of an error over its `spread`. `shares` broadcasts against (..., observation)."""
        return np.asarray(sp.ndtri(shares))

    def efficiency(self, point: Vector) -> float:
        """What a residual tells about a reading, as a share of what a normal one would."""
        return 1.0

    def resolution(self, points: Array, outputs: Array) -> Array:
        """What an error in one reading alone is judged by. Under a discrepancy it is far below `spread`."""
        return self.spread(points, outputs)

    def weights(self, point: Vector, outputs: Vector) -> Vector:
        """What turns a small change in each output into sds of its observation."""
        return self._by_outputs(point, outputs, 1 / self.resolution(point, outputs))

    def _by_centre(self, points: Array, outputs: Array, by_reading: Array) -> Array:
        return by_reading / self.centre(points, outputs) if self.log_scale else by_reading

    def _by_outputs(self, points: Array, outputs: Array, by_reading: Array) -> Array:
        by_centre = self._by_centre(points, outputs, by_reading)
        return by_centre if self.gain is None else by_centre * points[..., self.gain, None]

    def slopes(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        """The derivative of the readings, from that of the outputs. Both are (observation, parameter)."""
        slopes = jacobian * (1.0 if self.gain is None else point[self.gain])
        if self.gain is not None:
            slopes[:, self.gain] += outputs
        if self.offset is not None:
            slopes[:, self.offset] += 1
        return self._by_centre(point, outputs, slopes.T).T

    def sensitivity(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        """Minus the derivative of the residuals, at fixed scales: (observation, parameter)."""
        return self.standardise(point, outputs, self.slopes(point, outputs, jacobian).T).T

    def gradients(self, points: Array, outputs: Array) -> tuple[Array, Array]:
        """Of the log likelihood: by these outputs, and by the parameters with the outputs held fixed."""
        pull = self.pull(points, outputs)
        by_point = np.zeros((*pull.shape[:-1], points.shape[-1]))
        for index, slope in self._own_gradients(points, outputs):
            by_point[..., index] += slope
        by_centre = self._by_centre(points, outputs, pull)
        if self.offset is not None:
            by_point[..., self.offset] += by_centre.sum(axis=-1)
        if self.gain is not None:
            by_point[..., self.gain] += (by_centre * outputs).sum(axis=-1)
        return self._by_outputs(points, outputs, pull), by_point

    def _step(self, points: Array, outputs: Array, index: int) -> Array:
        """A short move in one of its own parameters."""
        move = np.zeros_like(points)
        move[..., index] = STEP * abs(points[..., index])
        return move

    def _own_gradients(self, points: Array, outputs: Array) -> list[tuple[int, Array]]:
        found = []
        for index in dict.fromkeys(self.own):
            move = self._step(points, outputs, index)
            rise = self.log_likelihood(points + move, outputs) - self.log_likelihood(points - move, outputs)
            found.append((index, rise / (2 * move[..., index])))
        return found

    def _about_own(self, point: Vector, outputs: Vector) -> Matrix:
        """Minus the Hessian of the log likelihood in its own parameters, by central differences."""
        own, information = list(dict.fromkeys(self.own)), np.zeros((len(point), len(point)))
        if own:
            moves = 3 * np.array([self._step(point, outputs, index) for index in own])
            steps, (first, second) = moves[range(len(own)), own], np.triu_indices(len(own))
            plus, minus = moves[first] + moves[second], moves[first] - moves[second]
            a, b, c, d = self.log_likelihood(point + np.array([plus, -plus, minus, -minus]), outputs)
            bends, at = ((c - a) + (d - b)) / (4 * steps[first] * steps[second]), np.array(own)
            information[at[first], at[second]] = information[at[second], at[first]] = bends
        return information

    def _across(self, point: Vector, outputs: Vector, slopes: Matrix) -> Matrix:
        """Minus the mixed derivatives, by its own parameters and through the readings."""
        across = np.zeros((len(point), len(point)))
        for index in dict.fromkeys(self.own):
            move = self._step(point, outputs, index)
            fall = self.pull(point - move, outputs) - self.pull(point + move, outputs)
            across[index] = fall @ slopes / (2 * move[index])
        return across + across.T

    def _about_readings(self, point: Vector, outputs: Vector, slopes: Matrix) -> Matrix:
        root = self.standardise(point, outputs, slopes.T)
        return root @ root.T

    def observed_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        """Minus the log likelihood's Hessian, with the readings taken as linear. It can be indefinite."""
        slopes = self.slopes(point, outputs, jacobian)
        mixed = self._about_readings(point, outputs, slopes) + self._across(point, outputs, slopes)
        return mixed + self._about_own(point, outputs)

    def working_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        """A form of that which is never indefinite, and so fit to step with."""
        root = self.sensitivity(point, outputs, jacobian)
        return root.T @ root + absolute(self._about_own(point, outputs))

    def expected_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        """Fisher's information, or the nearest to it that this form has."""
        return self.working_information(point, outputs, jacobian)
