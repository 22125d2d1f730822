"""Model calls made in this process."""

from collections.abc import Callable, Sequence
from time import perf_counter

from covey.problem.arrays import Vector
from covey.problem.seams import Runs
from covey.simulators.evaluator import Call
from covey.simulators.function import FunctionModel
from covey.simulators.ledger import SECONDS_A_POINT, Ledger, entry, worth_recording
from covey.simulators.model import Model

BEAT = 0.05  # seconds


def single(runs: Runs) -> Vector | Runs:
    """A call with one point, as `Backend.one` reports it."""
    return runs if runs.status[0] else runs.outputs[0]


class LocalBackend:
    """`beat` is called between runs, many times a second, with the new ledger entries.

    `check` raises if the job is stopping: a model may have caught that, and cut its run short.
    """

    def __init__(
        self,
        models: Sequence[Model],
        ledger: Ledger,
        beat: Callable[[list[bytes]], None],
        check: Callable[[], None],
    ) -> None:
        self._models = models
        self._direct = [model.one if isinstance(model, FunctionModel) else None for model in models]
        self._ledger = ledger
        self._replaying = len(ledger) > 0
        self._beat, self._check = beat, check
        self._due = 0.0
        self._entries: list[bytes] = []
        self.calls = 0
        self.seconds = 0.0

    def run(self, calls: Sequence[Call]) -> list[Runs]:
        return [self._ledger.find(*call) or self._call(call) for call in calls]

    def one(self, simulator: int, point: Vector) -> Vector | Runs:
        direct = self._direct[simulator]
        if direct is None:
            return single(self.run([(simulator, point[None])])[0])
        if self._replaying and (found := self._ledger.find(simulator, point[None])):
            return single(found)
        began = perf_counter()
        outcome = direct(point)
        ended = perf_counter()
        self.calls += 1
        self.seconds += ended - began
        if ended - began > SECONDS_A_POINT or ended > self._due:
            self._note((simulator, point[None]), FunctionModel.as_runs(outcome), began, ended)
        return outcome

    def _call(self, call: Call) -> Runs:
        began = perf_counter()
        runs = self._models[call[0]](call[1])
        ended = perf_counter()
        self.calls += 1
        self.seconds += ended - began
        self._note(call, runs, began, ended)
        return runs

    def _note(self, call: Call, runs: Runs, began: float, ended: float) -> None:
        self._check()
        if worth_recording(ended - began, runs):
            self._entries.append(entry(*call, runs))
        if ended > self._due:
            self._due = ended + BEAT
            self._beat(self.take())

    def take(self) -> list[bytes]:
        entries, self._entries = self._entries, []
        return entries
