"""Starting, timing and ending a process, through a supervisor (see supervisor.py)."""

import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from covey.errors import InputError
from covey.problem.seams import Status
from covey.simulators.process import supervisor

SLICE = 0.2  # seconds; waits are cut up so that Python's signal handlers get their turn


class Interrupted(Exception):
    """Something outside the run ended it, so its outcome says nothing about the point."""

    def __init__(self, how: str, *, job_signal: bool = False) -> None:
        super().__init__(how)
        self.job_signal = job_signal  # whether the whole job may be stopping


@dataclass(frozen=True)
class ProcessExit:
    status: Status
    how: str  # completes "the program ..."


def readable(connection: Connection, timeout: float | None) -> bool:
    """Wait for a message. Time for which the job was suspended does not count."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    left = float("inf") if timeout is None else timeout
    while left > 0:
        began = time.monotonic()
        if poller.poll(1000 * min(left, SLICE)):
            return True
        left -= min(time.monotonic() - began, 5 * SLICE)
    return False


class Supervisor:
    """Runs one process at a time, and has a folder. Both are gone soon after Covey is, however it ends."""

    def __init__(self, scratch: str, place: str, handed: Sequence[int] = ()) -> None:
        """`handed` are file descriptors for the first process to inherit."""
        self._connection, theirs = Pipe()
        self._place = place
        self.closed = False
        with theirs:
            descriptors = [theirs.fileno(), *handed]
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    "-S",
                    supervisor.__file__,
                    scratch,
                    *map(str, [os.getpid(), *descriptors]),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
        folder = self._receive()
        if isinstance(folder, OSError):
            self._process.wait()
            raise InputError(f"{place}: cannot make a scratch folder in {scratch}: {folder.strerror}.")
        self.folder = Path(folder)

    @property
    def alive(self) -> bool:
        return not self.closed and self._process.poll() is None

    def start(
        self,
        arguments: Sequence[str],
        folder: str,
        environment: Mapping[str, str],
        streams: Sequence[str] = (),
        cpus: Sequence[int] = (),
    ) -> None:
        """`streams` are files for standard input, output and error. By default it prints to Covey's error."""
        self._send((list(arguments), folder, dict(environment), list(streams), list(cpus)))

    def wait(self, timeout: float | None, final: bool) -> ProcessExit:
        """Wait until the process and all that it started have ended.

        If it seems to have been ended from outside, raise Interrupted, unless this try is `final`.
        """
        if not readable(self._connection, timeout):
            self.stop()
            return ProcessExit(Status.TIMEOUT, f"did not finish within {timeout:g} s")
        answer = self._receive()
        if isinstance(answer, OSError):
            raise InputError(f"{self._place}: cannot start a run on {os.uname().nodename}: {answer}.")
        code, signalled = answer
        # A shell reports its child's signal as 128 and the number.
        number = -code if code < 0 else code - 128
        if code < 0:
            how = f"was killed by signal {number} ({signal.strsignal(number)})"
        else:
            how = f"exited with code {code}"
        if signalled or (number in supervisor.JOB_SIGNALS and not final):
            raise Interrupted(how, job_signal=True)
        if number == signal.SIGKILL:
            how += ", as happens when memory runs out"
            if not final:
                raise Interrupted(how)
        return ProcessExit(Status.CRASH if code < 0 else Status.ERROR if code else Status.OK, how)

    def stop(self) -> None:
        """End the process now."""
        self._send(None)
        self._receive()

    def hang_up(self) -> None:
        """Tell the supervisor to end, and wake the thread that waits for it. Safe from any thread."""
        self.closed = True
        with socket.socket(fileno=os.dup(self._connection.fileno())) as line, suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):  # a run stuck in the kernel must not hold up a stop
            if self._process.wait(2) != 0:  # the supervisor was killed before it could do this
                shutil.rmtree(self.folder, ignore_errors=True)

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # the next _receive finds that out
            self._connection.send(message)

    def _receive(self) -> Any:
        readable(self._connection, None)
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise Interrupted("lost the process that watched over it") from None
