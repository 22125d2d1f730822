"""The free parameters as one flat vector, and their joint prior."""

from collections.abc import Callable, Sequence
from copy import copy
from math import inf, isfinite, log

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Array, Indices, Matrix, Vector, record
from covey.problem.priors import FAMILIES, LOG_ROOT_TWO_PI, Prior
from covey.problem.scales import Scales


@record
class Parameter:
    """One named free parameter: a number, or a vector with a prior and a start for each element."""

    name: str
    priors: tuple[Prior, ...]
    start: tuple[float, ...]
    vector: bool = False
    unit: str = ""

    @property
    def labels(self) -> list[str]:
        return [f"{self.name}[{i}]" for i in range(len(self.priors))] if self.vector else [self.name]


class Parameters:
    """Functions of `points` take any array whose last axis runs over the flattened parameters.

    `correlation` is a (parameter, parameter) matrix that ties normal priors together.
    """

    def __init__(self, blocks: Sequence[Parameter], correlation: Matrix | None = None) -> None:
        self.blocks = tuple(blocks)
        self.correlation = correlation
        self.labels = [label for block in blocks for label in block.labels]
        self.priors = [prior for block in blocks for prior in block.priors]
        self.size = len(self.labels)
        ends = np.cumsum([len(block.priors) for block in blocks]).tolist()
        self.spans = {b.name: slice(end - len(b.priors), end) for b, end in zip(blocks, ends, strict=True)}
        self.start = np.array([value for block in blocks for value in block.start], dtype=float)
        self.lower = np.array([prior.lower for prior in self.priors], dtype=float)
        self.upper = np.array([prior.upper for prior in self.priors], dtype=float)
        self.proper = np.array([prior.proper for prior in self.priors])
        self.scale = np.array([prior.scale for prior in self.priors])  # infinite where flat
        # A finite size for each parameter: the prior's scale or, if flat, the start's magnitude or 1.
        self.typical = np.where(self.proper, self.scale, np.where(self.start == 0, 1.0, abs(self.start)))

        # Normal priors are one quadratic form, with zero weight on the other parameters.
        self._normal = np.array([prior.family == "normal" for prior in self.priors])
        moments = [p.arguments if p.family == "normal" else (0.0, inf) for p in self.priors]
        self._mean, self._sd = np.array(moments).T.copy()
        self._weight = 1 / self._sd
        self._constant = -sum(log(prior.mass) for prior in self.priors)
        self._constant -= float(np.sum(np.log(self._sd[self._normal]) + LOG_ROOT_TWO_PI))
        self._whitener: Matrix | None = None
        if correlation is not None:
            factor = np.linalg.cholesky(correlation)
            self._whitener = np.asarray(np.linalg.inv(factor).T)
            self._constant -= float(np.log(np.diag(factor)).sum())
        # For a few independent normals, Python's arithmetic is quicker than calling NumPy's.
        few = [(i, p.arguments[0], 1 / p.arguments[1]) for i, p in enumerate(self.priors) if self._normal[i]]
        self._few = few if len(few) <= 16 and correlation is None else None
        others = sorted({prior.family for prior in self.priors} - {"normal", "flat"})
        self._groups = [self._group(family) for family in others]
        self._bounded = [
            (i, p.lower, p.upper) for i, p in enumerate(self.priors) if isfinite(p.lower) or isfinite(p.upper)
        ]
        self._set_scales(self.start, self.typical)

    def _set_scales(self, centre: Vector, width: Vector) -> None:
        """Parameters with the same prior are transformed together."""
        alike: dict[tuple[object, ...], tuple[Scales, list[int]]] = {}
        for i, p in enumerate(self.priors):
            frame = () if p.proper else (centre[i], width[i])
            key = (p.family, p.arguments, p.lower, p.upper, frame)
            alike.setdefault(key, (Scales(p, float(centre[i]), float(width[i])), []))[1].append(i)
        self._scales = [(scales, np.array(members)) for scales, members in alike.values()]
        self.endless = ~self.proper & ~np.isfinite(self.upper - self.lower)

    def about(self, centre: Vector, width: Vector) -> "Parameters":
        """The same prior, with the scales of its `endless` parameters centred elsewhere."""
        moved = copy(self)
        moved._set_scales(centre, width)
        return moved

    def _each(self, formula: Callable[[Scales, Array], Array], values: Array) -> Array:
        results = np.empty(values.shape)
        with np.errstate(all="ignore"):
            for scales, members in self._scales:
                results[..., members] = formula(scales, values[..., members])
        return results

    def from_normal(self, u: Array) -> Array:
        """From the scale on which the prior is a standard normal, or near it: see `log_prior_normal`."""
        if self._whitener is not None:
            u = u @ np.linalg.inv(self._whitener)
        return self._each(Scales.from_normal, u)

    def to_normal(self, points: Array) -> Array:
        u = self._each(Scales.to_normal, points)
        return u if self._whitener is None else u @ self._whitener

    def log_prior_normal(self, u: Array, points: Array) -> Array:
        """The prior's log density at `u`, where `points` is `from_normal(u)`. It is zero on the bounds."""
        if self._whitener is not None:  # truncated normals are not quite their copula
            scores = u @ np.linalg.inv(self._whitener)
            alone = self._each(lambda scales, x: scales.prior.log_density(x), points)
            total = (self._each(Scales.log_density_normal, scores) - alone).sum(axis=-1)
            total = total + self.log_prior(points) - np.log(np.diag(self._whitener)).sum()
        elif self.endless.any():
            total = self._each(Scales.log_density_normal, u).sum(axis=-1)
        else:
            total = -0.5 * np.einsum("...i,...i->...", u, u) - self.size * LOG_ROOT_TWO_PI
        inside = ((points > self.lower) & (points < self.upper)).all(axis=-1) & np.isfinite(total)
        return np.where(inside, total, -inf)

    def to_marginal(self, points: Array) -> Array:
        """Each parameter by itself, linear or logarithmic, with about unit spread. The bounds remain."""
        return self._each(Scales.to_marginal, points)

    def from_marginal(self, v: Array) -> Array:
        return self._each(Scales.from_marginal, v)

    def slope_marginal(self, points: Array) -> Array:
        """The derivative of each parameter by its value on the marginal scale."""
        return self._each(Scales.slope_marginal, points)

    def _group(self, family: str) -> tuple[str, Indices, Matrix]:
        members = np.flatnonzero([prior.family == family for prior in self.priors])
        return family, members, np.array([self.priors[i].arguments for i in members]).T

    def _whiten(self, points: Array) -> Array:
        z: Array = (points - self._mean) * self._weight
        return z if self._whitener is None else z @ self._whitener

    def _other_families(self, points: Array) -> Array:
        total: Array = np.zeros(points.shape[:-1])
        for family, members, arguments in self._groups:
            total = total + FAMILIES[family].log_density(points[..., members], *arguments).sum(axis=-1)
        return total

    def log_prior(self, points: Array) -> Array:
        """Minus infinity outside the bounds, and where the density is not finite."""
        with np.errstate(all="ignore"):
            z = self._whiten(points)
            total = self._constant - 0.5 * np.einsum("...i,...i->...", z, z) + self._other_families(points)
        inside = np.isfinite(total)
        if self._bounded:
            inside &= ((points >= self.lower) & (points <= self.upper)).all(axis=-1)
        return np.where(inside, total, -inf)

    def log_prior_at(self, point: Vector) -> float:
        """`log_prior` of one point, without the overhead that would dominate a Metropolis step."""
        values, squares = point.tolist(), 0.0
        for index, lower, upper in self._bounded:
            if not lower <= values[index] <= upper:
                return -inf
        if self._few is None:
            z = self._whiten(point)
            squares = float(z.dot(z))
        else:
            for index, mean, weight in self._few:
                deviate = (values[index] - mean) * weight
                squares += deviate * deviate
        total = self._constant - 0.5 * squares
        if self._groups:
            total += float(self._other_families(point))
        return total if isfinite(total) else -inf

    def prior_gradient(self, points: Array) -> Array:
        z = self._whiten(points)
        gradient: Array = -(z if self._whitener is None else z @ self._whitener.T) * self._weight
        for family, members, arguments in self._groups:
            gradient[..., members] = FAMILIES[family].slope(points[..., members], *arguments)
        return gradient

    def prior_curvature(self, point: Vector) -> Matrix:
        """Minus the Hessian of the log prior. Its diagonal is negative in a heavy tail."""
        root = np.diag(self._weight) if self._whitener is None else self._weight[:, None] * self._whitener
        curvature: Matrix = root @ root.T
        for family, members, arguments in self._groups:
            curvature[members, members] = FAMILIES[family].curvature(point[members], *arguments)
        return curvature

    def sample(self, rng: np.random.Generator, count: int) -> Matrix:
        """Draws from the prior. A flat prior is stood in for by a wide Cauchy about its start.

        Correlated normals are joined by a Gaussian copula, which is exact where they have no bounds.
        """
        z = rng.standard_normal((count, self.size))
        if self.correlation is not None:
            z = z @ np.linalg.cholesky(self.correlation).T
        priors = [
            prior if prior.proper else Prior("cauchy", (start, typical), prior.lower, prior.upper)
            for prior, start, typical in zip(self.priors, self.start, self.typical, strict=True)
        ]
        return np.column_stack([prior.quantile(p) for prior, p in zip(priors, sp.ndtr(z.T), strict=True)])

    def perturb(self, rng: np.random.Generator, fraction: float) -> Vector:
        """A point within `fraction` of the start and inside the bounds. A start of 0 moves on its scale."""
        reach = fraction * np.where(self.start == 0, self.typical, abs(self.start))
        low, high = np.maximum(self.start - reach, self.lower), np.minimum(self.start + reach, self.upper)
        return np.asarray(rng.uniform(low, high))

    def describe(self, point: Vector, most: int = 12) -> str:
        """A point in words, for messages."""
        pairs = [f"{label} = {value:.6g}" for label, value in zip(self.labels, point, strict=True)]
        return ", ".join(pairs[:most] + ["..."] * (len(pairs) > most))
