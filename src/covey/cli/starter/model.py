"""Newton's law of cooling. Replace it with your own model."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def temperature(theta: Mapping[str, Any], x: Mapping[str, Any]) -> Any:
    """`theta` has each parameter, and `x` each column of the data. Return one value for each row."""
    excess = theta["start_temperature"] - theta["room_temperature"]
    return theta["room_temperature"] + excess * np.exp(-x["time"] / theta["time_constant"])
