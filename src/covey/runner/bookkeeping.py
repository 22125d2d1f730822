"""Which method the runs belong to, which of them are stored already, and how many more the cap allows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from covey.job.job import Job
from covey.parallel.ensemble import RankEnsemble
from covey.problem.account import Account
from covey.problem.arrays import Matrix
from covey.problem.seams import UNLIMITED, Runs, join
from covey.runner.checkpointer import Checkpointer
from covey.simulators.index import RunIndex, Selector
from covey.simulators.past_runs import past_runs
from covey.simulators.recording import CHECKS, RECHECK, RunBlock
from covey.store.content import Checkpoint, Cost, Cursor


def kept_for_rechecks(cap: int) -> int:
    """Continuing runs a stored point again. That is set aside, so that a kill changes no method's share."""
    return min(10, 1 + cap // 100)


def remaining(checkpoint: Checkpoint, cap: int | None) -> int:
    if cap is None:
        return UNLIMITED
    return max(0, cap - checkpoint.evaluations - max(0, kept_for_rechecks(cap) - checkpoint.rechecks))


def cap_raised(checkpoint: Checkpoint, cap: int | None, method: str) -> bool:
    """Whether the method may make more runs than it might when it last stopped."""
    return method in checkpoint.cursors and remaining(checkpoint, cap) > checkpoint.cursors[method].remaining


def may_try(checkpoint: Checkpoint, cap: int | None, check: str) -> bool:
    """False if the cap refused this check, and has not been raised since."""
    return check not in checkpoint.refused or remaining(checkpoint, cap) > checkpoint.refused[check]


def uncounted(blocks: Iterable[RunBlock], checkpoint: Checkpoint) -> dict[str, tuple[int, int]]:
    """For each method that was interrupted: its runs since the last commit, and the step after them."""
    points: defaultdict[tuple[str, str], int] = defaultdict(int)
    steps: Counter[str] = Counter()
    for block in blocks:
        if (cursor := checkpoint.cursors.get(block.method)) and block.step >= cursor.steps:
            points[block.method, block.simulator] += len(block.points)
            steps[block.method] = max(steps[block.method], block.step + 1)
    return {name: (max(n for key, n in points.items() if key[0] == name), steps[name]) for name in steps}


class Books:
    """Keeps the checkpoint's costs and cursors, and tells the ensemble. All its methods are collective."""

    def __init__(
        self, job: Job, checkpoint: Checkpoint, ensemble: RankEnsemble, checkpointer: Checkpointer
    ) -> None:
        self._job, self._ensemble, self._checkpointer = job, ensemble, checkpointer
        self.checkpoint = checkpoint
        self.method, self._since, self._before = "", perf_counter(), 0
        self._known = RunIndex(job.simulators, ensemble.problem.modelled)
        self._past: tuple[Matrix, Runs] | None = None
        self._uncounted: dict[str, tuple[int, int]] | None = None

    @property
    def remaining(self) -> int:
        return remaining(self.checkpoint, self._job.max_evaluations)

    def known(self) -> tuple[Matrix, Runs]:
        """A table's runs only inform: their points and outputs may have been rounded."""
        points, runs = self._known.whole_runs()
        if not self._job.run_tables:
            return points, runs
        past, results = self._past = self._past or past_runs(self._job)
        return np.vstack([points, past]), join([runs, results])

    def change(self, **fields: Any) -> None:
        self.checkpoint = replace(self.checkpoint, **fields)

    def save(self) -> None:
        self._checkpointer.stage(self.checkpoint)
        self._checkpointer.commit()

    def _move(self, method: str, **fields: Any) -> Cursor:
        cursors = self.checkpoint.cursors
        self.change(cursors=cursors | {method: replace(cursors.get(method, Cursor()), **fields)})
        return self.checkpoint.cursors[method]

    def _count_interrupted(self, method: str) -> None:
        """Runs that will not be replayed just as they were made are paid for now, and are free hereafter."""
        if self._uncounted is None:
            capped, checkpoint = self._job.max_evaluations is not None, self.checkpoint
            self._uncounted = self._checkpointer.scan(lambda b: uncounted(b, checkpoint)) if capped else {}
        replayed = (
            {method} if self.checkpoint.cursors.get(method, Cursor()).remaining == self.remaining else ()
        )
        for name, (runs, step) in self._uncounted.items():
            if name in replayed and len(self._uncounted) == 1:
                continue
            self._move(name, steps=step, began=step)
            if name == CHECKS:
                self.change(check_evaluations=self.checkpoint.check_evaluations + runs)
                continue
            cost = self.checkpoint.costs.get(name, Cost())
            account = replace(cost.account, counts=(cost.account.counts[0] + runs, *cost.account.counts[1:]))
            self.change(costs=self.checkpoint.costs | {name: replace(cost, account=account)})
        self._uncounted = {}

    def begin(self, method: str, afresh: bool, options: bytes = b"", wanted: Matrix | None = None) -> None:
        """If `afresh`, the method's own earlier runs become known to it. `wanted` limits what is known."""
        self._count_interrupted(method)
        cost, cursor = (
            self.checkpoint.costs.get(method, Cost()),
            self.checkpoint.cursors.get(method, Cursor()),
        )
        began = cursor.steps if afresh or cursor.spent else cursor.began
        cursor = self._move(method, began=began, remaining=self.remaining, spent=False, options=options)
        self.change(method=method)
        self.method, self._since, self._before = method, perf_counter() - cost.seconds, 0
        ensemble = self._ensemble
        ensemble.account = cost.account if method != CHECKS else Account()
        ensemble.limit = min(UNLIMITED, ensemble.evaluations + cursor.remaining)
        ensemble.recorder.method, ensemble.recorder.step = method, cursor.steps
        self._known, replay = self._checkpointer.scan(lambda blocks: self._indexes(blocks, cursor, wanted))
        ensemble.recall(self._known, replay)

    def _indexes(
        self, blocks: Iterable[RunBlock], cursor: Cursor, wanted: Matrix | None
    ) -> tuple[RunIndex, RunIndex]:
        """What is known must not depend on kills or on the clock, which decides if a quick call is kept."""
        simulators, modelled = self._job.simulators, self._ensemble.problem.modelled
        known, replay = RunIndex(simulators, modelled), RunIndex(simulators, modelled)
        selector, keeps_all = Selector(simulators, modelled), self._ensemble.recorder.keeps_all
        keys: Sequence[Collection[bytes]] | None = None
        if wanted is not None:
            keys = [{known.key(index, point) for point in wanted} for index in range(len(simulators))]
        for block in blocks:
            own = block.method == self.method
            if own and block.step >= cursor.steps:
                for call in selector.calls(block):
                    replay.add(*call)
            elif block.method == RECHECK or (own and block.step >= cursor.began) or (keys and not keys[0]):
                continue
            elif keeps_all(block.method):
                for run in selector.runs(block, keys):
                    known.add(*run)
        return known, replay

    def stepped(self, spent: bool = False) -> None:
        """Count the runs of the step that has just ended."""
        ensemble, method = self._ensemble, self.method
        if method == CHECKS:
            made, self._before = ensemble.evaluations - self._before, ensemble.evaluations
            self.change(check_evaluations=self.checkpoint.check_evaluations + made)
        else:
            cost = Cost(ensemble.account, perf_counter() - self._since)
            self.change(costs=self.checkpoint.costs | {method: cost})
        ensemble.recorder.step += 1
        self._move(method, steps=ensemble.recorder.step, remaining=self.remaining, spent=spent)
