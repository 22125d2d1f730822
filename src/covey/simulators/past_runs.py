"""A table of past runs, as the points and outputs that its job would have seen."""

import itertools
from collections.abc import Iterator

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.experiment import Experiment
from covey.job.job import Job
from covey.job.simulator import Simulator
from covey.job.tables.table import Table
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.seams import Evaluator, Runs, Status
from covey.simulators.pairing import Columns, Pairing
from covey.simulators.scatter import noise_sds

ROUNDING = 0.01  # of an output's spread over the table: how far rounded inputs may have moved it
SAME = 1e-6  # the relative difference within which a column holds a fixed value


def _at_fixed_values(experiment: Experiment, table: Table) -> Mask:
    """A run that had another value for what is now fixed is another model's."""
    wanted = np.ones(table.rows, bool)
    for name, value in experiment.constants.items():
        columns = (
            {name: value} if isinstance(value, float) else {f"{name}[{i}]": v for i, v in enumerate(value)}
        )
        for column in columns.keys() & table.names:
            wanted &= np.isclose(table.numbers(column), columns[column], rtol=SAME, atol=0)
            if not wanted.any():
                raise InputError(
                    f'the job fixes "{column}" at {columns[column]:g}, but no run in {table.name} has that.'
                )
    return wanted


def _inputs(job: Job, experiment: Experiment, table: Table, rows: Indices) -> Matrix:
    """(row, parameter), with NaN for what the simulator does not read."""
    labels, points = job.parameters.labels, np.full((len(rows), job.parameters.size), np.nan)
    feeding = [
        s for s in job.simulators if any(experiment.name in (e.name, e.member_of) for e in s.experiments)
    ]
    for index in np.flatnonzero(
        np.any([each.sees(len(labels)) for each in feeding], axis=0) & job.problem.modelled
    ):
        if (name := labels[index]) not in table.names:
            raise InputError(
                f'{table.name} has no column for the parameter "{name}".'
                + (suggest(name, table.names) or ' If the simulator does not read it, set "uses".')
            )
        points[:, index] = table.numbers(name)[rows]
        for row in rows[~np.isfinite(points[:, index])][:1]:
            raise InputError(f'{table.place(row)}: the parameter "{name}" has no value.')
    return points


def _numbered(experiment: Experiment, table: Table) -> list[str] | None:
    """The column of each observation, if they are named for the data's rows."""
    for prefix in (f"{experiment.name}.", ""):
        names = [f"{prefix}{column}[{row}]" for column, rows in experiment.observed.items() for row in rows]
        if experiment.table.rows == 1 and names[0] not in table.names:
            names = [f"{prefix}{column}" for column in experiment.observed]
        if names[0] in table.names:
            return names
    return None


def _series(experiment: Experiment, table: Table, first: str) -> dict[str, Matrix]:
    """(run, row) for each of the data's columns that the table has numbered, as it has its `first` output."""
    prefix, found = f"{experiment.name}." * first.startswith(f"{experiment.name}."), {}
    for name in experiment.table.names:
        numbered = (f"{prefix}{name}[{row}]" for row in itertools.count())
        if columns := list(itertools.takewhile(table.columns.__contains__, numbered)):
            found[name] = np.column_stack([table.columns[column] for column in columns])
    return found


def _paired(experiment: Experiment, simulator: Simulator, result: Columns, place: str) -> Vector:
    """One run's observed outputs, with its rows paired as those of a program's result are."""
    rows = np.arange(experiment.table.rows)
    values = Pairing(experiment, result, rows, f"the run at {place}", simulator.measured).values()
    return np.concatenate(
        [each[seen] for each, seen in zip(values, experiment.observed.values(), strict=True)]
    )


def _runs(job: Job, experiment: Experiment, table: Table) -> Iterator[tuple[Vector, Vector]]:
    simulator, rows = job.simulator_of(experiment), np.flatnonzero(_at_fixed_values(experiment, table))
    points, failed = _inputs(job, experiment, table, rows), np.zeros(table.rows, bool)
    if "status" in table.columns and table.columns["status"].dtype.kind != "f":
        failed = np.char.lower(table.text("status")) != "ok"
    first = next(iter(experiment.observed))
    lost = np.full(experiment.observations, np.nan)
    if names := _numbered(experiment, table):
        series = _series(experiment, table, names[0])
        if series.keys() & experiment.conditions:  # they say which row is which
            for point, row in zip(points, rows.tolist(), strict=True):
                own = {name: values[row] for name, values in series.items()}
                yield point, lost if failed[row] else _paired(experiment, simulator, own, table.place(row))
        else:
            outputs = np.column_stack([table.numbers(name) for name in names])
            yield from zip(points, np.where(failed[:, None], np.nan, outputs)[rows], strict=True)
        return
    if first in table.names:
        groups: dict[bytes, list[int]] = {}
        for index, point in enumerate(points):
            groups.setdefault(point.tobytes(), []).append(index)
        members = list(groups.values())
    elif experiment.match:
        members = [[index] for index in range(len(rows))]
    else:
        raise InputError(
            f'{table.name} has no outputs for "{first}". Give a row for each run, with the columns '
            f'"{first}[0]", "{first}[1]" and so on, or with the labels in the data\'s column that "match" '
            f'names; or give a column "{first}", with a row for each run and each row of the data. '
            f"Its columns are {listing(table.names)}."
        )
    for name in table.faults.keys() & {*experiment.observed, *_labels(experiment)}:
        table.numbers(name)  # which refuses it, and names the line
    columns = {name: values for name, values in table.columns.items() if name not in simulator.free}
    for member in members:
        result = {name: values[rows[member]] for name, values in columns.items()}
        place, gave_nothing = table.place(rows[member[0]]), failed[rows[member]].any()
        yield points[member[0]], lost if gave_nothing else _paired(experiment, simulator, result, place)


