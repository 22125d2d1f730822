"""The emulator: a Gaussian process for each cell of a partition (treed GPs; Gramacy and Lee 2008).

A cell is split when it fills with runs, or wild ones swamp those that fit. So cells are small where the
posterior is, and the model may be smooth in one and sharp in the next. Each process also learns from the
nearest runs outside its cell, on linear scales or on logarithmic ones, whichever predicts those runs better.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from covey.methods.emulator.partition import Partition, best_cut, whole
from covey.methods.emulator.process import GaussianProcess, closeness, fit_process
from covey.methods.emulator.training import TrainingSet
from covey.methods.emulator.warping import Warp, unwarped
from covey.methods.emulator.whitening import Whitening, best_of, whitening_at
from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector, record
from covey.problem.posterior import Problem

TOLERANCE = 0.01  # noise sds, within which outputs need not be matched
MOST_PARTITIONED = 24  # inputs; with more, a cell is hardly smaller than the whole
NEAR = 6.0  # noise sds outside the posterior, within which runs calibrate the variance
STALE = 0.3  # the share of a process's runs that must change before its kernel is fitted again
OWN_SHARE = 0.7  # of a process's runs, at most, lie in its own cell
FEWEST_SPLIT = 40  # runs in a cell
LOGARITHMIC_RANGE = 0.03  # below this share of its usual size, a warped value is linear again


@record
class Expert:
    rows: Indices  # of the training set
    inputs: Warp
    outputs: Warp  # of the training set's coefficients
    basis: Matrix  # (component, whitened output), orthonormal; the data lie in its span
    process: GaussianProcess  # from the inputs to the components
    stale: float = 0.0  # the share of the runs that have changed since the kernel was fitted
    unchallenged: float = 0.0  # and since the other scales were tried
    calibration: float = 1.0  # near the data, its held-out squared errors over their stated variances
    calibrated: float = 1.0  # the total variance up to which those runs bear that out

    @property
    def logarithmic(self) -> bool:
        return bool(self.inputs.chosen.any() or self.outputs.chosen.any())

    def slopes(self, inputs: Matrix) -> tuple[Matrix, Array]:
        """The components, and their derivatives by the inputs: (point, input, component)."""
        linear, size = self.process.linearised(self.inputs.forward(inputs)), len(self.basis)
        each = [linear.pull_back(np.broadcast_to(axis, (len(inputs), size))) for axis in np.eye(size)]
        return linear.mean, np.stack(each, axis=-1) * self.inputs.slope(inputs)[..., None]

    @cached_property
    def shrinkage(self) -> Vector:
        """By which its typical uncertainty near the data scales each component."""
        close = self.process.nugget <= np.quantile(self.process.nugget, 0.25)
        return np.asarray((1 + np.median(self.process.held_out_variance[close], axis=0)) ** -0.5)


@record
class Emulator:
    whitening: Whitening
    partition: Partition
    experts: tuple[Expert, ...]
    reachable: Vector  # the whitened outputs nearest to the data that the model seems able to give


def capacity(inputs: int, scatter: float = 0.0) -> int:
    """The runs of one process: enough for a quadratic several times over, and to average scatter away."""
    fewest = 110 + min(20_000 * scatter, 700)
    return int(np.clip(min(7.5 * inputs**2, 150 + 2.5 * (inputs + 1) * (inputs + 2)), fewest, 2000))


def inputs_of(problem: Problem, points: Matrix) -> Matrix:
    """The parameters that the model reads, on their marginal scales."""
    if not problem.modelled.any():
        return np.zeros((len(points), 1))
    return problem.parameters.to_marginal(points)[:, problem.modelled]


def scatter_of(problem: Problem, training: TrainingSet, whitening: Whitening) -> float:
    """The variance of the model's own scatter in a whitened output."""
    scatter = problem.scatter
    if scatter is None:
        return 0.0
    outputs = training.outputs(problem, whitening.origin + whitening.best @ whitening.backward)
    linked = problem.link(outputs + scatter) - problem.link(outputs)
    return float(np.nanmean((linked / problem.resolution(whitening.point, outputs)) ** 2))


