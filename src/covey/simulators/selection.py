"""From all that a run gave to the values that each experiment observes.

The two are kept apart so that a stored run can serve other rows, columns and experiments later.
"""

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.experiment import Experiment
from covey.job.program import Program
from covey.job.simulator import Simulator
from covey.problem.arrays import Array
from covey.problem.seams import Raw, Runs
from covey.simulators.model import graded
from covey.simulators.program_result import fill, starts

BARE = ""  # the name of the output of a Python model that returns one array


class OutputError(Exception):
    """What the model returned does not fit the data. It may do so at some points only."""


def select(simulator: Simulator, raw: Raw) -> Runs | None:
    """The run that gave `raw`, as this simulator's experiments see it; None if it cannot serve them."""
    try:
        if isinstance(simulator.model, Program):
            outputs = np.zeros(simulator.observations)
            for row in starts(simulator):
                fill(simulator, raw, row, outputs)
        else:
            outputs = observed_values(simulator, raw, (simulator.table.rows,))
    except (InputError, OutputError):
        return None
    return graded(simulator, outputs[None], (raw,))


def observed_values(simulator: Simulator, raw: Raw, shape: tuple[int, ...]) -> Array:
    """Of a Python model, whose outputs have this shape. The last axis is the table's rows."""
    parts = []
    for experiment in simulator.experiments:
        for name, rows in experiment.observed.items():
            values = _column(experiment, raw, name, shape)
            parts.append(values if len(rows) == shape[-1] else values[..., rows])
    return np.concatenate(parts, axis=-1)


def _column(experiment: Experiment, raw: Raw, name: str, shape: tuple[int, ...]) -> Array:
    if name in raw:
        values = raw[name]
    elif list(raw) != [BARE]:
        raise OutputError(f'the model returned {listing(raw)}, but not "{name}".{suggest(name, raw)}')
    elif len(experiment.observed) > 1:
        raise OutputError(f"the model must return a mapping with the keys {listing(experiment.observed)}")
    else:
        values = raw[BARE]
    if values.shape != shape and not (shape[-1] == 1 and values.shape == shape[:-1]):
        each = "point and row" if len(shape) > 1 else "row"
        raise OutputError(
            f'the model returned shape {values.shape} for "{name}". '
            f"It must be {shape}: one value for each {each} of {experiment.table.name}"
        )
    return values.reshape(shape)
