"""Each rank writes its own chains, through parallel HDF5."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py

from covey.problem.arrays import Matrix
from covey.store import disk


def available(path: Path) -> bool:
    """MPI-IO reads whatever comes before a colon as the name of a file system."""
    return bool(h5py.get_config().mpi) and ":" not in str(path)


def put(path: Path, comm: Any, pieces: Iterable[tuple[int, int, Matrix]]) -> None:
    """Write each (chain, position, draws). Opening and closing are collective; the writes are independent."""
    fault = None
    with disk.writing(path), h5py.File(path, "r+", driver="mpio", comm=comm) as file:
        live = file["checkpoint/draws"]
        try:
            for chain, position, draws in pieces:
                live[chain, position : position + len(draws)] = draws
        except OSError as error:
            fault = error  # raised after the collective flush, which the other ranks will enter
        file.flush()
        if fault:
            raise fault
