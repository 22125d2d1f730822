"""Writing a result file so that it is whole at every instant.

A live file has all its metadata from the start, and then takes only raw numbers: draws, then one of
two checkpoint slots, then the counter that commits them. To grow or to finish, a new file is built
beside it and renamed into place.
"""

import itertools
import logging
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from pathlib import Path
from time import monotonic

import numpy as np

from covey.methods.mcmc.pooling import Moments
from covey.problem.arrays import Matrix
from covey.simulators.recording import RunBlock
from covey.store import disk, layout
from covey.store.codec import encode
from covey.store.content import Checkpoint, Commit, FileHeader, Pointwise, Study, Tables
from covey.store.frames import framed
from covey.store.layout import Group, Space, Variable
from covey.store.lock import Ownership
from covey.store.reader import COUNTER, Reader
from covey.store.skeleton import Skeleton

MOST_STORED = 32 << 30  # bytes of runs
ALWAYS_STORED = 1 << 30  # beyond this, runs are kept only while they leave the disk room to finish the file
Sources = Sequence[Iterable[RunBlock]]
log = logging.getLogger("covey")


@dataclass(frozen=True)
class Room:
    chains: int = 0
    draws: int = 0
    slot: int = 1 << 18  # bytes
    runs: int = 1 << 18


def _slot_size(body: bytes, checkpoint: Checkpoint) -> int:
    """At least that of its commit's frame."""
    return len(body) + 400 + 11 * (checkpoint.settings.chains if checkpoint.settings else 0)


def _checksums(groups: Mapping[str, Group]) -> dict[str, int]:
    arrays = {f"{path}/{name}": data for path, group in groups.items() for name, data in group.arrays.items()}
    return {
        path: zlib.crc32(np.ascontiguousarray(data))
        for path, data in arrays.items()
        if not isinstance(data, Space) and data.dtype.kind in "biuf"
    }


def _back_up(path: Path) -> None:
    """The latest backup is FILE.bak. Earlier ones are numbered from the oldest, and never removed."""
    latest = path.with_name(f"{path.name}.bak")
    if os.path.lexists(latest):
        numbered = (path.with_name(f"{latest.name}.{number}") for number in itertools.count(1))
        disk.replace(latest, next(name for name in numbered if not os.path.lexists(name)))
    disk.replace(path, latest)
    log.info("The earlier result is kept as %s.", latest.name)


