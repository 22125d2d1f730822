"""A stand-in for a compiled simulator: simulate.py EXPERIMENT DECK

It reads the deck and conditions.csv from the current folder, and writes result.csv to six digits.
"""

import sys
import tomllib
from pathlib import Path

import numpy as np

from covey.models import davis

EXPERIMENTS = {
    "hugoniot": (davis.hugoniot, "Us"),
    "isobar_density": (davis.isobar_density, "rho"),
    "heat_capacity_v": (davis.heat_capacity_v, "cv"),
}


def main(experiment: str, deck: str) -> None:
    simulate, column = EXPERIMENTS[experiment]
    material = tomllib.loads(Path(deck).read_text())
    rows = np.genfromtxt("conditions.csv", delimiter=",", names=True, ndmin=1)
    conditions = {name: rows[name] for name in rows.dtype.names or ()}
    np.savetxt("result.csv", simulate(material, conditions), fmt="%.5e", header=column, comments="")


if __name__ == "__main__":
    main(*sys.argv[1:])
