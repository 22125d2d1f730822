"""Noise levels to go with draws from a Gaussian.

At the joint mode a noise level is too low, by the scatter that the fit has absorbed, and its skew is lost.
Predictive bands would be too narrow. One Gibbs step on the linearised model mends most of that.
"""

import numpy as np

from covey.methods.laplace.gaussian import Gaussian
from covey.problem.arrays import Matrix, Vector
from covey.problem.likelihoods import Term
from covey.problem.posterior import Problem

CELLS = 200
REACH = 12.0  # sds of the level's logarithm


def _squares(term: Term, outputs: Vector, jacobian: Matrix, mode: Vector, points: Matrix) -> Vector:
    """Of the linearised residuals at each point, with the scales that the mode has."""
    residuals, steps = term.residuals(mode, outputs), points - mode
    slopes = np.nan_to_num(term.sensitivity(mode, outputs, jacobian))
    bend = steps @ (slopes.T @ slopes) - 2 * residuals @ slopes
    return np.asarray(residuals @ residuals + np.vecdot(steps, bend))


def redraw_levels(problem: Problem, gaussian: Gaussian, points: Matrix, rng: np.random.Generator) -> Matrix:
    """Each level of normal noise, from its conditional posterior, unless something else depends on it."""
    points, factors = points.copy(), [pair for term in problem.terms for pair in term.factors]
    for index in sorted({index for term, _ in factors for index in term.sizes}):
        terms = [(term, at) for term, at in factors if index in term.parameters]
        plain = all(term.proportional(index) for term, _ in terms)
        if problem.modelled[index] or not (plain and problem.parameters.alone(index)):
            continue
        prior, mode = problem.parameters.priors[index], gaussian.mode[index]
        reach = np.exp(min(REACH * np.sqrt(gaussian.covariance[index, index]) / mode, 5.0))
        edges = np.geomspace(max(mode / reach, prior.lower), min(mode * reach, prior.upper), CELLS + 1)
        levels, count = np.sqrt(edges[:-1] * edges[1:]), sum(len(term.observed) for term, _ in terms)
        points[:, index], squares = 1.0, np.zeros(len(points))
        for term, at in terms:
            own, sizes = (gaussian.outputs[at], gaussian.jacobian[at]), list(term.sizes)
            ratio = (gaussian.mode[sizes] / points[:, sizes]).prod(axis=1)
            squares += _squares(term, *own, gaussian.mode, points) * ratio**2
        density = (
            prior.log_density(levels) - (count - 1) * np.log(levels) - np.outer(squares, 0.5 / levels**2)
        )
        points[:, index] = levels[(density + rng.gumbel(size=density.shape)).argmax(axis=1)]
    return points
