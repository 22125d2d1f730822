"""An experiment at new inputs: its table, its noise there, and a job that runs it alone."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, listing, suggest
from covey.job.experiment import Experiment
from covey.job.job import Job
from covey.job.members import undivided
from covey.job.observations import Observer, positive_names
from covey.job.program import Program
from covey.job.schema import ExperimentKeys
from covey.job.statistical_keys import NoiseKeys
from covey.job.tables.table import Table, read_table, table_from
from covey.problem.likelihoods import Term
from covey.problem.posterior import Problem


@dataclass(frozen=True)
class Predictand:
    """One output at the new rows."""

    term: Term
    relative: bool  # its `sd` is a share of the predicted value
    no_band: str  # why its noise is unknown there; empty if it is known


def _implied(job: Job, columns: Sequence[str], new_rows: bool) -> str | None:
    """The one experiment that observes the columns; or, at new rows, any of those that read one table."""
    observing = [each for each in job.experiments if columns and each.observed.keys() >= set(columns)]
    kinds = {
        (id(job.simulator_of(e)), e.reading and (e.reading.name, e.reading.interpolate), e.match)
        for e in job.experiments
    }
    if len(observing) == 1:
        return observing[0].name
    unobserved = columns and not any(each.observed.keys() & set(columns) for each in job.experiments)
    return job.experiments[0].name if unobserved and new_rows and len(kinds) == 1 else None


def find_experiment(job: Job, name: str | None, columns: Sequence[str], new_rows: bool) -> Experiment:
    name = _implied(job, columns, new_rows) if name is None else name
    known = {experiment.name: experiment for experiment in job.experiments}
    if name is None and len(known) > 1:
        raise InputError(f"{job.name}: has several experiments. Name one of {listing(known)}.")
    if name is not None and name not in known:
        raise InputError(
            f'{job.name}: has no experiment "{name}", only {listing(known)}.{suggest(name, known)}'
        )
    return job.experiments[0] if name is None else known[name]


def read_inputs(inputs: Any) -> Table:
    if isinstance(inputs, str | PathLike):
        return read_table(Path(inputs))
    if not hasattr(inputs, "keys"):
        raise InputError("inputs: must be a file's name, or a table of named columns.")
    return table_from(inputs, "the table of inputs")


def _as_before(old: Table, name: str, given: Table, source: str) -> NDArray[Any]:
    """Numbers if the data had numbers, and text if it had text, even if the new cells look like numbers."""
    return given.numbers(source) if old.columns[name].dtype.kind == "f" else given.text(source)


def _needed(job: Job, experiment: Experiment, keys: ExperimentKeys) -> set[str | None]:
    """A function asks for its columns by name. A program that is handed all the rows might read any."""
    model = job.simulator_of(experiment).model
    if not isinstance(model, Program):
        return set(experiment.match or ())
    errors = {name for noise in keys.observe.values() for name in positive_names(noise)}
    handed = set(experiment.table.columns if model.inputs else ()) - errors - set(experiment.observed)
    return {*model.row_columns, keys.interpolate, *(experiment.match or ()), *handed}


def _like_the_data(job: Job, experiment: Experiment, given: Table) -> Table:
    """The data's columns, in their order. Each may go by its name in the job or in the job's data file.

    An observed column may be left out, and is then empty. A program gets no column more or less than in the
    calibration, as it may find them by position.
    """
    old, keys = experiment.table, job.keys.experiments[experiment.member_of or experiment.name]
    renames = keys.columns if isinstance(keys.columns, dict) else {}
    sources = {name: renames[name] if renames.get(name) in given.names else name for name in old.columns}
    found = {name: source for name, source in sources.items() if source in given.names}
    inputs = [name for name in old.columns if name not in experiment.observed]
    if inputs and not found.keys() & inputs:
        raise InputError(
            f'{given.name}: has none of the columns of "{experiment.name}", which are {listing(inputs)}. '
            f"Its own are {listing(given.names)}."
        )
    if missing := [name for name in inputs if name not in found and name in _needed(job, experiment, keys)]:
        need = (
            "says which row is which"
            if set(missing) <= set(experiment.match or ())
            else "the program is given"
        )
        raise InputError(
            f"{given.name}: lacks {listing(missing)}, which {need}. "
            "A column that it does not read may be empty."
        )
    program, columns = isinstance(job.simulator_of(experiment).model, Program), {}
    for name in old.names:
        if name in found:
            columns[name] = _as_before(old, name, given, found[name])
        elif program or name in experiment.observed:
            columns[name] = np.full(given.rows, np.nan)
    if not program:
        columns |= {name: values for name, values in given.columns.items() if name not in old.names}
    typed = {name: given.typed[source] for name, source in found.items() if source in given.typed}
    return Table(given.name, given.rows, tuple(columns), columns, given.lines, typed=typed)


def _why_no_band(keys: NoiseKeys | None, old: Table, new: Table) -> str:
    if keys is None:
        return "this experiment does not observe it, so its noise is unknown"
    if keys.log_likelihood is not None:
        return "its log_likelihood does not say how to simulate it"
    if keys.discrepancy and keys.discrepancy.along not in new.names:
        return f'its discrepancy lies along "{keys.discrepancy.along}", which {new.name} does not give'
    if keys.covariance is not None:
        return "its errors are a covariance matrix, which says nothing about other rows"
    for name in sorted(positive_names(keys).intersection(old.names)):
        if name not in new.names or np.isnan(new.numbers(name)).all():
            return f'its errors are in the column "{name}", which {new.name} does not give'
    return ""


def at_new_rows(
    job: Job,
    experiment: Experiment,
    given: Table,
    outputs: Sequence[str],
    member: str,
    constants: Mapping[str, Any],
) -> tuple[Job, list[Predictand]]:
    """`given` may be the experiment's own table, and `outputs` any that its model gives.

    For an experiment that has members, `experiment` is one of those, whose name is `member`.
    """
    table = given if given is experiment.table else _like_the_data(job, experiment, given)
    targets = list[Predictand]()
    # Observations of 1 make each term's `sd` the stated error, or the stated share.
    columns = {name: values for name, values in table.columns.items() if name in experiment.table.names}
    columns |= dict.fromkeys(outputs, np.ones(table.rows))
    ones = replace(table, names=tuple(columns), columns=columns)
    listed = job.datasets[experiment.member_of or experiment.name].members[0].constants
    known = (
        job.fixed
        | dict(experiment.constants)
        | {name: constants[name] for name in listed if name in constants}
    )
    observer = Observer(
        experiment.name,
        experiment.place,
        undivided(ones),
        job.parameters,
        known,
        job.statement.loader,
        member,
    )
    for column in outputs:
        keys = job.keys.experiments[experiment.member_of or experiment.name].observe.get(column)
        no_band = _why_no_band(keys, experiment.table, table)
        term = observer.term(
            column, keys if keys and not no_band else NoiseKeys(sd=1.0), len(targets) * table.rows
        )
        targets.append(Predictand(term, bool(keys and keys.relative is not None), no_band))
    alone, every = copy.copy(job), np.arange(table.rows)
    moved = replace(experiment, table=table, observed=dict.fromkeys(outputs, every), first=0, places=None)
    alone.simulators = [replace(job.simulator_of(experiment), table=table, experiments=(moved,))]
    terms = [target.term for target in targets]
    alone.problem = Problem(job.parameters, terms, job.problem.modelled, alone.simulators[0].vectorized)
    return alone, targets
