"""What every way of running a simulator has in common."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from covey.job.simulator import Simulator
from covey.problem.arrays import Matrix, Vector
from covey.problem.seams import Raw, Runs, Status

OUTRIGHT = (Status.ERROR, Status.TIMEOUT, Status.CRASH)
Call = tuple[int, Matrix]  # a simulator, and the points that go into one call of its model


class Backend(Protocol):
    """Where calls are made. It stores each, but for a failure that an outage may have caused."""

    def run(self, calls: Sequence[Call], probe: bool = False) -> list[Runs]:
        """A `probe` is made even if it is stored, and is not stored again."""

    def one(self, simulator: int, point: Vector) -> Vector | Runs:
        """The outputs of a call with one point, or how it failed."""

    def keep(self, call: Call, runs: Runs) -> None:
        """Store a failure, now that it is believed."""


def single(runs: Runs) -> Vector | Runs:
    """A call with one point, as `Backend.one` reports it."""
    return runs if runs.status[0] else runs.outputs[0]


def in_doubt(runs: Runs) -> bool:
    """Whether an outage could explain a call. NaN at some points, beside numbers at others, is none."""
    status = runs.status.tobytes()
    return any(kind in status for kind in OUTRIGHT) or (Status.NAN in status and Status.OK not in status)


class Model(Protocol):
    """A simulator that is ready to run. It can be sent to a worker with cloudpickle."""

    def __call__(self, points: Matrix) -> Runs:
        """Outputs at its experiments' observed rows. `points` has every free parameter of the job.

        A failed run is reported in the status. A fault of the job itself raises InputError.
        """

    def close(self) -> None:
        """End the runs in flight, and any process that was started. May be called from any thread."""


def graded(simulator: Simulator, outputs: Matrix, raw: Sequence[Raw] = ()) -> Runs:
    """Outputs as Runs, with each row that is not finite marked as failed or infeasible."""
    status = np.zeros(len(outputs), np.int8)
    finite = np.isfinite(outputs)
    if finite.all():
        return Runs(outputs, status, "", raw)
    bad = np.asarray(~finite.all(axis=1))
    status[bad] = Status.INFEASIBLE if simulator.nan_is_infeasible else Status.NAN
    point, output = np.argwhere(~finite)[0]
    message = f"the model gave {outputs[point, output]} for {_whereabouts(simulator, int(output))}"
    return Runs(np.where(bad[:, None], np.nan, outputs), status, message, raw)


def _whereabouts(simulator: Simulator, output: int) -> str:
    for experiment in simulator.experiments:
        for column, rows in experiment.observed.items():
            if output < len(rows):
                return f'"{column}" at {experiment.table.place(rows[output])}'
            output -= len(rows)
    raise IndexError(output)
