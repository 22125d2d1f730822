"""What a method is, what it is given and what it hands back. `registry.py` lists the methods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import nan
from typing import Any

from covey.methods.laplace.gaussian import Gaussian
from covey.problem.arrays import Array, Matrix, record
from covey.problem.posterior import Problem
from covey.problem.seams import Ensemble, Runs

# The (point, parameter) and the runs that were stored when a method began: reused ones, those of earlier
# methods and checks, and tables of past runs. They are sorted, and the same on any ranks and after a kill.
# Parameters that no simulator reads may be NaN, and points may lie outside the prior. All ranks must call it.
Known = Callable[[], tuple[Matrix, Runs]]

SPENT = 'The job\'s "max_evaluations" was spent before it could finish. Raise that, and run again to go on.'


@record(name="labelled")
class Labelled:
    """An array for the result file. The dimension "parameter" needs no labels."""

    dims: tuple[str, ...]
    values: Array
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by dimension


@record(name="method")
class MethodState:
    """A method between two steps. All but `inner` is public, and is its answer so far."""

    phase: str = ""  # in words
    progress: float = 0.0  # the share of the work that is done, as well as it is known
    done: bool = False  # the driver clears it when the method's options change, or its cap is raised
    inner: Any = None  # its own records. None if they were stored by another version: then begin again.
    rounds: int = 0  # batches of runs that had to be made one after another
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # why the answer is not to be trusted, with advice
    gaussian: Gaussian | None = None  # the answer of a method that seeks the mode
    draws: Array | None = None  # (chain, draw, parameter) of the posterior, in the user's units
    lp: Matrix | None = None  # (chain, draw)
    marked: Matrix | None = None  # (mark, parameter + observation): some hundreds of draws, with outputs
    log_evidence: float = nan
    log_evidence_error: float = nan
    arrays: dict[str, Labelled] = field(default_factory=dict)  # by "name" in its group, or "group/name"
    group: str = ""  # its group in the file, if that cannot have the method's name


@dataclass(frozen=True)
class Context:
    problem: Problem
    ensemble: Ensemble
    seed: int
    options: Any  # an instance of the method's `options`
    known: Known
    earlier: Mapping[str, MethodState]  # the other methods' states, by name, with their `inner`


@record(name="no options")
class NoOptions:
    """For a method that has no table in the job."""


@dataclass(frozen=True)
class Method:
    """The driver calls `step` on every rank, first with no state, until the state is done.

    It may commit between steps. After a kill it repeats the steps since the last commit against the stored
    runs, so a step must depend only on its context, its state and the outputs. A step that would pass
    `ensemble.remaining` is abandoned, and the state before it stands.
    """

    name: str  # in a job's `methods`, and of its table of options
    title: str  # in prose
    step: Callable[[Context, MethodState | None], MethodState] | None  # MCMC has a driver of its own
    runs: Callable[[Problem, Any], tuple[int, int]]  # few and many, given the options, for `covey check`
    options: type[Any] = NoOptions  # a record with defaults, and limits such as Annotated[int, Ge(1)]
    always_share: bool = False  # it is one task, whose batches all ranks serve even if the model is quick
