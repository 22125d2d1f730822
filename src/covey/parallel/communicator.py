"""Collectives that cannot hang on a rank that has raised or been told to stop.

Every collective begins with the same non-blocking vote. A rank that raises tells rank 0, which tells the
others to leave their work, and casts its fault in the next vote. All ranks then raise that one fault.
A stop so takes at most two messages for each rank.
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
from covey.parallel.signals import PATIENCE, StopRequest

T = TypeVar("T")


class RankError(CoveyError):
    """An unexpected exception on another rank. The message is its traceback."""


class Communicator:
    def __init__(self, comm: Any = None, stop: StopRequest | None = None) -> None:
        self.comm: Any = None if comm is None else comm.Dup()
        if comm is not None:
            unlink_shared_memory()  # a script starts MPI itself
        self.post = MessageLoop(self.comm)
        self.rank, self.size = self.post.rank, self.post.size
        self.stop = stop or StopRequest()
        self._halted = False  # some rank has a fault or a request to stop
        self._agreed: BaseException | None = None  # the fault that all ranks raised
        self._late: BaseException | None = None
        self._settled = False
        self.post.handlers["halt"] = self._halt
        self.post.ticks.append(self._notice_stop)

    def _halt(self) -> None:
        if self.rank:
            self._halted = not self._settled
        else:
            self._announce()

    def _announce(self) -> None:
        if not self._halted and not self._settled:
            self._halted = True
            for rank in [0] if self.rank else range(1, self.size):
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
            fault = fault or (Stopped(self.stop.reason) if self.halted else None)
        else:
            fault = self._poll(fault)
        if fault:
            self._agreed = fault
            self.settle()
            raise fault

    def _poll(self, fault: BaseException | None) -> BaseException | None:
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

        def least(ballot: Callable[[], int]) -> int:
            """Once this returns, every message that was sent before it has been delivered."""
            wait(lambda: self.post.sent)
            vote = np.array([ballot()], np.int32)
            wait(self.comm.Iallreduce(MPI.IN_PLACE, vote, MPI.MIN).Test)
            wait(lambda: self.post.received)
            return int(vote[0])

        if least(lambda: not (fault or late or self.halted)):
            self._late = late  # all had voted already, so it waits for the next vote
            return None
        self._halted = True  # all know it now
        own = fault or late or Stopped(self.stop.reason)
        # An error outranks a request to stop, and a request with its reason outranks an echo.
        order = 2 * isinstance(own, Stopped) + (not str(own))
        speaker = least(lambda: order * self.size + self.rank) % self.size
        heard: BaseException = self.comm.bcast(self._portable(own) if speaker == self.rank else None, speaker)
        return own if speaker == self.rank else heard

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

    def _pickled(self, value: object) -> bytes:
        """Pickling can fail, so it comes before the vote. A lone rank does it too, for the same layouts."""
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self._vote()
        return data

    def barrier(self) -> None:
        self._vote()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank. For small values only, since the traffic is ranks²."""
        data = self._pickled(value)
        return [pickle.loads(each) for each in ([data] if self.size == 1 else self.comm.allgather(data))]

    def collect(self, value: T) -> list[T]:
        """Every rank's value, on rank 0. The others get an empty list."""
        data = self._pickled(value)
        return [pickle.loads(each) for each in ([data] if self.size == 1 else self.comm.gather(data) or ())]

    def lead(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work, and every rank gets its value."""
        data = self._pickled(work() if self.rank == 0 else None)
        value: T = pickle.loads(data if self.size == 1 else self.comm.bcast(data))
        return value

    def deal(self, pieces: Sequence[T]) -> list[T]:
        """Give piece i to rank i, and return what each rank gave to this one."""
        self._vote()
        return list(pieces) if self.size == 1 else list(self.comm.alltoall(pieces))
