"""What `covey check` read from each model, beside the data, so that a wrong block or column shows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from covey.job.experiment import Experiment
from covey.job.job import Job
from covey.job.program import Program
from covey.job.reading import Reading
from covey.job.simulator import Simulator
from covey.job.tables.table import Table
from covey.problem.arrays import Vector
from covey.report.words import table
from covey.simulators.program_result import pairing, read_outputs
from covey.simulators.run_folder import Deck, parts

ROWS, COLUMNS, EXPERIMENTS = 8, 10, 12  # the most that are shown


def readings(job: Job, point: Vector, outputs: Vector) -> Iterator[str]:
    """Of one run, whose programs kept their folders."""
    yield f"One run, at {job.parameters.describe(point)}:"
    shown = [(simulator, each) for simulator in job.simulators for each in simulator.experiments]
    for simulator, experiment in shown[:EXPERIMENTS]:
        yield ""
        first = sum(e.observations for e in simulator.experiments[: simulator.experiments.index(experiment)])
        own = outputs[simulator.positions[first : first + experiment.observations]]
        if isinstance(simulator.model, Program) and experiment.reading:
            yield from _from_file(simulator, simulator.model, experiment, experiment.reading, point)
        else:
            yield f"{experiment.name}: the model's outputs, beside the data:"
        yield _beside_the_data(experiment, own)
    if len(shown) > EXPERIMENTS:
        yield f"\nand {len(shown) - EXPERIMENTS:,} more."


def _from_file(
    simulator: Simulator, program: Program, experiment: Experiment, reading: Reading, point: Vector
) -> Iterator[str]:
    part = next(p for p in parts(simulator, program) if p.row is None or experiment.needed[p.row])
    folder = Path(program.keep or "") / Deck.of(simulator, program, part, point).name
    if not folder.is_dir():  # the disk had no room for it, which has been said
        return
    result = reading.read(folder)
    start = "" if part.row is None else f" for {experiment.table.place(part.row)}"
    yield f"{experiment.name}: read {result.rows:,} row{'s' * (result.rows > 1)} from {reading.file}{start}:"
    yield _as_read(result, numbered=reading.values is None)
    paired = pairing(simulator, experiment, read_outputs(simulator, folder, part.row), part.row)
    paired.values()
    how = [f"interpolated along {reading.interpolate}"] if reading.interpolate else []
    how += [f"paired by {' and '.join(paired.labels)}"] if paired.labels else []
    yield f"  Beside the data, {', and '.join(how) or 'paired by position'}:"


def _shortened(heading: list[str], columns: list[list[str]], count: int) -> str:
    rows = [heading, *map(list, zip(*columns, strict=True))]
    if count > ROWS:
        rows.insert(1 + ROWS // 2, ["..."] * len(heading))
    return "\n".join(f"    {line}" for line in table(rows, left=0).splitlines())


def _ends(count: int) -> np.ndarray:
    return np.arange(count) if count <= ROWS else np.r_[: ROWS // 2, count - ROWS // 2 : count]


def _cells(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "f":
        return [f"{value:.7g}" for value in values]
    return ["".join(letter if letter.isprintable() else " " for letter in cell[:30]) for cell in values]


def _as_read(result: Table, numbered: bool) -> str:
    rows = _ends(result.rows)
    columns = {name: _cells(values[rows]) for name, values in list(result.columns.items())[:COLUMNS]}
    lines = [list(map(str, result.lines[rows]))] if numbered and result.lines is not None else []
    return _shortened(["line"] * len(lines) + list(columns), [*lines, *columns.values()], result.rows)


def _beside_the_data(experiment: Experiment, outputs: Vector) -> str:
    data, needed = experiment.table, np.flatnonzero(experiment.needed)
    rows = needed[_ends(len(needed))]
    along = experiment.reading.interpolate if experiment.reading else None
    keys = [*(experiment.match or ()), *filter(None, [along])]
    heading = list(dict.fromkeys([*keys, *experiment.conditions]))[: max(len(keys), 2)]
    columns = [_cells(data.text(name)[rows]) for name in heading]
    first = 0
    for name, observed in experiment.observed.items():
        model = np.full(data.rows, np.nan)
        model[observed], first = outputs[first : first + len(observed)], first + len(observed)
        heading += [f"{name} (data)", f"{name} (model)"]
        columns += [
            [cell.replace("nan", "") for cell in _cells(each[rows])] for each in (data.numbers(name), model)
        ]
    return _shortened(heading, columns, len(needed))
