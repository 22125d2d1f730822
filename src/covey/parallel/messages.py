"""Messages between ranks and between threads, and waiting without spinning."""

import queue
from collections.abc import Callable
from time import perf_counter
from typing import Any

SHORTEST_NAP, LONGEST_NAP = 5e-5, 0.01  # seconds


class MessageLoop:
    """Any thread may `send`. Handlers run, and MPI is called, only in the thread that waits.

    `comm` is an mpi4py communicator of Covey's own, or None for a lone process.
    """

    def __init__(self, comm: Any) -> None:
        self.comm = comm
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self.handlers: dict[str, Callable[..., None]] = {"wake": lambda: None}
        self.ticks: list[Callable[[], None]] = []  # called at every turn of a wait
        self.overslept = 0.0  # the longest that another thread has held the interpreter
        self.shortest_nap = SHORTEST_NAP
        # Not SimpleQueue, whose `get` can overrun its timeout for ever before Python 3.13.
        self._queue: queue.Queue[tuple[int, str, tuple[Any, ...]]] = queue.Queue()
        self._sending: list[Any] = []
        self._receiving: list[Any] = []

    def send(self, rank: int, subject: str, *contents: Any) -> None:
        self._queue.put((rank, subject, contents))

    def wake(self) -> None:
        self.send(self.rank, "wake")

    def _route(self, rank: int, subject: str, contents: tuple[Any, ...]) -> None:
        if rank == self.rank:
            self.handlers[subject](*contents)
        else:  # synchronous, so that a completed send is known to have been matched
            self._sending.append(self.comm.issend((subject, contents), rank))

    def turn(self) -> bool:
        """Deliver what is ready, and say whether there was anything."""
        if self.size > 1:
            self._sending = [request for request in self._sending if not request.test()[0]]
            while (message := self.comm.improbe()) is not None:
                self._receiving.append(message.irecv())
            tested = [(request, *request.test()) for request in self._receiving]
            self._receiving = [request for request, done, _ in tested if not done]
            for _, done, letter in tested:
                if done:
                    self.send(self.rank, letter[0], *letter[1])
        active = not self._queue.empty()
        while not self._queue.empty():
            self._route(*self._queue.get())
        for tick in self.ticks:
            tick()
        return active

    @property
    def sent(self) -> bool:
        return self._queue.empty() and not self._sending

    @property
    def received(self) -> bool:
        return not self._receiving

    def wait(self, until: Callable[[], bool]) -> None:
        """MPI's own waits spin. Naps here lengthen while nothing happens, and cost about 2% of the wait."""
        stirred = perf_counter()
        while True:
            if self.turn():
                stirred = perf_counter()
            if until():
                return
            began = perf_counter()
            nap = min(max((began - stirred) / 50, self.shortest_nap), LONGEST_NAP) if self.size > 1 else 0.1
            try:
                self._route(*self._queue.get(timeout=nap))
                stirred = perf_counter()
            except queue.Empty:
                pass
            self.overslept = max(self.overslept, perf_counter() - began - nap)
