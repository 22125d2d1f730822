"""Tests that residuals, (draw, observation), are independent standard normals. Each gives a p-value."""

from math import sqrt

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Matrix, Vector

QUIET = 0.85  # an rms residual below which the noise level may be too large
PATTERN_CREDIT = 20.0
FEWEST_SPARE, FEWEST_FOR_SERIAL = 4, 8  # rows, beyond those that the parameters can fit
SHARED = 10.0  # how far what all draws' residuals share must outweigh how they differ, in squares
NEGLIGIBLE = 0.01  # noise sds
BINS = 64


def _excess(part: Vector, size: int, total: Vector, count: int, credit: float = 1.0) -> Vector:
    """The p-value of the squares in `size` of `count` directions, beside those in the others.

    A wrong noise level is thus not taken for something else. Where it is too large, the draws' own spread
    would stand out, so there the squares must also be large beside the stated noise. Elsewhere, being so
    may lower the p-value, by a factor of up to `credit`.
    """
    if count <= size:
        return np.ones_like(part)
    p = sp.betainc((count - size) / 2, size / 2, np.clip(1 - part / total, 0, 1))
    stated = sp.chdtrc(size, part)
    return np.asarray(
        np.clip(stated, p / credit, p) if np.median(total) > QUIET**2 * count else np.fmax(p, stated)
    )


def squares(values: Matrix) -> Vector:
    return np.asarray(np.vecdot(values, values))


def pattern(residuals: Matrix) -> float:
    """Of ordered residuals: Neyman's smooth tests on the first few cosines, and the lag-one correlation."""
    count, total = residuals.shape[1], squares(residuals)
    bins = min(BINS, count)
    edges = np.arange(bins + 1) * count // bins
    weight = np.sqrt(np.diff(edges))
    waves = np.cos(np.pi * np.outer((edges[:-1] + edges[1:]) / (2 * count), np.arange(max(1, bins // 2))))
    basis = np.linalg.qr(waves * weight[:, None])[0]
    power = np.cumsum((np.add.reduceat(residuals, edges[:-1], axis=1) / weight @ basis) ** 2, axis=1)
    sizes = [size for size in (1, 3, 6, 12, 32) if size <= power.shape[1]]
    found = [_excess(power[:, size - 1], size, total, count, PATTERN_CREDIT) for size in sizes]
    # The lag-one correlation is distributed much as Pearson's would be with three more rows.
    lagged = np.maximum(np.vecdot(residuals[:, 1:], residuals[:, :-1]), 0)
    found.append(_excess(lagged**2 / total, 1, total, count + 3, PATTERN_CREDIT) / 2)
    return float(np.median(found, axis=1).min() * len(found))


def outlier(residuals: Matrix, normal: bool) -> float:
    """The largest, beside the rest. Heavy-tailed noise is asked too, as it was chosen to allow for some."""
    count, largest = residuals.shape[1], abs(residuals).max(axis=1) ** 2
    p = _excess(largest, 1, squares(residuals), count)
    return float(np.median(p if normal else np.fmax(p, sp.chdtrc(1, largest))) * count)


def movable(points: Matrix, misfits: Matrix) -> Matrix:
    """Orthonormal rows that span the ways in which the parameters can move the residuals."""
    if len(misfits) < 2:
        return misfits[:0]
    moves, steps = misfits - misfits.mean(axis=0), points - points.mean(axis=0)
    sizes, scores = np.linalg.eigh(moves @ moves.T)
    kept = sizes > max(1e-6 * sizes[-1], 1e-20 * squares(misfits).max())
    # The faint ways count only if they are linear in the parameters, and so not mere curvature.
    linear = np.zeros_like(kept)
    if len(points) > 2 * points.shape[1]:
        linear = squares(scores.T @ np.linalg.qr(steps)[0]) > 0.9
    chosen = np.flatnonzero(kept & (linear | (sizes > 1e-2 * sizes[-1])))[::-1][: points.shape[1]]
    return np.asarray((scores[:, chosen] / np.sqrt(sizes[chosen])).T @ moves)


def pull(pulls: Matrix, residuals: Matrix, alone: bool) -> float:
    """With too few rows to show their own scatter, an experiment's stated noise is taken at its word."""
    size, count = pulls.shape[1], residuals.shape[1]
    if count - size < FEWEST_SPARE and not alone:
        return float(np.median(sp.chdtrc(size, squares(pulls))))
    return float(np.median(_excess(squares(pulls), size, squares(residuals), count)))


def serial(residuals: Matrix, directions: Matrix) -> float:
    """Durbin and Watson's test of ordered residuals, less what the parameters can move.

    It takes no notice of the stated noise, so it finds a pattern that an inflated level would hide.
    NaN if it cannot be made: with few rows, or if what is left may be only the model's curvature.
    """
    left = residuals - residuals @ directions.T @ directions
    common, free = left.mean(axis=0), left.shape[1] - len(directions)
    total = common @ common
    if free < FEWEST_FOR_SERIAL or total <= max(SHARED * squares(left - common).mean(), NEGLIGIBLE**2 * free):
        return np.nan
    expected = -np.vecdot(directions[:, 1:], directions[:, :-1]).sum() / free
    correlation = np.clip(common[1:] @ common[:-1] / total, -0.999, 0.999)
    return float(sp.ndtr((np.arctanh(expected) - np.arctanh(correlation)) * sqrt(free)))
