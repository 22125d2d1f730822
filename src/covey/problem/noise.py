"""How one observed column scatters about a model's outputs."""

from functools import cached_property
from math import inf, log
from typing import Any

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Array, Indices, Matrix, Vector, record
from covey.problem.priors import LOG_ROOT_TWO_PI, student_log_density


@record
class Term:
    """One observed column's share of the likelihood.

    With g the identity or the logarithm, the residuals

        r = whiten(g(observed) - g(gain * outputs + offset)) / level

    are independent, and standard normal or Student-t. `whiten` divides by the stated errors, and
    `level` is the product of the parameters in `levels`. Parameters are named by their index.

    Methods take `points` (..., parameter) and this term's own `outputs` (..., observation).
    """

    experiment: str
    column: str
    rows: Indices  # the table's rows that were observed
    first: int  # where this term begins in the job's output vector
    observed: Vector
    sd: Vector  # the stated errors, on the scale of g
    correlation: Matrix | None = None  # between the errors
    log_scale: bool = False
    levels: tuple[int, ...] = ()
    offset: int | None = None
    gain: int | None = None
    df: float | None = None  # Student-t noise with known degrees of freedom
    df_parameter: int | None = None  # or with inferred ones

    @cached_property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.observed))

    @cached_property
    def gaussian(self) -> bool:
        return self.df is None and self.df_parameter is None

    @cached_property
    def parameters(self) -> tuple[int, ...]:
        """Every parameter that this term reads."""
        return (*self.levels, *(i for i in (self.offset, self.gain, self.df_parameter) if i is not None))

    @cached_property
    def target(self) -> Vector:
        """g(observed)."""
        return np.log(self.observed) if self.log_scale else self.observed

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
        constants: Vector = -np.log(self.sd) - self.gaussian * LOG_ROOT_TWO_PI - self.log_scale * self.target
        return constants if self._factor is None else constants - np.log(np.diag(self._factor))

    @cached_property
    def _constant(self) -> float:
        return float(self._constants.sum())

    @cached_property
    def _one_sd(self) -> float:
        """The stated error, if the misfit is a plain difference over that one number; or else 0."""
        plain = self.correlation is None and self.offset is None and self.gain is None and not self.log_scale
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

    def centre(self, points: Array, outputs: Array) -> Array:
        """What the instrument would read without noise."""
        if self.gain is not None:
            outputs = outputs * points[..., self.gain, None]
        return outputs if self.offset is None else outputs + points[..., self.offset, None]

    def misfit(self, points: Array, outputs: Array) -> Array:
        """The residuals before they are divided by the level."""
        centre = self.centre(points, outputs)
        return self.whiten(self.target - (np.log(centre) if self.log_scale else centre))

    def residuals(self, points: Array, outputs: Array) -> Array:
        return self.misfit(points, outputs) / self.level(points)

    def deviance_residuals(self, points: Array, outputs: Array) -> Array:
        r, df = self.residuals(points, outputs), self.degrees(points)
        return r if self.gaussian else np.sign(r) * np.sqrt((df + 1) * np.log1p(r * r / df))

    def link(self, outputs: Array) -> Array:
        return np.log(outputs) if self._linked else outputs

    def unlink(self, linked: Array) -> Array:
        return np.exp(linked) if self._linked else linked

    @property
    def _linked(self) -> bool:
        """With an offset, the outputs themselves may be negative."""
        return self.log_scale and self.offset is None

    def log_likelihood_of_squares(self, points: Array, squares: Array) -> Array:
        """For Gaussian noise, whose outputs matter only through the misfit's sum of squares."""
        level = self.level(points)[..., 0]
        return np.asarray(self._constant - len(self.sd) * np.log(level) - 0.5 * squares / level**2)

    def log_likelihood(self, points: Array, outputs: Array) -> Array:
        if self.gaussian:
            misfit = self.misfit(points, outputs)
            return self.log_likelihood_of_squares(points, np.einsum("...i,...i->...", misfit, misfit))
        total: Array = self.pointwise(points, outputs).sum(axis=-1)
        return total

    def log_likelihood_at(self, point: Vector, outputs: Vector) -> float:
        """`log_likelihood` of one point, without the overhead that would dominate a Metropolis step."""
        if not self.gaussian:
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

    def pointwise(self, points: Array, outputs: Array) -> Array:
        """Each observation's log density; with correlated errors, given the rows before it."""
        r = self.residuals(points, outputs)
        density: Array = -0.5 * r * r if self.gaussian else student_log_density(r, self.degrees(points))
        return density + self._constants - np.log(self.level(points))

    def gradients(self, points: Array, outputs: Array) -> tuple[Array, Array]:
        """Of the log likelihood: by these outputs, and by the parameters with the outputs held fixed."""
        r, df = self.residuals(points, outputs), self.degrees(points)
        pull = r if self.gaussian else r * (df + 1) / (df + r * r)
        by_centre = (pull if self._whitener is None else pull @ self._whitener.T) * self._weight
        by_centre /= self.level(points)
        if self.log_scale:
            by_centre /= self.centre(points, outputs)
        by_point = np.zeros((*r.shape[:-1], points.shape[-1]))
        for index in self.levels:
            by_point[..., index] += ((pull * r).sum(axis=-1) - len(self.sd)) / points[..., index]
        if self.offset is not None:
            by_point[..., self.offset] += by_centre.sum(axis=-1)
        if self.df_parameter is not None:
            each = sp.digamma((df + 1) / 2) - sp.digamma(df / 2) - np.log1p(r * r / df) + (pull * r - 1) / df
            by_point[..., self.df_parameter] += 0.5 * each.sum(axis=-1)
        if self.gain is None:
            return by_centre, by_point
        by_point[..., self.gain] += (by_centre * outputs).sum(axis=-1)
        return by_centre * points[..., self.gain, None], by_point

    def sensitivity(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        """Minus the derivative of the residuals, at a fixed level: (observation, parameter).

        `jacobian` is the derivative of these outputs, of the same shape.
        """
        slopes = jacobian * (1.0 if self.gain is None else point[self.gain])
        if self.gain is not None:
            slopes[:, self.gain] += outputs
        if self.offset is not None:
            slopes[:, self.offset] += 1
        if self.log_scale:
            slopes /= self.centre(point, outputs)[:, None]
        return self.whiten(slopes.T).T / self.level(point)

    def simulate(self, points: Array, outputs: Array, rng: np.random.Generator) -> Array:
        """New observations, noise included."""
        shape = outputs.shape
        z = rng.standard_normal(shape) if self.gaussian else rng.standard_t(self.degrees(points), shape)
        noise = (z if self._factor is None else z @ self._factor.T) * self.sd * self.level(points)
        centre = self.centre(points, outputs)
        return centre * np.exp(noise) if self.log_scale else centre + noise