class Writer:
    """Belongs to one process, which owns the file. Other ranks write only their draws."""

    def __init__(self, path: Path, study: Study, tables: Tables, writer: str, ownership: Ownership) -> None:
        self._ownership = ownership
        self.path, self._study, self._tables, self._writer = path, study, tables, writer
        self._width = study.problem.parameters.size + 1
        self._descriptor = -1
        self._offsets: dict[str, int] = {}
        self._room = Room()
        self._commits = self._first = self._stored = self._dropped = 0
        self._checksums: tuple[int, ...] = ()  # of each chain's committed draws
        self._synced = monotonic()
        self._committed: Checkpoint
        self._prepared: tuple[Checkpoint, bytes]

    def create(self, checkpoint: Checkpoint, sources: Sources) -> None:
        """Begin a new file, with these runs in it. Whatever was there becomes the backup."""
        with self._ownership.checked():
            self._build(checkpoint, None, "running", {}, self._room, sources)

    def resume(self, checkpoint: Checkpoint, sources: Sources) -> None:
        """Make the file live again, and add these runs. The checkpoint's draws must be the committed ones."""
        with self._ownership.checked(), Reader(self.path) as old:
            self._stored, self._dropped = old.runs.size(), old.runs.dropped
            self._build(checkpoint, old, "running", {}, self._room, sources)

    def publish(self, status: str, pointwise: Pointwise) -> None:
        """Write the public groups anew. Unless it is still running, the draws move to /posterior."""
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
        with disk.writing(self.path):
            self._ownership.check()  # ranks are about to open the file by its name
        body, room = encode(checkpoint), self._room
        self._prepared = checkpoint, body
        needed = self._first_of(checkpoint) + checkpoint.samples.count
        if needed > room.draws and checkpoint.settings:
            planned = checkpoint.settings.plan.kept if checkpoint.settings.plan else 3 * needed
            room = replace(
                room, chains=checkpoint.settings.chains, draws=max(needed, min(planned, 8 * needed))
            )
        if (slot := _slot_size(body, checkpoint)) > room.slot:
            room = replace(room, slot=2 * slot)
        if room != self._room:
            self._rebuild(self._committed, "running", {}, room)
        done = self._committed.samples.count if self._same_draws(checkpoint) else 0
        return done, self._first_of(checkpoint) + done

    def put(self, chain: int, position: int, draws: Matrix) -> None:
        with disk.writing(self.path):
            offset = 8 * self._width * (chain * self._room.draws + position)
            disk.write(self._descriptor, self._offsets["checkpoint/draws"] + offset, draws)

    def commit(self, checksums: Mapping[int, int]) -> None:
        """Commit the checkpoint that was prepared. Its draws must be written, with any new checksums here."""
        (checkpoint, body), number = self._prepared, self._commits + 1
        first = self._first_of(checkpoint)
        sums = tuple(checksums[chain] for chain in range(len(checksums))) or self._checksums
        slot = framed(Commit(number, body, first, sums, self._stored, self._dropped))
        with disk.writing(self.path):
            disk.write(
                self._descriptor, self._offsets["checkpoint/slots"] + number % 2 * self._room.slot, slot
            )
            disk.sync(self._descriptor)
            self._ownership.check()
            disk.write(self._descriptor, self._offsets["checkpoint/commit"], COUNTER.pack(number, number))
            self._commits, self._first, self._committed = number, first, checkpoint
            self._checksums = sums
            disk.sync(self._descriptor)

    def record(self, blocks: Sequence[RunBlock]) -> None:
        """Add to the store of runs. A kill cannot lose them; a power cut can lose the last second."""
        data = b"".join(map(framed, blocks))
        needed = self._stored + len(data)
        if needed > (most := self._most_stored(needed)):
            if not self._dropped:
                cause = "the limit" if most == MOST_STORED else "all that its disk has room for"
                log.warning(
                    "%s holds %.1f GiB of runs, %s. No more will be kept.",
                    self.path,
                    self._stored / 2**30,
                    cause,
                )
            self._dropped += sum(len(block.status) for block in blocks)
            return
        if needed > self._room.runs:
            self._rebuild(self._committed, "running", {}, replace(self._room, runs=min(2 * needed, most)))
        with disk.writing(self.path):
            disk.write(self._descriptor, self._offsets["checkpoint/runs"] + self._stored, data)
            self._stored = needed
            if monotonic() > self._synced + 1:
                disk.sync(self._descriptor)
                self._ownership.check()  # or runs would go on being paid for
                self._synced = monotonic()

    def _most_stored(self, needed: int) -> int:
        """Each rebuilding makes a copy, so a third of what is free is as much as can be taken."""
        if needed <= self._room.runs:
            return MOST_STORED
        with disk.writing(self.path):
            return min(MOST_STORED, max(ALWAYS_STORED, shutil.disk_usage(self.path.parent).free // 3))

    def _rebuild(self, checkpoint: Checkpoint, status: str, pointwise: Pointwise, least: Room) -> None:
        with self._ownership.checked(), Reader(self.path) as old:
            self._build(checkpoint, old, status, pointwise, least)

    def _build(
        self,
        checkpoint: Checkpoint,
        old: Reader | None,
        status: str,
        pointwise: Pointwise,
        least: Room,
        sources: Sources = (),
    ) -> None:
        """`sources` are gone through twice, so that they need not all be in memory."""
        stored = self._stored + sum(len(framed(block)) for block in itertools.chain(*sources))
        study, live, body = self._study, status == "running", encode(checkpoint)
        chains, count = (old.chains, old.count) if old else (0, 0)
        room = Room(0, 0, _slot_size(body, checkpoint), max(stored, 1))
        groups = {"": layout.root_group(study, checkpoint, status, self._writer)}
        covariance, parameters = None, study.problem.parameters
        if live:
            room = Room(
                max(least.chains, chains),
                max(least.draws, count),
                max(least.slot, 2 * room.slot),
                max(least.runs, room.runs),
            )
        elif (other := layout.other_draws(checkpoint)) is not None:
            room = replace(room, chains=chains, draws=count)  # MCMC's stay where they are while it runs
            groups |= layout.draw_groups(parameters, checkpoint, other.shape[1], other.shape[2], other)
        elif count:
            groups |= layout.draw_groups(parameters, checkpoint, chains, count)
        if old and count and not live:
            slabs = (slab[:, :-1] for chain in range(chains) for _, slab in old.slabs(chain))
            covariance = reduce(add, map(Moments.of, slabs)).covariance
        groups |= layout.method_groups(study, checkpoint, covariance)
        groups |= layout.data_groups(study, self._tables, pointwise)
        header = FileHeader(status, self._writer, study, self._tables, _checksums(groups))
        groups["checkpoint"] = self._checkpoint_group(header, room, slots=2 if live else 1)
        skeleton = Skeleton(groups)
        with disk.writing(self.path), self._replacement(backup=old is None) as descriptor:
            disk.reserve(descriptor, skeleton.size)
            offsets = skeleton.offsets
            for offset, data in skeleton.writes:
                disk.write(descriptor, offset, data)
            checksums = self._copy_draws(old, descriptor, offsets, room.draws) if old else ()
            if old:
                disk.write(descriptor, offsets["checkpoint/runs"], old.runs.data[: self._stored])
            offset = offsets["checkpoint/runs"] + self._stored
            for frame in map(framed, itertools.chain(*sources)):
                disk.write(descriptor, offset, frame)
                offset += len(frame)
            commit = Commit(0, body, 0, checksums, stored, self._dropped)
            disk.write(descriptor, offsets["checkpoint/slots"], framed(commit))
        self._offsets, self._room, self._committed = offsets, room, checkpoint
        self._commits, self._first, self._checksums, self._stored = 0, 0, checksums, stored

    def _checkpoint_group(self, header: FileHeader, room: Room, slots: int) -> Group:
        variables = {
            "header": Variable(("header_byte",), np.frombuffer(framed(header), np.uint8)),
            "commit": Variable(("one",), Space((1,), "<u8")),
            "slots": Variable(("slot", "slot_byte"), Space((slots, room.slot), "u1")),
            "runs": Variable(("run_byte",), Space((room.runs,), "u1")),
        }
        if room.draws:
            variables["draws"] = Variable(
                ("chain", "place", "column"), Space((room.chains, room.draws, self._width))
            )
        return Group(variables)

    def _copy_draws(
        self, old: Reader, descriptor: int, offsets: Mapping[str, int], live_room: int
    ) -> tuple[int, ...]:
        """Returns each chain's checksum."""
        whole, checksums = {"checkpoint/draws": slice(None)}, [0] * old.chains
        targets = whole if live_room else layout.draw_variables(self._study.problem.parameters)
        for chain in range(old.chains):
            for first, slab in old.slabs(chain):
                checksums[chain] = zlib.crc32(slab, checksums[chain])
                for path, columns in targets.items():
                    part = np.ascontiguousarray(slab[:, columns])
                    place = chain * (live_room or old.count) + first
                    disk.write(descriptor, offsets[path] + place * (part.nbytes // len(part)), part)
        return tuple(checksums)

    @contextmanager
    def _replacement(self, backup: bool) -> Iterator[int]:
        partial = self._ownership.partial
        descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            yield descriptor
            disk.sync(descriptor)
            self._ownership.check()
            if self.path.exists():
                if backup:
                    _back_up(self.path)
                else:
                    shutil.copymode(self.path, partial)
            disk.replace(partial, self.path)
        except BaseException:
            os.close(descriptor)
            partial.unlink(missing_ok=True)
            raise
        self.close()
        self._descriptor = descriptor
