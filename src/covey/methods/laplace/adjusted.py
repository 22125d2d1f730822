"""A prior that is changed for the search, where the posterior's own mode is hard to find or says little.

- A constraint gets a logarithmic barrier, which is lowered as the search goes on (Fiacco and McCormick 1968).
- A field's density is taken on the scale of its normal scores. In the user's units a lognormal field's mode
  lies below its median by the sum of a whole row of its covariance, which can be many sds.
- The spreads of a hierarchy are held, as the joint density grows without end where they fall to zero.
"""

from copy import copy
from math import inf

import numpy as np

from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector
from covey.problem.parameters import Parameters
from covey.problem.priors.conditional import LOCATIONS, STEP

MANY = 10  # correlated parameters, beyond which they are treated as a field is
HOLD = 1e-3  # the sd of the stand-in prior of a held spread, as a share of it


def spreads_of(parameters: Parameters) -> Indices:
    """The parameters that set the spread or the shape of others' priors, and that could collapse them."""
    found: set[int] = set()
    for block in parameters.blocks:
        shapes = (parents for key, parents in block.links.items() if key not in LOCATIONS)
        found.update(index for parents in shapes for index in parents.tolist())
        found.update(block.field.length.parameters if block.field else ())
    return np.array(sorted(found), np.intp)


def rescaled(parameters: Parameters) -> Mask:
    """The elements of fields whose priors are not normal."""
    chosen = np.zeros(parameters.size, bool)
    for copula in parameters.ties.copulas if parameters.ties else ():
        chosen[copula.members] = len(copula.members) > MANY
    for block in parameters.blocks:
        chosen[parameters.spans[block.name]] |= bool(block.field)
    stated = [prior for block in parameters.blocks for prior in block.stated or block.priors]
    chosen &= [prior.family != "normal" for prior in stated]
    return chosen


def needs_adjusting(parameters: Parameters) -> bool:
    return bool(parameters.conditions or len(spreads_of(parameters)) or rescaled(parameters).any())


class Adjusted(Parameters):
    """`held` are the indices of spreads, which stay at their values in `start`."""

    def __init__(self, plain: Parameters, start: Vector, held: Indices, barrier: float) -> None:
        vars(self).update(vars(copy(plain)))
        self._plain, self.start, self._held, self.barrier = plain, start, held, barrier
        self.rescaled = rescaled(plain)
        self.stiff = True  # whether the barrier's curvature counts: it shapes steps, but no covariance

    def _at_held(self, points: Array) -> Array:
        points = points.copy()
        points[..., self._held] = self.start[self._held]
        return points

    def _log_slopes(self, points: Array) -> Array:
        """Of each rescaled element, by its score; for a hierarchy's, by its marginal scale."""
        plain, logs = self._plain, np.zeros(points.shape)
        for conditional in plain.ties.conditionals if plain.ties else ():
            members = conditional.members
            if self.rescaled[members].any():
                if conditional.links:
                    logs[..., members] = np.log(plain.slope_marginal(points)[..., members])
                else:
                    prior, x = conditional.given([]), points[..., members]
                    logs[..., members] = -0.5 * prior.score(x) ** 2 - prior.log_density(x)
        return np.where(self.rescaled, logs, 0.0)

    def _scale_derivatives(self, point: Vector) -> tuple[Vector, Vector]:
        if not self.rescaled.any():
            return 0 * point, 0 * point
        reach = np.minimum(self.typical, np.minimum(point - self.lower, self.upper - point))
        steps = np.where(self.rescaled, (point + STEP * reach) - point, 1.0)
        low, middle, high = self._log_slopes(point + np.outer([-1, 0, 1], steps * self.rescaled))
        return (high - low) / (2 * steps), (high - 2 * middle + low) / steps**2

    def margins(self, points: Array) -> Array:
        return (
            np.concatenate(self.conditions.margins(points), axis=-1) if self.conditions else points[..., :0]
        )

    def normals(self, point: Vector) -> Matrix:
        """(parameter, comparison): the derivatives of the margins' logarithms."""
        margins, named = self.margins(point), self.constrained
        normals = np.zeros((self.size, len(margins)))
        steps = 1e-6 * np.maximum(abs(point), 1e-3 * self.typical)[named, None]
        moves = steps * np.eye(self.size)[named]
        normals[named] = (self.margins(point + moves) - self.margins(point - moves)) / (2 * steps * margins)
        return np.nan_to_num(normals)

    def log_prior(self, points: Array) -> Array:
        held, values = self._at_held(points), self.start[self._held]
        with np.errstate(all="ignore"):
            total = self._plain.log_prior(held) + self._log_slopes(held).sum(axis=-1)
            total += self.barrier * np.log(self.margins(held)).sum(axis=-1)
            total -= 0.5 * (((points[..., self._held] / values - 1) / HOLD) ** 2).sum(axis=-1)
        return np.where(np.isfinite(total), total, -inf)

    def log_prior_at(self, point: Vector) -> float:
        return float(self.log_prior(point))

    def alone(self, index: int) -> bool:
        return self._plain.alone(index)

    def prior_gradient(self, points: Array) -> Array:
        """Of one point."""
        held, values = self._at_held(points), self.start[self._held]
        gradient = self._plain.prior_gradient(held) + self._scale_derivatives(held)[0]
        gradient += self.barrier * self.normals(held).sum(axis=1)
        gradient[self._held] = (values - points[self._held]) / (HOLD * values) ** 2
        return gradient

    def prior_curvature(self, point: Vector, working: bool = False) -> Matrix:
        held = self._at_held(point)
        curvature, normals = self._plain.prior_curvature(held, working), self.normals(held)
        if not working:
            curvature -= np.diag(self._scale_derivatives(held)[1])
        if self.stiff:
            curvature += self.barrier * normals @ normals.T
        curvature[self._held] = curvature[:, self._held] = 0
        curvature[self._held, self._held] = (HOLD * self.start[self._held]) ** -2
        return curvature
