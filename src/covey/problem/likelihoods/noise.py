"""Normal or Student-t errors whose correlations, if they have any, are known."""

from collections.abc import Sequence
from functools import cached_property
from math import inf, log
from typing import Any

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Array, Matrix, Vector, record
from covey.problem.likelihoods.restricted import Restricted, SumOfSquares, shortened
from covey.problem.likelihoods.term import Term
from covey.problem.priors import LOG_ROOT_TWO_PI, student_log_density


def _trigamma_gap(df: float) -> float:
    return float(sp.zeta(2, df / 2) - sp.zeta(2, (df + 1) / 2)) / 4


def describe_noise(sd: Vector, levels: Sequence[int], labels: Sequence[str]) -> str:
    factors = [f'"{labels[index]}"' for index in levels]
    if np.ptp(sd) > 0:
        factors.append("each row's stated error")
    elif sd[0] != 1 or not factors:
        factors.append(f"{sd[0]:g}")
    return " times ".join(factors)


@record(name="Term")
class Noise(Term):
    """The residuals `whiten(differences) / level` are independent, and standard normal or Student-t.

    `whiten` divides by the stated errors, and `level` is the product of the parameters in `levels`.
    """

    PER_ROW = (*Term.PER_ROW, "sd")

    sd: Vector  # the stated errors, on the linked scale
    correlation: Matrix | None = None  # between the errors
    levels: tuple[int, ...] = ()
    df: float | None = None  # Student-t noise with known degrees of freedom
    df_parameter: int | None = None  # or with inferred ones

    @cached_property
    def own(self) -> tuple[int, ...]:
        return self.levels if self.df_parameter is None else (*self.levels, self.df_parameter)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.levels

    @cached_property
    def normal(self) -> bool:
        return self.df is None and self.df_parameter is None

    def proportional(self, index: int) -> bool:
        return self.normal and index in self.levels and self.parameters.count(index) == 1

    @property
    def signature(self) -> tuple[Any, ...]:
        links = (self.log_scale, self.levels, self.offset, self.gain, self.df, self.df_parameter)
        return (self.sd, self.correlation, *links)

    def describe(self, labels: Sequence[str]) -> str:
        kind = "independent" if self.correlation is None else "correlated"
        size, scale = describe_noise(self.sd, self.levels, labels), " in the logarithm" * self.log_scale
        if self.normal:
            return f"{kind} normal errors{scale}, with sd {size}"
        df = f"{self.df:g}" if self.df_parameter is None else f'"{labels[self.df_parameter]}"'
        return f"{kind} Student-t errors{scale}, with scale {size} and {df} degrees of freedom"

    @cached_property
    def _factor(self) -> Matrix | None:
        return None if self.correlation is None else np.asarray(np.linalg.cholesky(self.correlation))

    @cached_property
    def _whitener(self) -> Matrix | None:
        return None if self._factor is None else np.asarray(np.linalg.inv(self._factor).T)

    @cached_property
    def _weight(self) -> Vector:
        return 1 / self.sd

    @cached_property
    def _constants(self) -> Vector:
        """The part of each observation's log density that no parameter changes."""
        constants: Vector = -np.log(self.sd) - self.normal * LOG_ROOT_TWO_PI - self.log_scale * self.target
        return constants if self._factor is None else constants - np.log(np.diag(self._factor))

    @cached_property
    def _constant(self) -> float:
        return float(self._constants.sum())

    @cached_property
    def _one_sd(self) -> float:
        """The stated error, if the misfit is a plain difference over that one number; or else 0."""
        plain = self.correlation is None and not self.shifts and not self.log_scale
        return float(self.sd[0]) if plain and len(self.sd) and np.ptp(self.sd) == 0 else 0.0

    def whiten(self, differences: Array) -> Array:
        z = differences * self._weight
        return z if self._whitener is None else z @ self._whitener

    def level(self, points: Array) -> Array:
        """(..., 1)"""
        level: Array = points[..., list(self.levels)].prod(axis=-1, keepdims=True)
        return level

    def degrees(self, points: Array) -> Any:
        return self.df if self.df_parameter is None else points[..., self.df_parameter, None]

    def misfit(self, points: Array, outputs: Array) -> Array:
        """The residuals before they are divided by the level."""
        return self.whiten(self.differences(points, outputs))

    def residuals(self, points: Array, outputs: Array) -> Array:
        return self.misfit(points, outputs) / self.level(points)

    def deviances(self, points: Array, outputs: Array) -> Array:
        r, df = self.residuals(points, outputs), self.degrees(points)
        return r if self.normal else np.sign(r) * np.sqrt((df + 1) * np.log1p(r * r / df))

    def normal_scores(self, points: Array, outputs: Array) -> Array:
        """For Student-t residuals, by Wallace's (1959) approximation."""
        deviances, df = self.deviances(points, outputs), self.degrees(points)
        return deviances if self.normal else deviances * (8 * df + 1) / (8 * df + 3) * np.sqrt(df / (df + 1))

    def spread(self, points: Array, outputs: Array) -> Array:
        return self.sd * self.level(points)

    def standard_quantiles(self, points: Array, shares: Array) -> Array:
        return np.asarray(sp.ndtri(shares) if self.normal else sp.stdtrit(self.degrees(points), shares))

    def efficiency(self, point: Vector) -> float:
        return 1.0 if self.normal else float(np.squeeze(1 - 2 / (self.degrees(point) + 3)))

    def standardise(self, point: Vector, outputs: Vector, changes: Matrix) -> Matrix:
        return self.whiten(changes) / self.level(point)

    def log_likelihood_of_squares(self, points: Array, squares: Array) -> Array:
        """For normal noise, whose outputs matter only through the misfit's sum of squares."""
        level = self.level(points)[..., 0]
        return np.asarray(self._constant - len(self.sd) * np.log(level) - 0.5 * squares / level**2)

    def log_likelihood(self, points: Array, outputs: Array) -> Array:
        if not self.normal:
            return super().log_likelihood(points, outputs)
        misfit = self.misfit(points, outputs)
        return self.log_likelihood_of_squares(points, np.einsum("...i,...i->...", misfit, misfit))

    def log_likelihood_at(self, point: Vector, outputs: Vector) -> float:
        """Without the overhead that would dominate a Metropolis step."""
        if not self.normal:
            return float(self.log_likelihood(point, outputs))
        level = 1.0
        for index in self.levels:
            level *= point.item(index)
        if not level > 0:
            return -inf
        if self._one_sd:
            misfit, spread = self.observed - outputs, self._one_sd * level
        else:
            misfit, spread = self.misfit(point, outputs), level
        return self._constant - len(misfit) * log(level) - 0.5 * float(misfit.dot(misfit)) / spread / spread

    def restricted(self, centre: Vector, basis: Matrix) -> Restricted:
        if not self.normal or self.shifts:
            return super().restricted(centre, basis)
        factor = shortened(self.whiten(np.vstack([basis, centre - self.target])))
        return SumOfSquares(self.log_likelihood_of_squares, self.level, factor)

    def pointwise(self, points: Array, outputs: Array) -> Array:
        r = self.residuals(points, outputs)
        density: Array = -0.5 * r * r if self.normal else student_log_density(r, self.degrees(points))
        return density + self._constants - np.log(self.level(points))

    def left_out(self, points: Array, outputs: Array) -> Array:
        if self._whitener is None or not self.normal:
            return self.pointwise(points, outputs)
        sd = self.spread(points, outputs) / np.linalg.norm(self._whitener, axis=1)
        z = self.pull(points, outputs) * sd
        return np.asarray(-0.5 * z * z - np.log(sd) - LOG_ROOT_TWO_PI - self.log_scale * self.target)

    def simulate(self, points: Array, outputs: Array, rng: np.random.Generator) -> Array:
        shape = outputs.shape
        z = rng.standard_normal(shape) if self.normal else rng.standard_t(self.degrees(points), shape)
        noise = (z if self._factor is None else z @ self._factor.T) * self.sd * self.level(points)
        return self.with_errors(self.centre(points, outputs), noise)

    def _influence(self, points: Array, r: Array) -> Array:
        """Minus the derivative of the log likelihood by each residual."""
        df = self.degrees(points)
        return r if self.normal else r * (df + 1) / (df + r * r)

    def pull(self, points: Array, outputs: Array) -> Array:
        pull = self._influence(points, self.residuals(points, outputs))
        pull = pull if self._whitener is None else pull @ self._whitener.T
        return pull * self._weight / self.level(points)

    def _own_gradients(self, points: Array, outputs: Array) -> list[tuple[int, Array]]:
        if not self.own:
            return []
        r, df = self.residuals(points, outputs), self.degrees(points)
        work = self._influence(points, r) * r
        found = [(index, (work.sum(axis=-1) - len(self.sd)) / points[..., index]) for index in self.levels]
        if self.df_parameter is not None:
            each = sp.digamma((df + 1) / 2) - sp.digamma(df / 2) - np.log1p(r * r / df) + (work - 1) / df
            found.append((self.df_parameter, 0.5 * each.sum(axis=-1)))
        return found

    def _log_level_gradient(self, point: Vector) -> Vector:
        gradient = np.zeros_like(point)
        for index in self.levels:
            gradient[index] += 1 / point[index]
        return gradient

    def observed_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        r, slopes = self.residuals(point, outputs), self.sensitivity(point, outputs, jacobian)
        pulls, by_level = self._influence(point, r), self._log_level_gradient(point)
        if self.normal:
            stiffness, precision = np.ones_like(r), slopes.T @ slopes
        else:
            df = float(np.squeeze(self.degrees(point)))
            spread = df + r * r
            stiffness = (df + 1) * (df - r * r) / spread**2
            precision = (slopes.T * stiffness) @ slopes
            if (index := self.df_parameter) is not None:
                softening = r * (r * r - 1) / spread**2
                across = -(softening @ slopes + (softening @ r) * by_level)
                precision[index] += across
                precision[:, index] += across
                each = r * r / (df * spread) + softening * r / df - (pulls * r - 1) / df**2
                precision[index, index] += len(r) * _trigamma_gap(df) - 0.5 * each.sum()
        if self.levels:
            both = stiffness * r + pulls
            mixed = np.outer(both @ slopes + 0.5 * (both @ r) * by_level, by_level)
            precision += mixed + mixed.T
            for level in self.levels:
                precision[level, level] += (pulls @ r - len(r)) / point[level] ** 2
        return precision

    def _about_scales(self, point: Vector, across: bool) -> Matrix:
        """Fisher's information (Lange, Little and Taylor 1989, appendix B)."""
        by_level = self._log_level_gradient(point)
        each = 2 * np.outer(by_level, by_level)
        if not self.normal:
            df = float(np.squeeze(self.degrees(point)))
            each *= df / (df + 3)
            if (own := self.df_parameter) is not None:
                each[own] = each[:, own] = -2 * across * by_level / ((df + 1) * (df + 3))
                each[own, own] = max(_trigamma_gap(df) - (df + 5) / (2 * df * (df + 1) * (df + 3)), 0.0)
        return len(self.observed) * each

    def working_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        """Reweighted least squares, and Fisher's information about the scales."""
        slopes, df = self.sensitivity(point, outputs, jacobian), self.degrees(point)
        if not self.normal:
            slopes *= np.sqrt((df + 1) / (df + self.residuals(point, outputs) ** 2))[:, None]
        information = slopes.T @ slopes
        return information + self._about_scales(point, across=False) if self.own else information

    def expected_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        slopes = self.sensitivity(point, outputs, jacobian)
        return self.efficiency(point) * slopes.T @ slopes + self._about_scales(point, across=True)
