"""A number of the statistical model that a job may either state or infer."""

from collections.abc import Sequence

import numpy as np

from covey.problem.arrays import Array, record


@record
class Quantity:
    value: float = 1.0
    index: int | None = None  # of the parameter that supplies it instead

    @property
    def parameters(self) -> tuple[int, ...]:
        return () if self.index is None else (self.index,)

    def at(self, points: Array) -> Array:
        """(..., 1)"""
        if self.index is None:
            return np.full((*points.shape[:-1], 1), self.value)
        return points[..., self.index, None]

    def describe(self, labels: Sequence[str]) -> str:
        return f"{self.value:g}" if self.index is None else f'"{labels[self.index]}"'
