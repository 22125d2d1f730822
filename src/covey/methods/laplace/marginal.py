"""The spreads of a hierarchy, with the other parameters integrated out by Laplace's method.

This is the outer step of INLA (Rue, Martino and Chopin 2009), on the linearised model, so it costs no runs.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from covey.methods.laplace.adjusted import Adjusted
from covey.methods.laplace.gaussian import Gaussian
from covey.methods.laplace.quadratic import Quadratic
from covey.problem.arrays import Indices, Matrix, Vector
from covey.problem.matrices import absolute
from covey.problem.posterior import Problem

STEP = 0.05  # of differences, in the logarithm of a spread
MOST_STEPS, LONGEST = 30, 1.0  # of Newton's method in those logarithms
INNER_STEPS = 8


@dataclass(frozen=True, eq=False)
class Spreads:
    point: Vector  # with the spreads at the mode of their logarithms, and the rest at their mode given those
    covariance: Matrix  # what their uncertainty adds to the parameters' covariance
    shift: float  # from the spreads that were held, in their sds


class _Marginal:
    def __init__(self, problem: Problem, found: Gaussian, held: Indices, barrier: float) -> None:
        self._parameters, self._mode, self._held, self._barrier = (
            problem.parameters,
            found.mode,
            held,
            barrier,
        )
        self._slope, self._information = np.zeros_like(found.mode), np.zeros_like(found.covariance)
        for term in problem.terms:
            outputs, jacobian = found.outputs[term.span], found.jacobian[term.span]
            by_outputs, by_point = term.gradients(found.mode, outputs)
            self._slope += by_outputs @ jacobian + by_point
            self._information += term.working_information(found.mode, outputs, jacobian)
        self._free = ~np.isin(np.arange(len(found.mode)), held)

    def at(self, logs: Vector) -> tuple[float, Vector]:
        """The log density of the spreads' logarithms, and the mode of the rest."""
        point = self._mode.copy()
        point[self._held] = np.exp(logs)
        prior = Adjusted(self._parameters, point, self._held, self._barrier)

        def density(at: Vector) -> float:
            move = at - self._mode
            return prior.log_prior_at(at) + float(move @ (self._slope - 0.5 * self._information @ move))

        best = density(point)
        if best == -inf:
            return best, point
        for _ in range(INNER_STEPS):
            gradient = prior.prior_gradient(point) + self._slope - self._information @ (point - self._mode)
            precision = prior.prior_curvature(point, working=True) + self._information
            quadratic = Quadratic(self._parameters, point, gradient, precision, self._free)
            step = quadratic.solve(np.maximum(abs(point), prior.typical))
            trials = (quadratic.arrive(step.move * share) for share in 0.5 ** np.arange(10))
            if step.gain < 1e-7 or (better := next((t for t in trials if density(t) > best), None)) is None:
                break
            point, best = better, density(better)
        prior.stiff = False
        precision = (prior.prior_curvature(point, working=True) + self._information)[
            np.ix_(self._free, self._free)
        ]
        units = np.where(prior.rescaled, self._parameters.slope_marginal(point), 1.0)[self._free]
        volume = np.linalg.slogdet(precision * np.outer(units, units))[1]
        return best + float(logs.sum() - 0.5 * volume), point

    def derivatives(self, logs: Vector, density: float) -> tuple[Vector, Matrix, Matrix]:
        """The gradient, minus the Hessian, and how the mode moves: (parameter, spread)."""
        moves = STEP * np.eye(len(logs))
        (above, ahead), (below, behind) = (
            map(np.array, zip(*(self.at(logs + side * move) for move in moves), strict=True))
            for side in (1, -1)
        )
        # Beside a bound, the density is taken to fall away on that side as it would inside.
        above = np.where(above > -inf, above, density - STEP**2)
        below = np.where(below > -inf, below, density - STEP**2)
        bends = np.diag(2 * density - above - below)
        for i, j in zip(*np.triu_indices(len(logs), 1), strict=True):
            both = self.at(logs + moves[i] + moves[j])[0]
            bends[i, j] = bends[j, i] = above[i] + above[j] - both - density if both > -inf else 0.0
        return (above - below) / (2 * STEP), bends / STEP**2, (ahead - behind).T / (2 * STEP)


def best_spreads(problem: Problem, found: Gaussian, held: Indices, barrier: float) -> Spreads:
    """`found` is the mode of the other parameters, with the spreads held."""
    marginal, first = _Marginal(problem, found, held, barrier), np.log(found.mode[held])
    logs, (density, point) = first, marginal.at(first)
    for _ in range(MOST_STEPS):
        gradient, bends, slopes = marginal.derivatives(logs, density)
        precision = absolute(bends) + 1e-2 * np.eye(len(logs))
        move = np.linalg.solve(precision, gradient)
        move /= max(1.0, abs(move).max() / LONGEST)
        trials = ((logs + share * move, *marginal.at(logs + share * move)) for share in 0.5 ** np.arange(5))
        if gradient @ move < 1e-5 or (better := next((t for t in trials if t[1] > density), None)) is None:
            break
        logs, density, point = better
    shift = float(np.sqrt((logs - first) @ precision @ (logs - first)))
    return Spreads(point, slopes @ np.linalg.solve(precision, slopes.T), shift)
