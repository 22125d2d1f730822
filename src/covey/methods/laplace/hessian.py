"""The finite-difference Hessian of the log posterior.

All of it is known from the Jacobian except the model's own curvature, weighted by the residuals. Only
that part is differenced, so priors and noise cost no runs and add no error. The steps go along axes
that the Gauss-Newton covariance makes independent, so strong correlations do not magnify errors either.
"""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt

import numpy as np

from covey.methods.laplace.curvature import observed_precision, working_precision
from covey.methods.laplace.differences import MULTIPLES
from covey.methods.laplace.evaluated import EvaluatedPoint, batches, norm
from covey.methods.laplace.inversion import Inverse, blank, invert
from covey.methods.laplace.search import SearchResult
from covey.problem.arrays import Indices, Matrix, Vector

SHORTEST_STEP = 0.01  # posterior sds
ONE_SIDED = 0.03  # up to this step, third derivatives are small enough for one run to a pair of axes
NOISE_SHARE = 0.003  # of the Hessian, that the model's noise is allowed to be
LEAST_ERROR = 1e-3  # of the Hessian, as a share of the Gauss-Newton curvature

Surface = Callable[[Matrix], Vector]


def inverse_hessian(outcome: SearchResult) -> Inverse | None:
    """None if runs fail all around the mode. What is flat to Gauss-Newton stays flat."""
    optimiser, iterate, linear = outcome.optimiser, outcome.iterate, outcome.inverse
    axes = _axes(working_precision(iterate, optimiser.jacobian), _free(outcome))
    if not axes.size:
        return linear
    # With the residuals that the last short step would leave: in a curved valley the rest is magnified.
    move = optimiser.full.move * (optimiser.full.length < 1)
    top = EvaluatedPoint(
        iterate.problem, optimiser.quadratic.arrive(move), iterate.outputs + optimiser.jacobian @ move
    )
    jitter = max(optimiser.jitter(), optimiser.differences.miss * _rms_pull(top))
    step = max(SHORTEST_STEP, sqrt(4 * jitter / NOISE_SHARE))
    steps = np.minimum(step, _room(outcome, axes))
    for shrink in (1.0, 0.6):
        bends = _bends(_surface(outcome, top), iterate, axes * steps * shrink, 1 + (step > ONE_SIDED))
        if bends is not None:
            break
    else:
        return None
    steps *= shrink
    hessian = axes.T @ (
        observed_precision(iterate, optimiser.jacobian) + outcome.pressure
    ) @ axes + bends / np.outer(steps, steps)
    scale = np.maximum(sqrt(6) * jitter / steps**2, LEAST_ERROR) ** -0.5
    inverse = invert(axes * scale, hessian * np.outer(scale, scale))
    flat = inverse.flat | linear.flat
    margin = min(4 * inverse.margin**2, linear.margin)  # that of a Jacobian which would err as much
    return replace(inverse, covariance=blank(inverse.covariance, flat), flat=flat, margin=margin)


def _free(outcome: SearchResult) -> Indices:
    """The parameters, modelled ones first, less one held still for each flat direction."""
    iterate, linear = outcome.iterate, outcome.inverse
    free = np.ones(len(iterate.point), bool)
    curvature = outcome.optimiser.precision.diagonal()
    if linear.flat.any():
        lost = linear.lost * np.sqrt(np.where(curvature > 0, curvature, 1.0))[:, None]
        for _ in range(lost.shape[1]):  # Gaussian elimination with full pivoting
            row, column = np.unravel_index(abs(lost).argmax(), lost.shape)
            lost = lost - np.outer(lost[:, column], lost[row] / lost[row, column])
            free[row] = False
    modelled = iterate.problem.modelled
    return np.concatenate([np.flatnonzero(free & modelled), np.flatnonzero(free & ~modelled)])


def _axes(precision: Matrix, free: Indices) -> Matrix:
    """Columns one sd long. They are triangular, so those of the last parameters move no earlier one."""
    backward = free[::-1]
    block = precision[np.ix_(backward, backward)]
    block = block + np.diag(np.where(block.diagonal() > 0, 1e-13 * block.diagonal(), 1.0))
    axes = np.zeros((len(precision), len(free)))
    axes[backward] = np.triu(np.linalg.inv(np.linalg.cholesky(block)).T)
    return axes[:, ::-1]


