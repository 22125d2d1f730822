"""Stationary correlation functions of a distance in lengths (Rasmussen and Williams 2006, section 4.2)."""

from collections.abc import Callable
from math import sqrt

import numpy as np

from covey.problem.arrays import Array


def _matern32(r: Array) -> Array:
    s = sqrt(3) * r
    return np.asarray((1 + s) * np.exp(-s))


def _matern52(r: Array) -> Array:
    s = sqrt(5) * r
    return np.asarray((1 + s + s * s / 3) * np.exp(-s))


KERNELS: dict[str, Callable[[Array], Array]] = {
    "exponential": lambda r: np.exp(-r),
    "matern32": _matern32,
    "matern52": _matern52,
    "gaussian": lambda r: np.exp(-0.5 * r * r),
}
