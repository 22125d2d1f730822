"""Model runs as tasks on a Dask cluster."""

import asyncio
import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distributed import KilledWorker

from covey.errors import CoveyError, InputError
from covey.job.dask_keys import DaskKeys
from covey.job.simulator import Simulator
from covey.problem.arrays import Matrix
from covey.problem.seams import Runs, Status
from covey.simulators.dask.cluster import CLOSE, address_in, client_of, local_cluster
from covey.simulators.dask.worker import Lease, Models, lease_name, run_batches
from covey.simulators.guard import build_model
from covey.simulators.timing import TimedRuns

COUNT_EVERY = 0.5  # seconds between counts of the workers
PATIENCE = 30.0  # seconds without a worker before saying so
MOST_STAND_INS = 2000
SUBMISSIONS = 3  # of a task whose workers keep dying; Dask itself tries each on four

log = logging.getLogger("covey")


@dataclass(eq=False)
class Task:
    simulator: int
    batches: list[Matrix]
    future: Future[TimedRuns] = field(default_factory=Future)


class DaskPool:
    """Tasks wait here, in order, until a worker is free, so none is ever queued behind a slow run.

    A future's callbacks run on the client's event loop, and must not block.
    """

    def __init__(
        self,
        simulators: Sequence[Simulator],
        failures: Path | None,
        keys: DaskKeys | None,
        folder: Path,
        client: Any = None,
    ) -> None:
        """A `client` takes the place of `keys`. Paths in `keys` are relative to `folder`."""
        self._observations = [simulator.observations for simulator in simulators]
        self._name = f"covey-{uuid.uuid4().hex}"
        models = Models([build_model(each, failures, isolate=True, job=self._name) for each in simulators])
        self._cores = max((simulator.cores or 1 for simulator in simulators), default=1)
        self._threads = 0
        self.backlog = 0  # tasks that the caller has yet to submit
        self._stand_ins: list[Any] = []
        self._adaptive = client is not None or not (keys and (keys.workers or keys.slurm))  # it may be
        self._depth = 1  # tasks on the cluster for each thread
        self._open: set[Task] = set()  # all that have no result yet
        self._waiting: deque[Task] = deque()  # this and the next belong to the event loop
        self._flying: set[asyncio.Task[None]] = set()
        self._error: CoveyError | None = None
        self._closed = threading.Event()
        self._tend: Callable[[], None] = lambda: None
        with ExitStack() as stack:
            self._client = self._connect(keys, folder, stack) if client is None else client
            if self._client.status != "running" or self._client.asynchronous:
                raise InputError("client: must be an open Dask client, and not an asynchronous one.")
            self._loop: asyncio.AbstractEventLoop = self._client.loop.asyncio_loop
            stack.callback(self._withdraw)
            self._install(models)
            self._count()
            self._stack = stack.pop_all()
        threading.Thread(target=self._watch, name="covey-dask", daemon=True).start()

    @property
    def width(self) -> int:
        """How many runs the workers can make at once, as last counted; at least 1."""
        return max(1, self._threads)

    def submit(self, simulator: int, batches: list[Matrix]) -> Future[TimedRuns]:
        """One task that makes one model call for each batch. Returns at once."""
        task = Task(simulator, batches)
        self._open.add(task)
        task.future.add_done_callback(lambda _: self._open.discard(task))
        if self._closed.is_set():
            task.future.cancel()
        elif self._error is not None:
            _settle(task, self._error)
        else:
            with suppress(RuntimeError):  # the client was closed under us, which _watch reports
                self._loop.call_soon_threadsafe(self._launch, task)
        return task.future

    def close(self) -> None:
        """Cancel the futures, end the runs in flight, and close whatever was started."""
        self._closed.set()
        for task in list(self._open):
            task.future.cancel()
        self._stack.close()

    def _connect(self, keys: DaskKeys | None, folder: Path, stack: ExitStack) -> Any:
        assert keys is not None, "either keys or a client"
        if keys.workers is not None:
            self._depth = 2  # its threads share one queue, so a task in hand holds up nothing
            return stack.enter_context(local_cluster(keys.workers))
        if keys.slurm is not None:
            from covey.simulators.dask.slurm import SlurmWorkers

            workers = SlurmWorkers(keys.slurm, self._cores, folder, stack)
            self._tend = workers.tend
            return workers.client
        address = keys.address or address_in(folder / str(keys.scheduler_file))
        try:
            return stack.enter_context(client_of(address))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            key = "address" if keys.address else "scheduler_file"
            raise InputError(f"dask.{key}: cannot reach a Dask scheduler at {address}: {error}") from None

    def _install(self, models: Models) -> None:
        try:
            self._client.register_plugin(Lease(self._name, self._client.id), name=lease_name(self._name))
            try:
                self._client.register_plugin(models, name=self._name)
            except OSError:  # a worker died as it was being handed them
                self._client.register_plugin(models, name=self._name)
        except Exception as error:  # Dask hands on a worker's ImportError as a plain Exception
            raise InputError(
                f"dask: the cluster could not take the models: {error}. The scheduler and every worker "
                "must be able to import covey, with the same versions of it and of Python."
            ) from None

    def _withdraw(self) -> None:
        async def withdraw() -> None:
            self._stand_ins.clear()
            for flight in self._flying:
                flight.cancel()
            await asyncio.gather(
                self._client.unregister_worker_plugin(self._name),
                self._client.unregister_scheduler_plugin(lease_name(self._name)),
                return_exceptions=True,  # they may never have arrived, or the scheduler may be gone
            )

        if self._client.status == "running":
            with suppress(TimeoutError):
                self._client.sync(withdraw, callback_timeout=CLOSE)

    def _count(self) -> None:
        self._threads = sum(self._client.nthreads().values())
        self._loop.call_soon_threadsafe(self._launch)

    def _show_backlog(self) -> None:
        """An adaptive cluster grows with the tasks that its scheduler holds, even those that cannot run.

        So each task that waits here has a stand-in there, of the same name and so the same expected length.
        """
        wanted = 0 if self._closed.is_set() else min(self.backlog + len(self._waiting), MOST_STAND_INS)
        del self._stand_ins[wanted:]
        if keys := [_key() for _ in range(wanted - len(self._stand_ins))]:
            self._stand_ins += self._client.map(str, keys, key=keys, resources={"covey-stand-in": 1})

    def _watch(self) -> None:
        staffed = time.monotonic()
        while not self._closed.wait(COUNT_EVERY):
            try:
                if self._client.status != "running":
                    raise ConnectionError(f"the client is {self._client.status}")
                self._count()
                self._tend()
                if self._adaptive:
                    self._loop.call_soon_threadsafe(self._show_backlog)
            except Exception as error:
                self._fail(error)
                return
            if self._threads:
                staffed = time.monotonic()
            elif time.monotonic() - staffed > PATIENCE:
                log.warning("Waiting for Dask workers: none is connected. They must be able to import covey.")
                staffed = float("inf")

    def _fail(self, error: BaseException) -> None:
        if not isinstance(error, CoveyError):
            error = CoveyError(f"dask: lost the cluster ({type(error).__name__}: {error}).")
        self._error = error
        for task in list(self._open):
            _settle(task, error)

    def _launch(self, *tasks: Task) -> None:
        self._waiting.extend(tasks)
        while self._waiting and len(self._flying) < self._depth * self.width and not self._closed.is_set():
            task = self._waiting.popleft()
            if not task.future.done():
                flight = self._loop.create_task(self._fly(task))
                self._flying.add(flight)
                flight.add_done_callback(self._land)

    def _land(self, flight: asyncio.Task[None]) -> None:
        self._flying.discard(flight)
        self._launch()

    async def _fly(self, task: Task) -> None:
        try:
            _settle(task, await self._outcome(task))
        except (Exception, asyncio.CancelledError) as error:
            if not self._closed.is_set():
                self._fail(error)

    async def _outcome(self, task: Task) -> TimedRuns | InputError:
        deaths, began = 0, time.monotonic()
        while deaths < SUBMISSIONS:
            future = self._client.submit(run_batches, self._name, task.simulator, task.batches, key=_key())
            try:
                outcome: TimedRuns | InputError | None = await future
            except KilledWorker:
                deaths += 1
                continue
            finally:
                future.release()
            if outcome is not None:
                return outcome
            await asyncio.sleep(COUNT_EVERY)  # until the worker that is closing has left
        message = "every Dask worker that took this run died, as happens when memory or time runs out."
        size = self._observations[task.simulator]
        failures = [Runs.failure(len(batch), size, Status.CRASH, message) for batch in task.batches]
        return TimedRuns(failures, [(time.monotonic() - began) / len(failures)] * len(failures))


def _key() -> str:
    return f"covey-run-{uuid.uuid4().hex}"


def _settle(task: Task, outcome: TimedRuns | CoveyError) -> None:
    with suppress(InvalidStateError):  # cancelled meanwhile
        if isinstance(outcome, CoveyError):
            task.future.set_exception(outcome)
        else:
            task.future.set_result(outcome)
