"""The ledger of slow runs. Continuing a job replays it against these, so none is paid for twice.

An entry is one call of one experiment's model. It has a checksum and is true on its own, so a
reader needs no counter: it stops at the first entry that is torn.
"""

import struct
import zlib
from collections.abc import Iterator

import numpy as np

from covey.problem.arrays import Matrix
from covey.problem.seams import Runs

WORTH_RECORDING = 1e-4  # seconds for each point; quicker runs are simply made again
FRAME = struct.Struct("<QI")  # the length of the body, and its CRC-32
SIZES = struct.Struct("<4I")  # experiment, points, parameters, observations


def entry(experiment: int, points: Matrix, runs: Runs) -> bytes:
    sizes = SIZES.pack(experiment, *points.shape, runs.outputs.shape[1])
    body = b"".join([sizes, points.tobytes(), runs.outputs.tobytes(), runs.status.tobytes()])
    body += runs.message.encode(errors="replace")
    return FRAME.pack(len(body), zlib.crc32(body)) + body


def _bodies(data: bytes) -> Iterator[memoryview]:
    view, at = memoryview(data), 0
    while at + FRAME.size <= len(data):
        length, checksum = FRAME.unpack_from(data, at)
        body = view[at + FRAME.size : at + FRAME.size + length]
        if not length or len(body) < length or zlib.crc32(body) != checksum:
            return
        yield body
        at += FRAME.size + length


def whole_length(data: bytes) -> int:
    """How many leading bytes are whole entries."""
    return sum(FRAME.size + len(body) for body in _bodies(data))


class Ledger:
    """Entries read from a result file."""

    def __init__(self, data: bytes = b"") -> None:
        self._bodies = {}
        for body in _bodies(data):
            experiment, count, parameters, _ = SIZES.unpack_from(body)
            self._bodies[experiment, bytes(body[SIZES.size : SIZES.size + 8 * count * parameters])] = body

    def __len__(self) -> int:
        return len(self._bodies)

    def find(self, experiment: int, points: Matrix) -> Runs | None:
        body = self._bodies.get((experiment, points.tobytes())) if self._bodies else None
        if body is None:
            return None
        _, count, parameters, observations = SIZES.unpack_from(body)
        first = SIZES.size + 8 * count * parameters
        last = first + 8 * count * observations
        outputs = np.frombuffer(body[first:last]).reshape(count, observations).copy()
        status = np.frombuffer(body[last : last + count], np.int8).copy()
        return Runs(outputs, status, bytes(body[last + count :]).decode())
