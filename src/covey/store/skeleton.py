"""All of a file's metadata, built in memory.

HDF5 never changes the structure of a file on disk: a crash in the middle of that can leave wrong
data, and a full disk leaves the library in a state that it cannot close.
"""

import io
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from covey.store.layout import Group, Space, Variable

NOT_A_VARIABLE = "This is a netCDF dimension but not a netCDF variable."  # netCDF-4's own marker


def _label(node: Any, attrs: Mapping[str, Any]) -> None:
    """HDF5's strings cannot hold NUL, or a file name's undecodable bytes."""
    for key, value in attrs.items():
        if isinstance(value, str):
            value = value.replace("\0", "?").encode(errors="replace").decode()
        if value != "":
            node.attrs[key] = value


class Skeleton(io.RawIOBase):
    """The writes that make a file, in order, and the offset of each dataset. Space is left unwritten."""

    def __init__(self, groups: Mapping[str, Group]) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.offsets: dict[str, int] = {}
        self.size = self._position = 0
        # From HDF5 1.8 on, all metadata has checksums. Later formats mark a file that was killed as in use.
        with h5py.File(self, "w", libver=("v108", "v108"), track_order=True) as file:
            for name, group in groups.items():
                self._fill(file.create_group(name, track_order=True) if name else file, group)

    def _fill(self, node: Any, group: Group) -> None:
        _label(node, group.attrs)
        for name, values in group.coords.items():
            self._create(node, name, Variable((name,), values)).make_scale(name)
        for name, variable in group.variables.items():
            dataset = self._create(node, name, variable)
            for axis, (dim, length) in enumerate(zip(variable.dims, dataset.shape, strict=True)):
                if dim not in node:
                    node.create_dataset(dim, (length,), "f4").make_scale(f"{NOT_A_VARIABLE}{length:10d}")
                dataset.dims[axis].attach_scale(node[dim])

    def _create(self, node: Any, name: str, variable: Variable) -> Any:
        data = variable.data
        if isinstance(data, Space):
            plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            plist.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = node.create_dataset(name, data.shape, data.dtype, dcpl=plist, fill_time="never")
            self.offsets[dataset.name[1:]] = dataset.id.get_offset()
        elif data.dtype.kind in "OUT":
            dataset = node.create_dataset(name, data=data.astype(object), dtype=h5py.string_dtype())
        else:
            dataset = node.create_dataset(name, data=np.ascontiguousarray(data))
        _label(dataset, variable.attrs)
        return dataset

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def write(self, data: Any) -> int:
        self.writes.append((self._position, bytes(data)))
        self._position += len(self.writes[-1][1])
        self.size = max(self.size, self._position)
        return len(self.writes[-1][1])

    def readinto(self, buffer: Any) -> int:
        view, first = memoryview(buffer), self._position
        view[:] = bytes(len(view))
        for offset, data in self.writes:
            low, high = max(offset, first), min(offset + len(data), first + len(view))
            if low < high:
                view[low - first : high - first] = data[low - offset : high - offset]
        self._position += len(view)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size
