"""Many scalar equations at once, each solved as if it were alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey.models.davis.arrays import Array

LAST_STEP = 1e-9  # Newton's method squares the error, so a step this small leaves only rounding
MOST_STEPS = 60


def newton(equation: Callable[[Array], tuple[Array, Array]], start: Array, lower: Any, upper: Any) -> Array:
    """The roots of a rising function between two bounds, or NaN where there is none.

    `equation` gives the residual and its slope. Roots are positive, since accuracy is relative. A step
    that leaves the bracket becomes a bisection, so the residual may be minus infinity to say "go up"
    and NaN to say "go down". `start` has the shape of the result; NaN in it marks an equation to skip.

    An element stops moving at its own last step, so its bits do not depend on the others. SciPy's
    elementwise solvers cost several times as much on the dozen rows of one experiment.
    """
    x = start
    lower, upper = np.full(x.shape, lower), np.full(x.shape, upper)
    moving = x > 0
    for _ in range(MOST_STEPS):
        residual, slope = equation(x)
        below = residual < 0
        np.putmask(lower, below, x)
        np.putmask(upper, ~below, x)
        step = residual / slope
        ahead = x - step
        inside = (lower <= ahead) & (ahead <= upper)
        if np.count_nonzero(inside) < x.size:
            ahead = np.where(inside, ahead, (lower + upper) / 2)
        x = np.where(moving, ahead, x)
        moving &= ~(inside & (abs(step) < LAST_STEP * x))
        if not np.count_nonzero(moving):
            return x
    return np.where(moving, np.nan, x)
