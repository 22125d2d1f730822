"""Signals and `max_time`, as a request to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from covey.errors import Stopped

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


class Stop:
    """Within `interruptible`, a request raises Stopped at once. Elsewhere it waits to be noticed."""

    def __init__(self) -> None:
        self.reason = ""
        self._armed = False

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.reason = self.reason or signal.Signals(number).name
        if self._armed:
            self._armed = False
            raise Stopped(self.reason)

    @contextmanager
    def interruptible(self, armed: bool = True) -> Iterator[None]:
        """For code whose work is thrown away whole if it does not finish."""
        before, self._armed = self._armed, armed
        try:
            yield
        finally:
            self._armed = before

    def listen(self) -> dict[signal.Signals, Any]:
        """Returns the handlers that were there before. Only the main thread can take signals."""
        main = threading.current_thread() is threading.main_thread()
        return {number: signal.signal(number, self._handle) for number in SIGNALS if main}

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = self.listen()
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def within(self, seconds: float | None) -> Iterator[None]:
        def expire() -> None:
            self.reason = self.reason or "max_time"
            if signal.getsignal(signal.SIGUSR1) == self._handle:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

        timer = threading.Timer(seconds or 0.0, expire)
        if seconds is not None:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if seconds is not None:
                timer.join()
