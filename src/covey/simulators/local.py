"""Model calls made in this process."""

from collections.abc import Callable, Sequence
from time import perf_counter

from covey.problem.arrays import Vector
from covey.problem.seams import Runs
from covey.simulators.function import FunctionModel
from covey.simulators.index import RunIndex
from covey.simulators.model import Call, Model, single
from covey.simulators.recording import SECONDS_A_CALL, Recorder

BEAT = 0.05  # seconds


class LocalBackend:
    """`beat` is called between runs, many times a second.

    `check` raises if the job is stopping: a model may have caught that, and cut its run short.
    """

    def __init__(
        self,
        models: Sequence[Model],
        replay: RunIndex,
        recorder: Recorder,
        beat: Callable[[], None],
        check: Callable[[], None],
    ) -> None:
        self._models = models
        self._direct = [model.one if isinstance(model, FunctionModel) else None for model in models]
        self._replay, self._replaying, self._recorder = replay, bool(replay), recorder
        self._keeps_all = recorder.keeps_all(recorder.method)
        self._beat, self._check = beat, check
        self._due = 0.0
        self.calls = 0
        self.seconds = 0.0

    def run(self, calls: Sequence[Call], probe: bool = False) -> list[Runs]:
        return [(None if probe else self._replay.find(*call)) or self._call(call, probe) for call in calls]

    def keep(self, call: Call, runs: Runs) -> None:
        self._recorder.add(*call, runs, runs.seconds or 0.0)

    def one(self, simulator: int, point: Vector) -> Vector | Runs:
        direct = self._direct[simulator]
        if direct is None:
            return single(self.run([(simulator, point[None])])[0])
        if self._replaying and (found := self._replay.find(simulator, point)):
            return single(found)
        began = perf_counter()
        outcome = direct(point)
        ended = self._timed(began)
        if isinstance(outcome, Runs):
            self._check()
            outcome = self._recorder.offer(simulator, point[None], outcome, ended - began)
        elif self._keeps_all or ended - began > SECONDS_A_CALL:
            self._check()
            self._recorder.add_success(simulator, point, outcome[1], ended - began)
        self._pulse(ended)
        return outcome if isinstance(outcome, Runs) else outcome[0]

    def _call(self, call: Call, probe: bool) -> Runs:
        began = perf_counter()
        runs = self._models[call[0]](call[1])
        ended = self._timed(began)
        self._check()
        if not probe:
            runs = self._recorder.offer(*call, runs, ended - began)
        self._pulse(ended)
        return runs

    def _timed(self, began: float) -> float:
        ended = perf_counter()
        self.calls += 1
        self.seconds += ended - began
        return ended

    def _pulse(self, now: float) -> None:
        if now > self._due:
            self._due = now + BEAT
            self._beat()
