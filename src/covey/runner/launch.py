"""Starting ranks, and recognising the launcher that started them. Imports nothing slow."""

import os
import shutil
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from covey.errors import InputError

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# The innermost launcher comes first: under SLURM, mpiexec starts its own helpers with srun.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID")
UCX_HOOKS = "UCX_MEM_MMAP_HOOK_MODE"
INSTALL = "Install an MPI library, or load your cluster's module, or `pip install mpich`."


def _first(names: Sequence[str]) -> tuple[str, int]:
    return next(
        ((name, int(os.environ[name])) for name in names if os.environ.get(name, "").isdigit()), ("", 0)
    )


def launched() -> bool:
    """Whether a launcher started this process as a rank. A lone `srun` task needs no MPI."""
    return bool(_first(RANK_VARIABLES)[0]) or _first(SIZE_VARIABLES)[1] > 1


def launcher_rank() -> int:
    """This process's rank as its launcher sees it, which holds even where MPI does not."""
    return _first((*RANK_VARIABLES, "SLURM_PROCID"))[1] if launched() else 0


def load(module: str) -> Any:
    """Import a module that may load the MPI library.

    On loading, UCX spins for 0.4 s to install memory hooks that only a network between hosts needs.
    """
    hosts = launched() and os.environ.get("MPI_LOCALNRANKS", "") != str(_first(SIZE_VARIABLES)[1])
    if hosts or UCX_HOOKS in os.environ:
        return import_module(module)
    os.environ[UCX_HOOKS] = "none"
    try:
        return import_module(module)
    finally:
        del os.environ[UCX_HOOKS]


def _mpi() -> Any:
    try:
        return load("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise InputError(f"MPI cannot be loaded: {str(error).splitlines()[0]}. {INSTALL}") from None


def join_launcher() -> Any:
    """MPI's world, if this process is a rank; or else None, with MPI left alone."""
    if not launched():
        return None
    # Where ranks outnumber cores, MPICH's waits inside HDF5 would spin for whole time slices.
    os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    mpi, (variable, expected) = _mpi(), _first(SIZE_VARIABLES)
    library = mpi.get_vendor()[0]
    # MPICH aborts when it starts under Open MPI's launcher, so that case is caught first.
    if variable != "OMPI_COMM_WORLD_SIZE" or "MPICH" not in library:
        if not mpi.Is_initialized():
            mpi.Init_thread()
        if expected in (0, mpi.COMM_WORLD.Get_size()):
            return mpi.COMM_WORLD
    fix = f"Use the mpiexec that came with {library}, or `covey run -n {expected}`."
    if variable == "SLURM_STEP_NUM_TASKS":
        fix = f"Use `srun --mpi={'pmix' if library == 'Open MPI' else 'pmi2'}`, or see `srun --mpi=list`."
    raise InputError(
        f"the launcher started {expected} processes ({variable}), but it does not match the MPI library, "
        f"{library}, so each would run the whole job alone. {fix}"
    )


def relaunch(ranks: int, arguments: Sequence[str]) -> NoReturn:
    """Become the mpiexec of this Python's environment, running the same command."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    launcher = shutil.which("mpiexec", path=path) or shutil.which("mpirun", path=path)
    if launcher is None:
        raise InputError(f"-n needs mpiexec, which is not on the PATH. {INSTALL}")
    # Open MPI refuses more ranks than cores unless it is told.
    os.environ.setdefault("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
    os.environ.setdefault("OMPI_MCA_rmaps_base_oversubscribe", "1")
    os.execv(launcher, [launcher, "-n", str(ranks), sys.executable, "-P", "-m", "covey", *arguments])
