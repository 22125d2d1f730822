"""Points as programs really get them, and formats too coarse for the posterior."""

from collections.abc import Iterator, Sequence

import numpy as np

from covey.job.program import Program
from covey.job.simulator import Simulator
from covey.problem.arrays import Array, Matrix, Vector
from covey.problem.parameters import Parameters
from covey.simulators.run_folder import parts

SWEEP = np.linspace(-3, 3, 49)  # posterior sds
FEWEST_LEVELS = 7  # in the sweep, and so one in each sd: rounding then widens a posterior by under 4%


def as_written(simulators: Sequence[Simulator], parameters: Parameters, points: Array) -> Array:
    """What every model is run at, and what is stored. A point that would leave the prior stays as it is."""
    rounded = points
    for simulator in simulators:
        rounded = simulator.written(rounded)
    if rounded is points:
        return points
    return np.where(np.isfinite(parameters.log_prior(rounded))[..., None], rounded, points)


def coarse_formats(simulators: Sequence[Simulator], centre: Vector, covariance: Matrix) -> list[str]:
    """A doubt for each placeholder whose rounding, and not the data, shapes the posterior."""
    sd = np.sqrt(covariance.diagonal())
    known = np.isfinite(sd) & (sd > 0)
    precision = np.linalg.pinv(
        covariance[np.ix_(known, known)] / np.outer(sd[known], sd[known]), hermitian=True
    )
    # A narrow ridge can slip between the levels, so the sd given the other parameters counts too.
    sd[known] *= np.minimum(1, 1.5 / np.sqrt(precision.diagonal()))
    points = centre + np.outer(SWEEP, np.where(known, sd, 0))
    return list(dict.fromkeys(doubt for each in simulators for doubt in _coarse(each, points)))


def _coarse(simulator: Simulator, points: Matrix) -> Iterator[str]:
    if not isinstance(program := simulator.model, Program):
        return
    slots = [
        s for s in program.slots if simulator.free.keys() & s.names and not s.format.whole and s.format.rounds
    ]
    if not slots:
        return
    values = {**parts(simulator, program)[0].values, **simulator.constants}
    values |= {name: points[:, where] for name, where in simulator.free.items()}
    for slot in slots:
        exact = np.asarray(slot.expression(values) if slot.expression else values[slot.text])
        for element in exact.reshape(len(points), -1).T:
            levels = len(set(map(slot.format.written, element.tolist())))
            if levels < FEWEST_LEVELS <= len(set(element.tolist())) / 2:
                yield (
                    f'{slot.place}: the format "{slot.format.text}" is too coarse for "{slot.text}", '
                    f"which takes only {levels} value{'s' * (levels > 1)} across the posterior. "
                    "Give it more digits."
                )
                break