def _warps(problem: Problem, training: TrainingSet, whitening: Whitening) -> list[tuple[Warp, Warp]]:
    """For the inputs and the outputs: the linear scales, and the logarithmic ones if there are any."""
    zero = inputs_of(problem, np.where(problem.parameters.lower >= 0, 0.0, np.nan)[None])[0]
    positive, size = np.isfinite(zero) & (zero != 0), training.coefficients.shape[1]
    inputs = Warp(positive, np.where(positive, zero, 0), np.full(len(zero), LOGARITHMIC_RANGE))
    outputs = unwarped(size)
    if training.basis is None:
        zero, linear = -problem.target / training.unit, problem.link(np.ones(size)) == 1
        noise = problem.spread(whitening.point, problem.unlink(problem.target)) / training.unit
        outputs = Warp(linear, zero, np.maximum(noise, LOGARITHMIC_RANGE * abs(zero)))
    return [
        (unwarped(len(positive)), unwarped(size)),
        *[(inputs, outputs)] * bool(positive.any() or outputs.chosen.any()),
    ]


def _nearest(scaled: Matrix, own: Indices, most: int) -> Indices:
    """A cell's own runs, and those closest to any of them."""
    if len(scaled) <= most:
        return np.arange(len(scaled))
    scaled = scaled - np.median(scaled[own], axis=0)
    squares = (scaled**2).sum(axis=1)
    gaps = squares + (squares[own] - 2 * scaled @ scaled[own].T).min(axis=1)
    gaps[own] = -np.inf
    return np.sort(np.argsort(gaps, kind="stable")[:most])


def _components(white: Matrix, remoteness: Vector, most: int) -> Matrix:
    """The directions in which the outputs vary, widest first, and then the way from those to the data."""
    weights = closeness(remoteness)
    level = np.average(white, 0, weights**2)
    _, values, directions = np.linalg.svd((white - level) * weights[:, None], full_matrices=False)
    basis = directions[values > TOLERANCE * np.linalg.norm(weights)][:most]
    rest = level - (level @ basis.T) @ basis
    size = np.linalg.norm(rest)
    if size > 1e-9 * np.linalg.norm(level):
        return np.vstack([basis, rest / size])
    return basis if len(basis) else directions[:1]


def _calibration(process: GaussianProcess, near: Mask) -> tuple[float, float]:
    """One amplitude must also serve wild runs far from the data, so it overstates the errors near them.

    A run counts as far as its variance is the process's own and not the nugget. Four runs' worth say 1.
    """
    own = process.held_out_variance[near].sum(axis=1)
    whole = own + process.nugget[near] * process.outputs.shape[1]
    ratios, counts = (process.held_out_errors[near] ** 2).sum(axis=1) / whole, own / whole
    if not counts.sum() > 0:
        return 1.0, 1.0
    return min(float((counts @ ratios + 4) / (counts.sum() + 4)), 1.0), float(5 * counts @ own / counts.sum())


