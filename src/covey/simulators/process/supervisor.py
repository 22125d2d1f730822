"""The supervisor: a small process that stands between Covey and a run, and outlives neither.

A process that is killed cannot end its children, so the supervisor starts them. When Covey's end of the
socket closes, for whatever reason, it ends all its descendants and removes its folder. On Linux it
is a subreaper (prctl(2)), so it also finds those that left their session, as mpiexec's ranks do.

Run as a script, with the standard library only, so that it starts quickly.

    Covey sends                                      The supervisor answers
    (on starting it)                                 its folder, or an OSError
    (arguments, folder, environment, streams, cpus)  (exit code, whether it was signalled too), or an OSError
    None, to end a run early
"""

import ctypes
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

JOB_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
GRACE = 0.5  # seconds from SIGTERM to SIGKILL, in which srun or mpiexec can end ranks on other nodes
LINGER = 0.01  # a signal sent to a whole job reaches its processes one after another
PR_SET_CHILD_SUBREAPER = 36


class Reaper:
    def __init__(self, covey: Connection, parent: int, handed: list[int]) -> None:
        self.covey, self.parent, self.handed = covey, parent, handed
        self.signalled = False
        self.alarm, bell = os.pipe()
        os.set_blocking(bell, False)
        signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
        for number in (*JOB_SIGNALS, signal.SIGCHLD):
            signal.signal(number, self.note)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        # Should the supervisor itself be killed, this pipe loses its writer, and the kernel then signals
        # the process group that owns the reading end (fcntl(2), F_SETSIG).
        self.lifeline, _ = os.pipe()
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
            fcntl.fcntl(self.lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(self.lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def note(self, number: int, _: object) -> None:
        self.signalled |= number != signal.SIGCHLD

    def tether(self) -> None:
        """In the run's own process, so that the supervisor cannot be killed between its start and this."""
        with suppress(OSError):
            fcntl.fcntl(self.lifeline, fcntl.F_SETOWN, -os.getpid())

    def called(self, seconds: float = 1.0) -> bool:
        """Sleep until a signal or a word from Covey, and say whether it was the latter."""
        ready = wait([self.covey, self.alarm], seconds)
        if self.alarm in ready:
            os.read(self.alarm, 4096)
        if os.getppid() != self.parent:  # a process that Covey forked may still hold the socket open
            raise EOFError
        return self.covey in ready

    def serve(self) -> None:
        while True:
            if self.called() and (request := self.covey.recv()):
                self.run(*request)

    def run(
        self,
        arguments: list[str],
        folder: str,
        environment: dict[str, str],
        streams: list[str],
        cpus: list[int],
    ) -> None:
        self.signalled = False
        try:
            if cpus and sys.platform == "linux":
                os.sched_setaffinity(0, cpus)  # for the run to inherit
            with ExitStack() as stack:
                files = [stack.enter_context(open(*each)) for each in zip(streams, "rww", strict=False)]
                stdin, stdout, stderr = files or (sys.stdin, sys.stderr, sys.stderr)
                process = subprocess.Popen(
                    arguments,
                    cwd=folder,
                    env=environment,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=[self.lifeline, *self.handed],
                    start_new_session=True,
                    preexec_fn=self.tether,  # safe, as there are no threads
                )
        except OSError as error:
            self.covey.send(error)
            return
        finally:
            while self.handed:
                os.close(self.handed.pop())
        try:
            while process.poll() is None and not self.called():
                pass
        finally:
            end(process)
        if process.returncode and not self.signalled:
            time.sleep(LINGER)
        self.covey.send((process.returncode, self.signalled))


def end(process: "subprocess.Popen[bytes]") -> None:
    """End a process and all that it started."""
    if process.poll() is None:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(GRACE)
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    with suppress(ChildProcessError):  # raised once no child is left
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for orphan in children():
                    with suppress(OSError):
                        os.kill(orphan, signal.SIGKILL)
                time.sleep(0.001)


def children() -> list[int]:
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(entry.name))
    return found


def main(scratch: str, parent: str, socket: str, *handed: str) -> None:
    supervisor = Reaper(Connection(int(socket)), int(parent), [int(each) for each in handed])
    with suppress(EOFError, ConnectionError):
        try:
            os.makedirs(scratch, exist_ok=True)
            folder = tempfile.mkdtemp(prefix="covey-", dir=scratch)
        except OSError as error:
            supervisor.covey.send(error)
            return
        try:
            supervisor.covey.send(folder)
            supervisor.serve()
        finally:
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
