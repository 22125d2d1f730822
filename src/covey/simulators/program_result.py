"""From the tables that a program wrote to a run's outputs, and on to what each experiment observes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.job.experiment import Experiment
from covey.job.program import Program
from covey.job.reading import Reading
from covey.job.simulator import Simulator
from covey.job.tables.table import Table
from covey.problem.arrays import Vector
from covey.problem.seams import Raw
from covey.simulators.pairing import Pairing
from covey.simulators.text_outputs import packed, unpacked


def starts(simulator: Simulator) -> list[int | None]:
    """The row that each start of the program covers, with `per_row`; else one start, for all rows."""
    if not (isinstance(simulator.model, Program) and simulator.model.per_row):
        return [None]
    observed = [rows for experiment in simulator.experiments for rows in experiment.observed.values()]
    return list(np.unique(np.concatenate(observed)).tolist())


def served(simulator: Simulator, row: int | None) -> Iterator[tuple[Experiment, Reading, int]]:
    """The experiments that need this start, each with its place among the simulator's outputs."""
    first = 0
    for experiment in simulator.experiments:
        assert experiment.reading
        if row is None or experiment.needed[row]:
            yield experiment, experiment.reading, first
        first += experiment.observations


def output_name(reading: Reading, row: int | None, column: str) -> str:
    return f"{reading.name}:{column}" if row is None else f"{reading.name}:{column}[{row}]"


def read_outputs(simulator: Simulator, folder: Path, row: int | None) -> Raw:
    """Every column of numbers in the tables that one start of the program wrote, and their labels."""
    raw, tables = dict[str, NDArray[Any]](), dict[str, Table]()
    for experiment, reading, _ in served(simulator, row):
        if reading.name not in tables:
            tables[reading.name] = reading.read(folder)
        table = tables[reading.name]
        wide = any(name not in table.names for name in experiment.match or ())
        wanted = [*filter(None, [reading.interpolate]), *(() if wide else experiment.observed)]
        for name in (name for name in experiment.match or () if name not in table.names):
            wanted += [each for each in table.faults if each in experiment.label(name).typed]
        for name in wanted:
            table.numbers(name)  # refused here, where the line at fault is known
        columns = {name: values for name, values in table.columns.items() if values.dtype.kind == "f"}
        for name in (name for name in experiment.conditions if name in table.names):
            if name not in columns or experiment.label(name).is_text:
                columns |= [packed(name, table.text(name))]
        raw |= {output_name(reading, row, name): values for name, values in columns.items()}
    return raw


def pairing(simulator: Simulator, experiment: Experiment, raw: Raw, row: int | None) -> Pairing:
    """Of the table that one start wrote with the rows of the data that it covered."""
    assert experiment.reading
    before, after = output_name(experiment.reading, row, "\0").split("\0")
    own = {
        name[len(before) : len(name) - len(after)]: values
        for name, values in raw.items()
        if name.startswith(before) and name.endswith(after)
    }
    rows = np.arange(experiment.table.rows) if row is None else np.array([row])
    return Pairing(experiment, unpacked(own), rows, f'"{experiment.reading.file}"', simulator.measured)


def fill(simulator: Simulator, raw: Raw, row: int | None, outputs: Vector) -> None:
    """Put the observed values that one start gave in their places among `outputs`."""
    for experiment, _, first in served(simulator, row):
        paired = pairing(simulator, experiment, raw, row).values()
        for values, rows in zip(paired, experiment.observed.values(), strict=True):
            if row is None:
                outputs[first : first + len(rows)] = values[rows]
            else:
                outputs[first + np.flatnonzero(rows == row)] = values[0]
            first += len(rows)
