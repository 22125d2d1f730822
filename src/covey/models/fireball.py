"""The radius of a blast wave, in the form that Burkhardt calibrates to Taylor's Trinity data."""

from collections.abc import Mapping
from typing import Any


def radius(theta: Mapping[str, Any], x: Mapping[str, Any]) -> Any:
    """R = S t^a E^b rho0^-c, with the column `t` in ms, R in m and E in kt. Vectorized."""
    return theta["S"] * theta["E"] ** theta["b"] * theta["rho0"] ** -theta["c"] * x["t"] ** theta["a"]
