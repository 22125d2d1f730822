"""A posterior with a polynomial in place of the model. It only ever proposes.

The polynomial stands for the misfits, not for the log density, so a quadratic follows a curved valley
and the noise parameters keep their exact form.
"""

import numpy as np

from covey.methods.mcmc.polynomial import Basis, Fit, Shape, fit, make_basis, shapes
from covey.methods.mcmc.sketch import Group, Sketcher
from covey.methods.mcmc.weights import moments, possible
from covey.problem.arrays import Indices, Mask, Matrix, Vector, record
from covey.problem.noise import Term
from covey.problem.parameters import Parameters
from covey.problem.posterior import Problem

NEGLIGIBLE = 0.03  # in sds of an observation: a direction of the misfit that moves less joins the remainder
EXACT = 1e-4  # a squared error, in those sds, that more terms would not repay
FENCE = 4.5  # sds of each input within which the polynomial is believed, at least


@record
class Noise:
    """One group's likelihood, from some of the polynomial's outputs.

    For Gaussian noise they are the misfit's main directions and then the rest of its sum of squares.
    """

    term: Term  # holds the noise parameters; for Student-t noise, observes zeros with unit errors
    count: int
    first: int
    last: int
    floors: tuple[float, float]  # for that rest and for the whole, which extrapolation could take below zero

    def _squares(self, outputs: Matrix) -> Vector:
        squares: Vector = np.einsum("ij,ij->j", outputs[:-1], outputs[:-1])
        return np.asarray(np.maximum(squares + np.maximum(outputs[-1], self.floors[0]), self.floors[1]))

    def log_likelihood(self, points: Matrix, outputs: Matrix) -> Vector:
        if not self.term.gaussian:
            return self.term.log_likelihood(points, outputs.T)
        level = self.term.level(points)[:, 0]
        return np.asarray(-self.count * np.log(level) - 0.5 * self._squares(outputs) / level**2)

    def pull(self, points: Matrix, outputs: Matrix, by_point: Matrix) -> None:
        """Overwrite `outputs` with the gradient by them, and add to `by_point`."""
        if not self.term.gaussian:
            by_outputs, by_noise = self.term.gradients(points, outputs.T)
            outputs[:] = by_outputs.T
            by_point += by_noise
            return
        precision: Vector | float = 1.0
        if self.term.levels:
            precision = self.term.level(points)[:, 0] ** -2.0
            strain = self._squares(outputs) * precision - self.count
            for index in self.term.levels:
                by_point[:, index] += strain / points[:, index]
        outputs[-1] = 0.5 * (outputs[-1] > self.floors[0])
        outputs *= -precision


@record
class Surrogate:
    columns: Indices  # the parameters that the misfits depend on
    basis: Basis
    coefficients: Matrix  # (output, term)
    noises: tuple[Noise, ...]
    fence: Matrix  # (3, input, 1): the lowest and highest that are believed, and the sd of the fall beyond
    height: float  # added to the log density, to give it its share of the proposal

    def _trespass(self, inputs: Matrix) -> Matrix:
        low, high, sd = self.fence
        return np.asarray((inputs - np.minimum(np.maximum(inputs, low), high)) / sd)

    def log_density(self, parameters: Parameters, points: Matrix) -> Vector:
        inputs = self.basis.inputs(points[:, self.columns])
        outputs = self.coefficients @ self.basis.factors(inputs).prod(axis=0)
        total = parameters.log_prior(points) + self.height - 0.5 * (self._trespass(inputs) ** 2).sum(axis=0)
        for noise in self.noises:
            total += noise.log_likelihood(points, outputs[noise.first : noise.last])
        return possible(total)

    def gradient(self, parameters: Parameters, points: Matrix) -> Matrix:
        values = points[:, self.columns]
        inputs = self.basis.inputs(values)
        factors = self.basis.factors(inputs)
        outputs = self.coefficients @ factors.prod(axis=0)
        gradient = parameters.prior_gradient(points)
        for noise in self.noises:
            noise.pull(points, outputs[noise.first : noise.last], gradient)
        by_inputs = self.basis.pull_back(factors, self.coefficients.T @ outputs)
        gradient[:, self.columns] += self.basis.by_values(
            values, by_inputs - self._trespass(inputs) / self.fence[2]
        )
        return gradient


def shaping(problem: Problem) -> Indices:
    """The parameters that the misfits depend on."""
    mask = problem.modelled.copy()
    mask[[i for term in problem.terms for i in (term.offset, term.gain) if i is not None]] = True
    return np.flatnonzero(mask)


