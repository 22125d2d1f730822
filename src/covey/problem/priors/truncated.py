"""A family between two bounds, and the map between its values and standard normal scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Array
from covey.problem.priors.families import FAMILIES

FAR = 30.0  # normal scores beyond which probabilities are kept as logarithms
GAUSSIAN = ("normal", "lognormal")


@dataclass(frozen=True, eq=False)
class Truncated:
    """The arguments and bounds are numbers, or arrays that broadcast against the values."""

    family: str
    arguments: Sequence[Any]
    lower: Any
    upper: Any

    @cached_property
    def _whole(self) -> bool:
        if "lower" in FAMILIES[self.family].arguments:
            return bool(np.all(self.lower == self.arguments[0]) and np.all(self.upper == self.arguments[1]))
        lower, upper = FAMILIES[self.family].support
        return bool(np.all(self.lower == lower) and np.all(self.upper == upper))

    @cached_property
    def _cut(self) -> tuple[Any, Any, Any]:
        """The family's mass below the bounds, between them, and above them."""
        if self._whole:
            return 0.0, 1.0, 0.0
        family, ends = FAMILIES[self.family], (np.float64(self.lower), np.float64(self.upper))
        with np.errstate(all="ignore"):
            below, up_to = (family.cdf(end, *self.arguments) for end in ends)
            beyond, above = (family.sf(end, *self.arguments) for end in ends)
        return below, np.where(below > 0.5, beyond - above, up_to - below), above

    def log_density(self, x: Array) -> Array:
        """It goes on smoothly beyond the bounds, where the caller must rule points out."""
        return np.asarray(FAMILIES[self.family].log_density(x, *self.arguments) - np.log(self._cut[1]))

    def from_score(self, u: Array) -> Array:
        if self.family in GAUSSIAN:
            x = self.arguments[0] + self.arguments[1] * self._untruncated(u)
            return np.asarray(x if self.family == "normal" else np.exp(x))
        p, q, *arguments = np.broadcast_arrays(*self._tails(u), *self.arguments)
        x, low, family = np.empty(p.shape), p < 0.5, FAMILIES[self.family]
        for side, inverse, share in ((low, family.ppf, p), (~low, family.isf, q)):
            given = (
                a if np.ndim(a) == 0 else b[side] for a, b in zip(self.arguments, arguments, strict=True)
            )
            x[side] = inverse(share[side], *given)
        return x

    def _tails(self, u: Array) -> tuple[Array, Array]:
        """The family's mass below and above the point whose score is `u`."""
        (below, mass, above), side = self._cut, sp.ndtr(-abs(u))
        return below + mass * np.where(u < 0, side, 1 - side), above + mass * np.where(u < 0, 1 - side, side)

    def _far(self, scores: Array, near: Array, log_mass: Any) -> Array:
        """Where `scores` are far out in a tail that no bound cuts, a value to put in the place of `near`."""
        below, _, above = self._cut
        far = (abs(scores) > FAR) & (np.where(scores < 0, below, above) == 0)
        if not far.any():
            return near
        return np.where(far, -np.sign(scores) * sp.ndtri_exp(sp.log_ndtr(-abs(scores)) + log_mass), near)

    def _untruncated(self, u: Array) -> Array:
        """The normal score, before truncation, of the point whose score after it is `u`."""
        if self._whole:
            return u
        p, q = self._tails(u)
        return self._far(u, np.where(p < q, 1.0, -1.0) * sp.ndtri(np.minimum(p, q)), np.log(self._cut[1]))

    def score(self, x: Array) -> Array:
        """Each tail is measured from its own end, to keep its digits."""
        family, (below, mass, above), z = FAMILIES[self.family], self._cut, None
        if self.family in GAUSSIAN:
            z = ((x if self.family == "normal" else np.log(x)) - self.arguments[0]) / self.arguments[1]
            if self._whole:
                return np.asarray(z)
        p, q = family.cdf(x, *self.arguments), family.sf(x, *self.arguments)
        left = np.where(below < 0.5, p - below, above + mass - q) / mass
        right = np.where(above < 0.5, q - above, below + mass - p) / mass
        u: Array = np.where(left < right, 1.0, -1.0) * sp.ndtri(np.maximum(np.minimum(left, right), 0))
        return u if z is None else self._far(z, u, -np.log(mass))
