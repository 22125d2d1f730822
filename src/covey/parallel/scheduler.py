"""One queue of model calls for the whole job, served by every rank or by Dask's workers.

Tasks on any rank ask for calls; rank 0 hands each to whichever worker is idle, stores its result,
and answers a request when its last call ends. No task waits for another's runs.
"""

import itertools
import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol

from covey.errors import Stopped
from covey.parallel.communicator import Communicator
from covey.parallel.messages import SHORTEST_NAP
from covey.problem.arrays import Matrix, Vector
from covey.problem.seams import Runs
from covey.simulators.function import FunctionModel
from covey.simulators.index import RunIndex
from covey.simulators.model import Call, Model, single
from covey.simulators.recording import Recorder
from covey.simulators.timing import TimedRuns, timed

# Quick calls travel together: about this many seconds of them, or more where rank 0 could not keep up.
BATCH_SECONDS, LONGEST_BATCH = 0.05, 1.0
MESSAGE_SECONDS, TASK_SECONDS = 3e-4, 4e-3  # what one batch costs rank 0, through MPI and through Dask
MODEL_STACK = 256 << 20  # bytes; Fortran keeps its arrays there


class Pool(Protocol):
    """Workers other than the ranks."""

    backlog: int  # tasks that are yet to be submitted

    @property
    def width(self) -> int: ...

    def submit(self, simulator: int, batches: list[Matrix]) -> Future[TimedRuns]: ...


@dataclass
class Request:
    rank: int
    number: int
    results: list[Runs | None]
    missing: int
    probe: bool


@dataclass(frozen=True)
class Batch:
    """Calls of one simulator that went to one worker."""

    places: list[tuple[Request, int]]
    calls: list[Call]
    rank: int | None  # None under Dask


class Scheduler:
    """Rank 0's side."""

    def __init__(
        self,
        world: Communicator,
        ranks: list[int],
        pool: Pool | None,
        recorder: Recorder,
        store: Callable[[], None],
    ) -> None:
        """`ranks` are those that make runs, if there is no pool."""
        self._world, self._post, self._pool = world, world.post, pool
        self._recorder, self._store = recorder, store
        self._waiting: deque[tuple[Request, int, Call]] = deque()
        self._ranks = len(ranks)
        self._idle, self._resting = deque(rank for rank in ranks if rank), True  # the second is rank 0
        self._peak = 0  # calls that were waiting when the last request came
        self._out: dict[int, Batch] = {}
        self._tickets = itertools.count()
        self._pace: dict[int, float] = {}  # seconds for a call, by simulator
        self.calls = 0
        self.seconds = 0.0
        self._post.handlers |= {"request": self._request, "done": self._done, "future": self._future}
        self._post.handlers["keep"] = self._keep
        self._post.ticks.append(self._hand_out)

    def _keep(self, call: Call, runs: Runs) -> None:
        self._recorder.add(*call, runs, runs.seconds or 0.0)
        self._store()

    def _request(self, rank: int, number: int, calls: list[Call], probe: bool) -> None:
        request = Request(rank, number, [None] * len(calls), len(calls), probe)
        self._waiting.extend((request, place, call) for place, call in enumerate(calls))
        self._peak = len(self._waiting)

    @property
    def width(self) -> int:
        return self._pool.width if self._pool else self._ranks

    @property
    def _lap(self) -> float:
        """The seconds that it takes to give every worker a batch."""
        return self.width * (TASK_SECONDS if self._pool else MESSAGE_SECONDS)

    def _batch_size(self, pace: float) -> int:
        """Guided self-scheduling (Polychronopoulos and Kuck, 1987): batches shrink as the queue does.

        They stop shrinking where handing them out would take a third as long as running them.
        """
        share = max(len(self._waiting) / self.width, min(self._peak / self.width, 3 * self._lap / pace))
        seconds = min(max(BATCH_SECONDS, 10 * self._lap), LONGEST_BATCH)
        return max(1, min(math.ceil(share), int(seconds / pace)))

    def _helps(self, pace: float) -> bool:
        """Whether rank 0 should make runs too. A Python model competes with it for the interpreter."""
        return self._ranks < 8 or (self._post.overslept < 1 and max(pace, BATCH_SECONDS) > 10 * self._lap)

    def _hand_out(self) -> None:
        if self._world.halted:
            self._waiting.clear()
        size = 1
        while self._waiting:
            simulator = self._waiting[0][2][0]
            pace = self._pace.get(simulator, LONGEST_BATCH)
            size, rank = self._batch_size(pace), None
            if self._pool:
                if len(self._out) >= 2 * self.width:
                    break
            elif self._idle:
                rank = self._idle.popleft()
            elif self._resting and self._helps(pace):
                rank, self._resting = 0, False
            else:
                break
            taken = [self._waiting.popleft()]
            while len(taken) < size and self._waiting and self._waiting[0][2][0] == simulator:
                taken.append(self._waiting.popleft())
            ticket, calls = next(self._tickets), [call for _, _, call in taken]
            self._out[ticket] = Batch([item[:2] for item in taken], calls, rank)
            self._send(ticket, rank, simulator, [points for _, points in calls])
        if self._pool:
            self._pool.backlog = len(self._waiting) // size

    def _send(self, ticket: int, rank: int | None, simulator: int, batches: list[Matrix]) -> None:
        if self._pool:
            future = self._pool.submit(simulator, batches)
            future.add_done_callback(lambda done: self._post.send(0, "future", ticket, done))
        elif rank is not None:
            self._post.send(rank, "work", ticket, simulator, batches)

    def _future(self, ticket: int, future: Future[TimedRuns]) -> None:
        if ticket in self._out and not self._world.halted:
            self._done(ticket, future.result())

    def _note_pace(self, simulator: int, results: TimedRuns) -> None:
        """A kill loses a whole batch, so a few quick runs, or any that give up early, must not enlarge it."""
        before = self._pace.get(simulator, LONGEST_BATCH)
        least = before / 4 if any(runs.ok.any() for runs in results) else before
        self._pace[simulator] = max(sum(results.seconds) / len(results), least, 1e-6)

    def _done(self, ticket: int, results: TimedRuns) -> None:
        batch = self._out.pop(ticket, None)
        if batch is None:
            return
        if batch.rank:
            self._idle.append(batch.rank)
        self._resting |= batch.rank == 0
        self._note_pace(batch.calls[0][0], results)
        self.calls, self.seconds = self.calls + len(results), self.seconds + sum(results.seconds)
        answers = [
            runs if request.probe else self._recorder.offer(*call, runs, seconds)
            for (request, _), call, runs, seconds in zip(
                batch.places, batch.calls, results, results.seconds, strict=True
            )
        ]
        self._store()
        for (request, place), runs in zip(batch.places, answers, strict=True):
            request.results[place] = runs
            request.missing -= 1
            if not request.missing:
                self._post.send(request.rank, "reply", request.number, request.results)

    def abandon(self) -> None:
        self._waiting.clear()
        self._out.clear()