def _room(outcome: SearchResult, axes: Matrix) -> Vector:
    """The longest step along each axis over which the model is nearly quadratic, and that fits the bounds."""
    iterate, differences = outcome.iterate, outcome.optimiser.differences
    parameters, spans = iterate.problem.parameters, iterate.sizes.copy()
    spans[differences.columns] = differences.spans(iterate)
    limits = np.minimum(0.2 * spans, (parameters.upper - parameters.lower) / 10)
    room: Vector = (limits[:, None] / abs(axes)).min(axis=0)
    return room


def _pulls(iterate: EvaluatedPoint) -> list[Vector]:
    return [term.pull(iterate.point, iterate.outputs[term.span]) for term in iterate.problem.terms]


def _rms_pull(iterate: EvaluatedPoint) -> float:
    """In sds of the observations."""
    return norm(iterate.gradients[0] / iterate.weights) / sqrt(len(iterate.outputs))


def _surface(outcome: SearchResult, top: EvaluatedPoint) -> Surface:
    """The differences, summed with the fixed weights they have in the gradient. NaN where a run fails."""
    iterate, problem, evaluate, pulls = outcome.iterate, top.problem, outcome.optimiser.evaluate, _pulls(top)

    def weighted(point: Vector, outputs: Vector) -> float:
        pairs = zip(problem.terms, pulls, strict=True)
        return sum(float(term.differences(point, outputs[term.span]) @ pull) for term, pull in pairs)

    def surface(points: Matrix) -> Vector:
        sums = np.empty(len(points))
        # Points that differ only in noise parameters share a run, and those at the mode need none.
        moves = (points - iterate.point)[:, problem.modelled]
        _, firsts, kinds = np.unique(moves, axis=0, return_index=True, return_inverse=True)
        still = np.asarray(~moves.any(axis=1))
        sums[still] = [weighted(point, iterate.outputs) for point in points[still]]
        for batch in batches(problem, firsts[~still[firsts]]):
            for first, outputs in zip(batch, evaluate(points[batch]).outputs, strict=True):
                members = np.flatnonzero(kinds == kinds[first])
                sums[members] = [weighted(point, outputs) for point in points[members]]
        return sums

    return surface


def _bends(surface: Surface, iterate: EvaluatedPoint, axes: Matrix, per_pair: int) -> Matrix | None:
    """Second derivatives along the columns of `axes`, in one batch unless runs fail.

    Each axis needs two points, and the diagonal between two axes needs one. Beside a bound the whole
    stencil moves inward.
    """
    parameters, count = iterate.problem.parameters, axes.shape[1]
    reach = 2.01 * abs(axes).max(axis=1)
    centre = np.clip(iterate.point, parameters.lower + reach, parameters.upper - reach)
    first, second = np.triu_indices(count, 1)
    lines = np.vstack([axes.T, axes.T[first] + axes.T[second]])
    wanted = np.where(np.arange(len(lines)) < count, 2, per_pair)
    offsets, sums = np.full((2, len(lines), 2), np.nan)
    have, tried, base = np.zeros_like(wanted), np.zeros_like(wanted), np.nan
    multiples = [multiple for multiple in MULTIPLES if 0.1 < abs(multiple) <= 1] + [0.7, -0.7]
    while (have < wanted).any():
        asked = [
            (i, turn) for i in range(len(lines)) for turn in range(tried[i], tried[i] + wanted[i] - have[i])
        ]
        if max(turn for _, turn in asked) >= len(multiples):
            return None
        base, *values = surface(
            np.array([centre, *(centre + multiples[turn] * lines[i] for i, turn in asked)])
        )
        if not np.isfinite(base):
            return None
        for (i, turn), value in zip(asked, values, strict=True):
            tried[i] += 1
            if np.isfinite(value):
                offsets[i, have[i]], sums[i, have[i]] = multiples[turn], value - base
                have[i] += 1
    (a, b), (chord_a, chord_b) = offsets.T, (sums / offsets).T
    along = 2 * (chord_b - chord_a) / (b - a)
    if per_pair == 1:
        slopes = (chord_a - along * a / 2)[:count]
        along[count:] = 2 * (chord_a[count:] - slopes[first] - slopes[second]) / a[count:]
    bends = np.diag(along[:count])
    bends[first, second] = bends[second, first] = (along[count:] - along[first] - along[second]) / 2
    return bends
