"""Recognising the launcher that started this process, from its variables."""

import os
from collections.abc import Iterable
from contextlib import suppress

# The innermost launcher comes first: under SLURM, mpiexec starts its own helpers with srun.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID")
LOCAL_RANK_VARIABLES = (
    *("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK"),
    *("PALS_LOCAL_RANKID", "SLURM_LOCALID"),
)
MARKS = {
    "OMPI_COMM_WORLD_SIZE": "Open MPI",
    "MPI_LOCALNRANKS": "MPICH",
    "MV2_COMM_WORLD_SIZE": "MVAPICH",
    "SLURM_STEP_NUM_TASKS": "SLURM",
    "PALS_RANKID": "Cray PALS",  # srun sets it too, on a Cray
}


def first_number(names: Iterable[str]) -> tuple[str, int]:
    """The first of these variables that holds a number, and that number."""
    return next(
        ((name, int(os.environ[name])) for name in names if os.environ.get(name, "").isdigit()), ("", 0)
    )


def launcher_name() -> str:
    """Whose launcher started this process, or the shell above it; empty if it is none of these."""
    return MARKS.get(first_number(MARKS)[0], "")


def _typed_in_srun_shell() -> bool:
    """`srun --pty bash` gives the shell a rank's variables, and every command inherits them.

    A shell with a terminal puts each command in a process group of its own. A step that was started
    from that shell inherits SLURM_PTY_PORT, but its tasks read from pipes.
    """
    task = first_number(["SLURM_TASK_PID"])[1]
    if "SLURM_PTY_PORT" not in os.environ or first_number(["SLURM_PROCID"])[1] or os.getpgrp() == task:
        return False
    with suppress(OSError):
        return os.readlink(f"/proc/{task}/fd/0").startswith("/dev/pts/")
    return True


def launched() -> bool:
    """Whether a launcher started this process as a rank. A lone `srun` task needs no MPI."""
    if launcher_name() == "SLURM":
        return first_number(SIZE_VARIABLES)[1] > 1 and not _typed_in_srun_shell()
    return bool(first_number(RANK_VARIABLES)[0]) or first_number(SIZE_VARIABLES)[1] > 1


def launcher_rank() -> int:
    """This process's rank as its launcher sees it, which holds even where MPI does not."""
    return first_number((*RANK_VARIABLES, "SLURM_PROCID"))[1] if launched() else 0


def local_rank() -> int:
    """This process's number among the ranks on its node."""
    return first_number(LOCAL_RANK_VARIABLES)[1] if launched() else 0


def forget_unused_launcher() -> None:
    """In a shell that srun started, any MPI program that saw these would wait for ranks that never come."""
    if launcher_name() == "SLURM" and not launched():
        for name in [name for name in os.environ if name.startswith(("PMI_", "PMIX_"))]:
            del os.environ[name]
