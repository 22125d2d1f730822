"""Telling a point at which a model fails from a time at which it fails everywhere.

A failure is believed once a point that is known to be good has run, and the failed point has then failed
again. That is tried for a streak that is too long to be chance, and for each new kind of failure, which
must also be followed by the good point. Anything else shows an outage: it is waited out, and what it spoilt
is run again and recorded nowhere.

Which failures are tried depends only on the final outcomes, so the count of probes is the same on any ranks,
after a kill, and with or without an outage.
"""

import logging
import re
import threading
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import ceil, log

from covey.errors import Stopped
from covey.problem.account import Account
from covey.problem.arrays import Matrix, Vector
from covey.problem.seams import Runs, Status
from covey.simulators.model import Backend, Call, in_doubt
from covey.simulators.process.failures import discard, without_folder

CHANCE = 0.025  # a streak of failures that is less likely than this is tried
MOST_REPEATS = 3  # failed calls of one batch that are made again
CHANGES = 2  # times that one call may fail in a new way before that is taken for its nature
LEAST_WAIT, RUNS_WAITED = 60.0, 10  # by default an outage is waited out for the longer of these
FIRST_PAUSE, LONGEST_PAUSE, BACKING_OFF = 0.002, 2.0, 0.01  # seconds, seconds, and of the time so far
WORTH_SAYING = 2.0  # seconds of outage


@dataclass
class Outages:
    """What a process's tasks share."""

    names: Sequence[str]  # of the simulators
    most_seconds: float | None
    good: Vector | None = None  # a point that has run through every simulator
    pace: float = 0.0  # seconds for a call
    ended: int = 0
    waiting: threading.Lock = field(default_factory=threading.Lock)

    def wait_out(self, backend: Backend, calls: Sequence[Call]) -> bool:
        """Poll with these good calls. Returns False if another task saw the end, so that none was made."""
        ended, began, said = self.ended, time.monotonic(), False
        most = self.most_seconds or max(LEAST_WAIT, RUNS_WAITED * self.pace)
        with self.waiting:
            if self.ended != ended:
                return False
            tries = 0
            while not _ran(runs := backend.run([call := calls[tries % len(calls)]], probe=True)[0]):
                discard(runs.message)
                tries, seconds = tries + 1, time.monotonic() - began
                what = (
                    f"an outage: {self.names[call[0]]} has failed for {seconds:.0f} s, even at a point "
                    f"that ran before ({without_folder(runs.message).rstrip('.')})"
                )
                if seconds > most:
                    raise Stopped(what)
                if seconds > WORTH_SAYING and not said:
                    logging.getLogger("covey").warning("Waiting up to %.0f s for the end of %s.", most, what)
                    said = True
                time.sleep(min(FIRST_PAUSE + BACKING_OFF * seconds, LONGEST_PAUSE))
            self.ended += 1
        return True


def _ran(runs: Runs) -> bool:
    return not runs.status.any()


@lru_cache(maxsize=1024)
def _kind(simulator: int, status: int, message: str) -> int:
    """What a failure says, without the numbers and paths that differ from run to run."""
    words = [word for word in without_folder(message).split() if not re.search(r"[\d/\\]", word)]
    return zlib.crc32(f"{simulator} {status} {' '.join(words).rstrip('.')}".encode(errors="replace"))


def kind_of(simulator: int, runs: Runs) -> int:
    return _kind(simulator, int(runs.status.max()), runs.message)


