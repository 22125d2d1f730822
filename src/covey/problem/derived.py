"""Quantities that are computed from the parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.problem.arrays import Array, Matrix, Vector
from covey.problem.expressions import Expression
from covey.problem.priors.constraints import Places


@dataclass(frozen=True)
class Derived:
    places: Places
    fixed: Mapping[str, float | Vector]
    expressions: Mapping[str, Expression]  # each after those that it uses
    functions: Mapping[str, Callable[[dict[str, Any]], Array]]  # of one point's values, the expressions' too
    names: tuple[str, ...]  # in the job's order
    source: str  # a digest of all the definitions

    def __call__(self, points: Matrix) -> dict[str, Array]:
        """By name, (point,) or (point, element)."""
        free = {name: points[:, place] for name, place in self.places.items()}
        for name, expression in self.expressions.items():
            shape = (len(points),) if expression.size is None else (len(points), expression.size)
            free[name] = np.broadcast_to(expression({**self.fixed, **free}), shape).astype(float)
        found = {}
        for name, function in self.functions.items():
            values = (
                {key: v[i].copy() if v.ndim > 1 else v.item(i) for key, v in free.items()}
                for i in range(len(points))
            )
            found[name] = np.array([function({**self.fixed, **theta}) for theta in values])
        return {name: (free | found)[name] for name in self.names}
