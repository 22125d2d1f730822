"""A Gaussian process for several outputs (Rasmussen and Williams 2006).

The outputs share one kernel, and each has its own amplitude. The kernel is a Matérn 5/2 plus a quadratic;
with many inputs it also has each input's own square and cube, which take far fewer runs to learn. The nugget
differs from run to run: a run far from the data need only be matched roughly.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import scipy

from covey.problem.arrays import Matrix, Vector, record

FULL_METRIC = 6  # up to this many inputs, the kernel's axes are learnt as well as their lengths
KERNEL_VALUES = 16_000  # at once, which stay in the cache
MOST_FITTED = 450  # runs on which the kernel is fitted
ADDITIVE, CUBIC = -4.0, 0.1  # the log of the additive term's usual variance, and its cubes' relative size
CONSTANT = 4.0  # the prior variance of an output's level, over its amplitude
# The logs of the linear and quadratic terms, and of the nugget's three coefficients: a priori, and their sds.
USUAL, LEEWAY = np.array([0.0, -2.0, -5.0, -4.0, -9.0]), np.array([3.0, 4.0, 2.0, 2.0, 2.0])


def _metric(shape: Vector, size: int) -> Matrix:
    lower = np.eye(size)
    if size <= FULL_METRIC:
        lower[np.tril_indices(size, -1)] = shape[size : -len(USUAL)]
    return np.asarray(np.exp(shape[:size, None]) * lower)


def _kernel(shape: Vector, first: Matrix, second: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """Of scaled inputs: the kernel, the inner products, and -6 times its derivative by squared distance."""
    linear, quadratic = np.exp(shape[-5:-3])
    inner = first @ second.T
    squares = inner * -2
    squares += np.einsum("ij,ij->i", first, first)[:, None]
    squares += np.einsum("ij,ij->i", second, second)
    slope = np.sqrt(np.abs(squares, out=squares))
    kernel = np.exp(-slope)
    slope += 1
    slope *= kernel
    squares *= kernel
    squares *= 1 / 3
    np.multiply(inner, quadratic, out=kernel)
    kernel += linear
    kernel *= inner
    for term in (squares, slope, CONSTANT):
        kernel += term
    return kernel, inner, slope


def _powers(shape: Vector, inputs: Matrix, unit: float) -> Matrix:
    """The features of the additive term, of which there are none for a few inputs."""
    size, x = inputs.shape[1], inputs / unit
    if size <= FULL_METRIC:
        return inputs[:, :0]
    return np.asarray(np.hstack([x * x, CUBIC * x * x * x]) * np.exp(shape[size] / 2) / size**0.5)


def _nugget_terms(shape: Vector, remoteness: Vector) -> Matrix:
    return np.asarray((np.exp(shape[-3:, None]) * remoteness ** np.arange(3)[:, None]) ** 2)


def _diagonalised(kernel: Matrix, nugget: Vector) -> tuple[Vector, Matrix]:
    """The inverse of `amplitude * kernel + nugget` is then `axes / (1 + amplitude * values) @ axes.T`."""
    root = nugget**-0.5
    values, axes = scipy.linalg.eigh(kernel * root * root[:, None], driver="evd", check_finite=False)
    return np.maximum(values, 1e-15 * values[-1]), axes * root[:, None]


def _decomposed(shape: Vector, inputs: Matrix, unit: float, nugget: Vector) -> tuple[Vector, Matrix]:
    scaled, powers = inputs @ _metric(shape, inputs.shape[1]), _powers(shape, inputs, unit)
    return _diagonalised(_kernel(shape, scaled, scaled)[0] + powers @ powers.T, nugget)


def _amplitudes(values: Vector, projected: Matrix, start: Vector) -> Vector:
    """MacKay's fixed-point iteration for the maximum of the marginal likelihood."""
    amplitudes, squares = start, projected**2 * values[:, None]
    for _ in range(6):
        kept = 1 / (1 + values[:, None] * amplitudes)
        amplitudes = np.maximum(amplitudes * (squares * kept**2).sum(axis=0) / (values @ kept), 1e-12 * start)
    return amplitudes


@dataclass(frozen=True)
class _Solution:
    scaled: Matrix
    powers: Matrix
    additive: Matrix  # (power, output): the coefficients of those
    weights: Matrix  # (run, output)
    axes: Matrix
    explained: Matrix  # (axis, output)
    held_out: Matrix  # (run, output): the variance of each run's prediction from the others
    errors: Matrix  # and its error


