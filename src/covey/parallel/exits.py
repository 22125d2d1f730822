"""A model that ends the process, as Fortran's STOP does, must not pass for a job that finished.

C's `exit` cannot be undone. So its handler says what happened, leaves a note by which the same command runs
that model in a child process, and changes the exit code.
"""

import atexit
import ctypes
import os
import platform
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import NoReturn

from covey.job.functions import Loader
from covey.job.simulator import Simulator
from covey.parallel.leaving import abort, leave
from covey.simulators.function import FunctionModel

NOTE = "ends-its-process.txt"
PATIENCE = 10  # seconds for the handler to get the interpreter, which another thread may hold for good
MODEL_CALLS = (FunctionModel._call.__code__, Loader._import.__code__)


def needing_isolation(simulators: Sequence[Simulator], failures: Path | None) -> list[bool]:
    """Whether each simulator ended the process of an earlier command."""
    names = []
    if failures is not None:
        with suppress(OSError):
            names = (failures / NOTE).read_text("utf-8").splitlines()
    return [simulator.name in names for simulator in simulators]


class ExitWatch:
    def __init__(self) -> None:
        self.failures: Path | None = None  # the folder for the note
        self._pid, self._exit = os.getpid(), os._exit
        os._exit = self._python_exit  # type: ignore[assignment]
        if platform.libc_ver()[0] == "glibc" or sys.platform == "darwin":  # elsewhere, handlers stay for good
            self._libc, self._owner = ctypes.CDLL(None), ctypes.byref(ctypes.c_int())
            self._handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: self._notice())
            register = self._libc["__cxa_atexit"]
            register(self._handler, None, self._owner)
            register(self._libc.alarm, ctypes.c_void_p(PATIENCE), self._owner)
            atexit.register(self._withdraw)

    def _withdraw(self) -> None:
        """The handler cannot run once the interpreter has shut down."""
        self._pid = 0
        self._libc["__cxa_finalize"](self._owner)
        signal.alarm(0)

    def _python_exit(self, code: int) -> NoReturn:
        self._notice()
        self._exit(code)

    def _notice(self) -> None:
        """Returns only if it was not a model that is ending this process."""
        own = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        caller = next((frame for frame in own if frame.f_globals is not globals()), None)
        if os.getpid() != self._pid or (caller and caller.f_globals is leave.__globals__):
            return
        others = (f for top in sys._current_frames().values() for f, _ in traceback.walk_stack(top))
        if call := next((frame for frame in (*own, *others) if frame.f_code in MODEL_CALLS), None):
            self._pid = 0
            code, message = self._explain(call)
            os.write(2, f"covey: {message}\n".encode(errors="replace"))
            mpi = sys.modules.get("mpi4py.MPI")
            if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
                abort(code)
            self._exit(code)

    def _explain(self, call: FrameType) -> tuple[int, str]:
        if call.f_code is Loader._import.__code__:
            return 2, f"importing {call.f_locals['where']} ended the process, as a Fortran STOP does."
        simulator: Simulator = call.f_locals["self"]._simulator
        what = f"{simulator.place}: the model ended the process, as a Fortran STOP does."
        if self.failures is not None:
            with suppress(OSError):
                self.failures.mkdir(exist_ok=True)
                with (self.failures / NOTE).open("a", encoding="utf-8") as note:
                    note.write(f"{simulator.name}\n")
                return 75, (
                    f"{what} What was committed is safe. Run the job again, without --overwrite: it will "
                    "go on with the model in a child process, where such an end costs one run."
                )
        return 1, f"{what} Give it a timeout: it then runs in a child process, where that costs one run."


@cache
def exit_watch() -> ExitWatch:
    """This process's watch, which begins at the first call."""
    return ExitWatch()
