"""Logarithmic scales for an emulator's inputs and outputs (warped GPs; Snelson et al. 2004).

Products and power laws are linear on them, and outputs that have all but vanished still have a slope.
"""

from functools import cached_property

import numpy as np

from covey.problem.arrays import Array, Mask, Vector, record


@record
class Warp:
    """An asinh about `zero` for the chosen columns. It keeps the origin, and has a slope of 1 there."""

    chosen: Mask
    zero: Vector
    width: Vector  # of the linear part about `zero`

    @cached_property
    def _frame(self) -> tuple[Vector, Vector]:
        return np.hypot(self.zero, self.width), np.arcsinh(self.zero / self.width)

    def forward(self, x: Array) -> Array:
        if not self.chosen.any():
            return x
        return np.where(
            self.chosen, self._frame[0] * (np.arcsinh((x - self.zero) / self.width) + self._frame[1]), x
        )

    def backward(self, y: Array) -> Array:
        if not self.chosen.any():
            return y
        bent = y / self._frame[0]
        bent -= self._frame[1]
        np.exp(np.clip(bent, -60, 60, out=bent), out=bent)
        bent -= 1 / bent  # twice the sinh, which is slower
        bent *= self.width / 2
        bent += self.zero
        return bent if self.chosen.all() else np.where(self.chosen, bent, y)

    def slope(self, x: Array) -> Array:
        """Of `forward`."""
        if not self.chosen.any():
            return np.ones_like(x)
        return np.where(self.chosen, self._frame[0] / np.hypot(x - self.zero, self.width), 1.0)


def unwarped(size: int) -> Warp:
    return Warp(np.zeros(size, bool), np.zeros(size), np.ones(size))
