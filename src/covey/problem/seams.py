"""The two seams that carry all parallelism: the evaluator and the ensemble.

A method is written once against these. It must be a deterministic function of the job, the seed and
the model's outputs: continuing a run replays it against the stored runs.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from covey.problem.arrays import Mask, Matrix, Vector, record

Item = TypeVar("Item")
Value = TypeVar("Value")
Raw = Mapping[str, NDArray[Any]]  # all the outputs of one call of a simulator, by name


class Status(IntEnum):
    """How a run ended. Everything above INFEASIBLE is a failure."""

    OK = 0
    INFEASIBLE = 1  # outside the prior, so not run; or NaN where the job declares that a constraint
    NAN = 2
    ERROR = 3  # an exception, a program's exit code, or an unreadable result
    TIMEOUT = 4
    CRASH = 5  # the process died


@record
class Runs:
    outputs: Matrix  # (point, observation); a row of NaN wherever the status is not OK
    status: NDArray[np.int8]  # (point,)
    message: str = ""  # the model's own words about the first failure
    raw: Sequence[Raw] = ()  # all that each point gave. Empty if none gave anything, and from an evaluator
    seconds: float | None = None  # from a backend: of a failed call that has been made, but not yet stored

    @property
    def ok(self) -> Mask:
        return np.equal(self.status, Status.OK)

    @property
    def failed(self) -> Mask:
        return np.greater(self.status, Status.INFEASIBLE)

    @staticmethod
    def failure(points: int, observations: int, status: Status, message: str) -> "Runs":
        return Runs(np.full((points, observations), np.nan), np.full(points, status, np.int8), message)


def join(parts: Sequence[Runs]) -> Runs:
    """The runs of several batches, one after another."""
    if len(parts) == 1:
        return parts[0]
    telling = [part for part in parts if part.message]
    message = next(
        (part.message for part in telling if part.failed.any()), telling[0].message if telling else ""
    )
    outputs, status = np.concatenate([p.outputs for p in parts]), np.concatenate([p.status for p in parts])
    if not any(part.raw for part in parts):
        return Runs(outputs, status, message)
    return Runs(outputs, status, message, [raw for p in parts for raw in p.raw or [{}] * len(p.status)])


UNLIMITED = 10**15  # runs


class BudgetError(Exception):
    """A batch would have passed the job's `max_evaluations`, so none of it was run."""


class Evaluator(Protocol):
    """Runs the job's models, in this process or on any rank or worker, and counts the runs."""

    @property
    def width(self) -> int:
        """How many runs this task can have under way at once. It must never change a result."""

    @property
    def evaluations(self) -> int:
        """How many points this task has run. Those that were stored before its method began are free."""

    @property
    def remaining(self) -> int:
        """How many more it may run. The tasks of a `map` have equal shares of the ensemble's."""

    def __call__(self, points: Matrix) -> Runs:
        """Run a batch, all at once. Points where the prior is zero are neither run nor counted."""

    def one(self, point: Vector) -> Vector | None:
        """The outputs at one point inside the bounds, or None if it is not OK. Has little overhead."""

    def singly(self, points: Matrix) -> Runs:
        """A batch that gives each point the very bits that `one` would."""

    def remembering(self) -> "Evaluator":
        """A view that keeps recent runs, and does not repeat one whose model would see the same values."""


class Ensemble(Protocol):
    """The ranks. Every rank makes the same calls in the same order, and gets the same answers."""

    @property
    def size(self) -> int:
        """How many ranks there are. It must never change a result."""

    @property
    def evaluations(self) -> int:
        """The method's runs so far, over all tasks that have been gathered."""

    @property
    def remaining(self) -> int:
        """How many more runs the job's cap allows. If a task asks for more, `map` raises BudgetError."""

    def holds(self, index: int) -> bool:
        """Whether this rank runs item `index` of a `map`, and so chain `index`."""

    def map(self, task: Callable[[Evaluator, Item], Value], items: Sequence[Item]) -> list[Value]:
        """Run the tasks side by side, with no barrier until the last ends, and gather their values."""

    def once(self, task: Callable[[Evaluator], Value]) -> Value:
        """Run one task on one rank, and give every rank its value."""

    def exchange(self, parcels: Sequence[Value]) -> list[list[Value]]:
        """Send parcel i to the rank that holds i. Entry i has every rank's parcel there; elsewhere none."""


def stream(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    """Random numbers that belong to a purpose and, say, a chain and a round; never to a rank."""
    key = (zlib.crc32(purpose.encode()), *counters)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
