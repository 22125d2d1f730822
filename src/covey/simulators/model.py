"""What every way of running an experiment's model has in common."""

from typing import Protocol

import numpy as np

from covey.job.experiment import Experiment
from covey.problem.arrays import Matrix
from covey.problem.seams import Runs, Status


class Model(Protocol):
    """One experiment's simulator. It can be sent to a worker with cloudpickle."""

    def __call__(self, points: Matrix) -> Runs:
        """Outputs at the experiment's observed rows. `points` has every free parameter of the job.

        A failed run is reported in the status. A fault of the job itself raises InputError.
        """

    def close(self) -> None:
        """End the runs in flight, and any process that was started. May be called from any thread."""


def graded(experiment: Experiment, outputs: Matrix) -> Runs:
    """Outputs as Runs, with each row that is not finite marked as failed or infeasible."""
    status = np.zeros(len(outputs), np.int8)
    finite = np.isfinite(outputs)
    if finite.all():
        return Runs(outputs, status)
    bad = np.asarray(~finite.all(axis=1))
    status[bad] = Status.INFEASIBLE if experiment.nan_is_infeasible else Status.NAN
    point, output = np.argwhere(~finite)[0]
    column, row = [(name, row) for name, rows in experiment.observed.items() for row in rows][output]
    message = f'the model gave {outputs[point, output]} for "{column}" at {experiment.table.place(row)}'
    return Runs(np.where(bad[:, None], np.nan, outputs), status, message)
