"""The ranks as an Ensemble: tasks go to ranks in turn, and their runs to whoever can make them."""

import math
import pickle
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from covey.cluster.cores import job_cpus
from covey.cluster.launcher import local_rank
from covey.errors import CoveyError
from covey.job.job import Job
from covey.job.neighbours import claim
from covey.parallel.communicator import Communicator
from covey.parallel.exits import exit_watch, needing_isolation
from covey.parallel.scheduler import Pool, Scheduler, SharedBackend, Worker
from covey.problem.account import Account, merge
from covey.problem.arrays import Matrix
from covey.problem.seams import UNLIMITED, BudgetError, Evaluator, Item, Value
from covey.simulators.edits import EditWatch, files_run_from
from covey.simulators.evaluator import RunCount, TaskEvaluator
from covey.simulators.guard import build_model
from covey.simulators.index import RunIndex
from covey.simulators.interference import INTERFERENCE, TwinWatch
from covey.simulators.local import LocalBackend
from covey.simulators.model import Backend, Call, Model
from covey.simulators.outage import FailureCheck, Outages
from covey.simulators.recording import CHECKS, Recorder, RunBlock

MOST_THREADS = 512
# A call goes through the shared queue once it takes this many seconds:
SHARE_WITH_IDLE_RANKS = 7e-4  # where the tasks alone would leave the ranks idle a fifth of the time
SHARE_WITH_BUSY_RANKS = 0.05  # elsewhere, to even out the load
SHARE_ALONE = 2.0  # in a lone process, whose main thread then stays free to stop
SWITCH_SECONDS = 2e-4  # for which a model in Python may keep a rank's messages waiting


