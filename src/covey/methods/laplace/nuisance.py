"""A global search over the parameters that cost no runs.

A noise level can have two optima, one that suits its prior and one that suits the residuals, and a
local search stays with whichever it meets first.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from math import sqrt

import numpy as np
from scipy import special as sp

from covey.methods.laplace.evaluated import EvaluatedPoint
from covey.problem.arrays import Matrix, Vector
from covey.problem.likelihoods import Term
from covey.problem.matrices import absolute
from covey.problem.posterior import Problem
from covey.problem.priors import FAMILIES

Curve = Callable[[Vector], Vector]
QUANTILES = sp.ndtr(np.linspace(-4, 4, 17))
FACTORS = np.exp(np.linspace(-3, 3, 25))
ZOOM = np.linspace(0, 1, 9)
LEVEL = 0.02  # a drop in lp across a bracket that is small enough for a parabola
MOST_JOINT, JOINT_STEP = 8, 0.01  # scales that are moved together, and the step of their logarithms
BLOCK = 2**21  # numbers held at once when every candidate needs its own residuals


class Nuisance:
    """The parameters that no model reads. `scales` are those that set the noise's level or tails."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.everything: list[int] = np.flatnonzero(~problem.modelled).tolist()
        terms = [part for term in problem.terms for part in term.factors]
        self.levels = [j for j in self.everything if any(j in term.sizes for term, _ in terms)]
        self.scales = [j for j in self.everything if any(j in term.scales for term, _ in terms)]
        self._terms = {j: [pair for pair in terms if j in pair[0].parameters] for j in self.everything}
        # Scales that trade off, as a discrepancy's size and length do, are slow to move one at a time.
        traded = {
            j
            for term, _ in terms
            if term.normal and not all(map(term.proportional, term.scales))
            for j in term.scales
        }
        self._joint = [j for j in self.scales if j in traded] if 1 < len(traded) <= MOST_JOINT else []
        self._grids = {j: self._prior_grid(j) for j in self.everything}

    def _prior_grid(self, j: int) -> Vector:
        parameters = self.problem.parameters
        grid = np.append(parameters.priors[j].quantile(QUANTILES), [parameters.lower[j], parameters.upper[j]])
        return grid[np.isfinite(grid)]

    def search(self, iterate: EvaluatedPoint, indices: Iterable[int]) -> EvaluatedPoint:
        """Move each of these parameters in turn to its best value, with the rest held still."""
        point = iterate.point
        with np.errstate(all="ignore"):
            for j in indices:
                value = self._best(point, iterate.outputs, j)
                point = point.copy()
                point[j] = value
            point = self._together(point, iterate.outputs) if self._joint else point
        return iterate if point is iterate.point else EvaluatedPoint(self.problem, point, iterate.outputs)

    def follow(self, iterate: EvaluatedPoint) -> EvaluatedPoint:
        """Bring the scales to their best values, from near them."""
        return self.search(iterate, [j for j in self.scales if j not in self._joint])

    def _together(self, point: Vector, outputs: Vector) -> Vector:
        """Newton's method in the logarithms, with differences for derivatives."""
        parameters, count = self.problem.parameters, len(self._joint)
        first, second = np.triu_indices(count, 1)
        axes = JOINT_STEP * np.eye(count)
        stencil = np.vstack([0 * axes[0], axes, -axes, axes[first] + axes[second]])

        def moved(logs: Matrix) -> Matrix:
            points = np.repeat(point[None], len(logs), axis=0)
            points[:, self._joint] *= np.exp(logs)
            return points

        for _ in range(20):
            (here,), above, below, both = np.split(
                self.problem.log_posterior(moved(stencil), outputs), [1, 1 + count, 1 + 2 * count]
            )
            bends = np.diag(2 * here - above - below)
            bends[first, second] = bends[second, first] = above[first] + above[second] - both - here
            if not np.isfinite(bends).all():  # beside a bound
                for j in self._joint:
                    point = _along(point, j, np.array([self._best(point, outputs, j)]))[0]
                return point
            move = JOINT_STEP * np.linalg.solve(absolute(bends) + 1e-9 * np.eye(count), (above - below) / 2)
            trials = moved(np.outer([1, 0.3, 0.05], move / max(1.0, abs(move).max() / 2))).clip(
                parameters.lower, parameters.upper
            )
            gains = self.problem.log_posterior(trials, outputs) - here
            point = trials[gains.argmax()] if gains.max() > 0 else point
            if not gains.max() > 1e-4:
                break
        return point

    def _best(self, point: Vector, outputs: Vector, j: int) -> float:
        parameters, here = self.problem.parameters, point.item(j)
        curve, guess = self._curve(point, outputs, j)
        grid = np.concatenate([self._grids[j], guess * FACTORS, [here]])
        if j not in self.scales:
            reach = parameters.typical[j] * FACTORS**3
            grid = np.concatenate([grid, here + reach, here - reach])
        grid = np.unique(grid.clip(parameters.lower[j], parameters.upper[j]))
        grid = grid[np.append(True, np.diff(grid) > 1e-9 * abs(grid[1:]))]
        return _argmax(curve, grid)

    def _curve(self, point: Vector, outputs: Vector, j: int) -> tuple[Curve, float]:
        """The log posterior along one parameter, and a value near which the data put it."""
        prior = self._prior_curve(point, j)
        count, squares, slow = 0, 0.0, []
        for term, at in self._terms[j]:
            if term.proportional(j):
                residuals = term.residuals(point, outputs[at]) * point[j]
                count, squares = count + len(residuals), squares + float(residuals.dot(residuals))
            else:
                slow.append((term, outputs[at]))
        guess = sqrt(squares / count) if squares > 0 else point.item(j)
        if slow and j in slow[0][0].sizes:
            typical = float(np.median(abs(slow[0][0].residuals(point, slow[0][1]))))
            guess = point.item(j) * (typical or 1.0)

        def curve(values: Vector) -> Vector:
            total = prior(values)
            if count:
                total = total - count * np.log(values) - 0.5 * squares / values**2
            for term, own in slow:
                total = total + _likelihoods(term, _along(point, j, values), own)
            return np.where(np.isfinite(total), total, -np.inf)

        return curve, guess

    def _prior_curve(self, point: Vector, j: int) -> Curve:
        parameters = self.problem.parameters
        prior = parameters.priors[j]
        if parameters.alone(j):
            return lambda values: FAMILIES[prior.family].log_density(values, *prior.arguments)
        return lambda values: parameters.log_prior(_along(point, j, values))


