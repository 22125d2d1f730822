"""One table of observations, and how it is picked out of a simulator's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from covey.job.reading import Reading
from covey.job.tables.table import Table
from covey.problem.arrays import Indices, Vector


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

    @property
    def observations(self) -> int:
        return sum(len(rows) for rows in self.observed.values())
