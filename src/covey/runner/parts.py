"""A prediction's rows, divided among members. Each part is one call of the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.errors import InputError, listing
from covey.job.conditions import with_constants
from covey.job.experiment import Experiment
from covey.job.job import Job
from covey.job.members import Dataset, Member, grouped
from covey.job.simulator import Simulator
from covey.job.tables.table import Table
from covey.problem.arrays import Indices, Matrix
from covey.problem.likelihoods import Discrepancy, Term
from covey.problem.seams import stream
from covey.runner.new_rows import Predictand, at_new_rows


@dataclass(frozen=True, eq=False)
class Part:
    rows: Indices  # of the inputs
    fed: Experiment  # of the calibration. A new member borrows a fitted one, and its places in a point.
    old: Simulator  # which feeds that
    alone: Job
    targets: list[Predictand]
    member: str  # the name of `fed`, among its experiment's members
    new: bool = False  # whether it is a member that was not fitted
    own_rows: "Part | None" = None  # if the data tell of its discrepancy: the model at the fitted rows
    changed: bool = False  # whether its constants differ from those that it was fitted with

    def points(self, job: Job, points: Matrix, seed: int) -> Matrix:
        """A new member draws values of its own."""
        if not self.new:
            return points
        which = job.parameters.elements_of({self.member})
        return job.parameters.renew(points, which, stream(seed, "new member", int(self.rows[0])))

    def discrepancies(self, job: Job, experiment: str) -> dict[str, tuple[Discrepancy, int]]:
        """By column, each one that the data tell of: the fitted term, and this member's number in it."""
        found: dict[str, tuple[Discrepancy, int]] = {}
        banded = {target.term.column for target in self.targets if not target.no_band}
        for whole in () if self.new or self.changed else job.problem.terms:
            if whole.experiment == experiment and whole.column in banded:
                number = whole.member_names.index(self.member) if self.member else 0
                term = _of_member(whole, number)
                if isinstance(term, Discrepancy):
                    found[whole.column] = term, number if term.members is not None else 0
        return found


def _of_member(term: Term, number: int) -> Term | None:
    if term.members is None:
        return term
    own = np.flatnonzero(term.members == number)
    return term.take(own).factors[0][0] if len(own) else None


def _constants(
    member: Member, names: Sequence[str], given: Table, asked: Mapping[str, Any]
) -> dict[str, Any]:
    """Those that a list gives for each member: from the inputs' columns, or else as the member was listed."""
    found: dict[str, Any] = dict(member.constants)
    for name in (name for name in names if name in given.names):
        values = given.numbers(name)[member.rows]
        if not (values == values[0]).all():
            raise InputError(f'{given.name}: the constant "{name}" must have one value in each member.')
        found[name] = float(values[0])
    if missing := [name for name in names if name not in found and name not in asked]:
        raise InputError(f"{given.name}: lacks {listing(missing)}, which a new member needs.")
    return found | dict(asked)


def _members(dataset: Dataset, given: Table) -> list[Member]:
    """By the column that names them. Without it, each set of constants is one new member."""
    if given is dataset.table:
        return list(dataset.members)
    if dataset.label in given.names:
        listed = {member.name: member.constants for member in dataset.members}
        return [replace(m, constants=listed.get(m.name, {})) for m in grouped(given, dataset.label).members]
    columns = [given.numbers(name) for name in dataset.members[0].constants if name in given.names]
    kinds = np.unique(np.column_stack([np.zeros(given.rows), *columns]), axis=0, return_inverse=True)[1]
    rows = (np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1))
    return [Member("", own, given.take(own)) for own in rows]


def _part(
    job: Job, fed: Experiment, member: str, table: Table, outputs: Sequence[str], constants: Mapping[str, Any]
) -> Part:
    alone, targets = at_new_rows(job, fed, table, outputs, member, constants)
    listed = job.datasets[fed.member_of or fed.name].members[0].constants
    handed = {name: value for name, value in constants.items() if name in fed.constants or name not in listed}
    changed, old = with_constants(alone, handed), job.simulator_of(fed)
    return Part(
        np.arange(table.rows),
        fed,
        old,
        changed,
        targets,
        member,
        changed=changed.simulators[0].code != old.code,
    )


def _with_own_rows(job: Job, experiment: Experiment, part: Part) -> Part:
    fed = part.fed
    if not (columns := list(part.discrepancies(job, experiment.name))):
        return part
    if part.alone.simulators[0].table is fed.table:
        return replace(part, own_rows=part)
    return replace(part, own_rows=_part(job, fed, part.member, fed.table, columns, {}))


def divide(
    job: Job, experiment: Experiment, given: Table, outputs: Sequence[str], constants: Mapping[str, Any]
) -> list[Part]:
    dataset = job.datasets[experiment.name]
    if not dataset.label:
        return [_with_own_rows(job, experiment, _part(job, experiment, "", given, outputs, constants))]
    calls = {fed.name: fed for simulator in job.simulators for fed in simulator.experiments}
    fitted = {m.name: calls[key] for m in dataset.fitted if (key := f"{experiment.name}[{m.name}]") in calls}
    parts = []
    for member in _members(dataset, given):
        slot = member.name if member.name in fitted else next(iter(fitted))
        own = _constants(member, list(dataset.members[0].constants), given, constants)
        part = _part(job, fitted[slot], slot, member.table, outputs, own)
        part = replace(part, rows=member.rows, new=member.name not in fitted)
        parts.append(_with_own_rows(job, experiment, part))
    return parts
