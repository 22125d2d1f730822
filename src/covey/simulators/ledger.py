"""The ledger of slow runs. Continuing a job replays it against these, so none is paid for twice.

An entry is one call of one experiment's model. It has a checksum and is true on its own, so a
reader needs no counter: it stops at the first entry that is torn.
"""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from covey.problem.arrays import Matrix
from covey.problem.seams import Runs

# Quicker runs are simply made again: recording them would take a noticeable share of their time.
SECONDS_A_POINT, SECONDS_AN_OUTPUT = 1e-4, 4e-8
FRAME = struct.Struct("<QI")  # the length of the body, and its CRC-32
SIZES = struct.Struct("<4I")  # experiment, points, parameters, observations


def worth_recording(seconds: float, runs: Runs) -> bool:
    return seconds > SECONDS_A_POINT * len(runs.status) + SECONDS_AN_OUTPUT * runs.outputs.size


def entry(experiment: int, points: Matrix, runs: Runs) -> bytes:
    sizes = SIZES.pack(experiment, *points.shape, runs.outputs.shape[1])
    body = b"".join([sizes, points.tobytes(), runs.outputs.tobytes(), runs.status.tobytes()])
    body += runs.message.encode(errors="replace")
    return FRAME.pack(len(body), zlib.crc32(body)) + body


def whole_entries(read: Callable[[int, int], bytes], size: int) -> Iterator[bytes]:
    """The entries before the first that is torn. `read` takes a length and an offset."""
    at = 0
    while at + FRAME.size <= size:
        length, checksum = FRAME.unpack(read(FRAME.size, at))
        if not 0 < length <= size - at - FRAME.size:
            return
        data = read(FRAME.size + length, at)
        if zlib.crc32(memoryview(data)[FRAME.size :]) != checksum:
            return
        yield data
        at += len(data)


class Ledger:
    """Entries read from a result file."""

    def __init__(self, entries: Iterable[bytes] = ()) -> None:
        self._bodies = {}
        for data in entries:
            body = memoryview(data)[FRAME.size :]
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
