"""Unbounded coordinates for particles. Moves alternate between them (Yu and Meng 2011).

The normal scale suits what the data leave to the prior, such as plateaus and the neck of a funnel. The
marginal scale suits what they measure.
"""

from typing import Protocol

import numpy as np
from scipy.special import expit

from covey.methods.population.weights import possible
from covey.problem.arrays import Array, Matrix
from covey.problem.parameters import Parameters
from covey.problem.priors.scales import softplus

WALL = 0.15  # prior sds from a bound, within which the marginal scale turns logarithmic


class Scale(Protocol):
    def place(self, points: Array) -> Array:
        """The coordinates of points."""

    def locate(self, z: Array) -> tuple[Array, Array]:
        """The points at these coordinates, and the prior's log density on this scale."""


class NormalScale:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters

    def place(self, points: Array) -> Array:
        return self._parameters.to_normal(points)

    def locate(self, z: Array) -> tuple[Array, Array]:
        points = self._parameters.from_normal(z)
        return points, self._parameters.log_prior_normal(z, points)


class MarginalScale:
    """The prior's marginal scale, with each bound sent to infinity by a softplus."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        lower, upper = (parameters.to_marginal(bound) for bound in (parameters.lower, parameters.upper))
        self._walled = np.flatnonzero(np.isfinite(lower) | np.isfinite(upper))
        self._lower, self._upper = lower[self._walled], upper[self._walled]
        self._constant = float(np.log(-np.expm1((self._lower - self._upper) / WALL)).sum())

    def place(self, points: Array) -> Array:
        z = self._parameters.to_marginal(points)
        v = z[..., self._walled]
        inside = np.maximum((v - self._lower) / WALL, 1e-15), np.maximum((self._upper - v) / WALL, 1e-15)
        z[..., self._walled] += WALL * np.log(np.expm1(-inside[0]) / np.expm1(-inside[1]))
        return z

    def _depths(self, z: Array) -> tuple[Array, Array]:
        near = z[..., self._walled]
        return (self._lower - near) / WALL, (near - self._upper) / WALL

    def _bounded(self, z: Array) -> tuple[Array, Array]:
        """The marginal values, and the log of the walls' slopes."""
        below, above = map(softplus, self._depths(z))
        v = z.copy("K")
        v[..., self._walled] += WALL * (below - above)
        return v, -below - above

    def points(self, z: Array) -> Array:
        return self._parameters.from_marginal(self._bounded(z)[0])

    def locate(self, z: Array) -> tuple[Array, Array]:
        parameters, (v, log_slopes) = self._parameters, self._bounded(z)
        points = parameters.from_marginal(v)
        log_prior = parameters.log_prior(points) + np.log(parameters.slope_marginal(points)).sum(axis=-1)
        inside = ((points > parameters.lower) & (points < parameters.upper)).all(axis=-1)
        return points, possible(
            np.where(inside, log_prior + log_slopes.sum(axis=-1) + self._constant, -np.inf)
        )

    def gradient(self, z: Matrix, points: Matrix, by_marginal: Matrix) -> Matrix:
        """Of the log prior plus a function, given that function's gradient by the marginal values."""
        parameters, step, (v, log_slopes) = self._parameters, 1e-6, self._bounded(z)
        slopes = parameters.slope_marginal(points)
        bending = (parameters.slope_marginal(parameters.from_marginal(v + step)) / slopes - 1) / step
        gradient = by_marginal + parameters.prior_gradient(points) * slopes + bending
        below, above = map(expit, self._depths(z))
        walls = np.exp(log_slopes) * -np.expm1((self._lower - self._upper) / WALL)
        gradient[:, self._walled] = gradient[:, self._walled] * walls + (below - above) / WALL
        return np.asarray(gradient)
