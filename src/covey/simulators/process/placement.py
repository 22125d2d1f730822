"""Giving each run a slot number, and cores of its own, among all of a job's processes on one node.

A claim is a name in Linux's abstract socket namespace (unix(7)), which is bound but never listened on. It
needs no file and no server, and the kernel gives it up when its process ends.
"""

import errno
import itertools
import logging
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

from covey.cluster.cores import job_cpus, own_cpus
from covey.cluster.launcher import local_rank

LONGEST_NAP = 0.2  # seconds between tries for cores

log = logging.getLogger("covey")
_claimed: dict[str, object] = {}  # by this process
_last_used: dict[tuple[str, int], float] = {}  # when this process last had each slot of a job


@dataclass(frozen=True)
class Placement:
    slot: int  # no other run of the job on this node has the same
    cpus: tuple[int, ...]  # where it may run
    cores: int | None  # how many it asked for


def _take(name: str, stack: ExitStack) -> bool:
    """Hold a name until the stack closes, unless another thread or process has it."""
    name, mine = f"\0covey/{os.environ.get('SLURMD_NODENAME', '')[:30]}/{name}", object()
    if _claimed.setdefault(name, mine) is not mine:
        return False
    with ExitStack() as own:
        own.callback(_claimed.pop, name)
        try:
            if sys.platform == "linux":
                own.enter_context(socket.socket(socket.AF_UNIX)).bind(name)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return False
        stack.push(own.pop_all())
    return True


def _wait(until: Callable[[], bool]) -> None:
    began = time.monotonic()
    while not until():
        time.sleep(min(0.001 + (time.monotonic() - began) / 100, LONGEST_NAP))


@cache
def warn_of_few_cores(place: str, wanted: int, cpus: int, declared: bool) -> None:
    if wanted <= cpus:
        return
    node = os.environ.get("SLURMD_NODENAME") or os.uname().nodename
    if declared:
        log.warning(
            "%s.cores: a run needs %d, but the job has %d on %s. Ask the launcher or the queue for more.",
            *(place, wanted, cpus, node),
        )
    else:
        log.warning(
            "%s: a run starts %d threads or processes, but its rank has %d core%s on %s. Set cores = %d.",
            *(place, wanted, cpus, "s" * (cpus > 1), node, wanted),
        )


@dataclass(frozen=True)
class Placer:
    """Places the runs of one simulator. It can be sent to a worker on another node."""

    cores: int | None  # without these, a run gets only a slot
    job: str  # the same in all of a job's processes
    pooled: bool = False  # this process makes many runs at once, so its own pinning is not for them

    @contextmanager
    def claim(self) -> Iterator[Placement]:
        """Waits until enough cores are free."""
        cpus = _job_cpus() if self.cores or self.pooled else tuple(sorted(own_cpus()))
        with ExitStack() as cores, ExitStack() as stack:  # the slot is free again before the cores are
            if self.cores is None:
                yield Placement(self._slot(sys.maxsize, stack), cpus, None)
                return
            count, got = min(self.cores, len(cpus)), list[int]()
            with ExitStack() as queue:  # only the first in line collects cores, so that none waits for ever
                _wait(lambda: _take(f"{self.job}/next", queue))
                with ExitStack() as trial:
                    _wait(lambda: self._collect(cpus, count, got, trial))
                # Now that there is room, the slot's usual cores are tried first.
                slot, got = self._slot(len(cpus) // count, stack), []
                self._collect(cpus[slot * count :] + cpus[: slot * count], count, got, cores)
            yield Placement(slot, tuple(sorted(got)), self.cores)

    def _slot(self, room: int, stack: ExitStack) -> int:
        """A process keeps to the slots that it had, since a model's child process belongs to one."""
        used = {slot: when for (job, slot), when in list(_last_used.items()) if job == self.job}
        usual = [*sorted(used, key=used.__getitem__, reverse=True), local_rank()]
        tries = itertools.chain((slot for slot in usual if slot < room), itertools.count())
        slot = next(slot for slot in tries if _take(f"{self.job}/slot/{slot}", stack))
        _last_used[self.job, slot] = time.monotonic()
        return slot

    def _collect(self, cpus: tuple[int, ...], count: int, got: list[int], stack: ExitStack) -> bool:
        """Add free cores to `got`. Those that the user's other jobs are running on come last."""
        for shared, cpu in itertools.product((False, True), cpus):
            if len(got) == count:
                break
            with ExitStack() as own:
                if _take(f"{self.job}/cpu/{cpu}", own) and (_take(f"{os.getuid()}/{cpu}", own) or shared):
                    stack.push(own.pop_all())
                    got.append(cpu)
        return len(got) == count


@cache
def _job_cpus() -> tuple[int, ...]:
    return tuple(job_cpus())
