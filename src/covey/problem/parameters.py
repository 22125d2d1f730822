"""The free parameters as one flat vector, and their joint prior."""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from functools import cached_property
from math import inf, isfinite

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector
from covey.problem.priors import LOG_ROOT_TWO_PI, Prior
from covey.problem.priors.blocks import Parameter, tie
from covey.problem.priors.constraints import Conditions, Constraints, Feasible
from covey.problem.priors.independent import Independent
from covey.problem.priors.scales import Scales
from covey.problem.seams import stream

__all__ = ["Parameter", "Parameters"]

MOST_REDRAWS = 1000


class Parameters:
    """Functions of `points` take any array whose last axis runs over the flattened parameters.

    The prior is the product of an `Independent` part and of `ties`, cut to the constraints and renormalised.
    `correlation` is a (parameter, parameter) matrix of normal scores.
    """

    def __init__(
        self,
        blocks: Sequence[Parameter],
        correlation: Matrix | None = None,
        constraints: Constraints | None = None,
    ) -> None:
        self.blocks, self.correlation, self.constraints = tuple(blocks), correlation, constraints
        self.labels = [label for block in blocks for label in block.labels]
        self.priors = [prior for block in blocks for prior in block.priors]
        self.size = len(self.labels)
        ends = np.cumsum([len(block.priors) for block in blocks]).tolist()
        self.spans = {b.name: slice(end - len(b.priors), end) for b, end in zip(blocks, ends, strict=True)}
        self.places = {b.name: self.spans[b.name] if b.vector else self.spans[b.name].start for b in blocks}
        self.start = np.array([value for block in blocks for value in block.start], dtype=float)
        self.lower = np.array([prior.lower for prior in self.priors], dtype=float)
        self.upper = np.array([prior.upper for prior in self.priors], dtype=float)
        self.proper = np.array([prior.proper for prior in self.priors])
        self.scale = np.array([prior.scale for prior in self.priors])  # infinite where flat
        # A finite size for each parameter: the prior's scale or, if flat, the start's magnitude or 1.
        self.typical = np.where(self.proper, self.scale, np.where(self.start == 0, 1.0, abs(self.start)))

        self.ties, normals = tie(self.blocks, correlation)
        self.tied: Mask = self.ties.members if self.ties else np.zeros(self.size, bool)
        self.hyperparameters: Mask = self.ties.parents if self.ties else np.zeros(self.size, bool)
        self.conditions = Conditions(constraints, self.places) if constraints else None
        self._independent = Independent(self.priors, ~self.tied, normals)
        self._bounded = [
            (i, p.lower, p.upper) for i, p in enumerate(self.priors) if isfinite(p.lower) or isfinite(p.upper)
        ]
        # Bounds that are parameters can cross, which rules out part of the parents' prior.
        self._cut = bool(constraints) or any({"lower", "upper"} & block.links.keys() for block in blocks)
        self._set_scales(self.start, self.typical)

    def _set_scales(self, centre: Vector, width: Vector) -> None:
        """Parameters with the same prior are transformed together."""
        alike: dict[tuple[object, ...], tuple[Scales, list[int]]] = {}
        for i, p in enumerate(self.priors):
            frame = () if p.proper else (centre[i], width[i])
            key = (p.family, p.arguments, p.lower, p.upper, frame, self.tied[i])
            alike.setdefault(key, (Scales(p, float(centre[i]), float(width[i])), []))[1].append(i)
        self._scales = [
            (scales, slice(each[0], each[-1] + 1) if each[-1] - each[0] < len(each) else np.array(each))
            for scales, each in alike.values()
        ]
        self.endless = ~self.proper & ~np.isfinite(self.upper - self.lower)

    def about(self, centre: Vector, width: Vector) -> "Parameters":
        """The same prior, with the scales of its `endless` parameters centred elsewhere."""
        moved = copy(self)
        vars(moved).pop("feasible", None)
        vars(moved).pop("_margin_units", None)
        moved._set_scales(centre, width)
        return moved

    def _each(
        self, formula: Callable[[Scales, Array], Array], values: Array, skip_tied: bool = False
    ) -> Array:
        results = np.zeros_like(values, float)
        with np.errstate(all="ignore"):
            for scales, members in self._scales:
                if not (skip_tied and self.tied[members][0]):
                    results[..., members] = formula(scales, values[..., members])
        return results

    def _scores(self, u: Array) -> Array:
        whitener = self._independent.whitener
        return u if whitener is None else u @ np.linalg.inv(whitener)

    def from_normal(self, u: Array) -> Array:
        """From the scale on which the prior is a standard normal, or near it: see `log_prior_normal`."""
        points = self._each(Scales.from_normal, self._scores(u), skip_tied=True)
        with np.errstate(all="ignore"):
            return self.ties.from_normal(u, points) if self.ties else points

    def to_normal(self, points: Array) -> Array:
        u, whitener = self._each(Scales.to_normal, points, skip_tied=True), self._independent.whitener
        u = u if whitener is None else u @ whitener
        with np.errstate(all="ignore"):
            return self.ties.to_normal(points, u) if self.ties else u

    def log_prior_normal(self, u: Array, points: Array) -> Array:
        """The prior's log density at `u`, where `points` is `from_normal(u)`. It is zero on the bounds."""
        whitener = self._independent.whitener
        if whitener is not None:  # truncated normals are not quite their copula
            alone = self._each(lambda scales, x: scales.prior.log_density(x), points, skip_tied=True)
            total = (self._each(Scales.log_density_normal, self._scores(u)) - alone).sum(axis=-1)
            total = total + self._independent.log_density(points) - np.log(np.diag(whitener)).sum()
        elif self.endless.any():
            total = self._each(Scales.log_density_normal, u).sum(axis=-1)
        else:
            total = -0.5 * np.einsum("...i,...i->...", u, u) - self.size * LOG_ROOT_TWO_PI
        return self._within(points, total, ((points > self.lower) & (points < self.upper)).all(axis=-1))

    def _within(self, points: Array, total: Array, inside: Mask | np.bool_ | bool) -> Array:
        inside = inside & np.isfinite(total)
        if self.conditions:
            inside = inside & self.conditions.hold(points)
        return np.where(inside, total - self.log_mass, -inf)

    def _unscaled_margins(self, points: Array) -> Array:
        parts = self.conditions.margins(points) if self.conditions else []
        return np.concatenate([points[..., :0], *parts], axis=-1)

    @cached_property
    def _margin_units(self) -> Vector:
        points = self.from_normal(stream(0, "margins").standard_normal((1000, self.size)))
        sizes = np.median(np.nan_to_num(abs(self._unscaled_margins(points))), axis=0)
        return np.where(sizes > 0, sizes, 1.0)

    def margins(self, points: Array) -> Array:
        """(..., comparison): by how much each constraint holds, over its typical size in the prior."""
        return self._unscaled_margins(points) / self._margin_units if self.conditions else points[..., :0]

    @cached_property
    def feasible(self) -> Feasible:
        def shortfall(u: Matrix) -> Vector:
            points = self.from_normal(u)
            worst = (-self.margins(points)).max(axis=1) if self.conditions else -1.0
            return np.where(np.isnan(worst) | np.isnan(points).any(axis=1), inf, worst)

        return Feasible(shortfall, self.size)

    @cached_property
    def log_mass(self) -> float:
        """Of the share of the prior that the constraints leave; 0 if the prior has no total."""
        mass = self.feasible.log_mass if self._cut and not self.endless.any() else 0.0
        return mass if mass > -inf else 0.0

    @property
    def log_mass_error(self) -> float:
        return self.feasible.log_mass_error if self.log_mass else 0.0

    def to_marginal(self, points: Array) -> Array:
        """Each parameter by itself, linear or logarithmic, with about unit spread. The bounds remain."""
        return self._each(Scales.to_marginal, points)

    def from_marginal(self, v: Array) -> Array:
        return self._each(Scales.from_marginal, v)

    def slope_marginal(self, points: Array) -> Array:
        """The derivative of each parameter by its value on the marginal scale."""
        return self._each(Scales.slope_marginal, points)

    def log_prior(self, points: Array) -> Array:
        """Minus infinity outside the bounds and constraints, and where the density is not finite."""
        with np.errstate(all="ignore"):
            total = self._independent.log_density(points)
            if self.ties:
                total = total + self.ties.log_density(points)
        inside = ((points >= self.lower) & (points <= self.upper)).all(axis=-1) if self._bounded else True
        return self._within(points, total, inside)

    def log_prior_at(self, point: Vector) -> float:
        """`log_prior` of one point, without the overhead that would dominate a Metropolis step."""
        if self.ties or self.conditions:
            return float(self.log_prior(point))
        values = point.tolist()
        for index, lower, upper in self._bounded:
            if not lower <= values[index] <= upper:
                return -inf
        total = self._independent.log_density_at(point, values)
        return total if isfinite(total) else -inf

    def prior_gradient(self, points: Array) -> Array:
        gradient = self._independent.gradient(points)
        return gradient + self.ties.gradient(points) if self.ties else gradient

    def prior_curvature(self, point: Vector, working: bool = False) -> Matrix:
        """Minus the Hessian of the log prior. A `working` one is never indefinite, as heavy tails make it."""
        curvature = self._independent.curvature(point, working)
        return curvature + self.ties.curvature(point, working) if self.ties else curvature

    def alone(self, index: int) -> bool:
        """Whether a parameter's own prior is also its prior given all the others."""
        correlated = self.correlation is not None and np.count_nonzero(self.correlation[index]) > 1
        return not (
            correlated or self.tied[index] or self.hyperparameters[index] or index in self.constrained
        )

    @cached_property
    def constrained(self) -> Indices:
        """The parameters that the constraints name."""
        every, places = np.arange(self.size), self.conditions.places.values() if self.conditions else ()
        return np.array([index for place in places for index in np.ravel(every[place])], np.intp)

    def score_correlation(self, point: Vector) -> Matrix:
        """Between the normal scores, fields included."""
        matrix = np.eye(self.size) if self.correlation is None else self.correlation.copy()
        for block in self.blocks:
            if block.field:
                span = self.spans[block.name]
                matrix[span, span] = block.field.correlation(block.field.length.at(point))
        return matrix

    def sample(self, rng: np.random.Generator, count: int) -> Matrix:
        """Draws from the prior. A flat prior is stood in for by a wide Cauchy about its start or, under
        constraints, by a normal. Correlated normals with bounds are stood in for by their copula.
        """
        if self._cut:
            if self.feasible.log_mass == -inf:
                return np.array([self.perturb(rng, 0.5) for _ in range(count)])
            return self.from_normal(self.feasible.sample(rng, count))
        u = rng.standard_normal((count, self.size))
        priors = [
            prior if prior.proper else Prior("cauchy", (start, typical), prior.lower, prior.upper)
            for prior, start, typical in zip(self.priors, self.start, self.typical, strict=True)
        ]
        shares = sp.ndtr(self._scores(u).T)
        points = np.column_stack([prior.quantile(p) for prior, p in zip(priors, shares, strict=True)])
        with np.errstate(all="ignore"):
            return self.ties.from_normal(u, points) if self.ties else points

    def redraw(self, points: Matrix, which: Mask, rng: np.random.Generator) -> Matrix:
        """With some that no copula ties drawn afresh, given their parents. Constraints are ignored."""
        u = rng.standard_normal(points.shape)
        points = np.where(which, self._each(Scales.from_normal, u, skip_tied=True), points)
        for conditional in self.ties.conditionals if self.ties else ():
            members = conditional.members
            with np.errstate(all="ignore"):
                drawn = conditional.from_score(u[:, members], points)
            points[:, members] = np.where(which[members], drawn, points[:, members])
        return points

    def renew(self, points: Matrix, which: Mask, rng: np.random.Generator) -> Matrix:
        """`redraw`, again and again where the constraints are broken."""
        points, pending = points.copy(), np.arange(len(points) * which.any())
        for _ in range(MOST_REDRAWS):
            if not len(pending):
                break
            points[pending] = self.redraw(points[pending], which, rng)
            pending = pending[~np.isfinite(self.log_prior(points[pending]))]
        return points

    def elements_of(self, members: Collection[str]) -> Mask:
        """The elements of `per` parameters that belong to members with these names."""
        names = [name for block in self.blocks for name in block.members or [None] * len(block.priors)]
        return np.array([name in members for name in names])

    def log_prior_of(self, points: Array, which: Mask) -> Array:
        """The density that `redraw` draws from."""
        alone = (self.priors[i].log_density(points[..., i]) for i in np.flatnonzero(which & ~self.tied))
        total = sum(alone, np.zeros(points.shape[:-1]))
        for conditional in self.ties.conditionals if self.ties else ():
            if (own := which[conditional.members]).any():
                with np.errstate(all="ignore"):
                    total = total + conditional.log_densities(points)[..., own].sum(axis=-1)
        return np.where(np.isnan(total), -inf, total)

    def perturb(self, rng: np.random.Generator, fraction: float) -> Vector:
        """A point within `fraction` of the start, where the prior is not zero.

        A start of 0 moves on its scale, and a tied parameter moves by up to `fraction` on the normal scale.
        """
        for attempt in range(200):
            share = fraction * 0.9 ** max(attempt - 20, 0)
            reach = share * np.where(self.start == 0, self.typical, abs(self.start))
            low, high = np.maximum(self.start - reach, self.lower), np.minimum(self.start + reach, self.upper)
            point = np.asarray(rng.uniform(low, high))
            if self.ties:
                u = np.nan_to_num(self.to_normal(self.start)).clip(-30, 30) + rng.uniform(
                    -share, share, self.size
                )
                with np.errstate(all="ignore"):
                    point = self.ties.from_normal(u, point)
            if not (self.ties or self.conditions) or self.log_prior_at(point) > -inf:
                return point
        return self.start.copy()

    def describe(self, point: Vector, most: int = 12) -> str:
        """A point in words, for messages."""
        pairs = [f"{label} = {value:.6g}" for label, value in zip(self.labels, point, strict=True)]
        return ", ".join(pairs[:most] + ["..."] * (len(pairs) > most))
