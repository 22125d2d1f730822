"""From all that a run gave to the values that each experiment observes.

The two are kept apart so that a stored run can serve other rows, columns and experiments later.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, listing, suggest
from covey.job.experiment import Experiment
from covey.job.program import Program
from covey.job.simulator import Simulator
from covey.problem.arrays import Array
from covey.problem.seams import Raw, Runs
from covey.simulators import program_result
from covey.simulators.model import graded
from covey.simulators.pairing import Columns, Pairing, shared_columns
from covey.simulators.text_outputs import unpacked

BARE = ""  # the name of the output of a Python model that returns one array


class OutputError(Exception):
    """What the model returned does not fit the data. It may do so at some points only."""


def select(simulator: Simulator, raw: Raw) -> Runs | None:
    """The run that gave `raw`, as this simulator's experiments see it; None if it cannot serve them."""
    try:
        if isinstance(simulator.model, Program):
            outputs = np.zeros(simulator.observations)
            for row in program_result.starts(simulator):
                program_result.fill(simulator, raw, row, outputs)
        else:
            outputs = observed_values(simulator, raw, (simulator.table.rows,))
    except (InputError, OutputError):
        return None
    return graded(simulator, outputs[None], (raw,))


def pairings(simulator: Simulator, raw: Raw) -> Iterator[tuple[Experiment, Pairing]]:
    """How the rows of one good run were paired with each experiment's; with `per_row`, of its first start."""
    for experiment in simulator.experiments:
        if isinstance(simulator.model, Program):
            row = int(experiment.needed.argmax()) if simulator.model.per_row else None
            yield experiment, program_result.pairing(simulator, experiment, raw, row)
        else:
            yield experiment, _pairing(simulator, experiment, _named(experiment, unpacked(raw)))


def observed_values(simulator: Simulator, raw: Raw, shape: tuple[int, ...]) -> Array:
    """Of a Python model, whose outputs have this shape. The last axis is the table's rows."""
    parts, returned = [], unpacked(raw) if len(raw) > 1 else raw
    for experiment in simulator.experiments:
        result = _named(experiment, returned)
        labels = [name for name in shared_columns(experiment, result) if name not in simulator.measured]
        if len(shape) > 1:
            labels = [name for name in labels if _might_label(experiment, name, result[name])]
        if labels or experiment.match:
            result = _paired(simulator, experiment, result, labels, shape)
        for name, rows in experiment.observed.items():
            values = _column(experiment, result, name, shape)
            parts.append(values if len(rows) == shape[-1] else values[..., rows])
    return np.concatenate(parts, axis=-1)


def _named(experiment: Experiment, returned: Columns) -> Columns:
    if BARE not in returned:
        return returned
    if len(experiment.observed) > 1:
        raise OutputError(f"the model must return a mapping with the keys {listing(experiment.observed)}")
    return {**returned, **dict.fromkeys(experiment.observed, returned[BARE])}


def _might_label(experiment: Experiment, name: str, values: NDArray[Any]) -> bool:
    """Spares a large batch the pairing of each point by a column that is plainly a computed output."""
    if name == experiment.table.names[0] or values.dtype.kind != "f" or not values.ndim:
        return True
    rows = np.flatnonzero(experiment.needed)
    near = [experiment.label(name).might_be(values, row) for row in rows[:: 1 + len(rows) // 8]]
    return bool(np.all(near, axis=0).any())


def _pairing(simulator: Simulator, experiment: Experiment, result: Columns) -> Pairing:
    columns = {name: np.atleast_1d(values) for name, values in result.items() if values.ndim < 2}
    if len({columns[name].shape for name in experiment.observed if name in columns}) > 1:
        raise InputError(f"the model returned {listing(experiment.observed)} with different lengths.")
    rows = np.arange(experiment.table.rows)
    return Pairing(experiment, columns, rows, "the model's result", simulator.measured)


def _paired(
    simulator: Simulator, experiment: Experiment, result: Columns, labels: list[str], shape: tuple[int, ...]
) -> Columns:
    """The observed columns, in the order of the data's rows."""
    observed, wide = list(experiment.observed), any(name not in result for name in experiment.match or ())
    if not wide and any(
        name not in result or (result[name].ndim != len(shape) and shape[-1] > 1) for name in observed
    ):
        return result  # for the caller to refuse
    if not experiment.match and all(_as_given(experiment, name, result[name]) for name in labels):
        return result
    try:
        if len(shape) == 1:
            values = _pairing(simulator, experiment, result).values()
        else:
            batch = {name: values for name, values in result.items() if values.shape[:1] == shape[:1]}
            points = [{name: values[i] for name, values in batch.items()} for i in range(shape[0])]
            if (
                wide
                or any(name not in batch or batch[name].ndim < 2 for name in observed)
                or _vary(batch, labels)
            ):
                values = np.stack([_pairing(simulator, experiment, each).values() for each in points], axis=1)
            else:
                values = np.full((len(observed), *shape), np.nan)
                rows = _pairing(simulator, experiment, points[0]).positions()
                values[..., experiment.needed] = [batch[name][:, rows] for name in observed]
    except InputError as error:
        raise OutputError(str(error).removesuffix(".")) from None
    return dict(zip(observed, values, strict=True))


def _as_given(experiment: Experiment, name: str, values: NDArray[Any]) -> bool:
    """Whether the model merely handed the data's column back."""
    given = experiment.table.columns.get(name)
    if given is None or given.dtype.kind != values.dtype.kind or values.shape[-1:] != given.shape:
        return False
    return bool((values == given).all())


def _vary(batch: Columns, labels: list[str]) -> bool:
    return any((batch[name] != batch[name][0]).any() for name in labels if name in batch)


def _column(experiment: Experiment, result: Columns, name: str, shape: tuple[int, ...]) -> Array:
    if name not in result:
        raise OutputError(f'the model returned {listing(result)}, but not "{name}".{suggest(name, result)}')
    values = result[name]
    if values.shape != shape and not (shape[-1] == 1 and values.shape == shape[:-1]):
        each = "point and row" if len(shape) > 1 else "row"
        raise OutputError(
            f'the model returned shape {values.shape} for "{name}". '
            f"It must be {shape}: one value for each {each} of {experiment.table.name}"
        )
    return values.reshape(shape)
