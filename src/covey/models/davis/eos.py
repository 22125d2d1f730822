"""The complete equation of state. Equations are numbered as in Schmid and Andrews (2024)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, wraps
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from covey.models.davis.arrays import Array
from covey.models.davis.isentrope import Isentrope
from covey.models.davis.roots import newton

ATMOSPHERE = 1.01325e-4  # GPa
FLOORS = {  # each parameter must be finite and above its floor
    **dict.fromkeys(["A", "B", "Cv", "rho0", "T0"], 0.0),
    **dict.fromkeys(["C", "E0", "Z"], -np.inf),
    "Gamma0": np.nextafter(0, -1),
    "alpha": -1.0,
}


def physical(parameters: Mapping[str, Any]) -> Any:
    """Whether those of the equation's parameters that are given lie in their physical ranges."""
    good: Any = True
    for name, floor in FLOORS.items():
        if name in parameters:
            good = good & (floor < parameters[name]) & (parameters[name] < np.inf)
    return good


def heat_capacity(Cv: Any, alpha: Any, T_ref: Any, T: Any) -> Array:
    """Eq. 6, at the density where the reference isentrope has temperature `T_ref`."""
    return np.where(T >= 0, Cv * np.float_power(T / T_ref, alpha), np.nan)


def gamma0_from_expansion(beta: Any, *, A: Any, Cv: Any, T0: Any) -> Array:
    """Eq. 8, from the volumetric expansion coefficient, in a form that does not cancel for small beta."""
    with np.errstate(all="ignore"):
        first = np.divide(beta * A * A, Cv)
        gamma0 = 2 * first / (1 + np.sqrt(1 + 4 * beta * T0 * first))
    return np.where(physical({"A": A, "Cv": Cv, "T0": T0, "Gamma0": gamma0}), gamma0, np.nan)


def expansion_from_gamma0(Gamma0: Any, *, A: Any, Cv: Any, T0: Any) -> Array:
    """Eq. 8 solved for the volumetric expansion coefficient at the reference state, per kelvin."""
    with np.errstate(all="ignore"):
        isothermal = A * A - Gamma0 * Gamma0 * Cv * T0
        beta = np.divide(Gamma0 * Cv, isothermal)
    return np.where(physical({"A": A, "Cv": Cv, "T0": T0, "Gamma0": Gamma0}) & (isothermal > 0), beta, np.nan)


class MaterialState(NamedTuple):
    energy: Array
    pressure: Array
    cv: Array
    isentropic: Array  # bulk modulus
    isothermal: Array


def _guarded(method: Callable[..., Array]) -> Callable[..., Array]:
    """Take any array-like, and give NaN without a warning for unphysical parameters."""

    @wraps(method)
    def guarded(self: "Davis", *values: ArrayLike, **named: ArrayLike) -> Array:
        arrays = {name: np.asarray(value, float) for name, value in named.items()}
        with np.errstate(all="ignore"):
            result = method(self, *(np.asarray(value, float) for value in values), **arrays)
        return np.where(self._physical, result, np.nan)[()]

    return guarded


@dataclass(frozen=True, eq=False, kw_only=True)
class Davis:
    """One material or a batch of them: parameters and arguments broadcast against each other."""

    A: Any
    B: Any
    C: Any
    Gamma0: Any
    Cv: Any
    alpha: Any
    rho0: Any
    T0: Any
    E0: Any = 0.0
    Z: Any = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):  # a Python float would raise on division by zero
            object.__setattr__(self, field.name, np.float64(getattr(self, field.name)))

    @_guarded
    def pressure(self, rho: Array, e: Array) -> Array:
        """Eq. 1."""
        y = self._compression(rho)
        pressure, _, work = self._isentrope.at(y)
        total: Array = self.rho0 * pressure + rho * self._isentrope.gamma(y) * (e - self.E0 - work)
        return total

    @_guarded
    def temperature(self, rho: Array, e: Array) -> Array:
        """Eq. 2, with its missing "1 +". NaN below the energy of absolute zero."""
        y = self._compression(rho)
        T_ref, power = self.T0 * self._isentrope.heating(y), 1 + self.alpha
        base = 1 + power * (e - self.E0 - self._isentrope.at(y).work) / (self.Cv * T_ref)
        return np.where(base >= 0, T_ref * np.float_power(base, 1 / power), np.nan)

    @_guarded
    def energy(self, rho: Array, T: Array) -> Array:
        return self._state(rho, T).energy

    @_guarded
    def gamma(self, rho: Array) -> Array:
        """Eq. 7."""
        return self._isentrope.gamma(self._compression(rho))

    @_guarded
    def cv(self, rho: Array, T: Array) -> Array:
        return self._state(rho, T).cv

    @_guarded
    def cp(self, rho: Array, T: Array) -> Array:
        """NaN where the material is unstable."""
        state = self._state(rho, T)
        return np.where(state.isothermal > 0, state.cv * state.isentropic / state.isothermal, np.nan)

    @_guarded
    def bulk_modulus(self, rho: Array, e: Array) -> Array:
        """Isentropic."""
        return self._state(rho, self.temperature(rho, e)).isentropic

    @_guarded
    def density(self, T: Array, P: Any = ATMOSPHERE) -> Array:
        """Of the stable solid. NaN if there is none within a factor of two of rho0."""

        def equation(rho: Array) -> tuple[Array, Array]:
            state = self._state(rho, T)
            return np.where(state.isothermal > 0, state.pressure - P, -np.inf), state.isothermal / rho

        beta = expansion_from_gamma0(self.Gamma0, A=self.A, Cv=self.Cv, T0=self.T0)
        guess = self.rho0 * np.clip(1 - beta * (T - self.T0), 0.95, 1.05)
        start = np.where(self._physical & (T >= 0) & np.isfinite(P), guess, np.nan)
        return newton(equation, start, self.rho0 / 2, self.rho0 * 2)

    @cached_property
    def _physical(self) -> Any:
        return physical(vars(self))

    @cached_property
    def _isentrope(self) -> Isentrope:
        return Isentrope(self.A, self.B, self.C, self.Gamma0, self.Z)

    def _compression(self, rho: Array) -> Array:
        return np.where(rho > 0, (rho - self.rho0) / rho, np.nan)

    def _state(self, rho: Array, T: Array) -> MaterialState:
        """Along any isentrope e - e_r grows as T_r does, which gives the moduli in closed form."""
        y, curve = self._compression(rho), self._isentrope
        pressure, slope, work = curve.at(y)
        gamma, T_ref, volume = curve.gamma(y), self.T0 * curve.heating(y), 1 - y
        cv = heat_capacity(self.Cv, self.alpha, T_ref, T)
        cv_T = np.where(T == 0, 0, cv * T)  # cv itself is infinite there if alpha < 0
        heat = (cv_T - self.Cv * T_ref) / (1 + self.alpha)
        stiffening = gamma * (1 + gamma) + volume * curve.gamma_slope(y)
        isentropic = self.rho0 * volume * slope + rho * heat * stiffening
        return MaterialState(
            energy=self.E0 + work + heat,
            pressure=self.rho0 * pressure + rho * gamma * heat,
            cv=cv,
            isentropic=isentropic,
            isothermal=isentropic - rho * gamma * gamma * cv_T,
        )
