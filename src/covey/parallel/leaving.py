"""Ending a process whose model may still be running, so that the launcher reports the right exit code."""

import ctypes
import os
import signal
import sys
import threading
import time
from typing import NoReturn

from covey.cluster.launcher import launcher_name

CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
EXIT_PATIENCE = 2.0  # seconds for the exit handlers of native libraries


def abort(code: int) -> None:
    """End every rank. MPICH passes on the code only from COMM_WORLD, and drops output not yet forwarded."""
    time.sleep(0.1)
    sys.modules["mpi4py.MPI"].COMM_WORLD.Abort(code)


def leave(code: int) -> NoReturn:
    """Exit without shutting down the interpreter, which a run in another thread could crash.

    MPICH signs off from its launcher in a C exit handler, not in MPI_Finalize. If a rank ends without
    that, the launcher kills the others and reports 9. So there the handlers must run, and a thread that
    crashes because they freed its memory is put to sleep.
    """
    mpi = sys.modules.get("mpi4py.MPI")
    if launcher_name() == "MPICH" and mpi and mpi.Is_initialized():
        threading.Timer(EXIT_PATIENCE, os._exit, [code]).start()
        libc = ctypes.CDLL(None)
        for number in CRASHES:
            libc.signal(number, libc.pause)
        if not mpi.Is_finalized():
            abort(code)
        libc.exit(code)
    os._exit(code)