def _has_room(job: Job) -> bool:
    """Whether this rank makes runs. Where a node's cores are too few for all its ranks, the first do."""
    if not all(simulator.cores for simulator in job.simulators):
        return True
    return local_rank() < max(1, len(job_cpus()) // min(each.cores or 1 for each in job.simulators))


def _in_order(shares: Sequence[dict[int, Value]]) -> list[Value]:
    merged = {index: value for share in shares for index, value in share.items()}
    return [merged[index] for index in range(len(merged))]


class RankEnsemble:
    """Where a call is made never changes its result, so that choice may read the clock.

    Finished runs go to `record` on rank 0.
    """

    def __init__(
        self, job: Job, world: Communicator, pool: Pool | None = None, failures: Path | None = None
    ) -> None:
        self._job, self._world, self._pool, self._failures = job, world, pool, failures
        ranks = [rank for rank, room in enumerate(world.collect(_has_room(job))) if room]
        self._dask, self._width, self._name = world.lead(
            lambda: (pool is not None, len(ranks), uuid.uuid4().hex)
        )
        self._crowded = self._width < world.size
        claim(job.neighbours)  # another job may have been loaded since
        self.problem = job.problem
        self.size = world.size
        self.account = Account()
        self.pace = 0.0  # seconds for one call, lately
        self.record: Callable[[list[RunBlock]], None] = lambda blocks: None
        self.always_share = False
        self.limit = UNLIMITED  # of the account's runs
        self.recorder = Recorder(job.simulators)
        self.outages = Outages([simulator.name for simulator in job.simulators], job.max_outage)
        exit_watch().failures = failures
        self.edits, self._twins = EditWatch(), TwinWatch(job.simulators)
        self.edits.add(files_run_from(job.simulators) if world.rank == 0 else ())
        self._known = self._replay = RunIndex(job.simulators, job.problem.modelled)
        self._scheduler = (
            Scheduler(world, ranks, pool, self.recorder, self._store) if world.rank == 0 else None
        )
        self._worker = Worker(world, lambda: self._models)
        self._shared = SharedBackend(world, self._replay)
        self._local: LocalBackend | None = None
        world.post.handlers["runs"] = self._receive

    @cached_property
    def _models(self) -> list[Model]:
        simulators = self._job.simulators
        return [
            build_model(simulator, self._failures, isolate, job=self._name)
            for simulator, isolate in zip(
                simulators, needing_isolation(simulators, self._failures), strict=True
            )
        ]

    @property
    def evaluations(self) -> int:
        return self.account.evaluations

    @property
    def remaining(self) -> int:
        return max(0, self.limit - self.evaluations)

    @property
    def runs_in_hand(self) -> int:
        """About how many runs the current `map` has made, as far as rank 0 can see."""
        calls = (self._scheduler.calls if self._scheduler else 0) + (self._local.calls if self._local else 0)
        return calls // len(self._job.simulators)

    def recall(self, known: RunIndex, replay: RunIndex) -> None:
        """Runs that need not be made: the first kind are free, and the second are counted as if made now."""
        self._known = known
        self._replay = self._shared.replay = replay

    def holds(self, index: int) -> bool:
        return index % self.size == self._world.rank

    def _store(self) -> None:
        self.edits.check()  # also when an edit has made every run fail
        if blocks := self.recorder.take():
            if self._world.rank:
                self._world.post.send(0, "runs", blocks)
            else:
                self._receive(blocks)

    def _receive(self, blocks: list[RunBlock]) -> None:
        self.edits.check()
        if (self._dask or self.size > 1) and self.recorder.method != CHECKS:
            self._twins.see(blocks, self.problem.modelled)
        self.record(blocks)

    def _refuse_interference(self, simulator: int, points: Matrix) -> None:
        """Whether twins are met depends on timing, so these two runs are counted nowhere."""

        def differ(evaluate: Evaluator) -> bool:
            assert isinstance(evaluate, TaskEvaluator)
            first, second = (evaluate.probe(simulator, point) for point in points)
            return bool(first.ok[0] and second.ok[0] and (first.outputs != second.outputs).any())

        if self.once(differ):
            raise CoveyError(
                f"{self._job.simulators[simulator].place}: the model {INTERFERENCE} "
                "Its runs so far may be wrong, so then start again with --overwrite."
            )

    def _beat(self) -> None:
        world = self._world
        with world.stop.interruptible(False):
            self._store()
            world.post.turn()
        world.check()

    def _sharing(self, tasks: int) -> bool:
        if self._dask or self._crowded:
            return True
        if self.size == 1:
            return self.pace > SHARE_ALONE
        idle_ranks = tasks <= 0.8 * self.size * math.ceil(tasks / self.size) or tasks < self.size
        return self.always_share or self.pace > (
            SHARE_WITH_IDLE_RANKS if idle_ranks else SHARE_WITH_BUSY_RANKS
        )

    def map(self, task: Callable[[Evaluator, Item], Value], items: Sequence[Item]) -> list[Value]:
        sharing = self._sharing(len(items))
        # Runs that are made ahead depend on the width, so under a cap there are none.
        width = max(1, self._width // max(1, len(items))) if sharing and self.limit >= UNLIMITED else 1
        share, extra = divmod(self.remaining, max(1, len(items)))
        done: dict[int, tuple[Any, Account]] = {}

        def perform(backend: Backend, index: int) -> None:
            check = FailureCheck(self.outages, self.account, capped=self.limit < UNLIMITED)
            tally = RunCount(share + (index < extra), check)
            evaluator = TaskEvaluator(self.problem, self._job.simulators, backend, self._known, width, tally)
            try:
                with np.errstate(all="ignore"):
                    value: Any = task(evaluator, items[index])
            except BudgetError:
                value = BudgetError
            done[index] = value, tally.account(self.account.failed > 0)

        own = [index for index in range(len(items)) if self.holds(index)]
        if own:
            (self._in_threads if sharing else self._in_turn)(perform, own)
        values = self._gather(done)
        if any(value is BudgetError for value in values):
            raise BudgetError
        return values

    def _gather(self, done: dict[int, tuple[Any, Account]]) -> list[Any]:
        """Every rank gets the tasks' values, but only the sum of their accounts and timings."""
        local, self._local = self._local, None
        values = pickle.dumps({index: value for index, (value, _) in done.items()}, pickle.HIGHEST_PROTOCOL)
        accounts = {index: account for index, (_, account) in done.items()}
        reports = self._world.collect(
            (values, accounts, local.calls, local.seconds) if local else (values, accounts, 0, 0.0)
        )

        def combine() -> tuple[list[bytes], Account, float, int, Call | None]:
            scheduler = self._scheduler
            assert scheduler
            values, accounts, calls, seconds = zip(*reports, strict=True)
            count, total = scheduler.calls + sum(calls), scheduler.seconds + sum(seconds)
            scheduler.calls, scheduler.seconds = 0, 0.0
            account = merge([Account(), *_in_order(accounts)])
            parts = [part for part, own in zip(values, accounts, strict=True) if own]
            twins = self._twins.take() if self.limit >= UNLIMITED and self.outages.good is not None else None
            return parts, account, total / count if count else self.pace, scheduler.width, twins

        parts, account, self.pace, self._width, twins = self._world.lead(combine)
        self.account, self.outages.pace = merge([self.account, account]), max(self.pace, self.outages.pace)
        if twins:
            self._refuse_interference(*twins)
        return _in_order([pickle.loads(part) for part in parts])

    def _in_turn(self, perform: Callable[[Backend, int], None], indices: list[int]) -> None:
        self._local = backend = LocalBackend(
            self._models, self._replay, self.recorder, self._beat, self._world.check
        )
        try:
            with self._world.stop.interruptible():
                for index in indices:
                    self._world.check()
                    perform(backend, index)
        finally:
            self._store()

    def _in_threads(self, perform: Callable[[Backend, int], None], indices: list[int]) -> None:
        world, waiting, ended, faults = self._world, deque(indices), list[int](), list[BaseException]()

        def serve() -> None:
            while not faults:
                try:
                    index = waiting.popleft()
                except IndexError:
                    return
                try:
                    perform(self._shared, index)
                    ended.append(index)
                except BaseException as error:
                    faults.append(error)
                world.post.wake()

        for _ in indices[:MOST_THREADS]:
            threading.Thread(target=serve, name="covey-task", daemon=True).start()
        usual = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_SECONDS if world.size > 1 else usual)
        try:
            world.post.wait(lambda: len(ended) == len(indices) or bool(faults) or world.halted)
        finally:
            sys.setswitchinterval(usual)
        world.check()
        if faults:
            raise faults[0]

    def once(self, task: Callable[[Evaluator], Value]) -> Value:
        return self.map(lambda evaluate, _: task(evaluate), [None])[0]

    def exchange(self, parcels: Sequence[Value]) -> list[list[Value]]:
        dealt: list[Any] = self._world.deal([parcels[rank :: self.size] for rank in range(self.size)])
        return [
            [share[i // self.size] for share in dealt] if self.holds(i) else [] for i in range(len(parcels))
        ]

    def close(self) -> None:
        """Abandon whatever is in flight."""
        self._worker.close()
        self._shared.close()
        if self._scheduler:
            self._scheduler.abandon()
        for model in vars(self).get("_models", ()):
            model.close()
