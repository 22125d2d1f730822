"""What a job says about one experiment's model: all that an evaluator needs to run it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from covey.job.program import Program
from covey.job.snapshot import Source
from covey.job.tables.table import Table
from covey.problem.arrays import Indices, Vector

Function = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Experiment:
    name: str
    place: str  # begins each message, as in "job.toml: experiments.film"
    table: Table
    model: Function | Program
    free: Mapping[str, int | slice]  # the parameters that it is handed, and where they lie in a point
    constants: Mapping[str, float | Vector]  # the fixed values that it is handed
    observed: Mapping[str, Indices]  # for each observed column, in output order, the rows observed
    vectorized: bool = False
    nan_is_infeasible: bool = False
    timeout: float | None = None
    retries: int = 0
    source: str = field(default="", repr=False)  # a digest of the model's code
    files: tuple[Source, ...] = field(default=(), repr=False)  # that code, if the job itself imported it

    @property
    def observations(self) -> int:
        return sum(len(rows) for rows in self.observed.values())
