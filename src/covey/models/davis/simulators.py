"""Models for job files. Each asks only for the parameters that it needs, so `uses` may leave out the rest."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import numpy as np

from covey.models.davis.arrays import Array
from covey.models.davis.eos import FLOORS, Davis, heat_capacity, physical
from covey.models.davis.isentrope import Isentrope

Values = Mapping[str, Any]
Simulator = Callable[[Values, Values], Array]


def _simulator(model: Simulator) -> Simulator:
    """Give NaN, without a warning, for a point with any unphysical parameter, and one row for each point."""

    @wraps(model)
    def simulator(theta: Values, x: Values) -> Array:
        arrays = {name: np.asarray(theta[name], float) for name in FLOORS if name in theta}
        shape = np.broadcast(*arrays.values()).shape
        # A Metropolis step is a batch of one, and scalars cost a tenth of what (1, 1) arrays do.
        values = {name: array.flat[0] if array.size == 1 else array for name, array in arrays.items()}
        with np.errstate(all="ignore"):
            return np.where(np.full(shape, physical(values)), model(values, x), np.nan)

    return simulator


def _material(theta: Values) -> Davis:
    return Davis(**{name: theta[name] for name in FLOORS if name != "E0"})


@_simulator
def hugoniot(theta: Values, x: Values) -> Array:
    """Shock speed at each particle speed `up`, from (rho0, E0, P = 0)."""
    curve = Isentrope(theta["A"], theta["B"], theta["C"], theta["Gamma0"], theta["Z"])
    return curve.shock_speed(np.asarray(x["up"], float))


@_simulator
def isobar_density(theta: Values, x: Values) -> Array:
    """Density at 1 atm and each temperature `T`."""
    return _material(theta).density(x["T"])


@_simulator
def heat_capacity_v(theta: Values, x: Values) -> Array:
    """Heat capacity at constant volume, at rho0 and each temperature `T`."""
    return heat_capacity(theta["Cv"], theta["alpha"], theta["T0"], np.asarray(x["T"], float))


@_simulator
def heat_capacity_p(theta: Values, x: Values) -> Array:
    """Heat capacity at constant pressure, at 1 atm and each temperature `T`."""
    material = _material(theta)
    return material.cp(material.density(x["T"]), x["T"])