@dataclass(frozen=True)
class _Lesson:
    """What all the experts learn from."""

    rows: Indices
    inputs: Matrix
    coefficients: Matrix
    whitening: Whitening
    floor: float
    warps: list[tuple[Warp, Warp]]

    def outputs(self, rows: Indices, warp: Warp) -> tuple[Matrix, Vector]:
        """Whitened; and how far each run is outside the posterior, in noise sds."""
        white, best = self.whitening.white(warp.forward(self.coefficients[rows])), self.whitening.best
        return white, np.sqrt(
            np.maximum((white**2).sum(axis=1) - best @ best - 2 * self.inputs.shape[1] - 6, 0)
        )

    def _fitted(
        self, rows: Indices, warps: tuple[Warp, Warp], start: Vector | None, iterations: int
    ) -> tuple[Expert, float]:
        """With a score of its leave-one-out errors, each relative to the run's distance from the data."""
        white, remoteness = self.outputs(rows, warps[1])
        basis = _components(white, remoteness, 2 * self.inputs.shape[1] + 10)
        process = fit_process(
            warps[0].forward(self.inputs[rows]), white @ basis.T, self.floor, remoteness, start, iterations
        )
        errors = (process.held_out_errors**2).sum(axis=1) + ((white - white @ basis.T @ basis) ** 2).sum(
            axis=1
        )
        score = np.log(0.01 + errors / (1 + (remoteness / 4) ** 2)).mean()
        calibration, calibrated = _calibration(process, remoteness < NEAR)
        expert = Expert(
            self.rows[rows], *warps, basis, process, calibration=calibration, calibrated=calibrated
        )
        return expert, float(score)

    def swamped(self, own: Indices, expert: Expert) -> bool:
        """Whether a cell's runs that fit the data are so few among wild ones that they are foretold badly."""
        if len(own) < FEWEST_SPLIT:
            return False
        fitting = self.rows[own[self.outputs(own, self.warps[0][1])[1] == 0]]
        errors = (expert.process.held_out_errors[np.isin(expert.rows, fitting)] ** 2).sum(axis=1)
        return 1 < len(errors) < len(own) / 3 and bool(np.median(errors) > 1)

    def expert(self, rows: Indices, old: Expert | None) -> Expert:
        if old is None:
            return min((self._fitted(rows, warps, None, 20) for warps in self.warps), key=lambda fit: fit[1])[
                0
            ]
        changed, own = (
            1 - float(np.isin(self.rows[rows], old.rows).mean()),
            min(old.logarithmic, len(self.warps) - 1),
        )
        stale, unchallenged = old.stale + changed, old.unchallenged + changed
        expert, score = self._fitted(
            rows, self.warps[own], old.process.shape, 0 if stale < STALE else 6 + self.inputs.shape[1] // 8
        )
        if unchallenged > 3 * STALE and len(self.warps) > 1:
            other, other_score = self._fitted(rows, self.warps[not own], old.process.shape, 9)
            return other if other_score < score else expert
        return replace(expert, stale=stale if stale < STALE else 0.0, unchallenged=unchallenged)


def _feasible_step(problem: Problem, point: Vector, slopes: Matrix, misfit: Vector) -> Vector:
    """Gauss-Newton's, in the inputs, within their bounds and the linearised constraints."""
    parameters, size, short = problem.parameters, len(slopes), 1e-6
    bounds = inputs_of(problem, np.array([parameters.lower, parameters.upper])) - inputs_of(
        problem, point[None]
    )
    moves = short * np.vstack([np.zeros(parameters.size), np.eye(parameters.size)[problem.modelled]])
    margins = parameters.margins(parameters.from_marginal(parameters.to_marginal(point) + moves))
    margins = margins[:, np.isfinite(margins).all(axis=0)]
    margins = margins[:, np.argsort(margins[0])[: 2 * size]]
    # Each margin is held equal to a slack variable, which is not negative.
    count, stiff = margins.shape[1], 1e3 * (1 + np.linalg.norm(misfit))
    fit = np.pad(np.vstack([slopes.T, np.eye(size)]), ((0, 0), (0, count)))
    held = stiff * np.hstack([(margins[1:] - margins[0]).T / short, -np.eye(count)])
    wanted = np.concatenate([-misfit, np.zeros(size), -stiff * margins[0]])
    bounds = np.hstack([bounds, np.tile([[0], [np.inf]], count)])
    return np.asarray(
        scipy.optimize.lsq_linear(np.vstack([fit, held]), wanted, tuple(bounds), "bvls").x[:size]
    )