@lru_cache(maxsize=4)
def nuisance_of(problem: Problem) -> Nuisance:
    """Shared between searches, since the priors' quantiles take longer than an iteration."""
    return Nuisance(problem)


def _along(point: Vector, j: int, values: Vector) -> Matrix:
    points = np.repeat(point[None], len(values), axis=0)
    points[:, j] = values
    return points


def _likelihoods(term: Term, points: Matrix, outputs: Vector) -> Vector:
    rows = max(1, BLOCK // len(term.observed))
    blocks = (points[first : first + rows] for first in range(0, len(points), rows))
    return np.concatenate([term.log_likelihood(block, outputs) for block in blocks])


def _argmax(curve: Curve, grid: Vector) -> float:
    """Zoom in on the best point of a sorted grid, and finish with a parabola."""
    for _ in range(30):
        densities = curve(grid)
        best = int(densities.argmax())
        left, right = max(best - 1, 0), min(best + 1, len(grid) - 1)
        (a, b, c), (fa, fb, fc) = grid[[left, best, right]].tolist(), densities[[left, best, right]].tolist()
        if not fb - min(fa, fc) > LEVEL:
            break
        grid = np.unique(np.concatenate([b + (a - b) * ZOOM, b + (c - b) * ZOOM]).clip(a, c))
    rise, fall = (b - a) * (fb - fc), (c - b) * (fb - fa)
    if not 0 < rise + fall < np.inf:
        return float(b)
    return float(b + 0.5 * ((c - b) * fall - (b - a) * rise) / (rise + fall))