@record
class GaussianProcess:
    inputs: Matrix  # (run, input), less the centre
    outputs: Matrix  # (run, output), less the level
    centre: Vector
    unit: float  # of the inputs, in the additive term
    level: Vector
    shape: Vector  # the kernel's hyperparameters
    amplitudes: Vector
    nugget: Vector  # (run,)

    @cached_property
    def metric(self) -> Matrix:
        return _metric(self.shape, len(self.centre))

    @cached_property
    def _eigen(self) -> tuple[Vector, Matrix]:
        return _decomposed(self.shape, self.inputs, self.unit, self.nugget)

    @cached_property
    def _solution(self) -> _Solution:
        scaled = self.inputs @ self.metric
        values, axes = self._eigen
        kept = 1 / (1 + values[:, None] * self.amplitudes)
        solved, precision = axes @ (axes.T @ self.outputs * kept), axes**2 @ kept
        held_out = np.maximum(1 / precision - self.nugget[:, None], 0)
        explained = self.amplitudes**2 * kept
        powers, weights = _powers(self.shape, self.inputs, self.unit), solved * self.amplitudes
        return _Solution(
            scaled, powers, powers.T @ weights, weights, axes, explained, held_out, solved / precision
        )

    @property
    def roughness(self) -> Vector:
        """The nugget beyond its floor, as a polynomial in the squared remoteness."""
        return np.asarray(np.exp(2 * self.shape[-3:]))

    @property
    def held_out_errors(self) -> Matrix:
        return self._solution.errors

    @property
    def held_out_variance(self) -> Matrix:
        return self._solution.held_out

    def predict(self, inputs: Matrix) -> tuple[Matrix, Matrix]:
        """The mean and the variance, each (point, output). The variance leaves out the nugget."""
        solution, scaled = self._solution, (inputs - self.centre) @ self.metric
        squares, (linear, quadratic) = np.einsum("ij,ij->i", scaled, scaled), np.exp(self.shape[-5:-3])
        powers, step = (
            _powers(self.shape, inputs - self.centre, self.unit),
            max(128, KERNEL_VALUES // len(self.inputs)),
        )
        own = 1 + CONSTANT + squares * (linear + quadratic * squares) + np.einsum("ij,ij->i", powers, powers)
        own = own[:, None] * self.amplitudes
        mean, explained = np.empty((2, *own.shape))
        for first in range(0, len(inputs), step):
            rows = slice(first, first + step)
            kernel = _kernel(self.shape, scaled[rows], solution.scaled)[0]
            if powers.size:
                kernel += powers[rows] @ solution.powers.T
            along = kernel @ solution.axes
            mean[rows] = kernel @ solution.weights
            explained[rows] = np.square(along, out=along) @ solution.explained
        return self.level + mean, np.maximum(own - explained, 1e-15 * own)

    def linearised(self, inputs: Matrix) -> "Linearisation":
        scaled = (inputs - self.centre) @ self.metric
        kernel, inner, slope = _kernel(self.shape, scaled, self._solution.scaled)
        linear, quadratic = np.exp(self.shape[-5:-3])
        inner *= 2 * quadratic
        slope *= -1 / 6
        inner += linear - 2 * slope
        mean = self.level + kernel @ self._solution.weights
        powers, x = _powers(self.shape, inputs - self.centre, self.unit), inputs - self.centre
        mean += powers @ self._solution.additive
        rises = (
            np.hstack([2 * powers[:, : x.shape[1]], 3 * powers[:, x.shape[1] :]]) / np.tile(x + 1e-300, 2)
            if powers.size
            else powers
        )
        return Linearisation(mean, self._solution, self.metric, scaled, inner, slope, rises)


@dataclass(frozen=True)
class Linearisation:
    """A process's mean at some points, with what its derivatives need."""

    mean: Matrix
    _solution: _Solution
    _scaling: Matrix
    _scaled: Matrix
    _by_run: Matrix
    _slope: Matrix
    _rises: Matrix  # of the powers

    def pull_back(self, by_outputs: Matrix) -> Matrix:
        """The gradient by the inputs of a function with this gradient by the outputs."""
        each = by_outputs @ self._solution.weights.T
        own = 2 * np.einsum("ij,ij->i", each, self._slope)[:, None] * self._scaled
        gradient = ((each * self._by_run) @ self._solution.scaled + own) @ self._scaling.T
        if self._rises.size:
            gradient += sum(np.hsplit(by_outputs @ self._solution.additive.T * self._rises, 2))
        return np.asarray(gradient)


def closeness(remoteness: Vector) -> Vector:
    """Weights that favour the runs near where accuracy is needed."""
    return np.asarray(1 / (1 + remoteness / (10 + np.quantile(remoteness, 0.2))) ** 2)


def fit_process(
    inputs: Matrix,
    outputs: Matrix,
    floor: float,
    remoteness: Vector | None = None,
    start: Vector | None = None,
    iterations: int = 30,
) -> GaussianProcess:
    """By the marginal likelihood. Inputs should have like scales, and outputs be in units of what matters.

    `floor` is the least variance of the nugget, and `remoteness` each run's distance from where accuracy
    is needed. `start` is the `shape` of an earlier fit.
    """
    count, size = inputs.shape
    remoteness = np.zeros(count) if remoteness is None else remoteness
    weights = closeness(remoteness)
    centre, level = np.average(inputs, 0, weights), np.average(outputs, 0, weights)
    inputs, outputs = inputs - centre, outputs - level
    squares = (inputs**2).sum(axis=1)
    radius = np.sqrt(max(float(np.average(squares, 0, weights)), 1e-3 * squares.mean(), 1e-20))
    variances = np.average(outputs**2, 0, weights**2) + floor
    floors = floor + 1e-13 * variances.max() * (1 + squares / radius**2) ** 2  # what rounding leaves
    skews = size * (size - 1) // 2 if size <= FULL_METRIC else 0
    many, unit = int(size > FULL_METRIC), float(radius / size**0.5)
    usual = np.concatenate([np.full(size, -np.log(radius)), np.zeros(skews), [ADDITIVE] * many, USUAL])
    leeway = np.concatenate([np.full(size, 1.5), np.ones(skews), [4.0] * many, LEEWAY])
    rows = np.linspace(0, count - 1, min(count, max(MOST_FITTED, min(7 * size, 800)))).astype(int)
    x, y, lower = inputs[rows], outputs[rows], np.tril_indices(size, -1)

    def cost(deviation: Vector) -> tuple[float, Vector]:
        return cached_cost(deviation.tobytes())

    @cache
    def cached_cost(key: bytes) -> tuple[float, Vector]:
        deviation = np.frombuffer(key)
        shape = usual + deviation
        metric, terms = _metric(shape, size), _nugget_terms(shape, remoteness[rows])
        scaled, nugget = x @ metric, floors[rows] + terms.sum(axis=0)
        kernel, inner, slope = _kernel(shape, scaled, scaled)
        powers = _powers(shape, x, unit)
        additive = powers @ powers.T
        values, axes = _diagonalised(kernel + additive, nugget)
        projected = axes.T @ y
        amplitudes = _amplitudes(values, projected, variances)
        kept = 1 / (1 + values[:, None] * amplitudes)
        value = (projected**2 * kept - np.log(kept)).sum() + y.shape[1] * np.log(nugget).sum()
        solved = axes @ (projected * kept)
        by_kernel = (axes * (kept @ amplitudes)) @ axes.T - (solved * amplitudes) @ solved.T
        linear, quadratic = np.exp(shape[-5:-3])
        by_distance, by_inner = by_kernel * slope / -6, by_kernel * inner
        pulls = 2 * linear * by_kernel + 4 * quadratic * by_inner - 4 * by_distance
        by_metric = x.T @ (pulls @ scaled + 4 * by_distance.sum(axis=1)[:, None] * scaled)
        gradient = np.concatenate([
            (by_metric * metric).sum(axis=1),
            (np.exp(shape[:size, None]) * by_metric)[lower][:skews],
            [np.vdot(by_kernel, additive)] * many,
            [linear * by_inner.sum(), quadratic * np.vdot(by_inner, inner)],
            2 * terms @ (axes**2 @ kept.sum(axis=1) - (solved**2).sum(axis=1)),
        ])  # fmt: skip
        pull = 2 * deviation / leeway**2
        return float(value + pull @ deviation / 2) / len(rows), (gradient + pull) / len(rows)

    deviation = np.zeros_like(usual) if start is None else np.clip(start - usual, -4 * leeway, 4 * leeway)
    if iterations:
        if start is not None and cost(0 * usual)[0] < cost(deviation)[0]:
            deviation = 0 * usual
        options = {"maxfun": iterations, "maxiter": iterations, "ftol": 0, "gtol": 0.02, "maxls": 4}
        bounds = scipy.optimize.Bounds(-4 * leeway, 4 * leeway)
        deviation = scipy.optimize.minimize(
            cost, deviation, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
    shape = usual + deviation
    nugget = floors + _nugget_terms(shape, remoteness).sum(axis=0)
    values, axes = _decomposed(shape, inputs, unit, nugget)
    amplitudes = _amplitudes(values, axes.T @ outputs, variances)
    process = GaussianProcess(inputs, outputs, centre, unit, level, shape, amplitudes, nugget)
    vars(process)["_eigen"] = values, axes
    return process
