"""The result file, as all ranks share it. All but `stage`, `record` and `pointwise` are collective."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from covey.errors import InputError
from covey.methods.mcmc.history import History
from covey.methods.mcmc.state import State
from covey.parallel.communicator import Communicator
from covey.problem.arrays import Matrix
from covey.simulators.recording import RunBlock
from covey.store import lock, parallel
from covey.store.codec import encode
from covey.store.content import Checkpoint, Contents, Pointwise, Study, Tables
from covey.store.reader import Reader
from covey.store.writer import Writer

COMMIT_INTERVAL = 1.0  # seconds, at least
COMMIT_SHARE = 0.03  # of the wall time, at most
T = TypeVar("T")


class Found(NamedTuple):
    study: Study
    checkpoint: Checkpoint
    status: str
    pointwise_groups: list[str]


def _tail(pieces: Sequence[Matrix], first: int) -> Iterator[tuple[int, Matrix]]:
    """The draws from number `first` on, each run of them with its distance from there."""
    at = 0
    for piece in pieces:
        if at + len(piece) > first:
            yield max(0, at - first), piece[max(0, first - at) :]
        at += len(piece)


class Checkpointer:
    """Rank 0 owns the file and writes all but the draws. `shared` says that all ranks reach the path."""

    def __init__(self, world: Communicator, path: Path, shared: bool, cleanup: ExitStack) -> None:
        self._world, self._path, self._shared, self._cleanup = world, path, shared, cleanup
        self._writer: Writer | None = None
        self._holders: Any = None
        self._staged: tuple[Checkpoint, State | None, Mapping[int, Sequence[Matrix]]] | None = None
        self._due = perf_counter() + COMMIT_INTERVAL
        self._checksums: dict[int, int] = {}  # of the committed draws of this rank's chains
        self._early: list[RunBlock] = []  # runs that were made before the file was open
        self.seconds = 0.0  # spent on commits
        self._ownership = cleanup.enter_context(lock.owned(path)) if world.rank == 0 else None
        world.barrier()
        able = world.collect(shared and world.comm is not None and parallel.available(path))
        self._mpio = world.lead(lambda: all(able))

    def find(self) -> Found | None:
        """What the file holds, if there is one."""

        def read() -> Found | None:
            if not os.path.exists(self._path):
                return None
            try:
                with Reader(self._path) as reader:
                    reader.check()
                    return Found(reader.study, reader.checkpoint, reader.status, reader.pointwise_groups)
            except InputError as error:
                advice = "It was left alone. Name another output, or use --overwrite."
                raise InputError(f"{str(error).rstrip('.')}. {advice}") from None

        return self._world.lead(read)

    def open(
        self,
        study: Study,
        tables: Tables,
        checkpoint: Checkpoint,
        new: bool,
        reused: Sequence[Iterable[RunBlock]],
    ) -> None:
        def start() -> None:
            assert self._ownership
            writer = Writer(self._path, study, tables, "mpio" if self._mpio else "serial", self._ownership)
            self._cleanup.callback(writer.close)
            (writer.create if new else writer.resume)(checkpoint, [self._early, *reused])
            self._writer = writer

        self._world.lead(start)

    def scan(self, read: Callable[[Iterable[RunBlock]], T]) -> T:
        """Rank 0 alone reads the stored runs, and every rank gets what it makes of them."""

        def scan() -> T:
            with Reader(self._path) as reader:
                return read(reader.runs)

        self._world.barrier()  # all runs that were sent have then arrived
        return self._world.lead(scan)

    def pointwise(self) -> Pointwise:
        """On rank 0 alone."""
        if self._world.rank:
            return {}
        with Reader(self._path) as reader:
            return reader.pointwise()

    def contents(self) -> Contents:
        """As last committed."""
        with Reader(self._path) as reader:
            return reader.contents()

    def restore(self, history: History) -> None:
        """Each rank reads its own chains' committed draws."""
        if history.pieces:
            with Reader(self._path) as reader:
                for chain, pieces in history.pieces.items():
                    for _, slab in reader.slabs(chain):
                        pieces.append(slab)
                        self._checksums[chain] = zlib.crc32(slab, self._checksums.get(chain, 0))
        self._world.barrier()

    def record(self, blocks: list[RunBlock]) -> None:
        if self._writer:
            self._writer.record(blocks)
        else:
            self._early += blocks

    def stage(
        self, checkpoint: Checkpoint, state: State | None = None, history: History | None = None
    ) -> None:
        """Note a state that is whole. It is what gets saved if the next step is interrupted."""
        pieces = {chain: list(pieces) for chain, pieces in history.pieces.items()} if history else {}
        self._staged = checkpoint, state, pieces

    def commit_if_due(self) -> None:
        if self._world.lead(lambda: perf_counter() > self._due):
            self.commit()

    def commit(self) -> Checkpoint | None:
        if self._staged is None:
            return None
        (checkpoint, state, pieces), writer, began = self._staged, self._writer, perf_counter()
        if state is not None:
            checkpoint = replace(checkpoint, mcmc=replace(state, inner=None), sampler=encode(state.inner))
        states = {
            name: each if isinstance(each.inner, bytes) else replace(each, inner=encode(each.inner))
            for name, each in checkpoint.states.items()
        }
        checkpoint = replace(checkpoint, states=states)
        first, position = self._world.lead(lambda: writer.prepare(checkpoint) if writer else (0, 0))
        checksums = dict(self._checksums) if first else {}
        if first < checkpoint.samples.count:
            new = [(c, position + at, draws) for c, own in pieces.items() for at, draws in _tail(own, first)]
            for chain, _, draws in new:
                checksums[chain] = zlib.crc32(draws, checksums.get(chain, 0))
            self._put(new)
        changed = {c: n for own in self._world.collect(checksums) for c, n in own.items()}
        self._world.lead(lambda: writer.commit(changed) if writer else None)
        self._checksums = checksums
        self._staged, cost = None, perf_counter() - began
        self._due = perf_counter() + max(COMMIT_INTERVAL, min(cost / COMMIT_SHARE, 30.0))
        self.seconds += cost
        return checkpoint

    def _put(self, own: list[tuple[int, int, Matrix]]) -> None:
        world = self._world
        if self._mpio:
            if self._holders is None:
                self._holders = world.comm.Split(0 if own else 1)
                self._cleanup.callback(self._holders.Free)
            if own:
                parallel.put(
                    self._path, self._holders, own, lambda: bool(self._ownership and self._ownership.holds())
                )
            world.barrier()
            return
        for pieces in world.collect(own):
            for piece in pieces:
                assert self._writer
                self._writer.put(*piece)

    def republish(self) -> None:
        """Rebuild the live file, so that a method that has just finished appears in its own group."""
        self._world.lead(lambda: self._writer.publish("running", {}) if self._writer else None)

    def publish(self, status: str, pointwise: Pointwise) -> None:
        self._world.lead(lambda: self._writer.publish(status, pointwise) if self._writer else None)