def fit_surrogate(
    problem: Problem, sketcher: Sketcher, points: Matrix, lp: Vector, sketches: Matrix, mass: Vector
) -> Surrogate | None:
    """From successful runs about one mode; `mass` is their share of the posterior. None if too few."""
    columns = shaping(problem)
    if np.count_nonzero(mass) < len(columns) + 8:
        return None
    weights, size = _relevance(lp, mass, points.shape[1]), len(columns)
    used = weights > 1e-7 * weights.max()
    if used.sum() < 2 * size + 8:
        return None
    points, lp, sketches, mass, weights = (part[used] for part in (points, lp, sketches, mass, weights))
    mass, weights, values = mass / mass.sum(), weights / weights.sum(), points[:, columns]
    noises: list[Noise] = []
    blocks, units = [], []
    for group, sketch in zip(sketcher.groups, sketcher.split(sketches), strict=True):
        term = problem.terms[group.terms[0]]
        level = float(mass @ term.level(points)[:, 0])
        block = _directions(sketch, weights, level, 2 * size + 10) if term.gaussian else sketch[:, :-1]
        first = noises[-1].last if noises else 0
        floors = (0.0, 0.0) if group.reference is None else (-np.inf, 0.1 * float(sketch[:, -1].min()))
        noises.append(Noise(_bare(term, group), group.count, first, first + block.shape[1], floors))
        blocks.append(block)
        units.append(np.append(np.full(block.shape[1] - 1, level), 2 * level**2 if term.gaussian else level))
    unit = np.concatenate(units)
    best = _best_fit(values, np.hstack(blocks) / unit, weights, problem.parameters.lower[columns] >= 0)
    fence = _fence(best, values, weights)
    return Surrogate(columns, best.basis, best.coefficients * unit[:, None], tuple(noises), fence, 0.0)


def _fence(best: Fit, values: Matrix, weights: Vector) -> Matrix:
    """Round the runs that count or were predicted well; wider if errors growing as a cube stay small."""
    inputs = best.basis.inputs(values)
    sd = np.sqrt(inputs**2 @ weights)
    believed = (best.errors < 1) | (weights > 0.1 * weights.max())
    reach = np.clip(best.errors[believed].max() ** (-1 / 6), 1, 100)
    low = np.minimum(inputs[:, believed].min(axis=1) - sd, -FENCE * sd)
    high = np.maximum(inputs[:, believed].max(axis=1) + sd, FENCE * sd)
    return np.asarray(reach * np.array([low, high, sd / 2])[:, :, None])


def _relevance(lp: Vector, mass: Vector, size: int) -> Vector:
    """Runs count for less the further they fall below the posterior's bulk; its own tails count in full."""
    bulk = min(float(mass @ lp), float(np.quantile(lp[mass > 0], 0.7)))
    spread = max(2 + np.sqrt(size), float(lp.max()) - bulk - size)
    weights: Vector = (1 + (np.maximum(bulk - lp, 0) / spread) ** 2) ** -1.5
    return weights


def _bare(term: Term, group: Group) -> Term:
    zeros = np.zeros(0 if term.gaussian else group.count)
    rows = np.zeros(0, np.intp)
    return Term(
        "", "", rows, 0, zeros, zeros + 1, levels=term.levels, df=term.df, df_parameter=term.df_parameter
    )


def _directions(sketch: Matrix, weights: Vector, level: float, most: int) -> Matrix:
    """The misfit along the directions in which it moves, and then the rest of its sum of squares."""
    variances, axes = np.linalg.eigh(moments(sketch[:, :-1], weights)[1])
    moving = sketch[:, :-1] @ axes[:, variances > (NEGLIGIBLE * level) ** 2][:, -most:]
    return np.column_stack([moving, sketch[:, -1] - (moving**2).sum(axis=1)])


def _best_fit(values: Matrix, outputs: Matrix, weights: Vector, positive: Mask) -> Fit:
    """Choose which inputs enter by their logarithm, and then the terms."""
    size = values.shape[1]

    quadratic, *others = shapes(size, len(values))

    def attempt(logged: Mask, shape: Shape = quadratic) -> Fit:
        return fit(make_basis(values, weights, logged, shape), values, outputs, weights)

    def better(first: Fit, second: Fit) -> Fit:
        return second if second.loss < first.loss - 0.05 else first

    best = attempt(np.zeros(size, bool))
    if positive.any():
        best = better(best, attempt(positive))
    if 1 < positive.sum() <= size <= 10:
        for j in np.flatnonzero(positive):
            best = better(best, attempt(best.basis.logged ^ (np.arange(size) == j)))
    for shape in others:
        if weights @ np.minimum(best.errors, 1) > EXACT:
            best = better(best, attempt(best.basis.logged, shape))
    return best
