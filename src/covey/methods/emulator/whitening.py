"""The best run so far, and the outputs' coordinates in which the noise there is a standard normal."""

import numpy as np

from covey.methods.emulator.noise import coordinate_search
from covey.methods.emulator.training import TrainingSet
from covey.methods.population.scales import MarginalScale
from covey.methods.population.weights import possible
from covey.problem.arrays import Array, Matrix, Vector, record
from covey.problem.posterior import Problem

CANDIDATES = 4  # runs whose noise parameters are fitted, to find the best


@record
class Whitening:
    point: Vector  # the best run, with its noise parameters fitted
    sd: Vector  # roughly, of those on the marginal scale
    height: float  # its log posterior, on the normal scale
    origin: Vector  # the coefficients that match the data
    forward: Matrix  # white = (coefficients - origin) @ forward
    backward: Matrix
    best: Vector  # the best run, whitened
    powers: Matrix  # (parameter, level): each noise level goes as the product of the parameters to these
    level: float  # that size, in the training set's units

    def white(self, coefficients: Array) -> Array:
        return np.asarray((coefficients - self.origin) @ self.forward)

    def variance(self, points: Matrix) -> Matrix | float:
        """The noise's variance at these points over that at the best, for its lowest level: (point, 1)."""
        if not (used := self.powers.any(axis=1)).any():
            return 1.0
        logs = np.log(points[:, used] / self.point[used]) @ self.powers[used]
        return np.asarray(np.exp(2 * logs.min(axis=1, keepdims=True)))


def best_of(
    problem: Problem, training: TrainingSet, old: Whitening | None, sample: Matrix | None
) -> tuple[int, Vector, Vector, float]:
    """The run with the highest posterior: its row, its point with the noise fitted, their sds, its height.

    A noise level stays near the `sample`'s, since the top of a funnel's density is far from its mass.
    """
    parameters, scale, rows = (
        problem.parameters,
        MarginalScale(problem.parameters),
        np.flatnonzero(training.ok),
    )
    noise = np.flatnonzero(~problem.modelled & problem.in_likelihood)
    points = training.points[rows]
    points[:, noise] = (old.point if old else parameters.start)[noise]
    lowest = np.full(parameters.size, -np.inf)
    if old and sample is not None:
        levels = (old.powers > 0.2).any(axis=1) & ~problem.modelled
        lowest[levels] = np.quantile(sample[:, levels], 0.1, axis=0) / 4
    logs = training.likelihood(problem)(points, training.coefficients[rows])
    prior = parameters.log_prior_normal(parameters.to_normal(points), points)
    chosen = np.unique([np.argsort(-logs)[:CANDIDATES], np.argsort(-logs - prior)[:CANDIDATES]])
    outputs = training.outputs(problem, training.coefficients[rows[chosen]])

    def cost(z: Array) -> Array:
        trials = np.maximum(scale.points(z), lowest)
        prior = parameters.log_prior_normal(parameters.to_normal(trials), trials)
        return -possible(problem.log_likelihood(trials, outputs) + prior)

    z = scale.place(np.maximum(points[chosen], 1.001 * lowest))
    z, steps = coordinate_search(cost, z, np.full(z.shape, 0.1), noise, 6 if old else 20)
    costs = cost(z)
    best = int(costs.argmin())
    point = points[chosen[best]]
    point[noise] = np.maximum(scale.points(z[best]), lowest)[noise]
    return int(rows[chosen[best]]), point, steps[best].clip(max=0.5), -float(costs[best])


def whitening_at(
    problem: Problem, training: TrainingSet, row: int, point: Vector, sd: Vector, height: float
) -> Whitening:
    """From the residuals' derivative by the coefficients, so that correlated errors are allowed for."""
    coefficients, outputs = training.coefficients[row], training.outputs(problem, training.coefficients[row])
    residuals = problem.residuals(point, outputs)
    level = float(np.median(problem.resolution(point, outputs) / training.unit))
    moved = training.outputs(problem, coefficients + 1e-3 * level * np.eye(len(coefficients)))
    slopes = np.nan_to_num(problem.residuals(point, moved) - residuals, posinf=0, neginf=0) / (1e-3 * level)
    values, vectors = np.linalg.eigh(slopes @ slopes.T)
    roots = np.sqrt(np.maximum(values, max(1e-14 * values[-1], 1e-12 / level**2)))
    best, backward = slopes @ np.nan_to_num(residuals) @ vectors / roots, (vectors / roots).T
    # The noise's size is judged along the directions in which the closest runs differ.
    others = training.coefficients[training.ok] - coefficients
    others = others[np.argsort((others**2).sum(axis=1))[1:9]] if len(others) > 1 else np.ones_like(others)
    nudged = training.outputs(
        problem,
        coefficients + 0.1 * level * others / (np.linalg.norm(others, axis=1, keepdims=True) + 1e-300),
    )
    before = (problem.residuals(point, nudged) - residuals) ** 2
    powers = np.zeros((len(point), len(problem.terms)))
    for index in np.flatnonzero(problem.in_likelihood & (problem.parameters.lower >= 0) & (point > 0)):
        raised = point * np.exp(1e-3 * (np.arange(len(point)) == index))
        after = (problem.residuals(raised, nudged) - problem.residuals(raised, outputs)) ** 2
        ratios = [before[:, term.span].sum() / after[:, term.span].sum() for term in problem.terms]
        powers[index] = np.nan_to_num(np.log(ratios) / 2e-3).round(2)
    powers = np.unique(powers, axis=1)
    return Whitening(
        point, sd, height, coefficients - best @ backward, vectors * roots, backward, best, powers, level
    )
