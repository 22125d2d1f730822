"""The curvature that Gauss-Newton leaves out, learnt from successive Jacobians at no cost in runs.

This is the update of Dennis, Gay and Welsch (1981), "An adaptive nonlinear least-squares algorithm".
It shapes steps only, and never enters a covariance.
"""

import numpy as np

from covey.problem.arrays import Matrix, Vector
from covey.problem.matrices import definite


class Secant:
    def __init__(self) -> None:
        self._estimate: Matrix | None = None
        self.trusted: Matrix | None = None  # the estimate, while it is worth using

    def forget(self) -> None:
        self._estimate = self.trusted = None

    def update(self, move: Vector, turn: Vector, precision: Matrix) -> None:
        """`turn` is the fall in the gradient that the change of Jacobian over `move` accounts for."""
        linear = precision @ move
        square, along = float(move @ linear), float(move @ turn)
        if not 0 < square < 25 or not square + along > 0:
            self.forget()
            return
        estimate = np.zeros_like(precision) if self._estimate is None else self._estimate
        foreseen = float(move @ estimate @ move)
        if abs(foreseen) > abs(along):
            estimate = estimate * abs(along / foreseen)
        miss, total = turn - estimate @ move, (linear + turn) / (square + along)
        half = np.outer(miss - 0.5 * (miss @ move) * total, total)
        self._estimate = estimate + half + half.T
        helps = abs(along) > 0.05 * square and abs(along - foreseen) <= abs(along)
        self.trusted = self._estimate if helps and definite(0.95 * precision + self._estimate) else None
