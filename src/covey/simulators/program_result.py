"""The tables that pass between Covey and a program."""

import csv
import io
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from covey.errors import InputError
from covey.job.experiment import Experiment
from covey.job.program import Program
from covey.job.tables.table import Table, read_table
from covey.problem.arrays import Indices, Mask, Matrix, Vector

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


def read_result(experiment: Experiment, program: Program, folder: Path, rows: Indices) -> Matrix:
    """The (observed column, row) values of a run that covered these rows of the data."""
    path = folder / program.result
    if not path.is_file():
        raise InputError(f'it wrote no "{program.result}".')
    result = read_table(path, program.result_columns)
    values = np.array([result.numbers(name) for name in experiment.observed])
    if program.interpolate is None:
        if result.rows != len(rows):
            raise InputError(
                f'"{program.result}" has {result.rows} rows, not {len(rows)}. '
                'For a program with a grid of its own, set "interpolate".'
            )
        return values
    wanted = experiment.table.numbers(program.interpolate)[rows]
    needed = np.isin(rows, np.concatenate(list(experiment.observed.values())))
    grid = result.numbers(program.interpolate)
    return _interpolate(grid, values, wanted, needed, f'"{program.interpolate}" in "{program.result}"')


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
