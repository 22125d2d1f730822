"""From a precision to a covariance, giving no variance along a direction lost in the precision's error."""

from dataclasses import dataclass

import numpy as np

from covey.problem.arrays import Mask, Matrix, Vector

ROUNDING = 1e-14  # of a precision, relative to its diagonal
CLEAR = 10.0  # how many times its own error a curvature must be, to count as measured


@dataclass(frozen=True, eq=False)
class Inverse:
    covariance: Matrix  # NaN for each parameter that takes part in a flat or a rising direction
    flat: Mask  # the parameters in directions with no measurable curvature
    rising: Mask  # those in directions along which the log posterior curves upward
    lost: Matrix  # both kinds of direction, in columns
    margin: float  # the least curvature, as a multiple of its error


def invert(basis: Matrix, precision: Matrix) -> Inverse:
    """`precision` is along the columns of `basis`, which are scaled so that its error is about 1.

    A parameter that no lost direction moves has the same variance under every generalised inverse.
    """
    curvatures, vectors = np.linalg.eigh(precision)
    directions, clear = basis @ vectors, curvatures > CLEAR
    covariance = (directions[:, clear] / curvatures[clear]) @ directions[:, clear].T
    covariance = (covariance + covariance.T) / 2
    shares = directions**2 / np.maximum(abs(curvatures), CLEAR)
    flat, rising = (
        shares[:, which].sum(axis=1) > least * covariance.diagonal()
        for which, least in ((abs(curvatures) <= CLEAR, 0.1), (curvatures < -CLEAR, 0.01))
    )
    margin = float(curvatures.min(initial=np.inf))
    return Inverse(blank(covariance, flat | rising), flat, rising, directions[:, ~clear], margin)


def invert_differenced(precision: Matrix, errors: Vector) -> Inverse:
    """For a Gauss-Newton precision, whose Jacobian's columns have these errors."""
    variances = errors**2 + ROUNDING * abs(precision.diagonal())
    scale = np.where(variances > 0, variances, 1.0) ** -0.5
    return invert(np.diag(scale), precision * scale * scale[:, None])


def blank(covariance: Matrix, unknown: Mask) -> Matrix:
    return np.where(unknown | unknown[:, None], np.nan, covariance)
