"""Separate modes, found from the draws alone.

The draws are cut in two wherever they have a deep gap along some direction, and so is each part. The
directions are the parameters, and those that invariant coordinate selection (Tyler, Critchley, Dümbgen and
Oja 2009) and two-means find among the whitened draws. Two normal modes are told apart from about 6 sds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from covey.assess.view import spaced
from covey.methods.mcmc.diagnostics import ess
from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector

DRAWS = 4000  # that are searched for a gap
FEWEST, FAINTEST = 12, 0.005  # a mode's distinct draws, and its share of all
DEPTH = 0.15  # the density in a gap, at most, over that of the bulk on either side
DRAWS_FOR_OBLIQUE = 40  # for each parameter; with fewer, some direction has a gap by chance
MOST_MODES = 16
STRAY = 6.0  # sds from a mode

Cuts = tuple[tuple[Vector, float], ...]  # the region where point @ direction > limit, for each pair


@dataclass(frozen=True)
class Mode:
    weight: float  # its share of the draws
    weight_error: float  # the Monte Carlo standard error of that
    mean: Vector
    sd: Vector
    low: Vector  # the 5% quantiles
    high: Vector  # the 95% quantiles
    correlation: Matrix
    cuts: Cuts


def _inside(cuts: Cuts, points: Matrix) -> Mask:
    inside = np.ones(len(points), bool)
    for direction, limit in cuts:
        inside &= points @ direction > limit
    return inside


def assign(regions: Sequence[Cuts], points: Matrix) -> Indices:
    """Each draw's mode. A cut may clip the tail of a third mode, and such strays are given back to it."""
    inside = np.array([_inside(cuts, points) for cuts in regions])
    labels, distances = inside.argmax(axis=0), np.full(inside.shape, np.inf)
    for index in np.flatnonzero(inside.sum(axis=1) > 2):
        low, middle, high = np.quantile(points[inside[index]], [0.16, 0.5, 0.84], axis=0)
        distances[index] = (abs(points - middle) / np.where(high > low, (high - low) / 2, np.inf)).max(axis=1)
    own = distances[labels, np.arange(len(points))]
    stray = np.isfinite(own) & (own > STRAY) & (distances.min(axis=0) < STRAY)
    return np.where(stray, distances.argmin(axis=0), labels)


def bulk_density(ordered: Vector) -> float:
    """Values in a unit of length, within the shortest interval that holds half of them."""
    half = len(ordered) // 2
    return float(half / (ordered[half:] - ordered[:-half]).min())


def _gaps(values: Vector, fewest: int) -> Iterator[tuple[int, float, float]]:
    """Deep ones: how many spacings each spans, an upper limit on its relative density, and where to cut."""
    x, close = np.unique(values), fewest // 2
    if len(x) < 2 * fewest:
        return
    crowding = 1 / (x[close:] - x[:-close])
    left, right = np.maximum.accumulate(crowding), np.maximum.accumulate(crowding[::-1])[::-1]
    for count in (1, 4, 16, 64):
        starts = np.arange(fewest - 1, len(x) - fewest - count + 1)
        lengths = x[starts + count] - x[starts]
        promise = lengths * np.minimum(left[starts - close], right[starts + count])
        for start in starts[np.argsort(-promise)[:3]]:
            within = x[start : start + count + 1]
            density = (count + 3 * sqrt(count) + 6) / np.ptp(within)  # allowing for Poisson scatter
            depth = density / min(bulk_density(x[: start + 1]), bulk_density(x[start + count :]))
            if depth < DEPTH:
                widest = np.diff(within).argmax()
                yield count, depth, within[widest : widest + 2].mean()


def _oblique(points: Matrix) -> Iterator[Vector]:
    centred, sd = points - points.mean(axis=0), points.std(axis=0)
    sd[sd == 0] = 1.0
    variances, axes = np.linalg.eigh(np.cov((centred / sd).T))
    kept = variances > 1e-12 * variances[-1]
    whitener = axes[:, kept] / np.sqrt(variances[kept]) / sd[:, None]
    z = centred @ whitener
    radii = np.vecdot(z, z)
    by_kurtosis = np.linalg.eigh((z.T * radii) @ z)[1].T
    for direction in (*by_kurtosis[:3], *by_kurtosis[3:][-3:], radii @ z):
        for _ in range(12):
            along = z @ direction
            side = along > np.mean(np.quantile(along, [FAINTEST, 1 - FAINTEST]))
            if 0 < side.sum() < len(z):
                direction = z[side].mean(axis=0) - z[~side].mean(axis=0)
        yield whitener @ direction


def _cut(points: Matrix, fewest: int) -> tuple[Vector, float] | None:
    count, size = points.shape
    if count < 2 * fewest:
        return None
    directions = list(np.eye(size))
    if size > 1 and count >= DRAWS_FOR_OBLIQUE * size:
        directions += _oblique(points)
    projections = enumerate(np.array(directions) @ points.T)
    gaps = [(*gap, index) for index, values in projections for gap in _gaps(values, fewest)]
    if not gaps:
        return None
    *_, limit, index = min(gaps)  # the emptiest, which is least likely to clip a third mode
    return directions[index], limit


def _mode(draws: Array, inside: Mask, cuts: Cuts) -> Mode:
    own, weight = draws[inside], float(inside.mean())
    low, high = np.quantile(own, [0.05, 0.95], axis=0)
    error = np.sqrt(weight * (1 - weight) / ess(inside.astype(float)))
    correlation = np.atleast_2d(np.corrcoef(own[spaced(len(own), 10 * DRAWS)].T))
    return Mode(weight, float(error), own.mean(axis=0), own.std(axis=0, ddof=1), low, high, correlation, cuts)


def find_modes(chains: Array) -> list[Mode]:
    """From (parameter, chain, draw), the heaviest first. Empty if the draws lie together."""
    draws = np.moveaxis(chains, 0, -1)
    points = np.unique(draws[np.divmod(spaced(chains[0].size, DRAWS), chains.shape[2])], axis=0)
    fewest = max(FEWEST, round(FAINTEST * len(points)))
    waiting: list[Cuts] = [()]
    regions: list[Cuts] = []
    with np.errstate(all="ignore"):
        while waiting:
            cuts = waiting.pop(0)
            room = len(regions) + len(waiting) + 2 <= MOST_MODES
            if cut := room and _cut(points[_inside(cuts, points)], fewest):
                waiting += [(*cuts, cut), (*cuts, (-cut[0], -cut[1]))]
            else:
                regions.append(cuts)
        if len(regions) == 1:
            return []
        labels = assign(regions, draws.reshape(-1, len(chains))).reshape(draws.shape[:2])
        modes = [_mode(draws, labels == index, cuts) for index, cuts in enumerate(regions)]
    return sorted(modes, key=lambda mode: -mode.weight)
