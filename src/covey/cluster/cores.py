"""Which of this node's CPUs the job may use. A launcher may have pinned this process to one of them."""

import os
import sys
from contextlib import suppress

from covey.cluster.launcher import RANK_VARIABLES, launcher_name


def own_cpus() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def _step_cpus() -> set[int]:
    """srun tells each task the masks of all the tasks on its node."""
    if not os.environ.get("SLURM_CPU_BIND_TYPE", "").startswith("mask_cpu"):
        return set()
    masks = [int(mask.partition("*")[0], 16) for mask in os.environ["SLURM_CPU_BIND_LIST"].split(",")]
    return {cpu for mask in masks for cpu in range(mask.bit_length()) if mask >> cpu & 1}


def _launcher_cpus() -> set[int]:
    """Those of the nearest ancestor that is not a part of this rank: mpiexec, or its helper on this node."""
    import psutil

    rank = {name: os.environ[name] for name in RANK_VARIABLES if name in os.environ}
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if not rank.items() <= parent.environ().items():
                return set(parent.cpu_affinity())
    return set()


def job_cpus() -> list[int]:
    launcher = launcher_name()
    if sys.platform != "linux" or not launcher:
        return sorted(own_cpus())
    return sorted(own_cpus() | (_step_cpus() if launcher == "SLURM" else _launcher_cpus()))
