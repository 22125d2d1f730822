"""Each rank writes its own chains, through parallel HDF5, where the file system makes that safe."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import h5py
import psutil

from covey.errors import InputError
from covey.problem.arrays import Matrix
from covey.store import disk, lock

# Those on which writes by several processes to parts of one file cannot undo each other. NFS is not one:
# its clients write back whole pages.
PARALLEL_FILE_SYSTEMS = {"lustre", "gpfs", "beegfs", "panfs", "pvfs2", "wekafs", "ceph"}
LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay", "apfs"}


def file_system(path: Path) -> str:
    """The type of the last mount that covers the path."""
    mounts = [each for each in psutil.disk_partitions(all=True) if path.is_relative_to(each.mountpoint)]
    return max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype if mounts else ""


def available(path: Path) -> bool:
    """Whether this rank can write its share of an output that rank 0 owns. All ranks must agree.

    MPI-IO reads whatever comes before a colon as the name of a file system, and aborts the job if it
    wants a lock and cannot have one.
    """
    wanted = os.environ.get("COVEY_WRITER", "")
    if wanted not in ("", "serial"):
        raise InputError(f'COVEY_WRITER: must be "serial" or not set, not "{wanted}".')
    if wanted or not h5py.get_config().mpi or ":" in str(path):
        return False
    return file_system(path) in PARALLEL_FILE_SYSTEMS | LOCAL_FILE_SYSTEMS and lock.can_lock(path)


def put(path: Path, comm: Any, pieces: Iterable[tuple[int, int, Matrix]], ours: Callable[[], bool]) -> None:
    """Write each (chain, position, draws). Opening and closing are collective; the writes are independent.

    Rank 0 is asked whether the file is still `ours` once all have opened it, and else none writes.
    """
    fault = None
    with disk.writing(path), h5py.File(path, "r+", driver="mpio", comm=comm) as file:
        comm.Barrier()
        if not comm.bcast(comm.rank == 0 and ours()):
            return
        live = file["checkpoint/draws"]
        try:
            for chain, position, draws in pieces:
                live[chain, position : position + len(draws)] = draws
        except OSError as error:
            fault = error  # raised after the collective flush, which the other ranks will enter
        file.flush()
        if fault:
            raise fault
