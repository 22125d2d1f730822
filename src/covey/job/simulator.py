"""One call of a model in each run: all that is needed to make it, and the experiments that it feeds."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from covey.job.experiment import Experiment
from covey.job.formats import NumberFormat, written
from covey.job.functions import Function, digest_of
from covey.job.program import Program
from covey.job.snapshot import SourceFile
from covey.job.tables.table import Table
from covey.problem.arrays import Array, Indices, Mask, Vector

RUN_SEED = "run_seed"
SEEDS = 900_000_000  # LAMMPS takes none so large


@dataclass(frozen=True, eq=False)
class Simulator:
    """A `[simulators.NAME]` table gives one of these for each distinct table or set of constants."""

    name: str  # its key in the job, as in "simulators.beam" or "experiments.film"
    place: str  # begins each message, as in "job.toml: simulators.beam"
    model: Function | Program
    table: Table
    free: Mapping[str, int | slice]  # the parameters that it is handed, and where they lie in a point
    constants: Mapping[str, float | Vector]  # the fixed values that it is handed
    experiments: tuple[Experiment, ...]
    vectorized: bool = False
    nan_is_infeasible: bool = False
    timeout: float | None = None
    retries: int = 0
    cores: int | None = None  # that each run gets for itself
    stochastic: bool = False
    seeding: tuple[bytes, Mask] | None = (
        None  # if so: the job's share of a run's seed, and what of a point counts
    )
    declared: bool = False  # whether `free` is known to be what it reads, and not merely all that there is
    code: str = field(default="", repr=False)  # a digest of its source, files and constants
    measured: frozenset[str] = frozenset()  # the table's observed columns, and those of their errors
    twin: str = ""  # tells it from an earlier simulator of the job with the same code and inputs
    files: tuple[SourceFile, ...] = field(default=(), repr=False)  # its source, if the job itself imported it

    @cached_property
    def observations(self) -> int:
        return sum(experiment.observations for experiment in self.experiments)

    @cached_property
    def positions(self) -> Indices:
        """Where the outputs of a call lie among the problem's."""
        return np.concatenate([experiment.positions for experiment in self.experiments])

    @cached_property
    def handed(self) -> tuple[str, ...]:
        """The columns that the model can see."""
        if isinstance(self.model, Program) and self.model.inputs is None:
            return tuple(sorted(self.model.row_columns))
        return tuple(self.table.columns)

    @cached_property
    def inputs(self) -> dict[str, str]:
        """A digest of each column that sets the conditions of a run."""
        named = self.model.row_columns if isinstance(self.model, Program) else ()
        columns = [name for name in self.handed if name in named or name not in self.measured]
        return {name: digest_of(self.table.columns[name]) for name in columns}

    @cached_property
    def identity(self) -> str:
        """What, beside the parameters' values, decides the outputs. Priors, noise and observations do not.

        No two simulators of a job have the same.
        """
        return digest_of(self.code, self._rows, sorted(self.inputs.items()), self.twin)

    @property
    def _rows(self) -> int | None:
        model = self.model
        blind = isinstance(model, Program) and model.inputs is None and not model.per_row
        return None if blind else self.table.rows

    @cached_property
    def formats(self) -> dict[int, NumberFormat]:
        """For each element of a point that a program gets only as it is, and in one format, that format."""
        found: dict[int, set[NumberFormat | None]] = {}
        for slot in self.model.slots if isinstance(self.model, Program) else ():
            for name in self.free.keys() & slot.names:
                where, element = self.free[name], slot.source[1] if slot.source else None
                indices = range(where.start, where.stop) if isinstance(where, slice) else [where]
                for index in indices if element is None else [indices[element]]:
                    found.setdefault(index, set()).add(slot.format if slot.source else None)
        return {index: form for index, forms in found.items() if len(forms) == 1 and (form := forms.pop())}

    def written(self, points: Array) -> Array:
        """The points that are really run, once a program's formats have rounded them."""
        return written(self.formats, points)

    def run_seed(self, point: Vector, row: int | None = None) -> dict[str, int]:
        """For a stochastic model. It follows from the point, and so is the same wherever that is run."""
        if self.seeding is None:
            return {}
        salt, read = self.seeding
        digest = hashlib.sha256(b"%b %a %b" % (salt, row, (point[read] + 0.0).tobytes())).digest()
        return {RUN_SEED: 1 + int.from_bytes(digest[:8]) % (SEEDS - 1)}

    def seeded(self, seed: int, modelled: Mask) -> "Simulator":
        if not self.stochastic:
            return self
        salt = f"{seed} {self.experiments[0].name}".encode()
        return replace(self, seeding=(salt, self.sees(len(modelled)) & modelled))

    def sees(self, size: int) -> Mask:
        """Which of a point's `size` elements it is handed."""
        seen = np.zeros(size, bool)
        for where in self.free.values():
            seen[where] = True
        return seen


def _call(simulator: Simulator) -> Hashable:
    """Equal for two simulators only if their calls could not be told apart."""
    model, table = simulator.model, simulator.table
    how = (model.scratch, model.keep, model.keep_slurm) if isinstance(model, Program) else _function(model)
    constants = sorted(simulator.constants.items(), key=lambda item: item[0])
    return (
        simulator.code, how, simulator._rows, repr(simulator.free), simulator.declared,
        digest_of(*(part for item in constants for part in item)),
        digest_of(*simulator.handed, *(table.columns[name] for name in simulator.handed)),
        simulator.vectorized, simulator.nan_is_infeasible, simulator.timeout, simulator.retries,
        simulator.cores, simulator.stochastic,
    )  # fmt: skip


def _function(model: Function) -> Hashable:
    """A bound method is made afresh each time that it is looked up."""
    return id(getattr(model, "__self__", None)), id(getattr(model, "__func__", model))


def share(simulators: Sequence[Simulator]) -> list[Simulator]:
    """Merge those whose calls would be identical, so that one call feeds all their experiments."""
    merged: dict[Hashable, Simulator] = {}
    for simulator in simulators:
        call = _call(simulator)
        if earlier := merged.get(call):
            experiments = earlier.experiments + simulator.experiments
            simulator = replace(
                earlier, experiments=experiments, measured=earlier.measured | simulator.measured
            )
        merged[call] = simulator
    distinct: dict[str, Simulator] = {}
    for simulator in merged.values():
        while simulator.identity in distinct:  # it may read its observations, or close over other values
            simulator = replace(simulator, twin=digest_of(simulator.twin, simulator.experiments[0].name))
        distinct[simulator.identity] = simulator
    return list(distinct.values())
