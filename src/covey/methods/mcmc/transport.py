"""A Student-t pushed through a triangular map: a density that can follow a curved ridge or a funnel.

In whitened coordinates z, each z[j] has a mean that is quadratic, and a log scale that is linear, in
the coordinates before it (a Knothe-Rosenblatt map; Parno and Marzouk 2018). Both come from weighted
regressions, and coefficients that do not stand clear of their noise are dropped, so a Gaussian sample
gives a linear map.
"""

from dataclasses import replace
from functools import cached_property
from math import lgamma, log, pi

import numpy as np

from covey.methods.mcmc.weights import effective_count, moments
from covey.problem.arrays import Indices, Matrix, Vector, record

BEND, REACH = 30.0, 5.0  # sds beyond which the map stops bending, and stops changing its scale
WIDE_DF, WIDE_SCALE = 4.0, 1.4
MOST_CURVED = 24  # leading coordinates whose products are used
POINTS_PER_FEATURE = 6
SIGNIFICANCE = 5.0  # the squared t statistic below which a coefficient is dropped


def _places(size: int, curved: int) -> Indices:
    """Where each z[j] stands among the features 1, z0, z0 z0, z1, z1 z0, z1 z1, ...; then their count."""
    widths = 1 + np.where(np.arange(size) < curved, np.arange(size) + 1, 0)
    return np.append(1, 1 + np.cumsum(widths))


def _features(z: Matrix, curved: int) -> Matrix:
    """(feature, point), from (coordinate, point)."""
    places, held = _places(len(z), curved), z[:curved].clip(-BEND, BEND)
    features = np.empty((places[-1], z.shape[1]))
    features[0], features[places[:-1]] = 1, z
    for j in range(curved):
        np.multiply(held[: j + 1], held[j], out=features[places[j] + 1 : places[j + 1]])
    return features


@record
class Transport:
    """A density of free coordinates, mean + root @ z."""

    mean: Vector
    root: Matrix
    df: float
    curved: int = 0
    shifts: Matrix | None = None  # (coordinate, feature): the conditional means
    spreads: Matrix | None = None  # (coordinate, 1 + coordinate): the conditional log scales

    @cached_property
    def inverse(self) -> Matrix:
        scale = np.linalg.norm(self.root, axis=1)
        return np.asarray(np.linalg.inv(self.root / scale[:, None]) / scale)

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])

    @property
    def coefficients(self) -> int:
        """How many numbers were fitted."""
        size = len(self.mean)
        fitted = [np.count_nonzero(part) for part in (self.spreads, self.shifts) if part is not None]
        return size * (size + 3) // 2 + int(sum(fitted)) // 2

    def whiten(self, free: Matrix) -> Matrix:
        """(coordinate, point)"""
        return self.inverse @ (free - self.mean).T

    def radii(self, free: Matrix) -> tuple[Vector, Vector | float]:
        """Squared lengths under the base distribution, and the log of the map's stretch."""
        z = self.whiten(free)
        if self.shifts is None or self.spreads is None:
            return np.einsum("ij,ij->j", z, z), self.log_volume
        scales = self.spreads[:, :1] + self.spreads[:, 1:] @ z.clip(-REACH, REACH)
        base = (z - self.shifts @ _features(z, self.curved)) * np.exp(-scales)
        return np.einsum("ij,ij->j", base, base), self.log_volume + scales.sum(axis=0)

    def log_density(self, free: Matrix) -> Vector:
        squares, stretch = self.radii(free)
        return student_density(squares, len(self.mean), self.df) - stretch

    def log_densities(self, free: Matrix) -> Matrix:
        """(2, point): its own, and that of its wide version, whose tails follow the same bends."""
        (squares, stretch), size = self.radii(free), len(self.mean)
        wide = student_density(squares / WIDE_SCALE**2, size, WIDE_DF) - size * log(WIDE_SCALE)
        return np.array([student_density(squares, size, self.df), wide]) - stretch

    def sample(self, rng: np.random.Generator, count: int, wide: bool = False) -> Matrix:
        df, scale = (WIDE_DF, WIDE_SCALE) if wide else (self.df, 1.0)
        z = rng.standard_normal((len(self.mean), count)) * (scale * np.sqrt(df / rng.chisquare(df, count)))
        if self.shifts is not None and self.spreads is not None:
            places = _places(len(z), self.curved)
            features, held, bent = np.ones((places[-1], count)), np.ones((len(z) + 1, count)), z.copy()
            for j, place in enumerate(places[:-1]):
                z[j] *= np.exp(self.spreads[j, : j + 1] @ held[: j + 1])
                z[j] += self.shifts[j, :place] @ features[:place]
                features[place], held[j + 1] = z[j], np.minimum(np.maximum(z[j], -REACH), REACH)
                if j < self.curved:
                    bent[j] = np.minimum(np.maximum(z[j], -BEND), BEND)
                    np.multiply(bent[: j + 1], bent[j], out=features[place + 1 : places[j + 1]])
        return self.mean + z.T @ self.root.T


