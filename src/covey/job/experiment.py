"""One table of observations, and how it is picked out of a simulator's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from covey.job.labels import Label
from covey.job.reading import Reading
from covey.job.tables.table import Table
from covey.problem.arrays import Indices, Mask, Vector


@dataclass(frozen=True, eq=False)
class Experiment:
    name: str
    place: str  # begins each message, as in "job.toml: experiments.film"
    table: Table
    observed: Mapping[str, Indices]  # for each observed column, in output order, the rows observed
    first: int  # where its observations begin among the problem's
    constants: Mapping[str, float | Vector]  # the fixed values in its scope
    reading: Reading | None = None  # of a program's result
    source: str = field(default="", repr=False)  # a digest of its model's code, and of how that is read
    match: tuple[str, ...] | None = None  # the columns that pair its rows with a result's; by default, any
    member_of: str = ""  # if this is one member of an experiment, named as in "curves[cold]"
    places: Indices | None = None  # of a member's observations among the problem's

    @property
    def observations(self) -> int:
        return sum(len(rows) for rows in self.observed.values())

    @property
    def positions(self) -> Indices:
        return self.first + np.arange(self.observations) if self.places is None else self.places

    @cached_property
    def needed(self) -> Mask:
        """The rows that have an observation."""
        return np.isin(np.arange(self.table.rows), np.concatenate(list(self.observed.values())))

    @cached_property
    def conditions(self) -> tuple[str, ...]:
        """The columns that are not observed, and have something in them."""
        table = self.table
        empty = {name for name, v in table.columns.items() if v.dtype.kind == "f" and np.isnan(v).all()}
        readable = {*table.columns, *table.typed} - empty
        return tuple(name for name in table.names if name in readable and name not in self.observed)

    @cached_property
    def _labels(self) -> dict[str, Label]:
        return {}

    def label(self, name: str) -> Label:
        if name not in self._labels:
            self._labels[name] = Label(self.table, name)
        return self._labels[name]
