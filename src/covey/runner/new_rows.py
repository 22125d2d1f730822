"""An experiment at new inputs: its table, its noise there, and a job that runs it alone."""

import copy
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.experiment import Experiment
from covey.job.job import Job
from covey.job.observations import Observer, at
from covey.job.program import Program
from covey.job.schema import NoiseKeys
from covey.job.table import Table, read_table, table_from
from covey.problem.noise import Term
from covey.problem.posterior import Problem


@dataclass(frozen=True)
class Target:
    """One observed column at the new rows."""

    term: Term
    relative: bool  # its `sd` is a share of the predicted value
    no_band: str  # why its noise is unknown there; empty if it is known


def find_experiment(job: Job, name: str | None) -> Experiment:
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


def _like_the_data(job: Job, experiment: Experiment, given: Table) -> Table:
    """The model sees the columns that it saw in the calibration, in their order, and no others.

    A column may go by its name in the job or in the job's data file. An observed column may be left out,
    and is then empty; so is any other that a program would find by its position.
    """
    old, model = experiment.table, experiment.model
    renames = job.keys.experiments[experiment.name].columns
    positional = isinstance(model, Program) and model.inputs is not None
    needed = {*model.row_columns, model.interpolate} if isinstance(model, Program) else set()
    columns, shared = {}, False
    for name in old.names:
        source = renames.get(name, name) if isinstance(renames, dict) else name
        source = source if source in given.names else name
        if name in old.columns and (source in given.names or name in needed):
            numeric, shared = old.columns[name].dtype.kind == "f", True
            values = given.numbers(source) if numeric else given.column(source)
            labels = not numeric and values.dtype.kind == "f"  # which here all look like numbers
            columns[name] = np.array([f"{v:.15g}" if v == v else "" for v in values]) if labels else values
        elif positional or name in experiment.observed:
            columns[name] = np.full(given.rows, np.nan)
    if not shared and (inputs := [name for name in old.names if name not in experiment.observed]):
        raise InputError(
            f'{given.name}: has none of the columns of "{experiment.name}", which are {listing(inputs)}. '
            f"Its own are {listing(given.names)}."
        )
    return Table(given.name, given.rows, tuple(columns), columns, given.lines)


def _why_no_band(keys: NoiseKeys, old: Table, new: Table) -> str:
    if keys.covariance is not None:
        return "its errors are a covariance matrix, which says nothing about other rows"
    for name in (keys.sd, keys.relative, keys.factor):
        stated = isinstance(name, str) and name in old.names
        if stated and (name not in new.names or np.isnan(new.numbers(str(name))).all()):
            return f'its errors are in the column "{name}", which {new.name} does not give'
    return ""


def at_new_rows(job: Job, experiment: Experiment, given: Table) -> tuple[Job, list[Target]]:
    table, targets = _like_the_data(job, experiment, given), list[Target]()
    # Observations of 1 make each term's `sd` the stated error, or the stated share.
    ones = replace(table, columns=table.columns | dict.fromkeys(experiment.observed, np.ones(table.rows)))
    observer = Observer(
        experiment.name, ones, job.parameters, job.fixed | dict(experiment.constants), job.folder
    )
    for column, keys in job.keys.experiments[experiment.name].observe.items():
        no_band = _why_no_band(keys, experiment.table, table)
        with at(f'the noise of "{column}"'):
            term = observer.term(column, NoiseKeys(sd=1.0) if no_band else keys, len(targets) * table.rows)
        targets.append(Target(term, keys.relative is not None, no_band))
    alone, every = copy.copy(job), np.arange(table.rows)
    alone.experiments = [replace(experiment, table=table, observed=dict.fromkeys(experiment.observed, every))]
    terms = [target.term for target in targets]
    alone.problem = Problem(job.parameters, terms, job.problem.modelled, experiment.vectorized)
    return alone, targets
