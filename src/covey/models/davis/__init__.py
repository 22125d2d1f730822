"""The Davis reactants equation of state, and simulators of the experiments that calibrate it.

Units are g/cm3, km/s, GPa, kJ/g and K.
"""

from covey.models.davis.eos import Davis, expansion_from_gamma0, gamma0_from_expansion
from covey.models.davis.simulators import heat_capacity_p, heat_capacity_v, hugoniot, isobar_density

__all__ = [
    "Davis",
    "expansion_from_gamma0",
    "gamma0_from_expansion",
    "heat_capacity_p",
    "heat_capacity_v",
    "hugoniot",
    "isobar_density",
]