def _reachable(problem: Problem, whitening: Whitening, expert: Expert) -> Vector:
    """A bounded Gauss-Newton step from the best run.

    An imperfect model never matches the data, and an unexplored region must not be credited with doing so.
    """
    here = inputs_of(problem, whitening.point[None])
    best, slopes = expert.basis @ whitening.best, expert.slopes(here)[1][0]
    if problem.modelled.any():
        reached = best + _feasible_step(problem, whitening.point, slopes, best) @ slopes
    else:
        reached = best
    if not problem.runnable:  # no run will ever tell the emulator's errors from the model's
        whole = len(best) == problem.observations  # or else the last component holds the noise itself
        reached = reached * np.append(expert.shrinkage[:-1], expert.shrinkage[-1] if whole else 1)
    return np.asarray(whitening.best + (reached - best) @ expert.basis)


def _telling(problem: Problem, training: TrainingSet, whitening: Whitening, most: int) -> Indices:
    """The runs for a lone process that cannot take them all.

    Finite differences go first, as the nugget hides them; then runs far from the data; then the oldest.
    """
    rows = np.flatnonzero(training.ok)
    steps = np.diff(inputs_of(problem, training.points[rows]), axis=0, prepend=np.inf)
    apart = np.count_nonzero(steps, axis=1) > 2
    squares = (whitening.white(training.coefficients[rows]) ** 2).sum(axis=1)
    near = squares <= np.quantile(squares[apart][-most:], 0.9)
    return np.sort(rows[np.lexsort((near, apart))[-most:]])


def fit_emulator(
    problem: Problem, training: TrainingSet, old: Emulator | None, sample: Matrix | None = None
) -> Emulator:
    """Only cells with new runs are fitted again, unless a much better run has moved the whitening."""
    row, point, sd, height = best_of(problem, training, old.whitening if old else None, sample)
    size = int(problem.modelled.sum())
    kept = old is not None and training.basis is None and height < old.whitening.height + 2 + size / 4
    whitening = old.whitening if old and kept else whitening_at(problem, training, row, point, sd, height)
    scatter = scatter_of(problem, training, whitening)
    usable, most = np.flatnonzero(training.ok), capacity(size, scatter)
    if size > MOST_PARTITIONED and len(usable) > most:
        usable = _telling(problem, training, whitening, most)
    inputs, floor = (
        inputs_of(problem, training.points[usable]),
        TOLERANCE**2 + 0.5 * scatter,
    )
    lesson = _Lesson(
        usable, inputs, training.coefficients[usable], whitening, floor, _warps(problem, training, whitening)
    )
    partition = old.partition if old else whole(inputs.shape[1])
    experts: list[Expert | None] = list(old.experts) if old else [None]

    def metric(cell: int, own: Indices) -> Matrix:
        expert = experts[cell]
        return (
            expert.inputs.slope(np.median(inputs[own], axis=0))[:, None] * expert.process.metric
            if expert
            else np.eye(inputs.shape[1])
        )

    cells, cell, split = partition.cells(inputs), 0, set[int]()
    while len(inputs) > most and cell < len(experts):
        own, earlier, cut = np.flatnonzero(cells == cell), experts[cell], None
        if len(own) > OWN_SHARE * most or (earlier and lesson.swamped(own, earlier)):
            white, remoteness = lesson.outputs(
                own, lesson.warps[-1 if earlier and earlier.logarithmic else 0][1]
            )
            cut = best_cut(inputs[own], white, 1 / (1 + remoteness / 10), metric(cell, own))
        if not cut:
            cell += 1
            continue
        partition = partition.split(cell, *cut)
        cells[own[inputs[own] @ cut[0] > cut[1]]] = len(experts)
        split |= {cell, len(experts)}
        experts.append(earlier)
    fitted = []
    for cell, earlier in enumerate(experts):
        own = np.flatnonzero(cells == cell)
        if earlier and kept and cell not in split and np.isin(usable[own], earlier.rows).all():
            fitted.append(earlier)
        else:
            scaled = earlier.inputs.forward(inputs) @ earlier.process.metric if earlier else inputs
            fitted.append(lesson.expert(_nearest(scaled, own, most), earlier))
    home = fitted[partition.cells(inputs_of(problem, whitening.point[None]))[0]]
    return Emulator(whitening, partition, tuple(fitted), _reachable(problem, whitening, home))
