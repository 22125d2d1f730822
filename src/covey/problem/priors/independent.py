"""The joint prior of parameters whose arguments are numbers. Among them, only normals may be correlated."""

from collections.abc import Sequence
from functools import cached_property
from math import inf, log

import numpy as np

from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector
from covey.problem.priors.copula import components, log_box_probability
from covey.problem.priors.families import FAMILIES, LOG_ROOT_TWO_PI
from covey.problem.priors.prior import Prior

NOTHING = Prior("flat", (), -inf, inf)


class Independent:
    """Of those `priors` that are `members`. The densities go on beyond the bounds, and may be NaN there."""

    def __init__(self, priors: Sequence[Prior], members: Mask, correlation: Matrix | None) -> None:
        self._priors = priors = [
            prior if member else NOTHING for prior, member in zip(priors, members, strict=True)
        ]
        self._correlation = correlation
        # Normal priors are one quadratic form, with zero weight on the other parameters.
        self._normal = np.array([prior.family == "normal" for prior in priors])
        moments = [p.arguments if p.family == "normal" else (0.0, inf) for p in priors]
        self._mean, self._sd = np.array(moments).T.copy()
        self._weight = 1 / self._sd
        self.whitener: Matrix | None = None
        if correlation is not None:
            self.whitener = np.asarray(np.linalg.inv(np.linalg.cholesky(correlation)).T)
        # For a few independent normals, Python's arithmetic is quicker than calling NumPy's.
        few = [(i, p.arguments[0], 1 / p.arguments[1]) for i, p in enumerate(priors) if self._normal[i]]
        self._few = few if len(few) <= 16 and correlation is None else None
        others = sorted({prior.family for prior in priors} - {"normal", "flat"})
        self._groups = [self._group(family) for family in others]

    def _group(self, family: str) -> tuple[str, Indices, Matrix]:
        members = np.flatnonzero([prior.family == family for prior in self._priors])
        return family, members, np.array([self._priors[i].arguments for i in members]).T

    @cached_property
    def _constant(self) -> float:
        constant = -sum(log(prior.mass) for prior in self._priors)
        constant -= float(np.sum(np.log(self._sd[self._normal]) + LOG_ROOT_TWO_PI))
        if self._correlation is None:
            return constant
        constant -= float(np.log(np.diag(np.linalg.cholesky(self._correlation))).sum())
        for members in components(self._correlation):  # the bounds cut these together, not one by one
            cut = [i for i in members if self._priors[i].mass < 1]
            if len(cut) > 1:
                bounds = np.array([(self._priors[i].lower, self._priors[i].upper) for i in cut]).T
                lower, upper = (bounds - self._mean[cut]) * self._weight[cut]
                constant += sum(log(self._priors[i].mass) for i in cut)
                constant -= log_box_probability(self._correlation[np.ix_(cut, cut)], lower, upper)
        return constant

    def _whiten(self, points: Array) -> Array:
        z: Array = (points - self._mean) * self._weight
        return z if self.whitener is None else z @ self.whitener

    def _other_families(self, points: Array) -> Array:
        total: Array = np.zeros(points.shape[:-1])
        for family, members, arguments in self._groups:
            total = total + FAMILIES[family].log_density(points[..., members], *arguments).sum(axis=-1)
        return total

    def log_density(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            z = self._whiten(points)
            total = self._constant - 0.5 * np.einsum("...i,...i->...", z, z) + self._other_families(points)
        return np.asarray(total)

    def log_density_at(self, point: Vector, values: list[float]) -> float:
        """Of one point, which `values` repeats."""
        squares = 0.0
        if self._few is None:
            z = self._whiten(point)
            squares = float(z.dot(z))
        else:
            for index, mean, weight in self._few:
                deviate = (values[index] - mean) * weight
                squares += deviate * deviate
        total = self._constant - 0.5 * squares
        return total + float(self._other_families(point)) if self._groups else total

    def gradient(self, points: Array) -> Array:
        z = self._whiten(points)
        gradient: Array = -(z if self.whitener is None else z @ self.whitener.T) * self._weight
        for family, members, arguments in self._groups:
            gradient[..., members] = FAMILIES[family].slope(points[..., members], *arguments)
        return gradient

    def curvature(self, point: Vector, working: bool) -> Matrix:
        root = np.diag(self._weight) if self.whitener is None else self._weight[:, None] * self.whitener
        curvature: Matrix = root @ root.T
        for family, members, arguments in self._groups:
            curvature[members, members] = FAMILIES[family].curvature(point[members], *arguments)
        if working and len(tails := np.flatnonzero(curvature.diagonal() < 0)):
            curvature[tails, tails] = 0.5 * self.gradient(point)[tails] ** 2
        return curvature