class FailureCheck:
    """One task's. `before` is its method's account when the task began."""

    def __init__(self, outages: Outages, before: Account, capped: bool) -> None:
        self._outages, self._before, self._capped = outages, before, capped
        self._latest: dict[int, Matrix] = {}  # a good point, for each simulator
        self.streaks: dict[int, int] = {}  # failures in a row, for each simulator
        self.believed: list[int] = []  # kinds of failure
        self.probes = 0

    def settle(
        self, backend: Backend, calls: Sequence[Call], results: list[Runs], counts: Sequence[int], spare: int
    ) -> list[Runs]:
        """What the calls give outside outages. The task has made `counts` runs, and can `spare` more."""
        doubted = [in_doubt(runs) for runs in results]
        self._latest |= {c[0]: c[1][:1] for c, runs in zip(calls, results, strict=True) if not runs.status[0]}
        if not any(doubted):
            self.streaks.clear()
            return results
        failed = self._before.failed + sum(counts[Status.NAN :])
        share = (failed + 1) / (self._before.evaluations + sum(counts) + 2)
        longest, repeated, changes = ceil(log(CHANCE) / log(share)), set[int](), [0] * len(calls)
        while True:
            suspects, streaks = self._suspects(calls, results, longest)
            simulators = sorted({calls[i][0] for i in suspects})
            known = {*self._before.believed, *self.believed}
            novel = any(kind_of(calls[i][0], results[i]) not in known for i in suspects)
            cost = bool(suspects) + novel + sum(len(calls[i][1]) for i in suspects)
            if cost > spare or not all(self._good(simulator) for simulator in simulators):
                return results  # and, being in doubt, they are not stored
            if not (untried := [i for i in suspects if i not in repeated and results[i].seconds is not None]):
                break
            simulators = sorted({calls[i][0] for i in untried})
            probed, outage = self._probe(backend, simulators)
            outage = outage or self._repeat(backend, calls, results, untried, repeated, changes)
            if novel and not outage and repeated.issuperset(untried):  # unless another outage has just begun
                probed, outage = self._probe(backend, simulators)
            if outage:
                repeated -= set(untried)
                self._run_again(backend, calls, results, repeated)
                self.probes += probed and self._capped
                spare -= probed and self._capped
        self.probes, self.streaks = self.probes + cost, streaks
        for call, runs in zip(calls, results, strict=True):
            if in_doubt(runs):
                self.believed += {kind_of(call[0], runs)} - {*self.believed}
                if runs.seconds is not None:
                    backend.keep(call, runs)
        return results

    @staticmethod
    def _repeat(
        backend: Backend,
        calls: Sequence[Call],
        results: list[Runs],
        untried: list[int],
        repeated: set[int],
        changes: list[int],
    ) -> bool:
        """Note which of these fail just as they did, and return whether any now does better."""
        better = False
        for i, again in zip(untried, backend.run([calls[i] for i in untried]), strict=True):
            better |= bool(again.failed.sum() < results[i].failed.sum())
            if kind_of(calls[i][0], again) == kind_of(calls[i][0], results[i]):
                discard(again.message)
                repeated.add(i)
            else:
                discard(results[i].message)
                results[i], changes[i] = again, changes[i] + 1
                repeated |= {i} if changes[i] > CHANGES else set()
        return better

    def _suspects(
        self, calls: Sequence[Call], results: list[Runs], longest: int
    ) -> tuple[list[int], dict[int, int]]:
        """The calls to repeat, and each simulator's streak at the end. A streak is tried as it doubles."""
        kinds, streaks, chosen = {*self._before.believed, *self.believed}, dict(self.streaks), []
        for index, ((simulator, _), runs) in enumerate(zip(calls, results, strict=True)):
            streaks[simulator] = streaks.get(simulator, 0) + 1 if in_doubt(runs) else 0
            if streaks[simulator]:
                kind, (times, rest) = kind_of(simulator, runs), divmod(streaks[simulator], longest)
                if kind not in kinds or (not rest and times.bit_count() == 1):
                    chosen.append((kind in kinds, index))
                kinds.add(kind)
        return sorted(index for _, index in sorted(chosen)[:MOST_REPEATS]), streaks

    def _good(self, simulator: int) -> list[Call]:
        points = [
            None if self._outages.good is None else self._outages.good[None],
            self._latest.get(simulator),
        ]
        return [(simulator, each) for each in points if each is not None]

    def _probe(self, backend: Backend, simulators: list[int]) -> tuple[bool, bool]:
        """Once these simulators work: whether this task ran a good point, and whether it had to wait."""
        first = backend.run([self._good(simulator)[0] for simulator in simulators], probe=True)
        down = [
            (simulator, runs) for simulator, runs in zip(simulators, first, strict=True) if not _ran(runs)
        ]
        for _, runs in down:
            discard(runs.message)
        seen = [self._outages.wait_out(backend, self._good(simulator)) for simulator, _ in down]
        return not down or any(seen), bool(down)

    @staticmethod
    def _run_again(backend: Backend, calls: Sequence[Call], results: list[Runs], repeated: set[int]) -> None:
        spoilt = [
            i
            for i, runs in enumerate(results)
            if in_doubt(runs) and runs.seconds is not None and i not in repeated
        ]
        for i in spoilt:
            discard(results[i].message)
        for i, runs in zip(spoilt, backend.run([calls[i] for i in spoilt]), strict=True):
            results[i] = runs
