"""What a result file holds, apart from how it is laid out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from covey.assess.holdout import HeldOut
from covey.methods.emulator.failures import Cut
from covey.methods.laplace.check import Check
from covey.methods.laplace.gaussian import Gaussian
from covey.methods.mcmc.history import Samples
from covey.methods.mcmc.state import Settings, State
from covey.methods.protocol import SPENT, MethodState
from covey.problem.account import Account
from covey.problem.arrays import Array, Mask, Matrix, Vector, record
from covey.problem.likelihoods import Term
from covey.problem.parameters import Parameter, Parameters
from covey.problem.posterior import Problem
from covey.problem.priors.constraints import Constraints
from covey.simulators.scatter import Scatter
from covey.simulators.signature import Signature
from covey.store.frames import StoredRuns

FORMAT_VERSION = 2

Tables = Mapping[str, Mapping[str, Any]]  # by experiment, then by column
Pointwise = Mapping[str, list[Array]]  # by group, for each term, (chain, draw, observation)


@record
class Study:
    """The job, as far as a reader needs it. It does not change while the job runs."""

    title: str
    job_text: str
    seed: int
    blocks: tuple[Parameter, ...]
    correlation: Matrix | None
    fixed: dict[str, float | Vector]
    terms: tuple[Term, ...]
    modelled: Mask
    vectorized: bool
    columns: dict[str, tuple[str, ...]]  # by experiment, in the table's order
    fingerprint: dict[str, str]  # each part of the posterior, by its key in the job
    provenance: dict[str, str]
    simulators: tuple[Signature, ...] = ()
    data_files: dict[str, str] = field(default_factory=dict)  # a digest of each that the models read
    units: dict[str, dict[str, str]] = field(default_factory=dict)  # by experiment, then by column
    plot_against: dict[str, str] = field(default_factory=dict)  # a column, by experiment
    constraints: Constraints | None = None
    scatter: Scatter | None = None
    runnable: bool = True  # false if it had only a table of past runs

    @cached_property
    def problem(self) -> Problem:
        parameters = Parameters(self.blocks, self.correlation, self.constraints)
        return self.informing(Problem(parameters, self.terms, self.modelled, self.vectorized))

    def informing(self, problem: Problem) -> Problem:
        """The problem, with what the first runs showed of its models."""
        known = Problem(problem.parameters, problem.terms, self.modelled, problem.vectorized)
        known.scatter, known.runnable = self.scatter.sd if self.scatter else None, self.runnable
        return known


@record
class Cost:
    account: Account = field(default_factory=Account)
    seconds: float = 0.0  # wall time


@record(name="cursor")
class Cursor:
    """Where a method stands in the store of runs, whose blocks name their method and its step."""

    steps: int = 0  # that have been counted. Runs of later ones are replayed, and counted then.
    began: int = 0  # the step at which it last began. Its runs before that cost nothing.
    remaining: int = 0  # runs under the job's cap, after its last step
    spent: bool = False  # whether the cap ended its last step
    options: bytes = b""  # its table in the job, encoded


@record
class Appraisal:
    """What only the job can compute from a posterior. Any work by a method makes it out of date."""

    asked: str  # a digest of what the job asked for
    basis: str = ""  # the checkpoint's, when it was made
    cap: int | None = None  # the job's `max_evaluations` then
    derived: dict[str, Array] = field(default_factory=dict)  # by name, (chain, draw) or (chain, draw, size)
    derived_from: dict[str, dict[str, Array]] = field(default_factory=dict)  # a Gaussian's mode, then draws
    densities: dict[str, Matrix] = field(default_factory=dict)  # a user's likelihood, by its term's number
    held_out: tuple[HeldOut, ...] = ()
    unfinished: Matrix | None = None  # the held-out members' outputs so far
    notes: tuple[str, ...] = ()


@record
class Checkpoint:
    """Everything needed to go on, but for the kept draws and the stored runs."""

    probe: Vector  # a point at which the model was checked
    probe_outputs: Vector
    check_evaluations: int = 0
    method: str = ""  # the one under way
    costs: dict[str, Cost] = field(default_factory=dict)
    gaussians: dict[str, Gaussian] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    settings: Settings | None = None
    mcmc: State | None = None  # with `inner` left out,
    sampler: bytes = b""  # and encoded here, where a reader need not understand it
    samples: Samples = field(default_factory=Samples)
    cut: Cut | None = None  # if any of the chains' runs failed
    states: dict[str, MethodState] = field(default_factory=dict)  # of the other methods, `inner` encoded
    cursors: dict[str, Cursor] = field(default_factory=dict)
    cap: int | None = None  # the job's `max_evaluations`
    rechecks: int = 0  # those of `check_evaluations` that were made on continuing
    refused: dict[str, int] = field(default_factory=dict)  # checks that the cap ended, and the runs then left
    reused: dict[str, int] = field(default_factory=dict)  # runs taken from other results, by their digests
    appraisal: Appraisal | None = None
    rounding: tuple[str, ...] = ()  # doubts about templates whose formats are too coarse for the posterior

    @property
    def basis(self) -> str:
        """Changes whenever the posterior may have."""
        steps = {name: cursor.steps for name, cursor in self.cursors.items() if name in self.costs}
        return repr((sorted(steps.items()), sorted(self.checks), self.samples.count, self.samples.discards))

    @property
    def current_appraisal(self) -> Appraisal | None:
        return self.appraisal if self.appraisal and self.appraisal.basis == self.basis else None

    @property
    def evaluations(self) -> int:
        """Of all methods and checks."""
        return self.check_evaluations + sum(cost.account.evaluations for cost in self.costs.values())

    @property
    def doubts(self) -> list[str]:
        """Why the result is not to be trusted."""
        found = [f"{name}: {doubt}" for name, gaussian in self.gaussians.items() for doubt in gaussian.doubts]
        if not (self.mcmc and self.mcmc.done and not self.mcmc.doubts):  # which would supersede them
            found += [f"{name}: {doubt}" for name, state in self.states.items() for doubt in state.doubts]
        if self.mcmc and not self.mcmc.done and not self.method:
            found.append('mcmc: The chains were stopped early. Put "mcmc" in the methods to continue them.')
        if not self.mcmc and self.cursors.get("mcmc", Cursor()).spent:
            found.append(f"mcmc: {SPENT}")
        found += [f"mcmc: {doubt}" for doubt in (self.mcmc.doubts if self.mcmc else ())]
        return [*self.rounding, *found]


@record(name="header")
class FileHeader:
    """What changes only when the file is built anew."""

    status: str
    writer: str
    study: Study
    tables: Tables
    checksums: dict[str, int] = field(default_factory=dict)  # of the public arrays of numbers, by path


@record(name="commit")
class Commit:
    number: int
    checkpoint: bytes  # encoded
    first: int = 0  # the place of the first draw
    checksums: tuple[int, ...] = ()  # of each chain's draws
    stored: int = 0  # bytes of runs
    dropped: int = 0  # calls that did not fit


@dataclass(frozen=True)
class Contents:
    """A whole result file, in memory."""

    status: str
    writer: str
    study: Study
    checkpoint: Checkpoint
    tables: Tables
    draws: Array  # (parameter + 1, chain, draw); lp comes last
    pointwise: Pointwise
    runs: StoredRuns
