"""One Dask cluster for several jobs, since each start may be a wait in a queue."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.job.job import Job
from covey.parallel.communicator import Communicator
from covey.problem.arrays import Matrix
from covey.simulators.timing import TimedRuns

if TYPE_CHECKING:
    from covey.simulators.dask.pool import DaskPool


@dataclass
class PoolShare:
    """A pool's simulators from `first` on, as the pool of a job that has only those."""

    pool: "DaskPool"
    first: int

    @property
    def width(self) -> int:
        return self.pool.width

    @property
    def backlog(self) -> int:
        return self.pool.backlog

    @backlog.setter
    def backlog(self, tasks: int) -> None:
        self.pool.backlog = tasks

    def submit(self, simulator: int, batches: list[Matrix]) -> Future[TimedRuns]:
        return self.pool.submit(self.first + simulator, batches)


def shares(
    jobs: Sequence[Job], world: Communicator, cleanup: ExitStack, client: Any, failures: Path | None = None
) -> list[PoolShare | None]:
    """One for each job; None without Dask, and on all ranks but 0. The first job's keys say how."""
    job = jobs[0]
    if world.rank or (client is None and not job.keys.dask):
        return [None] * len(jobs)
    from covey.simulators.dask.pool import DaskPool

    simulators = [simulator for each in jobs for simulator in each.simulators]
    pool = DaskPool(simulators, failures, job.keys.dask, job.folder, client)
    cleanup.callback(pool.close)
    firsts = accumulate((len(each.simulators) for each in jobs[:-1]), initial=0)
    return [PoolShare(pool, first) for first in firsts]
