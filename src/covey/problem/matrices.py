"""Symmetric matrices whose rows may be in very different units."""

import numpy as np

from covey.problem.arrays import Array, Matrix


def definite(matrix: Matrix) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix)).all())
    except np.linalg.LinAlgError:
        return False


def absolute(matrices: Array) -> Array:
    """With every eigenvalue made positive, in the units that make the diagonal 1. Takes a stack too."""
    used = np.flatnonzero((matrices != 0).any(axis=tuple(range(matrices.ndim - 1))))
    if not (len(used) and np.isfinite(matrices).all()):
        return matrices
    square = (..., used[:, None], used)
    block = matrices[square]
    sd = np.sqrt(abs(np.diagonal(block, axis1=-2, axis2=-1)))
    sd = np.where(sd > 0, sd, 1.0)
    outer = sd[..., None] * sd[..., None, :]
    values, vectors = np.linalg.eigh(block / outer)
    mended = np.zeros_like(matrices)
    mended[square] = (vectors * abs(values)[..., None, :]) @ vectors.mT * outer
    return mended
