"""Signals and `max_time`, as a request to stop."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from covey.errors import Stopped

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
PATIENCE = 7.0  # seconds to wait for a process that is stuck in native code


_forking = threading.local()


def _taken() -> set[signal.Signals]:
    return {
        each for each in SIGNALS if isinstance(getattr(signal.getsignal(each), "__self__", None), StopRequest)
    }


def _hold_signals() -> None:
    """A child that was signalled while it still had Covey's handlers would live on, and stop the job."""
    _forking.held = _taken() - signal.pthread_sigmask(signal.SIG_BLOCK, ())
    signal.pthread_sigmask(signal.SIG_BLOCK, _forking.held)


def _admit_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, vars(_forking).pop("held", ()))


def _release_forked_child() -> None:
    """A model's own worker processes must die when they are told to."""
    for number in _taken():
        signal.signal(number, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
    _admit_signals()


os.register_at_fork(
    before=_hold_signals, after_in_parent=_admit_signals, after_in_child=_release_forked_child
)


class StopRequest:
    """Within `interruptible`, a request raises Stopped at once. Elsewhere it waits to be noticed."""

    def __init__(self) -> None:
        self.reason = ""
        self._armed = self._heard = False

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._heard = True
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

    def insist(self, leave: Callable[[int], None]) -> None:
        """For a command: exit as if killed if the main thread is in native code and cannot take a signal."""
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)

        def watch() -> None:
            while os.read(reading, 1)[0] not in SIGNALS:
                pass
            time.sleep(PATIENCE + 1.5)  # after any other rank has ended the job with its own message
            if not self._heard:
                os.write(2, b"covey: stopped. The model did not return. What was committed is safe.\n")
                leave(75)

        threading.Thread(target=watch, name="covey-stop", daemon=True).start()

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
