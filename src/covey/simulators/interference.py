"""Noticing runs that give each other's outputs, as they do when a model writes its deck to a fixed name."""

import zlib
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from covey.job.simulator import Simulator
from covey.problem.arrays import Mask, Matrix, Vector
from covey.simulators.recording import RunBlock, key_of

RECENT = 512  # runs that each new one is compared with
MOST_TRIED = 2  # pairs; a model with a plateau has any number
INTERFERENCE = (
    "does not repeat when two of its runs are made at once: one gave the other's outputs. They probably "
    "share a file or a folder. Give each call its own, as tempfile.TemporaryDirectory() does, or give it as "
    'a "command" with "templates", which gets a fresh folder for each run.'
)


class TwinWatch:
    """Finds runs that overlapped in time and gave the very same outputs, though no input was the same."""

    def __init__(self, simulators: Sequence[Simulator]) -> None:
        self._simulators = {key_of(each): (index, each) for index, each in enumerate(simulators)}
        self._recent: OrderedDict[tuple[str, int], tuple[Vector, float, float]] = OrderedDict()
        self._common: set[tuple[str, int]] = set()  # outputs that came at other times too
        self._pair: tuple[int, Matrix] | None = None
        self._tried = 0

    def see(self, blocks: list[RunBlock], modelled: Mask) -> None:
        for block in blocks:
            index, simulator = self._simulators[block.simulator]
            if self._pair or self._tried >= MOST_TRIED or simulator.vectorized or block.status.any():
                continue
            read = simulator.sees(len(modelled)) & modelled
            values = np.hstack([each.reshape(len(block.points), -1) for each in block.outputs.values()])
            for point, row, end, seconds in zip(
                block.points, values, block.finished, block.seconds, strict=True
            ):
                key = block.simulator, zlib.crc32(row.tobytes())
                if (earlier := self._recent.pop(key, None)) and key not in self._common:
                    if abs(end - earlier[1]) > 2 * max(seconds, earlier[2]):
                        self._common.add(key)
                    elif read.any() and (point != earlier[0])[read].all():
                        self._pair = index, np.array([earlier[0], point])
                        self._common.add(key)
                self._recent[key] = point, end, seconds
                if len(self._recent) > RECENT:
                    self._common.discard(self._recent.popitem(last=False)[0])

    def take(self) -> tuple[int, Matrix] | None:
        """A simulator and two such points, to be run one at a time."""
        pair, self._pair = self._pair, None
        self._tried += pair is not None
        return pair
