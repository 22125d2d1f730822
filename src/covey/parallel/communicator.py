"""Collectives that cannot hang on a rank that has raised or been told to stop.

Every collective begins with the same non-blocking vote. A rank that raises tells the others to
leave their work, and casts its fault in the next vote. All ranks then raise that one fault.
"""

import pickle
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from covey.errors import CoveyError, Stopped
from covey.parallel.launch import unlink_shared_memory
from covey.parallel.leaving import abort
from covey.parallel.messages import MessageLoop
from covey.parallel.signals import PATIENCE, Stop

T = TypeVar("T")


class RankError(CoveyError):
    """An unexpected exception on another rank. The message is its traceback."""


class Communicator:
    def __init__(self, comm: Any = None, stop: Stop | None = None) -> None:
        self.comm: Any = None if comm is None else comm.Dup()
        if comm is not None:
            unlink_shared_memory()  # a script starts MPI itself
        self.post = MessageLoop(self.comm)
        self.rank, self.size = self.post.rank, self.post.size
        self.stop = stop or Stop()
        self._halted = False  # some rank has a fault or a request to stop
        self._agreed: BaseException | None = None  # the fault that all ranks raised
        self._late: BaseException | None = None
        self._settled = False
        self.post.handlers["halt"] = self._halt
        self.post.ticks.append(self._notice_stop)

    def _halt(self) -> None:
        self._halted = not self._settled

    def _announce(self) -> None:
        if not self._halted and not self._settled:
            self._halted = True
            for rank in range(self.size):
                self.post.send(rank, "halt")

    def _notice_stop(self) -> None:
        if self.stop.reason:
            self._announce()

    @property
    def halted(self) -> bool:
        return self._halted or (bool(self.stop.reason) and not self._settled)

    def settle(self) -> None:
        """Heed no more requests to stop, as all that is left is to save. Call it straight after a vote."""
        self._settled, self._halted = True, False

    def close(self) -> None:
        if self.comm is not None:
            self.comm.Free()

    def check(self) -> None:
        """Leave the work in hand if any rank has asked for that."""
        if self.halted:
            raise Stopped(self.stop.reason)

    def _vote(self, fault: BaseException | None = None) -> None:
        if self.size == 1:
            self.post.turn()
            faults = [fault or Stopped(self.stop.reason)] if fault or self.halted else []
        else:
            faults = self._poll(fault)
        if faults:
            # An error outranks a request to stop, and a request with its reason outranks an echo.
            self._agreed = min(faults, key=lambda f: (isinstance(f, Stopped), not str(f)))
            self.settle()
            raise self._agreed

    def _poll(self, fault: BaseException | None) -> list[BaseException]:
        from mpi4py import MPI

        since, late, self._late = None, self._late, None

        def patiently(done: Callable[[], bool]) -> bool:
            nonlocal since
            cause = fault or late or Stopped(self.stop.reason)
            if not isinstance(cause, Stopped) or (self.halted and self.stop.reason):
                since = since or perf_counter()
                if perf_counter() - since > PATIENCE + min(self.rank, 10) / 10:
                    self._abort(cause)
            return done()

        def wait(done: Callable[[], bool]) -> None:
            """This rank serves the others as it waits. A fault in that must not leave the vote half cast."""
            nonlocal late
            while True:
                try:
                    return self.post.wait(lambda: patiently(done))
                except BaseException as error:
                    late = late or error
                    self._announce()
                    patiently(lambda: True)  # a fault that recurs at every turn still ends the job

        wait(lambda: self.post.sent)
        vote = np.array([bool(fault or late) or self.halted], np.int32)
        wait(self.comm.Iallreduce(MPI.IN_PLACE, vote, MPI.MAX).Test)
        wait(lambda: self.post.received)
        fault = fault or late
        if not vote[0]:
            self._late = late  # all had voted already, so it waits for the next vote
            return []
        own = fault or Stopped(self.stop.reason)
        faults: list[BaseException] = self.comm.allgather(self._portable(own))
        faults[self.rank] = own
        return faults

    def _portable(self, fault: BaseException) -> BaseException:
        if isinstance(fault, CoveyError | Stopped):
            return fault
        return RankError(f"rank {self.rank} failed:\n{''.join(traceback.format_exception(fault)).strip()}")

    def _abort(self, fault: BaseException) -> None:
        cause = f"stopped by {fault}" if isinstance(fault, Stopped) else self._portable(fault)
        print(
            f"covey: {cause}\nA rank did not answer. What was committed is safe.", file=sys.stderr, flush=True
        )
        abort(75 if isinstance(fault, Stopped) else 1)

    @contextmanager
    def together(self) -> Iterator[None]:
        """If any rank raises inside, all raise."""
        try:
            yield
        except BaseException as error:
            if self._agreed is not None and self._agreed in (error, error.__cause__):
                raise
            fault = Stopped("SIGINT") if isinstance(error, KeyboardInterrupt) else error
        else:
            return self._vote()
        self._announce()
        self._vote(fault)

    def gather(self, value: T) -> list[T]:
        """Pickling can fail, so it comes before the vote. A lone rank does it too, for the same layouts."""
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self._vote()
        return [pickle.loads(each) for each in ([data] if self.size == 1 else self.comm.allgather(data))]

    def lead(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work, and every rank gets its value."""
        return self.gather(work() if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def deal(self, parcels: Sequence[T]) -> list[T]:
        """Give parcel i to rank i, and return what each rank gave to this one."""
        self._vote()
        return list(parcels) if self.size == 1 else list(self.comm.alltoall(parcels))