class Worker:
    """A rank's thread for model calls, which leaves its main thread free to pass messages and to stop.

    Some models work only in the thread that imported them. One that fails here before it has ever
    worked is tried in the main thread, and stays there if that helps.
    """

    def __init__(self, world: Communicator, models: Callable[[], Sequence[Model]]) -> None:
        self._world, self._models = world, models
        self._work: queue.SimpleQueue[tuple[int, Model, list[Matrix]] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._at_home: dict[Model, bool] = {}  # whether it needs the main thread, once that is known
        world.post.handlers |= {"work": self._accept, "raise": self._raise, "home": self._run_at_home}

    def _accept(self, ticket: int, simulator: int, batches: list[Matrix]) -> None:
        if self._world.halted:
            return
        model = self._models()[simulator]
        if self._at_home.get(model):
            self._run_at_home(ticket, model, batches)
            return
        if self._thread is None:
            usual = threading.stack_size(MODEL_STACK)
            self._thread = threading.Thread(target=self._serve, name="covey-model", daemon=True)
            self._thread.start()
            threading.stack_size(usual)
        self._work.put((ticket, model, batches))

    def _run_at_home(self, ticket: int, model: Model, batches: list[Matrix]) -> None:
        with self._world.stop.interruptible():
            results = timed(model, batches)
        self._world.check()
        if any(runs.ok.any() for runs in results):
            self._at_home[model] = True
        self._world.post.send(0, "done", ticket, results)

    def _raise(self, error: BaseException) -> None:
        raise error

    def _serve(self) -> None:
        world, post, seconds = self._world, self._world.post, 0.0
        while (work := self._work.get()) is not None:
            ticket, model, batches = work
            # While its model runs, a rank other than the scheduler has little to listen for.
            began, post.shortest_nap = perf_counter(), max(SHORTEST_NAP, bool(world.rank) * seconds / 40)
            try:
                results = timed(model, batches)
            except BaseException as error:
                if self._thread:
                    post.send(world.rank, "raise", error)
                continue
            seconds, post.shortest_nap = perf_counter() - began, SHORTEST_NAP
            if world.stop.reason or not self._thread:  # the signal may have cut the run short
                continue
            if any(runs.ok.any() for runs in results):
                self._at_home.setdefault(model, False)
            if isinstance(model, FunctionModel) and model not in self._at_home:
                post.send(world.rank, "home", ticket, model, batches)
            else:
                post.send(0, "done", ticket, results)

    def close(self) -> None:
        self._thread = None
        self._work.put(None)


class SharedBackend:
    """A task thread's side: it blocks until rank 0 answers."""

    def __init__(self, world: Communicator, replay: RunIndex) -> None:
        self._post = world.post
        self._numbers = itertools.count()
        self._asked: dict[int, Future[list[Runs]]] = {}
        self._closed = False
        self.replay = replay
        self._post.handlers["reply"] = self._reply

    def run(self, calls: Sequence[Call], probe: bool = False) -> list[Runs]:
        known = [None if probe else self.replay.find(*call) for call in calls]
        new = [call for call, runs in zip(calls, known, strict=True) if runs is None]
        results = iter(self._ask(new, probe) if new else ())
        return [runs or next(results) for runs in known]

    def one(self, simulator: int, point: Vector) -> Vector | Runs:
        return single(self.run([(simulator, point[None])])[0])

    def keep(self, call: Call, runs: Runs) -> None:
        self._post.send(0, "keep", call, runs)

    def _ask(self, calls: list[Call], probe: bool) -> list[Runs]:
        number = next(self._numbers)
        future = self._asked[number] = Future()
        if self._closed:
            raise Stopped
        self._post.send(0, "request", self._post.rank, number, calls, probe)
        return future.result()

    def _reply(self, number: int, results: list[Runs]) -> None:
        if future := self._asked.pop(number, None):
            future.set_result(results)

    def close(self) -> None:
        """Let the waiting tasks unwind."""
        self._closed = True
        while self._asked:
            self._asked.popitem()[1].set_exception(Stopped())
