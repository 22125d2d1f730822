"""Reading a result file, which another process may be writing.

Every number that is read has a checksum. Text attributes have none in HDF5, so Covey reads its own copies.
"""

import mmap
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError
from covey.problem.arrays import Array, Matrix
from covey.store.codec import decode
from covey.store.content import FORMAT_VERSION, Checkpoint, Commit, Contents, FileHeader, Pointwise
from covey.store.frames import FRAME, DamagedError, StoredRuns, body_at
from covey.store.layout import POINTWISE_GROUPS, draw_variables, other_draws, unspaced, variable_name
from covey.store.migration import read_format_1

COUNTER = struct.Struct("<II")  # the number of the last commit, twice
SLAB_VALUES = 1 << 19
MOST_READ_AT_ONCE = 32 << 20  # bytes of runs. More are mapped, and read only if they are asked for.
FAULTS = (OSError, LookupError, ValueError, TypeError, RuntimeError, struct.error)  # h5py raises them all


class Reader:
    """The last commit. Nothing is locked: committed numbers are never written again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not stat.S_ISREG(path.stat().st_mode) or not h5py.is_hdf5(path):
                raise InputError(f"{path}: is not a Covey result file, or its beginning is damaged.")
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise InputError(f"{path}: cannot be read: {cause}.") from None
        try:
            self._file = h5py.File(path, "r", locking=False)
        except FAULTS as error:
            if "locking" not in str(error):
                raise InputError(
                    f"{path}: cannot be read, and may be damaged or cut short: {error}"
                ) from None
            self._file = h5py.File(path, "r")  # this process has it open already, as HDF5 does by default
        try:
            with self._intact():
                self._open()
        except InputError:
            self._file.close()
            raise

    @contextmanager
    def _intact(self) -> Iterator[None]:
        try:
            yield
        except FAULTS as error:
            raise DamagedError(self.path, str(error).strip("'\"")) from None

    def _open(self) -> None:
        attrs = self._file.attrs
        if "format_version" not in attrs or "checkpoint" not in self._file:
            raise InputError(f"{self.path}: is not a Covey result file.")
        self.version = attrs["format_version"]
        if self.version == 1:
            self._header, self._commit, self._migrated = read_format_1(self._file)
        elif self.version == FORMAT_VERSION:
            self._header, self._commit = self._read_header(), self._committed()
        else:
            raise InputError(f"{self.path}: has format version {self.version}. Upgrade Covey to read it.")
        self.status, self.study, self.tables = self._header.status, self._header.study, self._header.tables
        self.checkpoint: Checkpoint = decode(self._commit.checkpoint)
        self.count = self.checkpoint.samples.count
        self.chains = self.checkpoint.settings.chains if self.checkpoint.settings else 0
        self.width = self.study.problem.parameters.size + 1
        self._live = self._file.get("checkpoint/draws")
        published = draw_variables(self.study.problem.parameters) if self.count and self._live is None else {}
        self._published = [(self._file[path], columns) for path, columns in published.items()]

    def _read_header(self) -> FileHeader:
        if (body := body_at(self._file["checkpoint/header"][:])) is None:
            raise ValueError("its record of the job fails its checksum")
        header: FileHeader = decode(bytes(body))
        return header

    def _committed(self) -> Commit:
        for _ in range(20):  # the writer may lap a slow reader
            # Datasets are opened afresh, as HDF5 caches small reads for as long as one is open.
            number, again = COUNTER.unpack(self._file["checkpoint/commit"][:].tobytes())
            slots = self._file["checkpoint/slots"]
            length = FRAME.unpack(slots[number % 2, : FRAME.size].tobytes())[0]
            body = body_at(slots[number % 2, : min(FRAME.size + length, slots.shape[1])])
            del slots
            if number == again and body is not None:
                commit: Commit = decode(bytes(body))
                if commit.number == number:
                    return commit
        raise ValueError("its checkpoint fails its checksum")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self._file.close()

    def slabs(self, chain: int) -> Iterator[tuple[int, Matrix]]:
        """A chain's draws, a few megabytes at a time: the first draw's number, and (draw, parameter + 1).

        They are checked after the last.
        """
        length, checksum, at = max(1, SLAB_VALUES // self.width), 0, self._commit.first
        for first in range(0, self.count, length):
            last = min(first + length, self.count)
            with self._intact():
                if self._live is not None:
                    slab = self._live[chain, at + first : at + last]
                else:
                    slab = np.empty((last - first, self.width))
                    for dataset, columns in self._published:
                        slab[:, columns] = dataset[chain, first:last]
            checksum = zlib.crc32(slab, checksum)
            yield first, slab
        if self.count and self.version > 1 and checksum != self._commit.checksums[chain]:
            cause = f"the draws of chain {chain} fail their checksum. Its runs may still serve with --reuse"
            raise DamagedError(self.path, cause)

    @cached_property
    def runs(self) -> StoredRuns:
        """They stay readable after the file is closed, replaced or removed."""
        with self._intact():
            data = np.frombuffer(self._migrated, np.uint8) if self.version == 1 else self._run_bytes()
        return StoredRuns(str(self.path), data, self._commit.stored, self._commit.dropped)

    def _run_bytes(self) -> NDArray[np.uint8]:
        dataset = self._file["checkpoint/runs"]
        if len(dataset) <= MOST_READ_AT_ONCE or dataset.id.get_offset() is None:
            return np.asarray(dataset[:])
        mapped = mmap.mmap(self._file.id.get_vfd_handle(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, np.uint8, len(dataset), dataset.id.get_offset())

    @property
    def pointwise_groups(self) -> list[str]:
        with self._intact():
            return [name for name in POINTWISE_GROUPS if name in self._file]

    def _array(self, path: str) -> Any:
        with self._intact():
            values = self._file[path][...]
            if self.version > 1 and zlib.crc32(values) != self._header.checksums[path]:
                raise ValueError(f"/{path} fails its checksum")
        return values

    def _column(self, group: str, name: str) -> Any:
        with self._intact():
            return self._array(f"{group}/{name if name in self._file[group] else unspaced(name)}")

    def pointwise(self) -> Pointwise:
        names = [variable_name(term.experiment, term.column) for term in self.study.terms]
        return {group: [self._column(group, name) for name in names] for group in self.pointwise_groups}

    def _check_arrays(self, but: Pointwise) -> None:
        """Those that only other programs read."""
        for path in self._header.checksums:
            if path.split("/")[0] not in but:
                self._array(path)

    def check(self) -> None:
        """Raise if any part of the file is damaged."""
        self._check_arrays({})
        self.runs.size()
        for chain in range(self.chains):
            for _ in self.slabs(chain):
                pass

    def _chains(self) -> Array:
        draws = np.empty((self.width, self.chains, self.count))
        for chain in range(self.chains):
            for first, slab in self.slabs(chain):
                draws[:, chain, first : first + len(slab)] = slab.T
        return draws

    def contents(self) -> Contents:
        other, header, pointwise = other_draws(self.checkpoint), self._header, self.pointwise()
        draws = self._chains() if other is None else other
        self._check_arrays(but=pointwise)
        return Contents(
            self.status,
            header.writer,
            self.study,
            self.checkpoint,
            header.tables,
            draws,
            pointwise,
            self.runs,
        )
