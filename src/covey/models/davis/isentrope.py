"""The mechanical half of the equation of state, which is all that a shock speed depends on."""

from typing import Any, NamedTuple

import numpy as np

from covey.models.davis.arrays import Array
from covey.models.davis.roots import newton


class Reference(NamedTuple):
    """A state on the reference isentrope."""

    pressure: Array  # P_r / rho0
    slope: Array  # of that, by y
    work: Array  # e_r - E0


class Isentrope:
    """The reference isentrope and Grueneisen gamma, as functions of the compression y = 1 - rho0/rho.

    Equations are numbered as in Schmid and Andrews (2024), doi:10.1115/1.4065378.
    """

    def __init__(self, A: Any, B: Any, C: Any, Gamma0: Any, Z: Any) -> None:
        self.A, self.B, self.Gamma0, self.Z = A, B, Gamma0, Z
        b, a2 = 4 * B, A * A
        self._scale = a2 / b
        slope = (a2, a2 * b, a2 * b * b / 2, a2 * b * b * b * C / 6)  # coefficients of y^0 to y^3
        pressure = [c / n for n, c in enumerate(slope, 1)]
        work = [c / n for n, c in enumerate(pressure, 2)]
        self._cubics = np.array(np.broadcast_arrays(*pressure, *slope, *work))

    def compressed(self, y: Array) -> Reference:
        """Eq. 3 and 4 for y >= 0."""
        p0, p1, p2, p3, s0, s1, s2, s3, w0, w1, w2, w3 = self._cubics
        ratio = 1 / (1 - y)
        excess = y * ratio
        pole = self._scale * excess * ratio * ratio * ratio
        return Reference(
            y * (p0 + y * (p1 + y * (p2 + y * p3)) + pole),
            s0 + y * (s1 + y * (s2 + y * s3)) + pole * (2 + 4 * excess),
            y * y * (w0 + y * (w1 + y * (w2 + y * w3))) + self._scale / 3 * excess * excess * excess,
        )

    def expanded(self, y: Array) -> Reference:
        """Eq. 3 and 4 for y <= 0."""
        b = 4 * self.B
        pressure = self._scale * np.expm1(b * y)
        return Reference(pressure, b * (pressure + self._scale), pressure / b - self._scale * y)

    def at(self, y: Array) -> Reference:
        inward = y >= 0
        pairs = zip(self.compressed(y), self.expanded(y), strict=True)
        return Reference(*(np.where(inward, *pair) for pair in pairs))

    def gamma(self, y: Array) -> Array:
        """Eq. 7."""
        gamma: Array = self.Gamma0 + self.Z * np.maximum(y, 0)
        return gamma

    def gamma_slope(self, y: Array) -> Array:
        """By y. At the kink it is the mean of the two sides, which is what a central difference sees."""
        slope: Array = self.Z * np.heaviside(y, 0.5)
        return slope

    def heating(self, y: Array) -> Array:
        """T_r / T0, from Eq. 5."""
        heating: Array = np.exp(-(self.Gamma0 + self.Z * (y > 0)) * np.log1p(-y) - self.Z * np.maximum(y, 0))
        return heating

    def shock_speed(self, up: Array) -> Array:
        """Of a shock from the reference state, which leaves the material at speed `up`.

        The jump conditions are y = up/Us, P = rho0 up^2 / y and e - E0 = up^2 / 2. In Eq. 1 they give
        up^2 = y ((1 - y) pressure - gamma work) / (1 - y - gamma y / 2), whose logarithm is nearly straight.
        """
        A, Gamma0, Z, squared = self.A, self.Gamma0, self.Z, up * up
        linear = 1 + Gamma0 / 2

        def equation(y: Array) -> tuple[Array, Array]:
            pressure, slope, work = self.compressed(y)
            volume, drift = 1 - y, Z * y
            gamma = Gamma0 + drift
            above, below = volume * pressure - gamma * work, volume - gamma * y / 2
            rise = volume * slope - (1 + gamma) * pressure - Z * work
            return np.log(y * above / (below * squared)), 1 / y + rise / above + (linear + drift) / below

        limit = np.fmin(2 / (linear + np.sqrt(linear * linear + 2 * Z)), 1)  # of an infinitely strong shock
        lead = self.B * up
        guess = 0.7 * A + 0.4 * lead + 0.6 * np.sqrt(A * (A / 4 + lead))  # A + B up, bent over
        sound = (up >= 0) & (up < 1e-20 * A)  # too weak to differ from A, and y could underflow
        solvable = ~sound & (up > 0) & np.isfinite(self._cubics[-1])  # this also has the whole batch's shape
        start = np.where(solvable, np.minimum(up / guess, 0.9 * limit), np.nan)
        return np.where(sound, A, up / newton(equation, start, 0.0, limit))
