"""The tables that pass between Covey and a program."""

import csv
import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from covey.errors import InputError
from covey.job.experiment import Experiment
from covey.job.program import Program
from covey.job.reading import Reading
from covey.job.simulator import Simulator
from covey.job.tables.table import Table, read_table
from covey.problem.arrays import Mask, Matrix, Vector
from covey.problem.seams import Raw

PRINTED_PRECISION = 1e-5  # by which the end of a grid printed to six digits can fall short


def inputs_text(table: Table, rows: Iterable[int]) -> str:
    """Rows as CSV, to every digit, with an empty cell where the data has one."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(table.names)
    for row in rows:
        cells = [table.column(name)[row] for name in table.names]
        writer.writerow(["" if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells])
    return text.getvalue()


def starts(simulator: Simulator) -> list[int | None]:
    """The row that each start of the program covers, with `per_row`; else one start, for all rows."""
    if not (isinstance(simulator.model, Program) and simulator.model.per_row):
        return [None]
    observed = [rows for experiment in simulator.experiments for rows in experiment.observed.values()]
    return list(np.unique(np.concatenate(observed)).tolist())


def _served(simulator: Simulator, row: int | None) -> Iterator[tuple[Experiment, Reading, int]]:
    """The experiments that need this start, each with its place among the simulator's outputs."""
    first = 0
    for experiment in simulator.experiments:
        assert experiment.reading
        if row is None or any(row in rows for rows in experiment.observed.values()):
            yield experiment, experiment.reading, first
        first += experiment.observations


def output_name(reading: Reading, row: int | None, column: str) -> str:
    return f"{reading.name}:{column}" if row is None else f"{reading.name}:{column}[{row}]"


def read_outputs(simulator: Simulator, folder: Path, row: int | None) -> Raw:
    """Every column of numbers in the tables that one start of the program wrote."""
    raw, tables = dict[str, Vector](), dict[str, Table]()
    for experiment, reading, _ in _served(simulator, row):
        if reading.name not in tables:
            if not (folder / reading.file).is_file():
                raise InputError(f'it wrote no "{reading.file}".')
            tables[reading.name] = read_table(folder / reading.file, reading.columns)
        table = tables[reading.name]
        for name in (*experiment.observed, *filter(None, [reading.interpolate])):
            table.numbers(name)  # refused here, where the line at fault is known
        raw |= {output_name(reading, row, n): v for n, v in table.columns.items() if v.dtype.kind == "f"}
    return raw


def fill(simulator: Simulator, raw: Raw, row: int | None, outputs: Vector) -> None:
    """Put the observed values that one start gave in their places among `outputs`."""
    for experiment, reading, first in _served(simulator, row):
        for values, rows in zip(
            pick(experiment, reading, raw, row), experiment.observed.values(), strict=True
        ):
            if row is None:
                outputs[first : first + len(rows)] = values[rows]
            else:
                outputs[first + np.flatnonzero(rows == row)] = values[0]
            first += len(rows)


def pick(experiment: Experiment, reading: Reading, raw: Raw, row: int | None) -> Matrix:
    """The (observed column, row) values, for the rows of the data that one start covered."""

    def column(name: str) -> Vector:
        if (key := output_name(reading, row, name)) not in raw:
            raise InputError(f'"{reading.file}" has no column "{name}".')
        return raw[key]

    rows = np.arange(experiment.table.rows) if row is None else np.array([row])
    values = np.array([column(name) for name in experiment.observed])
    if reading.interpolate is None:
        if values.shape[1] != len(rows):
            raise InputError(
                f'"{reading.file}" has {values.shape[1]} rows, not {len(rows)}. '
                'For a program with a grid of its own, set "interpolate".'
            )
        return values
    wanted = experiment.table.numbers(reading.interpolate)[rows]
    needed = np.isin(rows, np.concatenate(list(experiment.observed.values())))
    what = f'"{reading.interpolate}" in "{reading.file}"'
    return _interpolate(column(reading.interpolate), values, wanted, needed, what)


def _interpolate(grid: Vector, values: Matrix, wanted: Vector, needed: Mask, what: str) -> Matrix:
    """Straight lines between the program's points, and never beyond them."""
    if not np.isfinite(grid).all():
        return np.full((len(values), len(wanted)), np.nan)
    if len(grid) < 2:
        raise InputError(f"{what} has too few rows to interpolate.")
    if grid[0] > grid[-1]:
        grid, values = grid[::-1], values[:, ::-1]
    steps = np.diff(grid)
    if (steps < 0).any():
        raise InputError(f"{what} both rises and falls, so it cannot be interpolated.")
    rounding = PRINTED_PRECISION * np.abs(grid[[0, -1]]) + 1e-12 * (grid[-1] - grid[0])
    below, above = np.minimum(rounding, steps[[0, -1]])
    outside = needed & ((wanted < grid[0] - below) | (wanted > grid[-1] + above))
    if outside.any():
        raise InputError(
            f"{what} runs from {grid[0]:g} to {grid[-1]:g}, but the data has {wanted[outside][0]:g}."
        )
    return np.array([np.interp(wanted, grid, column) for column in values])
