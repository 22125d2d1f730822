"""Fit a region's density to weighted points, with as much detail as they support.

Candidates are compared by their weighted log likelihood, less Akaike's penalty.
"""

from dataclasses import dataclass, replace

import numpy as np

from covey.methods.mcmc.coordinates import LOGARITHMIC, Coordinates
from covey.methods.mcmc.mixture import Region
from covey.methods.mcmc.transport import Transport, bend, linear, ordered, with_tails
from covey.methods.mcmc.weights import effective_count, log_sum, moments
from covey.problem.arrays import Indices, Matrix, Vector
from covey.problem.posterior import Problem

SOFTNESSES = (0.3, 1.0, 3.0, LOGARITHMIC)  # in sds
MOST_PARTS = 6
EM_STEPS = 6
CLOSE = 0.12  # a variance of the log weights that more parts could do little about


def fit_outline(problem: Problem, points: Matrix, weights: Vector, earlier: Region) -> Region:
    """A linear fit, in the coordinates that make the points most nearly Gaussian."""
    best = (-np.inf, earlier)
    middle = weights @ points
    for coordinates in _candidates(problem, points, weights, earlier):
        # The earlier covariance, carried into these coordinates.
        stretch = coordinates.slopes(middle) / earlier.coordinates.slopes(middle)
        free = coordinates.to_free(points)
        outline = linear(free, weights, earlier.outline.root * stretch[:, None])
        score = float(weights @ (outline.log_density(free) + coordinates.log_jacobian(points)))
        if score > best[0] + 1 / effective_count(weights):
            best = (score, Region(coordinates, outline, (outline,), np.ones(1)))
    return best[1]


def _candidates(problem: Problem, points: Matrix, weights: Vector, earlier: Region) -> list[Coordinates]:
    if not len(earlier.coordinates.bounded):
        return [earlier.coordinates]
    sd = np.sqrt(weights @ (points - weights @ points) ** 2)
    options = [Coordinates.of(problem.parameters, softness * sd) for softness in SOFTNESSES]
    scores = []
    for coordinates in options:
        free = coordinates.to_free(points)
        scores.append(
            weights @ np.log(coordinates.slopes(points))
            - 0.5 * np.log(weights @ (free - weights @ free) ** 2)
        )
    each = Coordinates.of(problem.parameters, np.take(SOFTNESSES, np.argmax(scores, axis=0)) * sd)
    return [each, options[1], options[-1]]


@dataclass(frozen=True)
class _Sample:
    free: Matrix
    weights: Vector
    lp: Vector  # of the free coordinates

    def score(self, region: Region) -> float:
        fitted = sum(part.coefficients for part in region.parts)
        return float(self.weights @ log_sum(region.log_parts(self.free))) - fitted / effective_count(
            self.weights
        )

    def mismatch(self, region: Region) -> float:
        """The variance of the log weights that the region would give."""
        ratios = self.lp - log_sum(region.log_parts(self.free))
        return float(self.weights @ (ratios - self.weights @ ratios) ** 2)


def fit_region(
    problem: Problem,
    points: Matrix,
    weights: Vector,
    lp: Vector,
    earlier: Region,
    most_parts: int = MOST_PARTS,
) -> Region:
    """`weights` sum to 1, and `lp` is the log density that they stand for."""
    if not (used := weights > 1e-4 / len(weights)).any():
        return earlier
    points, weights = points[used], weights[used] / weights[used].sum()
    size, count = points.shape[1], effective_count(weights)
    if count < size / 2 + 4:
        return earlier
    region = fit_outline(problem, points, weights, earlier)
    coordinates = region.coordinates
    sample = _Sample(coordinates.to_free(points), weights, lp[used] - coordinates.log_jacobian(points))
    # Noise parameters come first, since they set the scale of the rest.
    order, noisy = np.argsort(problem.modelled, kind="stable"), int((~problem.modelled).sum())
    options = {
        fixed: replace(region, parts=(_part(region.outline, sample.free, weights, order, fixed),))
        for fixed in ((size, noisy) if size - noisy > 1 else (size,))
    }
    fixed = max(options, key=lambda option: sample.score(options[option]))
    region = options[fixed]
    score = sample.score(region)
    while (
        len(region.parts) < min(most_parts, count / (30 + 15 * size) - 1) and sample.mismatch(region) > CLOSE
    ):
        grown = _refine(region, sample, _split(region, sample), order, fixed)
        if grown is None or not (better := sample.score(grown)) > score + 0.005:
            break
        region, score = grown, better
    return region


def _part(base: Transport, free: Matrix, weights: Vector, order: Indices, fixed: int) -> Transport:
    return with_tails(bend(ordered(base, order, fixed), free, weights), free, weights)


def _claims(region: Region, free: Matrix) -> Matrix:
    logs = region.log_parts(free)
    return np.asarray(np.exp(logs - log_sum(logs)))


def _split(region: Region, sample: _Sample) -> Matrix:
    """Claims for one more part: the worst part is cut across its least Gaussian direction."""
    claims = _claims(region, sample.free)
    ratios = sample.lp - log_sum(region.log_parts(sample.free))
    worst = (claims @ (sample.weights * (ratios - sample.weights @ ratios) ** 2)).argmax()
    weights = sample.weights * claims[worst] / (sample.weights @ claims[worst])
    axes = np.hstack([sample.free, region.parts[worst].whiten(sample.free).T])
    mean, covariance = moments(axes, weights)
    z = (axes - mean) / np.sqrt(covariance.diagonal())
    squares = z * z
    oddness = (weights @ (squares * z)) ** 2 + (weights @ (squares * squares) - 3) ** 2 / 4
    side = 0.5 + 0.5 * np.tanh(3 * z[:, oddness.argmax()])
    return np.vstack([np.delete(claims, worst, axis=0), claims[worst] * side, claims[worst] * (1 - side)])


def _refine(region: Region, sample: _Sample, claims: Matrix, order: Indices, fixed: int) -> Region | None:
    """Expectation-maximisation. None if a part is left with too few points."""
    for _ in range(EM_STEPS):
        shares, parts = claims @ sample.weights, []
        for claim, share in zip(claims, shares, strict=True):
            used = claim > 1e-3
            free, weights = sample.free[used], (sample.weights * claim)[used] / share
            if effective_count(weights) < 5 + 3 * len(order):
                return None
            weights /= weights.sum()
            parts.append(_part(linear(free, weights, region.outline.root), free, weights, order, fixed))
        region = replace(region, parts=tuple(parts), shares=shares / shares.sum())
        claims = _claims(region, sample.free)
    return region
