"""Finished runs, gathered into the blocks that the result file keeps."""

import time
from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.job.simulator import Simulator
from covey.problem.arrays import Matrix, Vector, record
from covey.problem.seams import Raw, Runs
from covey.simulators.model import in_doubt

# Where runs come from, other than a method:
CHECKS = "checks"  # trying the models, judging a Gaussian, and outputs for each draw
RECHECK = "recheck"  # stored points that were run again, to see that the model is the same
REUSED = "reused"

# If every model is vectorized, these make millions of runs, which cost less to repeat than to keep.
PROLIFIC = ("mcmc", CHECKS, RECHECK)
SECONDS_A_CALL, SECONDS_A_POINT, SECONDS_AN_OUTPUT = 2e-3, 1e-4, 4e-8


@record(name="runs")
class RunBlock:
    """Some runs of one simulator, with all that they gave."""

    simulator: str  # its key
    method: str
    step: int  # of that method
    points: Matrix  # (run, parameter)
    status: NDArray[np.int8]
    seconds: Vector
    finished: Vector  # in seconds since 1970
    outputs: dict[str, NDArray[Any]] = field(default_factory=dict)  # by name, (run, ...)
    message: str = ""
    one_call: bool = False  # of a vectorized model, whose bits may depend on the batch
    by_data_row: bool = False  # from format 1: only one experiment's observed columns, at its table's rows

    def raw(self, run: int) -> Raw:
        return {name: np.asarray(values[run]) for name, values in self.outputs.items()}


def key_of(simulator: Simulator) -> str:
    """Its first experiment's name, which lasts as long as the file does. Its Signature says what it is."""
    return simulator.experiments[0].name


def worth_keeping(seconds: float, runs: Runs) -> bool:
    return (
        seconds > SECONDS_A_CALL + SECONDS_A_POINT * len(runs.status) + SECONDS_AN_OUTPUT * runs.outputs.size
    )


def _stacked(raws: Sequence[Raw]) -> dict[str, NDArray[Any]]:
    """A point of a vectorized call that gave nothing gets NaN."""
    first = next(filter(None, raws), {})
    blank = {
        name: np.full(v.shape, np.nan if v.dtype.kind == "f" else 0, v.dtype) for name, v in first.items()
    }
    return {name: np.array([raw.get(name, blank[name]) for raw in raws]) for name in first}


class Recorder:
    """Keeps every run, but for the quick calls of MCMC and of checks if every model is vectorized."""

    def __init__(self, simulators: Sequence[Simulator]) -> None:
        self._keys = [key_of(simulator) for simulator in simulators]
        self._vectorized = all(simulator.vectorized for simulator in simulators)
        self.method, self.step = CHECKS, 0
        self._blocks: list[RunBlock] = []
        self._alike: dict[tuple[Any, ...], list[tuple[Vector, Raw, float, float]]] = {}

    def keeps_all(self, method: str) -> bool:
        return not self._vectorized or method not in PROLIFIC

    def offer(self, simulator: int, points: Matrix, runs: Runs, seconds: float) -> Runs:
        """Add a call, unless an outage could explain it. It then comes back with its time, for later."""
        if in_doubt(runs):
            return replace(runs, seconds=seconds)
        self.add(simulator, points, runs, seconds)
        return runs

    def add(self, simulator: int, points: Matrix, runs: Runs, seconds: float) -> None:
        if not (self.keeps_all(self.method) or worth_keeping(seconds, runs)):
            return
        count = len(points)
        if count == 1 and not runs.status[0]:
            self.add_success(simulator, points[0], runs.raw[0], seconds)
            return
        times = np.full(count, seconds / count), np.full(count, time.time())
        label = self._keys[simulator], self.method, self.step
        outputs = _stacked(list(runs.raw))
        self._blocks.append(
            RunBlock(*label, points.copy(), runs.status.copy(), *times, outputs, runs.message, count > 1)
        )

    def add_success(self, simulator: int, point: Vector, raw: Raw, seconds: float) -> None:
        """Quick models come here at every step of a chain, so their runs share blocks."""
        kind = (simulator, *[(name, values.shape) for name, values in raw.items()])
        self._alike.setdefault(kind, []).append((point.copy(), raw, seconds, time.time()))

    def take(self) -> list[RunBlock]:
        (blocks, alike), self._blocks, self._alike = (self._blocks, self._alike), [], {}
        for (simulator, *_), runs in alike.items():
            points, raws, seconds, finished = zip(*runs, strict=True)
            label, status = (self._keys[simulator], self.method, self.step), np.zeros(len(runs), np.int8)
            times = np.array(seconds), np.array(finished)
            blocks.append(RunBlock(*label, np.array(points), status, *times, _stacked(raws)))
        return blocks
