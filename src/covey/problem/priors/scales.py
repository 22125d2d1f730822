"""Two scales for one parameter, neither of which depends on how its prior is written.

On the *normal* scale the prior is a standard normal. On the *marginal* scale the parameter is linear or
logarithmic, whichever its prior is flat or normal in, and has about unit spread. It keeps its bounds, and
the ridges of sums and products stay straight.
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite, log

import numpy as np

from covey.problem.arrays import Array
from covey.problem.priors.families import LOG_ROOT_TWO_PI
from covey.problem.priors.prior import Prior
from covey.problem.priors.truncated import Truncated

LOGARITHMIC = ("lognormal", "loguniform", "gamma", "inverse_gamma")
HEAVY = ("cauchy", "student_t")


def softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-abs(x))))


def inverse_softplus(y: Array) -> Array:
    return np.asarray(y + np.log(-np.expm1(-y)))


@dataclass(frozen=True)
class Scales:
    """A prior that is flat over an endless range has no normal scale. In its place is one that is linear
    about `centre` in units of `width`, and turns logarithmic near a bound.
    """

    prior: Prior
    centre: float
    width: float

    @cached_property
    def endless(self) -> bool:
        return not self.prior.proper and not isfinite(self.prior.upper - self.prior.lower)

    @cached_property
    def _proper(self) -> Truncated:
        prior, bounds = self.prior, (self.prior.lower, self.prior.upper)
        return (
            Truncated(prior.family, prior.arguments, *bounds)
            if prior.proper
            else Truncated("uniform", bounds, *bounds)
        )

    @cached_property
    def _wall(self) -> tuple[float, float, float]:
        """Of a flat prior with one bound: the bound, the signed unit of softplus, and the centre's place."""
        bound = self.prior.lower if isfinite(self.prior.lower) else self.prior.upper
        unit = self.width if isfinite(self.prior.lower) else -self.width
        return bound, unit, float(inverse_softplus(np.array(max((self.centre - bound) / unit, 1e-3))))

    @property
    def _free(self) -> bool:
        return self.prior.lower == -inf and self.prior.upper == inf

    def from_normal(self, u: Array) -> Array:
        if self.endless:
            if self._free:
                return self.centre + self.width * u
            bound, unit, middle = self._wall
            return bound + unit * softplus(middle + u)
        return self._proper.from_score(u)

    def to_normal(self, x: Array) -> Array:
        if self.endless:
            if self._free:
                return (x - self.centre) / self.width
            bound, unit, middle = self._wall
            return inverse_softplus((x - bound) / unit) - middle
        return self._proper.score(x)

    def log_density_normal(self, u: Array) -> Array:
        if not self.endless:
            return -0.5 * u * u - LOG_ROOT_TWO_PI
        return log(self.width) - (np.zeros_like(u) if self._free else softplus(-self._wall[2] - u))

    def _bent(self, x: Array) -> Array:
        family, arguments = self.prior.family, self.prior.arguments
        if family in HEAVY:
            return np.asarray(np.arcsinh((x - arguments[-2]) / arguments[-1]))
        return np.log(x) if family in LOGARITHMIC else x

    @cached_property
    def _frame(self) -> tuple[float, float]:
        """The centre and the unit of the marginal scale."""
        if self.endless:
            return self.centre, self.width
        low, middle, high = self._bent(np.maximum(self.from_normal(np.array([-1.0, 0.0, 1.0])), self._least))
        return float(middle), float(high - low) / 2 or 1.0

    @property
    def _least(self) -> float:
        return 1e-300 if self.prior.family in LOGARITHMIC else -inf

    def to_marginal(self, x: Array) -> Array:
        return (self._bent(x) - self._frame[0]) / self._frame[1]

    def from_marginal(self, v: Array) -> Array:
        family, arguments, bent = self.prior.family, self.prior.arguments, self._frame[0] + self._frame[1] * v
        if family in HEAVY:
            return np.asarray(arguments[-2] + arguments[-1] * np.sinh(bent))
        return np.exp(bent) if family in LOGARITHMIC else bent

    def slope_marginal(self, x: Array) -> Array:
        """dx/dv, at x."""
        family, arguments = self.prior.family, self.prior.arguments
        if family in HEAVY:
            return np.asarray(self._frame[1] * np.hypot(x - arguments[-2], arguments[-1]))
        return self._frame[1] * (x if family in LOGARITHMIC else np.ones_like(x))
