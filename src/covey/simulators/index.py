"""Stored runs as the present job observes them, found by what each simulator reads."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from covey.job.experiment import Experiment
from covey.job.simulator import Simulator
from covey.problem.arrays import Mask, Matrix, Vector
from covey.problem.seams import Runs, Status, join
from covey.simulators.recording import RunBlock
from covey.simulators.selection import select


class RunIndex:
    """It holds only bytes, so that it travels quickly between ranks."""

    def __init__(self, simulators: Sequence[Simulator], modelled: Mask) -> None:
        self._modelled = modelled
        self._read = [np.flatnonzero(each.sees(len(modelled)) & modelled) for each in simulators]
        self._positions = [simulator.positions for simulator in simulators]
        self._calls: list[dict[bytes, tuple[bytes, bytes, str]]] = [{} for _ in simulators]
        self._points: set[bytes] = set()
        self._places = sorted({int(read[0]) for read in self._read if len(read)})
        self._values: set[float] = set()  # at those places, by which most points are quickly ruled out

    def __bool__(self) -> bool:
        return any(self._calls)

    def key(self, simulator: int, points: Matrix | Vector) -> bytes:
        """What the simulator reads of a point, or of a whole call. Adding 0 makes -0 the same as 0."""
        return bytes((points.take(self._read[simulator], axis=-1) + 0.0).data)

    def add(self, simulator: int, points: Matrix, runs: Runs) -> None:
        """Of two runs at one point, the one that is kept does not depend on which came first."""
        calls, key = self._calls[simulator], self.key(simulator, points)
        entry = runs.status.tobytes(), runs.outputs.tobytes(), runs.message
        calls[key] = min(entry, calls.get(key, entry))
        self._points.add((points[0, self._modelled] + 0.0).tobytes())
        self._values.update(points[0, self._places].tolist())

    def get(self, simulator: int, key: bytes) -> Runs | None:
        if (entry := self._calls[simulator].get(key)) is None:
            return None
        status = np.frombuffer(entry[0], np.int8).copy()
        return Runs(np.frombuffer(entry[1]).reshape(len(status), -1).copy(), status, entry[2])

    def find(self, simulator: int, points: Matrix | Vector) -> Runs | None:
        return self.get(simulator, self.key(simulator, points)) if self._calls[simulator] else None

    def may_have(self, point: Vector) -> bool:
        """False if no simulator that reads a parameter has been run there. Each step of a chain asks."""
        for place in self._places:  # noqa: SIM110 (a generator takes several times as long)
            if point.item(place) in self._values:
                return True
        return False

    def may_have_any(self, points: Matrix) -> bool:
        return bool(self._values) and not self._values.isdisjoint(points[:, self._places].ravel().tolist())

    def whole_runs(self, only: Sequence[int] | None = None) -> tuple[Matrix, Runs]:
        """The points that have been through every simulator, or `only` some, in order.

        What none of them reads, or gives, is NaN.
        """
        points = np.full((len(self._points), len(self._modelled)), np.nan)
        if self._modelled.any():
            values = np.frombuffer(b"".join(self._points)).reshape(len(points), self._modelled.sum())
            points[:, self._modelled] = values[np.lexsort(values.T[::-1])]
        outputs = np.full((len(points), sum(map(len, self._positions))), np.nan)
        status, whole = np.zeros(len(points), np.int8), np.ones(len(points), bool)
        for simulator in range(len(self._positions)) if only is None else only:
            positions = self._positions[simulator]
            for row, point in enumerate(points):
                if runs := self.find(simulator, point):
                    outputs[row, positions], status[row] = runs.outputs[0], status[row] or runs.status[0]
                else:
                    whole[row] = False
        outputs[status != Status.OK] = np.nan
        return points[whole], Runs(outputs[whole], status[whole])


def observed_rows(experiment: Experiment, block: RunBlock, run: int) -> Vector | None:
    """From a block that is by data row; None if it lacks any that the experiment observes."""
    try:
        values = np.concatenate(
            [block.outputs[name][run, rows] for name, rows in experiment.observed.items()]
        )
    except (KeyError, IndexError):
        return None
    return values if np.isfinite(values).all() else None


class Selector:
    """Turns the file's blocks into the runs that the job's simulators would have reported."""

    def __init__(self, simulators: Sequence[Simulator], modelled: Mask) -> None:
        self._simulators, self._keys = simulators, RunIndex(simulators, modelled)
        self._fed = {e.name: (i, e) for i, each in enumerate(simulators) for e in each.experiments}
        self._parts: dict[tuple[int, bytes], dict[str, Vector]] = {}

    def runs(
        self, block: RunBlock, wanted: Sequence[Collection[bytes]] | None = None
    ) -> Iterator[tuple[int, Matrix, Runs]]:
        """Each run's simulator, its point and its outcome. `wanted` has keys, for each simulator."""
        index, experiment = self._fed[block.simulator]
        simulator = self._simulators[index]
        for run, point in enumerate(block.points):
            if wanted is not None and self._keys.key(index, point) not in wanted[index]:
                continue
            if status := block.status[run]:
                runs: Runs | None = Runs.failure(1, simulator.observations, status, block.message)
            elif block.by_data_row:
                runs = self._joined(index, experiment, block, run)
            else:
                runs = select(simulator, block.raw(run))
            if runs:
                yield index, point[None], runs

    def calls(self, block: RunBlock) -> Iterator[tuple[int, Matrix, Runs]]:
        """The same, but a vectorized call stays whole."""
        parts = list(self.runs(block))
        if not block.one_call:
            yield from parts
        elif len(parts) == len(block.points):
            runs = join([Runs(part.outputs, part.status) for _, _, part in parts])
            yield parts[0][0], block.points, Runs(runs.outputs, runs.status, block.message)

    def _joined(self, index: int, experiment: Experiment, block: RunBlock, run: int) -> Runs | None:
        """The run, once all the experiments that now share it have been seen."""
        if (values := observed_rows(experiment, block, run)) is None:
            return None
        parts = self._parts.setdefault((index, self._keys.key(index, block.points[run])), {})
        parts[experiment.name] = values
        names = [fed.name for fed in self._simulators[index].experiments]
        if len(parts) < len(names):
            return None
        return Runs(np.concatenate([parts[name] for name in names])[None], np.zeros(1, np.int8))
