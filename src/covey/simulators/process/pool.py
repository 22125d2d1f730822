"""Lending helper processes to models, and repeating runs that were cut short from outside."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

from covey.errors import Stopped
from covey.simulators.process.running import Interrupted

REPEATS = 2
PAUSE = 1.0  # seconds for which a signal to the whole job gets to stop Covey too, before a repeat


class Helper(Protocol):
    @property
    def alive(self) -> bool: ...

    def hang_up(self) -> None: ...

    def close(self) -> None: ...


H = TypeVar("H", bound=Helper)
T = TypeVar("T")


class Bench:
    """The idle helpers of one kind. A job's experiments share them: there is one for each run in flight."""

    def __init__(self) -> None:
        self.idle: list[Any] = []


_benches: weakref.WeakValueDictionary[Hashable, Bench] = weakref.WeakValueDictionary()
_lock = threading.RLock()


class ProcessPool(Generic[H]):
    """One model's use of helpers, from any number of threads. A copy in another process starts afresh."""

    def __init__(self) -> None:
        self._benches: set[Bench] = set()
        self._used: weakref.WeakSet[H] = weakref.WeakSet()
        self._busy: set[H] = set()
        self._closed = threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessPool, ()

    def run(self, kind: Hashable, start: Callable[[], H], work: Callable[[H, bool], T]) -> T:
        """Do the work on a helper, again if it is Interrupted. It is told whether its try is the last.

        Raises Stopped once the pool is closed.
        """
        for _ in range(REPEATS):
            try:
                return self._attempt(kind, start, lambda helper: work(helper, False))
            except Interrupted as interruption:
                self._closed.wait(PAUSE if interruption.job_signal else 0)
        return self._attempt(kind, start, lambda helper: work(helper, True))

    def _attempt(self, kind: Hashable, start: Callable[[], H], work: Callable[[H], T]) -> T:
        bench, helper = self._borrow(kind)
        helper = helper or start()
        try:
            with _lock:
                self._busy.add(helper)
                self._used.add(helper)
                self._refuse_if_closed()
            value = work(helper)
            with _lock:
                self._refuse_if_closed()
                self._busy.discard(helper)
                bench.idle.append(helper)
            return value
        except BaseException:
            helper.close()
            with _lock:
                self._busy.discard(helper)
            self._refuse_if_closed()
            raise

    def _borrow(self, kind: Hashable) -> tuple[Bench, H | None]:
        with _lock:
            self._refuse_if_closed()
            bench = _benches.setdefault((os.getpid(), kind), Bench())
            self._benches.add(bench)
            while bench.idle:
                helper: H = bench.idle.pop()
                if helper.alive:
                    return bench, helper
                helper.close()
        return bench, None

    def _refuse_if_closed(self) -> None:
        if self._closed.is_set():
            raise Stopped

    def close(self) -> None:
        with _lock:
            self._closed.set()
            ending = list(self._busy)
            for bench in self._benches:
                ending += [helper for helper in bench.idle if helper in self._used]
                bench.idle[:] = [helper for helper in bench.idle if helper not in self._used]
        for helper in ending:
            helper.hang_up()
        for helper in ending:
            helper.close()