def _labels(experiment: Experiment) -> set[str]:
    return {label for name in experiment.match or () for label in experiment.table.text(name).tolist()}


def past_runs(job: Job) -> tuple[Matrix, Runs]:
    """The runs that every experiment's table has. What no simulator reads is NaN."""
    size, observations = job.parameters.size, job.problem.observations
    joined = [(np.full(size, np.nan), np.full(observations, np.nan))] if job.run_tables else []
    for experiment in job.experiments if job.run_tables else ():
        place = f"{job.simulator_of(experiment).place}.runs"
        if experiment.name not in job.run_tables:
            raise InputError(f"{place}: is missing. A past run needs its outputs for every experiment.")
        try:
            own = list(_runs(job, experiment, job.run_tables[experiment.name]))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        if not (joined := _join(joined, own, experiment.positions)):
            raise InputError(f"{place}: shares no point with the job's other tables of runs.")
    points = np.array([point for point, _ in joined]).reshape(-1, size)
    outputs = np.array([values for _, values in joined]).reshape(-1, observations)
    failed = ~np.isfinite(outputs).all(axis=1)
    if len(points) and failed.all():
        raise InputError(f"{job.name}: no run in its table of runs has a number for every observation.")
    outputs[failed] = np.nan
    return points, Runs(outputs, np.where(failed, Status.NAN, Status.OK).astype(np.int8))


def _join(
    left: list[tuple[Vector, Vector]], right: list[tuple[Vector, Vector]], positions: Indices
) -> list[tuple[Vector, Vector]]:
    """On the parameters that both have. Repeats of a point, as of a stochastic model, are paired in turn."""
    shared = ~np.isnan(left[0][0]) & ~np.isnan(right[0][0])
    if not shared.any() and len(left) == 1:
        left = left * len(right)
    waiting: dict[bytes, list[tuple[Vector, Vector]]] = {}
    for run in right:
        waiting.setdefault(run[0][shared].tobytes(), []).append(run)
    joined = []
    for point, outputs in left:
        if partners := waiting.get(point[shared].tobytes()):
            other, values = partners.pop(0) if len(partners) > 1 else partners[0]
            joined.append((np.fmax(point, other), outputs.copy()))
            joined[-1][1][positions] = values
    return joined


def require_model_agrees(job: Job, evaluate: Evaluator, scatter: Vector | float) -> None:
    """Run the first and the last of the table's good points that the prior allows again."""
    problem, (points, past) = job.problem, past_runs(job)
    points, outputs = np.where(problem.modelled, points, job.parameters.start)[past.ok], past.outputs[past.ok]
    inside = np.flatnonzero(np.isfinite(job.parameters.log_prior(points)))
    rows = np.unique(inside[[0, -1]]) if len(inside) else inside
    runs, spread = evaluate.singly(points[rows]), np.median(abs(outputs - np.median(outputs, axis=0)), axis=0)
    for row, now in zip(rows[runs.ok], runs.outputs[runs.ok], strict=True):
        old = outputs[row]
        allowed = (
            ROUNDING * spread + 0.2 * noise_sds(problem, points[row], old) + 4 * scatter + SAME * abs(old)
        )
        for term in problem.terms:
            if np.linalg.norm(gaps := (now - old)[term.span]) > np.linalg.norm(allowed[term.span]):
                worst = term.span.start + abs(gaps).argmax()
                raise InputError(
                    f"{job.name}: experiments.{term.experiment}: the table of past runs is not this model's. "
                    f"At {job.parameters.describe(points[row])}, it has {old[worst]:g} for a value of "
                    f'"{term.column}", but the model gives {now[worst]:g}. Check its units and its columns, '
                    'or remove "runs".'
                )
