"""Noise levels to go with draws from a Gaussian.

At the joint mode a noise level is too low, by the scatter that the fit has absorbed, and its skew is lost.
Predictive bands would be too narrow. One Gibbs step on the linearised model mends most of that.
"""

import numpy as np

from covey.methods.laplace.gaussian import Gaussian
from covey.problem.arrays import Matrix, Vector
from covey.problem.noise import Term
from covey.problem.posterior import Problem

CELLS = 200
REACH = 12.0  # sds of the level's logarithm


def _squares(term: Term, gaussian: Gaussian, points: Matrix) -> Vector:
    """Of the linearised misfit at each point."""
    mode, outputs, steps = gaussian.mode, gaussian.outputs[term.span], points - gaussian.mode
    misfit = term.misfit(mode, outputs)
    slopes = np.nan_to_num(term.sensitivity(mode, outputs, gaussian.jacobian[term.span]) * term.level(mode))
    return np.asarray(misfit @ misfit + np.vecdot(steps, steps @ (slopes.T @ slopes) - 2 * misfit @ slopes))


def redraw_levels(problem: Problem, gaussian: Gaussian, points: Matrix, rng: np.random.Generator) -> Matrix:
    """Each level of normal noise, from its conditional posterior, unless something else depends on it."""
    points, correlation = points.copy(), problem.parameters.correlation
    for index in sorted({index for term in problem.terms for index in term.levels}):
        terms = [term for term in problem.terms if index in term.parameters]
        tied = correlation is not None and np.count_nonzero(correlation[index]) > 1
        plain = all(term.gaussian and term.parameters.count(index) == 1 for term in terms)
        if tied or problem.modelled[index] or not (plain and all(index in term.levels for term in terms)):
            continue
        prior, mode = problem.parameters.priors[index], gaussian.mode[index]
        reach = np.exp(min(REACH * np.sqrt(gaussian.covariance[index, index]) / mode, 5.0))
        edges = np.geomspace(max(mode / reach, prior.lower), min(mode * reach, prior.upper), CELLS + 1)
        levels, count = np.sqrt(edges[:-1] * edges[1:]), sum(len(term.observed) for term in terms)
        points[:, index] = 1.0
        squares = sum(_squares(term, gaussian, points) / term.level(points)[:, 0] ** 2 for term in terms)
        density = (
            prior.log_density(levels) - (count - 1) * np.log(levels) - np.outer(squares, 0.5 / levels**2)
        )
        points[:, index] = levels[(density + rng.gumbel(size=density.shape)).argmax(axis=1)]
    return points