def student_density(squares: Vector, size: int, df: float) -> Vector:
    """The log density of a standard multivariate t, at these squared lengths."""
    constant = lgamma((df + size) / 2) - lgamma(df / 2) - size / 2 * log(df * pi)
    return constant - (df + size) / 2 * np.log1p(squares / df)


def lightest_df(size: int) -> float:
    """Tails this heavy cost a Gaussian posterior about 5% in efficiency."""
    return 10.0 + 2.5 * size


def linear(free: Matrix, weights: Vector, earlier: Matrix) -> Transport:
    """Match the moments, leaning on an earlier covariance root as far as noise explains the change.

    That is the shrinkage of Ledoit and Wolf (2004). It also keeps a few points from flattening the fit.
    """
    size = free.shape[1]
    before = Transport(weights @ free, earlier, 0.0)
    _, covariance = moments(before.whiten(free).T, weights)
    variances, axes = np.linalg.eigh(covariance)
    change = float(np.sum(np.log(np.maximum(variances, 1e-2)) ** 2))
    count = effective_count(weights)
    trust = min(1.0, size * (size + 1) / count / max(change, 1e-12))
    variances = np.maximum(variances, 1e-2 * size / count if count < 10 * size else 1e-12) ** (1 - trust)
    return Transport(before.mean, earlier @ (axes * np.sqrt(variances)), lightest_df(size))


def ordered(base: Transport, order: Indices, fixed: int) -> Transport:
    """The same density, whitened in this order; after the first `fixed`, by principal axes."""
    scale = np.linalg.norm(base.root, axis=1)[order, None]
    lower = np.asarray(np.linalg.qr((base.root[order] / scale).T, mode="r")).T
    if fixed < len(order):
        axes, widths, _ = np.linalg.svd(lower[fixed:, fixed:])
        lower[fixed:, fixed:] = axes * widths
    return replace(base, root=(lower * scale)[np.argsort(order)])


def _significant(estimates: Matrix, variances: Matrix | float) -> Matrix:
    return estimates * np.maximum(0, 1 - SIGNIFICANCE * variances / np.maximum(estimates**2, 1e-300))


def bend(base: Transport, free: Matrix, weights: Vector) -> Transport:
    """Add the conditional means and scales that the sample supports."""
    size, count = len(base.mean), effective_count(weights)
    curved = min(size - 1, MOST_CURVED)
    while curved > 0 and _places(size, curved)[-1] * POINTS_PER_FEATURE > count:
        curved -= 1
    if curved < 1:
        return base
    z, places = base.whiten(free), _places(size, curved)[:-1]
    features = _features(z, curved)
    weighted = features * np.sqrt(weights)
    gram = weighted @ weighted.T
    # The features are nested, so one Cholesky factor holds every coordinate's regression.
    factor = np.linalg.cholesky(gram + np.diag(1e-9 * (1 + gram.diagonal())))
    residual = factor[places, places][:, None]
    earlier = np.arange(len(gram)) < places[:, None]
    effects = _significant(factor[places] * earlier, 2 * residual**2 / count)
    shifts = np.linalg.solve(factor.T, effects.T).T * earlier
    errors, held = z - shifts @ features, z.clip(-REACH, REACH)
    sizes = np.log(abs(errors) + 0.1 * residual)
    sizes -= (sizes @ weights)[:, None]
    slopes = _significant(np.tril((sizes * weights) @ held.T, -1), (sizes**2 @ weights)[:, None] / count)
    if not effects.any() and not slopes.any():
        return base
    slopes *= 1.2  # undoes the flattening by the offset under the logarithm
    variances = (errors * np.exp(-slopes @ held)) ** 2 @ weights
    variances *= count / (count - np.count_nonzero(effects, axis=1))
    return replace(
        base, curved=curved, shifts=shifts, spreads=np.column_stack([0.5 * np.log(variances), slopes])
    )


def with_tails(transport: Transport, free: Matrix, weights: Vector) -> Transport:
    """Choose the degrees of freedom, and a scale to go with them, by likelihood."""
    size, squares = len(transport.mean), transport.radii(free)[0]
    best, df = (-np.inf, 1.0, transport.df), lightest_df(size)
    variance = 1.0
    while df >= 2.5:
        for _ in range(3):  # the fixed point of Kent, Tyler and Vardi (1994)
            pull = weights / (df + squares / variance)
            variance = float(pull @ squares) / float(pull.sum()) / size
        score = float(weights @ student_density(squares / variance, size, df)) - size / 2 * log(variance)
        if not score > best[0]:
            break
        best, df = (score, variance, df), df / 2
    _, variance, df = best
    if transport.spreads is None:
        return replace(transport, root=transport.root * variance**0.5, df=df)
    spreads = transport.spreads.copy()
    spreads[:, 0] += 0.5 * log(variance)
    return replace(transport, spreads=spreads, df=df)
