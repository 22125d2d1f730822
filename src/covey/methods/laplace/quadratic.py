"""The bounded quadratic problem of one Gauss-Newton iteration, within a trust region.

The damping that fits the radius is found as in Moré (1978), "The Levenberg-Marquardt algorithm".
"""

from dataclasses import dataclass
from functools import lru_cache
from math import inf, sqrt

import numpy as np

from covey.methods.laplace.evaluated import norm
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.parameters import Parameters

RIDGE = 1e-14  # relative to the precision's diagonal: less is lost to rounding


@dataclass(frozen=True, eq=False)
class Step:
    move: Vector
    gain: float  # the predicted rise in the log posterior
    length: float  # in posterior sds
    damping: float
    free: Indices  # the parameters that no bound holds
    inverse: Matrix  # of their damped precision


@lru_cache(maxsize=4)
def _reachable(parameters: Parameters) -> tuple[Vector, Vector]:
    """The share of the way to each bound that one step may go: not all, where the prior is zero there."""
    lower, upper = (
        np.array(
            [
                prior.log_density(np.array(bound))
                for prior, bound in zip(parameters.priors, bounds, strict=True)
            ]
        )
        for bounds in (parameters.lower, parameters.upper)
    )
    plain = ~parameters.ties.correlated if parameters.ties else True  # a score is infinite on a bound
    return np.where(plain & (lower > -inf), 1.0, 0.9), np.where(plain & (upper > -inf), 1.0, 0.9)


class Quadratic:
    """The log posterior near `point`, as a function of the `moving` parameters."""

    def __init__(
        self, parameters: Parameters, point: Vector, gradient: Vector, precision: Matrix, moving: Mask
    ) -> None:
        self.parameters, self.point, self.gradient, self.precision = parameters, point, gradient, precision
        down, up = _reachable(parameters)
        self.low, self.high = down * (parameters.lower - point), up * (parameters.upper - point)
        self.moving = moving & ((precision.diagonal() > 0) | (gradient != 0))

    def arrive(self, move: Vector) -> Vector:
        """Where a move ends; exactly on a bound that it reaches, whatever the rounding."""
        lower, upper = self.parameters.lower, self.parameters.upper
        move = np.minimum(np.maximum(move, self.low), self.high)
        inside = np.minimum(np.maximum(self.point + move, lower), upper)
        return np.where(
            move == lower - self.point, lower, np.where(move == upper - self.point, upper, inside)
        )

    def solve(self, units: Vector, radius: float = inf) -> Step:
        """The best move whose length, counted in `units` of each parameter, is about `radius` at most."""
        gradient, diagonal = self.gradient, self.precision.diagonal()
        held = ~self.moving | ((self.low == 0) & (gradient < 0)) | ((self.high == 0) & (gradient > 0))
        ridge = np.where(diagonal > 0, RIDGE * diagonal, 1e-6 * abs(gradient) / units)
        move, damping = np.zeros_like(gradient), 0.0
        for _ in range(3 * len(move) + 1):  # an active-set method; the cap guards against cycles
            free = np.flatnonzero(~held)
            slope = (gradient - self.precision @ (move * held))[free]
            block = self.precision[free][:, free]
            wanted, damping, inverse = _damped(block, ridge[free], slope, units[free], radius, damping)
            change = wanted - move[free]
            limits = np.where(change > 0, self.high[free], self.low[free])
            shares = np.where(change != 0, (limits - move[free]) / change, inf)
            if len(free) and (share := shares.min()) < 1:
                move[free] = np.where(shares == share, limits, move[free] + share * change)
                held[free[shares == share]] = True
                continue
            move[free] = wanted
            if not (held & self.moving).any():
                break
            force = (gradient - self.precision @ move - damping * move / units**2) * units
            inward = np.where(held & self.moving, np.where(move == self.low, force, -force), 0)
            if not inward.max() > 0:
                break
            held[inward.argmax()] = False
        square = max(float(move @ self.precision @ move), 0.0)
        gain = float(gradient @ move) - 0.5 * square
        return Step(move, gain, sqrt(max(square, 2 * gain)), damping, free, inverse)


def _damped(
    precision: Matrix, ridge: Vector, slope: Vector, units: Vector, radius: float, damping: float
) -> tuple[Vector, float, Matrix]:
    """Raise the damping until the move fits the radius, by Newton's method on 1 / length."""
    weights, diagonal = units**-2.0, precision.diagonal() + ridge
    for _ in range(30):
        damped = diagonal + damping * weights
        scale = damped**-0.5
        outer = scale[:, None] * scale
        unit = precision * outer
        unit.flat[:: len(unit) + 1] = 1 + RIDGE
        inverse = np.linalg.inv(unit) * outer
        move = inverse @ slope
        length = norm(move / units)
        if not length > 1.2 * radius:
            break
        weighted = move * weights
        damping += (length / radius - 1) * length * length / abs(float(weighted @ inverse @ weighted))
    return move, damping, inverse
