"""What every sampler hands to the driver, and what the driver hands to it.

A sampler is one function, `step(sampling, state) -> state`. The driver may checkpoint after each
step, so a step is about a second of work for a cheap model. All ranks hold the same state.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from covey.methods.mcmc.diagnostics import Diagnostics
from covey.methods.mcmc.history import History
from covey.methods.protocol import Known, MethodState
from covey.problem.arrays import Array, Matrix, Vector, record
from covey.problem.posterior import Problem
from covey.problem.seams import Ensemble


@record
class Plan:
    """The papers' fixed plan, in steps of each chain."""

    steps: int
    burn_in: int
    tune_in: int
    delay: int
    thin: int

    @property
    def kept(self) -> int:
        return (self.steps - self.burn_in - self.tune_in - self.delay) // self.thin


@record
class Settings:
    seed: int
    sampler: str = "auto"
    chains: int = 4
    perturbation: float = 0.5
    target_ess: int = 1000  # may be raised when a run is continued
    max_evaluations: int = 1_000_000  # likewise
    plan: Plan | None = None
    proposal: Matrix | None = None  # Metropolis's first proposal covariance


@dataclass(frozen=True)
class Sampling:
    problem: Problem
    settings: Settings
    ensemble: Ensemble
    history: History
    known: Known | None = None  # the runs that were stored when the sampler began; None if no file is kept
    earlier: Mapping[str, MethodState] = field(default_factory=dict)  # the other methods' states, by name


@record
class Chain:
    point: Vector  # in the user's units
    lp: float
    outputs: Vector  # the model's, at the point


@record
class State:
    sampler: str  # the one in use; "auto" until it has picked
    phase: str  # in words, such as "burn-in" or "collection"
    round: int  # steps taken; with the chain's number it names a random stream
    starts: Matrix  # (chain, parameter), perturbed
    chains: tuple[Chain, ...]
    inner: Any = None  # the sampler's own record
    acceptance: float = float("nan")
    progress: float = 0.0  # the share of the work that is done, as well as it is known
    tune_in_covariance: Array | None = None  # (chain, parameter, parameter), in the user's units
    pooled_covariance: Matrix | None = None
    diagnostics: Diagnostics | None = None  # of the kept draws, when they were last judged
    notes: tuple[str, ...] = ()  # for the user: what was picked and why, modes found
    done: bool = False  # the driver clears it when a run is continued with other limits
    doubts: tuple[str, ...] = ()  # once done: why not to trust the draws, with advice
    log_evidence: float = float("nan")
    log_evidence_error: float = float("nan")
    rounds: int = 0  # batches of runs that had to be made one after another
    emulator: MethodState | None = None  # an answer to keep as the emulator's, which the driver takes out
