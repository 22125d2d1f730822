"""A simulator, with its timeout and retries."""

import os
from pathlib import Path

import numpy as np

from covey.cluster.cores import own_cpus
from covey.job.program import Program
from covey.job.simulator import Simulator
from covey.problem.arrays import Matrix
from covey.problem.seams import Runs
from covey.simulators.function import FunctionModel
from covey.simulators.model import Model
from covey.simulators.process.placement import Placer, warn_of_few_cores
from covey.simulators.process.starting import threads_of


def build_model(simulator: Simulator, failures: Path | None, isolate: bool = False, job: str = "") -> Model:
    """`failures` is the folder, made when needed, for the first few failed runs. `isolate` is for
    Dask, where one process makes many runs at once. Models with the same `job` share out each node's cores.

    No process starts before the first run. Once a model that uses processes is closed, calls to it
    raise Stopped, those under way included.
    """
    failures = failures and failures.absolute()
    placer = Placer(simulator.cores, job or str(os.getpid()), pooled=isolate)
    model: Model
    if isinstance(simulator.model, Program):
        from covey.simulators.program import ProgramModel

        model = ProgramModel(simulator, simulator.model, failures, placer)
    elif isolate or simulator.timeout is not None or simulator.retries or simulator.cores:
        from covey.simulators.isolated.model import IsolatedModel

        model = IsolatedModel(simulator, failures, placer)
    else:
        warn_of_few_cores(simulator.place, threads_of(os.environ), len(own_cpus()), declared=False)
        return FunctionModel(simulator)
    return Retrying(model, simulator.retries) if simulator.retries else model


class Retrying:
    """Runs failed points again. An infeasible point has not failed."""

    def __init__(self, model: Model, retries: int) -> None:
        self._model, self._retries = model, retries

    def __call__(self, points: Matrix) -> Runs:
        runs = self._model(points)
        for _ in range(self._retries):
            failed = np.flatnonzero(runs.failed)
            if not len(failed):
                break
            again = self._model(points[failed])
            outputs, status = runs.outputs.copy(), runs.status.copy()
            outputs[failed], status[failed] = again.outputs, again.status
            raw = list(runs.raw) or [{}] * len(points)
            for point, given in zip(failed, again.raw or [{}] * len(failed), strict=True):
                raw[point] = given
            runs = Runs(outputs, status, again.message, raw if any(raw) else ())
        return runs

    def close(self) -> None:
        self._model.close()
