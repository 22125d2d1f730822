"""Writing a result file so that it is whole at every instant.

A live file has all its metadata from the start, and then takes only raw numbers: draws, then one of
two checkpoint slots, then the counter that commits them. To grow or to finish, a new file is built
beside it and renamed into place.
"""

import os
import shutil
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from pathlib import Path
from time import monotonic

import numpy as np

from covey.methods.mcmc.pooling import Moments
from covey.problem.arrays import Matrix
from covey.simulators.ledger import FRAME
from covey.store import disk, layout
from covey.store.codec import encode
from covey.store.content import Checkpoint, Pointwise, Study, Tables
from covey.store.layout import Group, Space, Variable
from covey.store.reader import SLOT, Reader
from covey.store.skeleton import Skeleton

COUNTER = struct.Struct("<q")


@dataclass(frozen=True)
class Room:
    chains: int = 0
    draws: int = 0
    slot: int = 1 << 18  # bytes
    ledger: int = 1 << 18


def _slot(body: bytes, number: int, first: int) -> bytes:
    return SLOT.pack(number, zlib.crc32(body), len(body), first) + body


class Writer:
    """Belongs to one process, which holds the lock. Other ranks write only their draws."""

    def __init__(self, path: Path, study: Study, tables: Tables, writer: str) -> None:
        self.path, self._study, self._tables, self._writer = path, study, tables, writer
        self._width = study.problem.parameters.size + 1
        self._descriptor = -1
        self._offsets: dict[str, int] = {}
        self._room = Room()
        self._commits = self._first = self._ledger_end = 0
        self._synced = monotonic()
        self._committed: Checkpoint
        self._prepared: tuple[Checkpoint, bytes]

    def create(self, checkpoint: Checkpoint) -> None:
        """Begin a new file. Whatever was there becomes the backup."""
        self._build(checkpoint, None, "running", {}, self._room)

    def resume(self, checkpoint: Checkpoint) -> None:
        """Make the file live again. The checkpoint's draws must be the committed ones."""
        self._rebuild(checkpoint, "running", {}, self._room)

    def publish(self, status: str, pointwise: Pointwise) -> None:
        """Move the committed draws to /posterior."""
        self._rebuild(self._committed, status, pointwise, self._room)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def _same_draws(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.samples.discards == self._committed.samples.discards

    def _first_of(self, checkpoint: Checkpoint) -> int:
        """Draws that follow a discard go after the old ones, which are still the committed ones."""
        return self._first + (0 if self._same_draws(checkpoint) else self._committed.samples.count)

    def prepare(self, checkpoint: Checkpoint) -> tuple[int, int]:
        """Make room. Returns the number of the first draw that is not yet committed, and where it goes."""
        body, room = encode(checkpoint), self._room
        self._prepared = checkpoint, body
        needed = self._first_of(checkpoint) + checkpoint.samples.count
        if needed > room.draws and checkpoint.settings:
            planned = checkpoint.settings.plan.kept if checkpoint.settings.plan else 3 * needed
            room = replace(
                room, chains=checkpoint.settings.chains, draws=max(needed, min(planned, 8 * needed))
            )
        if SLOT.size + len(body) > room.slot:
            room = replace(room, slot=SLOT.size + 2 * len(body))
        if room != self._room:
            self._rebuild(self._committed, "running", {}, room)
        done = self._committed.samples.count if self._same_draws(checkpoint) else 0
        return done, self._first_of(checkpoint) + done

    def put(self, chain: int, position: int, draws: Matrix) -> None:
        with disk.writing(self.path):
            offset = 8 * self._width * (chain * self._room.draws + position)
            disk.write(self._descriptor, self._offsets["checkpoint/draws"] + offset, draws)

    def commit(self) -> None:
        """Commit the checkpoint that was prepared. Its draws must have been written."""
        (checkpoint, body), number = self._prepared, self._commits + 1
        first = self._first_of(checkpoint)
        with disk.writing(self.path):
            offset = self._offsets["checkpoint/slots"] + number % 2 * self._room.slot
            disk.write(self._descriptor, offset, _slot(body, number, first))
            disk.sync(self._descriptor)
            disk.write(self._descriptor, self._offsets["checkpoint/commit"], COUNTER.pack(number))
            self._commits, self._first, self._committed = number, first, checkpoint
            disk.sync(self._descriptor)

    @property
    def ledger_size(self) -> int:
        return self._ledger_end

    def record(self, entries: Sequence[bytes]) -> None:
        """Add to the ledger. A kill cannot lose it; a power cut can lose the last second."""
        data = b"".join(entries)
        if self._ledger_end + len(data) + FRAME.size > self._room.ledger:
            room = replace(self._room, ledger=2 * self._room.ledger + 2 * len(data))
            self._rebuild(self._committed, "running", {}, room)
        with disk.writing(self.path):
            disk.write(
                self._descriptor,
                self._offsets["checkpoint/ledger"] + self._ledger_end,
                data + bytes(FRAME.size),
            )
            self._ledger_end += len(data)
            if monotonic() > self._synced + 1:
                disk.sync(self._descriptor)
                self._synced = monotonic()

    def forget(self) -> None:
        """Empty the ledger, once a commit has made it unnecessary."""
        self._ledger_end = 0
        self.record([])

    def _rebuild(self, checkpoint: Checkpoint, status: str, pointwise: Pointwise, least: Room) -> None:
        with Reader(self.path) as old:
            self._build(checkpoint, old, status, pointwise, least)

    def _build(
        self, checkpoint: Checkpoint, old: Reader | None, status: str, pointwise: Pointwise, least: Room
    ) -> None:
        study, live = self._study, status == "running"
        slot, ledger = _slot(encode(checkpoint), 0, 0), sum(map(len, old.ledger())) if old else 0
        chains, count = (old.chains, old.count) if old else (0, 0)
        room = Room(0, 0, len(slot), ledger + FRAME.size)
        groups = {"": layout.root_group(study, checkpoint, status, self._writer)}
        covariance = None
        if live:
            room = Room(
                max(least.chains, chains),
                max(least.draws, count),
                max(least.slot, 2 * room.slot),
                max(least.ledger, room.ledger),
            )
        elif old and count:
            groups |= layout.draw_groups(study.problem.parameters, chains, count)
            slabs = (slab[:, :-1] for chain in range(chains) for _, slab in old.slabs(chain))
            covariance = reduce(add, map(Moments.of, slabs)).covariance
        groups |= layout.method_groups(study, checkpoint, covariance)
        groups |= layout.data_groups(study, self._tables, pointwise)
        groups["checkpoint"] = self._checkpoint_group(room, slots=2 if live else 1)
        skeleton = Skeleton(groups)
        with disk.writing(self.path), self._replacement(backup=old is None) as descriptor:
            disk.reserve(descriptor, skeleton.size)
            offsets = skeleton.offsets
            for offset, data in [
                *skeleton.writes,
                (offsets["checkpoint/slots"], slot),
            ]:
                disk.write(descriptor, offset, data)
            if old:
                self._copy_draws(old, descriptor, offsets, room.draws)
                offset = offsets["checkpoint/ledger"]
                for entry in old.ledger():
                    disk.write(descriptor, offset, entry)
                    offset += len(entry)
        self._offsets, self._room, self._committed = offsets, room, checkpoint
        self._commits, self._first, self._ledger_end = 0, 0, ledger

    def _checkpoint_group(self, room: Room, slots: int) -> Group:
        variables = {
            "study": Variable(("study_byte",), np.frombuffer(encode(self._study), np.uint8)),
            "commit": Variable(("one",), Space((1,), "<i8")),
            "slots": Variable(("slot", "slot_byte"), Space((slots, room.slot), "u1")),
            "ledger": Variable(("ledger_byte",), Space((room.ledger,), "u1")),
        }
        if room.draws:
            variables["draws"] = Variable(
                ("chain", "place", "column"), Space((room.chains, room.draws, self._width))
            )
        return Group(variables)

    def _copy_draws(self, old: Reader, descriptor: int, offsets: Mapping[str, int], live_room: int) -> None:
        whole = {"checkpoint/draws": slice(None)}
        targets = whole if live_room else layout.draw_variables(self._study.problem.parameters)
        for chain in range(old.chains):
            for first, slab in old.slabs(chain):
                for path, columns in targets.items():
                    part = np.ascontiguousarray(slab[:, columns])
                    place = chain * (live_room or old.count) + first
                    disk.write(descriptor, offsets[path] + place * (part.nbytes // len(part)), part)

    @contextmanager
    def _replacement(self, backup: bool) -> Iterator[int]:
        partial = self.path.with_name(self.path.name + ".partial")
        partial.unlink(missing_ok=True)
        descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            yield descriptor
            disk.sync(descriptor)
            if self.path.exists():
                if backup:
                    disk.replace(self.path, self.path.with_name(self.path.name + ".bak"))
                else:
                    shutil.copymode(self.path, partial)
            disk.replace(partial, self.path)
        except BaseException:
            os.close(descriptor)
            partial.unlink(missing_ok=True)
            raise
        self.close()
        self._descriptor = descriptor
