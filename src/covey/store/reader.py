"""Reading a result file, which another process may be writing."""

import os
import stat
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from covey.errors import InputError
from covey.problem.arrays import Matrix
from covey.simulators.ledger import whole_entries
from covey.store.codec import decode
from covey.store.content import FORMAT_VERSION, Checkpoint, Contents, Pointwise, Study, Tables
from covey.store.layout import POINTWISE_GROUPS, draw_variables, variable_name

SLOT = struct.Struct(
    "<QIQQ"
)  # the commit's number, the CRC-32 and length of its checkpoint, its first live draw
SLAB_VALUES = 1 << 19


class Reader:
    """The last commit. Nothing is locked: committed numbers are never written again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not stat.S_ISREG(path.stat().st_mode) or not h5py.is_hdf5(path):
                raise InputError(f"{path}: is not a Covey result file.")
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise InputError(f"{path}: cannot be read: {cause}.") from None
        try:
            self._file = h5py.File(path, "r", locking=False)
        except OSError as error:
            if "locking" not in str(error):
                raise InputError(
                    f"{path}: cannot be read, and may be damaged or cut short: {error}"
                ) from None
            self._file = h5py.File(path, "r")  # this process has it open already, as HDF5 does by default
        try:
            self._open()
        except (OSError, KeyError, ValueError, TypeError, struct.error) as error:
            self._file.close()
            raise InputError(f"{path}: is damaged: {error}") from None
        except InputError:
            self._file.close()
            raise

    def _open(self) -> None:
        attrs = self._file.attrs
        if "format_version" not in attrs or "checkpoint/study" not in self._file:
            raise InputError(f"{self.path}: is not a Covey result file.")
        if attrs["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{self.path}: has format version {attrs['format_version']}. Upgrade Covey to read it."
            )
        self.status, self.writer = str(attrs["status"]), str(attrs["writer"])
        self.study: Study = decode(self._file["checkpoint/study"][:].tobytes())
        self.checkpoint, self._first = self._committed()
        self.count = self.checkpoint.samples.count
        self.chains = self.checkpoint.settings.chains if self.checkpoint.settings else 0
        self.width = self.study.problem.parameters.size + 1
        self._live = self._file.get("checkpoint/draws")
        published = draw_variables(self.study.problem.parameters) if self.count and self._live is None else {}
        self._published = [(self._file[path], columns) for path, columns in published.items()]

    def _committed(self) -> tuple[Checkpoint, int]:
        for _ in range(20):  # the writer may lap a slow reader
            # Datasets are opened afresh, as HDF5 caches small reads for as long as one is open.
            number = int(self._file["checkpoint/commit"][0])
            slots = self._file["checkpoint/slots"]
            written, checksum, length, first = SLOT.unpack(slots[number % 2, : SLOT.size].tobytes())
            body = slots[number % 2, SLOT.size : SLOT.size + min(length, slots.shape[1])].tobytes()
            del slots
            if written == number and zlib.crc32(body) == checksum:
                return decode(body), first
        raise ValueError("its checkpoint fails its checksum")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self._file.close()

    def slabs(self, chain: int) -> Iterator[tuple[int, Matrix]]:
        """A chain's draws, a few megabytes at a time: the first draw's number, and (draw, parameter + 1)."""
        length = max(1, SLAB_VALUES // self.width)
        for first in range(0, self.count, length):
            last = min(first + length, self.count)
            if self._live is not None:
                yield first, self._live[chain, self._first + first : self._first + last]
                continue
            slab = np.empty((last - first, self.width))
            for dataset, columns in self._published:
                slab[:, columns] = dataset[chain, first:last]
            yield first, slab

    def ledger(self) -> Iterator[bytes]:
        """Its entries, one at a time: together they can be large."""
        dataset, descriptor = self._file["checkpoint/ledger"], self._file.id.get_vfd_handle()
        first = dataset.id.get_offset()
        return whole_entries(lambda length, at: os.pread(descriptor, length, first + at), len(dataset))

    @property
    def pointwise_groups(self) -> list[str]:
        return [name for name in POINTWISE_GROUPS if name in self._file]

    def pointwise(self) -> Pointwise:
        names = [variable_name(term.experiment, term.column) for term in self.study.terms]
        return {group: [self._file[group][name][:] for name in names] for group in self.pointwise_groups}

    def _tables(self) -> Tables:
        tables: dict[str, dict[str, Any]] = {}
        for experiment, names in self.study.columns.items():
            terms = {term.column: term for term in self.study.terms if term.experiment == experiment}
            table: dict[str, Any] = dict.fromkeys(names)
            tables[experiment] = table
            for name in table.keys() - terms.keys():
                dataset = self._file["constant_data"][variable_name(experiment, name)]
                table[name] = dataset[:] if dataset.dtype.kind == "f" else dataset.asstr()[:].astype(str)
            rows = max(
                [len(v) for v in table.values() if v is not None] + [t.rows[-1] + 1 for t in terms.values()]
            )
            for name, term in terms.items():
                table[name] = np.full(rows, np.nan)
                table[name][term.rows] = term.observed
        return tables

    def contents(self) -> Contents:
        draws = np.empty((self.width, self.chains, self.count))
        for chain in range(self.chains):
            for first, slab in self.slabs(chain):
                draws[:, chain, first : first + len(slab)] = slab.T
        return Contents(
            self.status, self.writer, self.study, self.checkpoint, self._tables(), draws, self.pointwise()
        )
