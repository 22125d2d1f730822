"""The joint prior of parameters that depend on others: hierarchies, copulas and fields.

Each has a normal score, given its parents. A copula correlates some of those scores. So the whole is a
triangular map from independent standard normals, which is the non-centred form of a hierarchy
(Papaspiliopoulos, Roberts and Sköld 2007). Methods that give arrays like a point change only `members`.
"""

from collections.abc import Sequence

import numpy as np

from covey.problem.arrays import Array, Matrix, Vector
from covey.problem.matrices import absolute
from covey.problem.priors.conditional import STEP, Conditional
from covey.problem.priors.copula import Copula


class Ties:
    """`conditionals` come parents first. Every member of a copula is in one of them."""

    def __init__(self, size: int, conditionals: Sequence[Conditional], copulas: Sequence[Copula]) -> None:
        self.conditionals, self.copulas = tuple(conditionals), tuple(copulas)
        self.members, self.correlated, self.parents = np.zeros((3, size), bool)
        for copula in copulas:
            self.correlated[copula.members] = True
            self.parents[list(copula.parents)] = True
        for conditional in conditionals:
            self.members[conditional.members] = True
            self.parents[conditional.inputs[1:]] = True
        self._scored = [bool(self.correlated[each.members].any()) for each in conditionals]

    def from_normal(self, u: Array, points: Array) -> Array:
        """Fill in the members of `points`, whose other parameters are set."""
        z, waiting = u.copy(), list(self.copulas)
        for conditional in self.conditionals:
            for copula in [each for each in waiting if np.isin(conditional.members, each.members).any()]:
                z[..., copula.members] = copula.colour(u[..., copula.members], points)
                waiting.remove(copula)
            points[..., conditional.members] = conditional.from_score(z[..., conditional.members], points)
        return points

    def to_normal(self, points: Array, u: Array) -> Array:
        for conditional in self.conditionals:
            u[..., conditional.members] = conditional.score(points)
        for copula in self.copulas:
            u[..., copula.members] = copula.whiten(u[..., copula.members], points)[0]
        return u

    def scores(self, points: Array) -> Array:
        """Those that a copula needs; the rest are 0."""
        z = np.zeros(points.shape)
        for conditional, scored in zip(self.conditionals, self._scored, strict=True):
            if scored:
                z[..., conditional.members] = conditional.score(points)
        return np.where(self.correlated, z, 0.0)

    @staticmethod
    def _log_copula(copula: Copula, z: Array, points: Array) -> Array:
        own = z[..., copula.members]
        u, log_determinant = copula.whiten(own, points)
        return np.asarray(0.5 * (own * own - u * u).sum(axis=-1) - log_determinant)

    def log_density(self, points: Array) -> Array:
        total = np.asarray(
            sum(conditional.log_densities(points).sum(axis=-1) for conditional in self.conditionals)
        )
        if self.copulas:
            z = self.scores(points)
            total = total + sum(self._log_copula(copula, z, points) for copula in self.copulas)
        return np.asarray(total)

    def _by_scores(self, z: Array, points: Array) -> Array:
        """The derivative of the copulas' log density."""
        slopes = np.zeros(points.shape)
        for copula in self.copulas:
            own = z[..., copula.members]
            slopes[..., copula.members] = own - copula.solve(own, points)
        return slopes

    @staticmethod
    def _step(points: Array, index: int, share: float) -> Array:
        return np.asarray(share * points * (np.arange(points.shape[-1]) == index))

    def gradient(self, points: Array) -> Array:
        z = self.scores(points)
        by_scores, gradient = self._by_scores(z, points), np.zeros(points.shape)
        for conditional, scored in zip(self.conditionals, self._scored, strict=True):
            pulls = by_scores[..., conditional.members]
            for places, slopes in zip(conditional.inputs, conditional.slopes(points, scored), strict=True):
                slope = slopes[0] + np.where(pulls != 0, pulls * slopes[1], 0.0)
                if (places == places[0]).all():
                    gradient[..., places[0]] += slope.sum(axis=-1)
                else:
                    gradient[..., places] += slope
        for copula in self.copulas:
            for index in copula.parents:
                move = self._step(points, index, STEP)
                rise = self._log_copula(copula, z, points + move) - self._log_copula(copula, z, points - move)
                gradient[..., index] += rise / (2 * move[..., index])
        return gradient

    def curvature(self, point: Vector, working: bool = False) -> Matrix:
        """Minus the Hessian. The `working` one is never indefinite: it takes correlated scores as linear."""
        by_scores = self._by_scores(self.scores(point), point)
        curvature, jacobian = np.zeros((2, len(point), len(point)))
        for conditional, scored in zip(self.conditionals, self._scored, strict=True):
            members, places = conditional.members, conditional.inputs.T
            bends, tied = conditional.bends(point, scored), self.correlated[members, None, None]
            if working:
                own = absolute(
                    np.where(tied | (conditional.moves[:, None] != conditional.moves), 0.0, -bends[0])
                )
            else:
                own = -bends[0] - np.where(tied, by_scores[members, None, None] * bends[1], 0.0)
            np.add.at(curvature, (places[:, :, None], places[:, None, :]), own)
            if scored:
                np.add.at(jacobian, (members[:, None], places), conditional.slopes(point, scored)[:, 1].T)
        for copula in self.copulas:
            rows = jacobian[copula.members].T
            curvature += (copula.solve(rows, point) - (not working) * rows) @ rows.T
        for index in sorted({index for copula in self.copulas for index in copula.parents}):
            move = self._step(point, index, 10 * STEP)
            row = (self.gradient(point - move) - self.gradient(point + move)) / (2 * move[index])
            if working:
                curvature[index, index] += abs(row[index])
            else:
                curvature[index] = curvature[:, index] = row
        return curvature
