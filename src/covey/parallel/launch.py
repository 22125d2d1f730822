"""Starting ranks, and joining those that a launcher has started. Imports nothing slow."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from covey.cluster.cores import job_cpus
from covey.cluster.environment import OPEN_MPI_DEFAULTS
from covey.cluster.launcher import SIZE_VARIABLES, first_number, launched, launcher_name, launcher_rank
from covey.errors import InputError
from covey.parallel.signals import SIGNALS

UCX_HOOKS = "UCX_MEM_MMAP_HOOK_MODE"
INSTALL = "Load your cluster's MPI module, or install MPICH here with `pip install mpich`."
PR_SET_PDEATHSIG = 1


def load(module: str) -> Any:
    """Import a module that may load the MPI library.

    On loading, UCX spins for 0.4 s to install memory hooks that only a network between hosts needs.
    """
    hosts = launched() and os.environ.get("MPI_LOCALNRANKS", "") != str(first_number(SIZE_VARIABLES)[1])
    if hosts or UCX_HOOKS in os.environ:
        return import_module(module)
    os.environ[UCX_HOOKS] = "none"
    try:
        return import_module(module)
    finally:
        del os.environ[UCX_HOOKS]


def _refuse(message: str) -> NoReturn:
    """Open MPI's launcher ends all ranks when one fails, so the others wait for rank 0 to speak."""
    if launcher_rank() and launcher_name() == "Open MPI":
        time.sleep(20)
        print(f"covey: rank {launcher_rank()}: {message}", file=sys.stderr)
    raise InputError(message) from None


def _mismatch(mpi: Any) -> str:
    library = mpi.get_vendor()[0]
    variable, expected = first_number(SIZE_VARIABLES)
    fix = f"Use the mpiexec that came with {library}; for `covey run -n`, put its folder first on the PATH."
    if launcher_name() == "SLURM":
        cray = "cray" in mpi.Get_library_version().lower()
        plugin = "pmix" if library == "Open MPI" else "cray_shasta" if cray else "pmi2"
        fix = f"Use `srun --mpi={plugin}`, or see `srun --mpi=list`."
    return (
        f"the launcher ({variable}={expected}) does not match the MPI library, {library}, "
        f"so each process would run the whole job alone. {fix}"
    )


def unlink_shared_memory() -> None:
    """Once all ranks have mapped it, so that it goes with them however they end.

    MPICH 5 unlinks it only in MPI_Finalize, and names it after SLURM's job step. A job that is killed and
    requeued would attach to its old messages, and fail to start.
    """
    with suppress(FileNotFoundError):  # this is not Linux
        for name in re.findall(rb"/dev/shm/mpich_(?:shm|vci)_\w+", Path("/proc/self/maps").read_bytes()):
            Path(os.fsdecode(name)).unlink(missing_ok=True)


def join_launcher() -> Any:
    """MPI's world, if this process is a rank; or else None, with MPI left alone."""
    if not launched():
        return None
    # Open MPI 5 joins half a line to the rank's next output, even on the other stream: write whole lines.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)
    # Where ranks outnumber cores, MPICH's waits inside HDF5 would spin for whole time slices.
    os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    try:
        import mpi4py

        mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        mpi = load("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        _refuse(f"MPI cannot be loaded: {str(error).splitlines()[0]}. {INSTALL}")
    library = mpi.get_vendor()[0]
    # Started under the other's mpiexec, either library aborts or prints warnings of its own.
    if launcher_name() == ("MPICH" if library == "Open MPI" else "Open MPI"):
        _refuse(_mismatch(mpi))
    if not mpi.Is_initialized():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "suspicious MPI execution environment")  # judged below
            mpi.Init_thread()
    if first_number(SIZE_VARIABLES)[1] not in (0, mpi.COMM_WORLD.Get_size()):
        _refuse(_mismatch(mpi))
    mpi.COMM_WORLD.Barrier()
    unlink_shared_memory()
    return mpi.COMM_WORLD


def _end_with(parent: int) -> None:
    """Have Linux send this process SIGTERM when its parent dies (prctl(2))."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != parent:
        os._exit(1)


def _supervise(words: list[str]) -> int:
    """Run Open MPI's mpiexec, which kills its ranks on SIGTERM or SIGINT but passes on SIGUSR1.

    It gets a session of its own, so that Ctrl-C reaches only this process.
    """
    asked: list[int] = []
    for number in SIGNALS:
        signal.signal(number, lambda number, _: asked.append(number))
    parent = os.getpid()
    launcher = subprocess.Popen(
        words,
        env=OPEN_MPI_DEFAULTS | dict(os.environ),
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: _end_with(parent),
    )
    told = 0
    while (code := launcher.poll()) is None:
        if len(asked) > told:
            told += 1
            launcher.send_signal(signal.SIGUSR1)
        time.sleep(0.05)
    return code if code >= 0 else 128 - code


def relaunch(ranks: int, arguments: Sequence[str]) -> NoReturn:
    """Run the same command under the mpiexec beside this Python, or else the first on the PATH."""
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    launcher = shutil.which("mpiexec", path=path) or shutil.which("mpirun", path=path)
    if launcher is None:
        raise InputError(f"-n needs mpiexec, which is not on the PATH. {INSTALL}")
    if launcher_name() == "SLURM":  # this shell's step holds the job's CPUs, and may be pinned to one
        os.sched_setaffinity(0, job_cpus())
        os.environ.update(SLURM_OVERLAP="1", SLURM_CPU_BIND="none")
    words = ["-n", str(ranks), sys.executable, "-P", "-m", "covey", *arguments]
    version = subprocess.run([launcher, "--version"], stdin=subprocess.DEVNULL, capture_output=True).stdout
    if b"open-mpi" in version:
        # From version 5 it holds back a line until its end, and so the progress bar, unless told not to.
        raw = [] if re.search(rb"\) [1-4]\.", version) else ["--output", ":raw"]
        sys.exit(_supervise([launcher, *raw, *words]))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # it would swallow the input of a shell loop
    os.execv(launcher, [launcher, *words])
