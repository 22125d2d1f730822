"""The prior of one number."""

from functools import cached_property
from math import inf, log

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Array, record
from covey.problem.priors.families import FAMILIES, Formula


@record
class Prior:
    """The prior of one number. The bounds are closed and lie within the family's support."""

    family: str
    arguments: tuple[float, ...]
    lower: float
    upper: float
    stands_for: str = ""  # the conditional prior, in words, whose marginal this one resembles

    @property
    def proper(self) -> bool:
        return self.family != "flat"

    @cached_property
    def _tail(self) -> tuple[Formula, float, float]:
        """An inverse distribution function, and the probabilities that it maps to the bounds."""
        family, bounds = FAMILIES[self.family], np.array([self.lower, self.upper])
        with np.errstate(all="ignore"):
            below, above = family.cdf(bounds, *self.arguments), family.sf(bounds, *self.arguments)
        return (family.isf, above[0], above[1]) if below[0] > 0.5 else (family.ppf, below[0], below[1])

    @property
    def mass(self) -> float:
        """The share of the family's mass between the bounds; 1 for a flat prior."""
        return float(abs(self._tail[2] - self._tail[1])) if self.proper else 1.0

    def quantile(self, p: Array | float) -> Array:
        """Quantiles after truncation; NaN for a flat prior."""
        inverse, first, last = self._tail
        with np.errstate(all="ignore"):
            values: Array = inverse(first + np.asarray(p) * (last - first), *self.arguments)
        return np.clip(values, self.lower, self.upper)

    def log_density(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            values = FAMILIES[self.family].log_density(x, *self.arguments) - log(self.mass)
        return np.where((x >= self.lower) & (x <= self.upper) & np.isfinite(values), values, -inf)

    @cached_property
    def scale(self) -> float:
        """Half the central 68% interval: a normal's sd, and finite for heavy tails. Infinite if flat."""
        if not self.proper:
            return inf
        low, high = self.quantile(sp.ndtr(np.array([-1.0, 1.0])))
        return float(high - low) / 2

    def __str__(self) -> str:
        if self.stands_for:
            return self.stands_for
        family = FAMILIES[self.family]
        # Six digits, or as many as resolve a thousandth of its width.
        size = max((abs(v) for v in (*self.arguments, self.lower, self.upper) if np.isfinite(v)), default=0.0)
        width = min(self.scale, self.upper - self.lower)
        digits = int(np.clip(np.log10(size / width) + 4, 6, 15)) if size > width > 0 else 6
        text = self.family
        if self.arguments:
            text += f"({', '.join(f'{value:.{digits}g}' for value in self.arguments)})"
        if "lower" not in family.arguments and (self.lower, self.upper) != family.support:
            text += f" in [{self.lower:.{digits}g}, {self.upper:.{digits}g}]"
        return text
