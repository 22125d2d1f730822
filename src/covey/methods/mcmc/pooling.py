"""Running moments of each chain, and the covariance pooled over chains."""

from collections.abc import Sequence

import numpy as np

from covey.problem.arrays import Array, Matrix, Vector, record


@record
class Moments:
    count: int
    mean: Vector
    scatter: Matrix

    @staticmethod
    def of(states: Matrix) -> "Moments":
        shifted = states - states[0]  # exactly zero for a chain that never moved
        mean = shifted.mean(axis=0)
        return Moments(len(states), states[0] + mean, (shifted - mean).T @ (shifted - mean))

    def __add__(self, other: "Moments") -> "Moments":
        """Chan, Golub and LeVeque's update."""
        count, gap = self.count + other.count, other.mean - self.mean
        scatter = self.scatter + other.scatter + np.outer(gap, gap) * (self.count * other.count / count)
        return Moments(count, self.mean + gap * (other.count / count), scatter)

    @property
    def covariance(self) -> Matrix:
        return self.scatter / max(1, self.count - 1)


def pool(moments: Sequence[Moments]) -> tuple[Array, Matrix]:
    """Each chain's covariance, and their mean, summed in chain order.

    The distance between chains is left out: it measures where they started, not the posterior.
    """
    each = np.array([chain.covariance for chain in moments])
    return each, each.mean(axis=0)


def principal(precision: Matrix) -> Matrix:
    """A root of the covariance, from a precision with a positive diagonal that may be singular."""
    scale = precision.diagonal() ** -0.5
    stiffness, axes = np.linalg.eigh(precision * scale * scale[:, None])
    return np.asarray(scale[:, None] * axes / np.sqrt(np.maximum(stiffness, 1e-14)))


def root(covariance: Matrix) -> Matrix:
    """A Cholesky factor that survives very different scales, and correlations that round to 1."""
    sd = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(sd, sd) + 1e-14 * len(sd) * np.eye(len(sd))
    return sd[:, None] * np.linalg.cholesky(correlation)
