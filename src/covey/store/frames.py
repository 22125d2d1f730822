"""Bytes with a length and a checksum, and the store of runs, which is such frames one after another."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError
from covey.simulators.recording import RunBlock
from covey.store.codec import decode, encode

FRAME = struct.Struct("<QI")  # the length of the body, and its CRC-32


class DamagedError(InputError):
    """Part of a result file is not what was written."""

    def __init__(self, path: object, cause: object = None) -> None:
        super().__init__(path if cause is None else f"{path}: is damaged: {str(cause).rstrip('.')}.")


def framed(value: Any) -> bytes:
    body = encode(value)
    return FRAME.pack(len(body), zlib.crc32(body)) + body


def body_at(data: Any, at: int = 0) -> memoryview | None:
    """None if there is no whole frame there."""
    view = memoryview(data)
    if at + FRAME.size > len(view):
        return None
    length, checksum = FRAME.unpack_from(view, at)
    body = view[at + FRAME.size : at + FRAME.size + length]
    return body if 0 < length == len(body) and zlib.crc32(body) == checksum else None


@dataclass(frozen=True, eq=False)
class StoredRuns:
    """Each frame is true on its own, so those after the last commit count too, up to the first torn one."""

    path: str  # for messages
    data: NDArray[np.uint8]
    committed: int  # bytes that are known to have been written whole
    dropped: int = 0  # calls that were not kept, because the store was full

    def _bodies(self) -> Iterator[memoryview]:
        at = 0
        while (body := body_at(self.data, at)) is not None:
            yield body
            at += FRAME.size + len(body)
        if at < self.committed:
            raise DamagedError(self.path, "some of its stored runs fail their checksum")

    def size(self) -> int:
        """In bytes. All of them are checked."""
        return sum(FRAME.size + len(body) for body in self._bodies())

    def __iter__(self) -> Iterator[RunBlock]:
        return (decode(bytes(body)) for body in self._bodies())
