"""The evaluator that a task is handed: it turns points into model calls, and keeps the account."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from covey.job.simulator import Simulator
from covey.problem.account import FAILURES_KEPT, Account, Failure
from covey.problem.arrays import Array, Indices, Matrix, Vector
from covey.problem.posterior import Problem
from covey.problem.seams import BudgetError, Raw, Runs, Status, join
from covey.simulators.index import RunIndex
from covey.simulators.model import Backend, Call, single
from covey.simulators.outage import FailureCheck
from covey.simulators.written import as_written

MOST_POINTS_IN_CALL = 2048
MOST_VALUES_IN_CALL = 1 << 20
REMEMBERED_VALUES = 1 << 24
TRIED_BY_TASK = 1000


class RunCount:
    """The runs of one task."""

    def __init__(self, allowed: int, check: FailureCheck) -> None:
        self.allowed, self.check = allowed, check
        self.counts = [0] * len(Status)
        self.failures: deque[Failure] = deque(maxlen=FAILURES_KEPT)
        self.tried: deque[tuple[Matrix, Sequence[int] | NDArray[np.int8]]] = deque(maxlen=TRIED_BY_TASK)

    def add(self, points: Matrix, status: NDArray[np.int8], messages: dict[int, str]) -> None:
        for kind, count in enumerate(np.bincount(status, minlength=len(Status)).tolist()):
            self.counts[kind] += count
        if len(points):
            self.tried.append((points[-TRIED_BY_TASK:], status[-TRIED_BY_TASK:]))
        if len(points) > 10:  # long batches must not pile up
            self.tried = deque([self._latest()], TRIED_BY_TASK)
        self.failures.extend(Failure(points[i].copy(), int(status[i]), text) for i, text in messages.items())

    def _latest(self) -> tuple[Matrix, NDArray[np.int8]]:
        points, status = (np.concatenate(parts)[-TRIED_BY_TASK:] for parts in zip(*self.tried, strict=True))
        return points, status

    def account(self, any_failed: bool) -> Account:
        wanted = self.tried and (any_failed or self.failures)
        tried = np.column_stack(self._latest()).astype(float) if wanted else None
        return Account(
            tuple(self.counts), tuple(self.failures), tried, self.check.probes, tuple(self.check.believed)
        )


class TaskEvaluator:
    """How points are grouped into calls depends on the job alone, as BLAS's bits depend on the batch.

    `known` has the runs that were stored when the method began. They are neither made again nor counted.
    """

    def __init__(
        self,
        problem: Problem,
        simulators: Sequence[Simulator],
        backend: Backend,
        known: RunIndex,
        width: int,
        tally: RunCount,
        remember: bool = False,
    ) -> None:
        self._problem = problem
        self._simulators = simulators
        self._backend = backend
        self._known = known
        self._remember = remember
        self._memory: OrderedDict[tuple[int, bytes], Runs] = OrderedDict()
        self._direct = not remember and all(each.free and not each.formats for each in simulators)
        order = np.argsort(np.concatenate([simulator.positions for simulator in simulators]))
        self._order = None if (np.diff(order) == 1).all() else order  # from calls' outputs to the problem's
        self.width = width
        self.raw: list[Raw] = []  # all that each call gave, if the latest batch was one point
        self.tally = tally

    @property
    def evaluations(self) -> int:
        return sum(self.tally.counts)

    @property
    def remaining(self) -> int:
        return self.tally.allowed - sum(self.tally.counts) - self.tally.check.probes

    def remembering(self) -> "TaskEvaluator":
        if self._remember:
            return self
        return TaskEvaluator(
            self._problem, self._simulators, self._backend, self._known, self.width, self.tally, True
        )

    def __call__(self, points: Matrix) -> Runs:
        return self._batch(points, singly=False)

    def singly(self, points: Matrix) -> Runs:
        return self._batch(points, singly=True)

    def one(self, point: Vector) -> Vector | None:
        tally = self.tally
        if (
            not self._direct
            or sum(tally.counts) + tally.check.probes >= tally.allowed
            or self._known.may_have(point)
        ):
            runs = self.singly(point[None])
            return runs.outputs[0] if runs.ok[0] else None
        parts = []
        for index in range(len(self._simulators)):
            outcome = self._backend.one(index, point)
            if isinstance(outcome, Runs):
                outcome = single(self._settled([(index, point[None])], [outcome], 1)[0])
            if isinstance(outcome, Runs):
                messages = {0: self._said(index, outcome)} if outcome.failed[0] else {}
                self.tally.add(point[None], outcome.status, messages)
                return None
            parts.append(outcome)
        self.tally.counts[0] += 1
        self.tally.check.streaks.clear()
        self.tally.tried.append((point[None], (0,)))
        return self._side_by_side(parts)

    def probe(self, simulator: int, point: Vector) -> Runs:
        """One call, which is neither looked up, stored nor counted."""
        return self._backend.run([(simulator, point[None])], probe=True)[0]

    def _settled(self, calls: list[Call], results: list[Runs], cost: int) -> list[Runs]:
        return self.tally.check.settle(
            self._backend, calls, results, self.tally.counts, self.remaining - cost
        )

    def _side_by_side(self, parts: list[Array]) -> Array:
        outputs = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        return outputs if self._order is None else outputs.take(self._order, axis=-1)

    def _said(self, index: int, runs: Runs) -> str:
        return f"{self._simulators[index].name}: {runs.message}"

    def _keys(self, index: int, points: Matrix) -> list[tuple[int, bytes]] | None:
        """What this simulator would read at each point, if its runs are remembered or any is known."""
        remembered = self._remember or not self._simulators[index].free
        if not (remembered or self._known.may_have_any(points)):
            return None
        keys = [(index, self._known.key(index, point)) for point in points]
        for key in keys:
            # An error, a timeout or a crash may have had a cause that has passed.
            if (runs := self._known.get(*key)) and runs.status[0] <= Status.NAN:
                self._memory[key], remembered = runs, True
        return keys if remembered else None

    def _calls(self, index: int, points: Matrix, singly: bool) -> list[Call]:
        simulator, size = self._simulators[index], 1
        if simulator.vectorized and simulator.free and not singly:
            size = max(1, min(MOST_POINTS_IN_CALL, MOST_VALUES_IN_CALL // simulator.table.rows))
        return [(index, points[first : first + size]) for first in range(0, len(points), size)]

    def _batch(self, given: Matrix, singly: bool) -> Runs:
        possible = np.isfinite(self._problem.parameters.log_prior(given))
        points = np.array(given if possible.all() else given[possible], float, order="C")
        points = as_written(self._simulators, self._problem.parameters, points)
        if not len(points):
            return Runs.failure(len(given), self._problem.observations, Status.INFEASIBLE, "")
        parts, messages, ran = self._by_simulator(points, singly)
        outputs = self._side_by_side([part.outputs for part in parts])
        status, failures = np.zeros(len(points), np.int8), {}
        for index, part in enumerate(parts):  # the first simulator that is not OK decides
            for row in np.flatnonzero(part.failed & (status == Status.OK)).tolist():
                failures[row] = self._said(index, messages[index][row])
            status = np.where(status == Status.OK, part.status, status)
        outputs[status != Status.OK] = np.nan
        counted = (
            {int(np.searchsorted(ran, row)): failures[row] for row in sorted(failures.keys() & set(ran))}
            if failures
            else {}
        )
        self.tally.add(points if len(ran) == len(points) else points[ran], status[ran], counted)
        message = (
            failures[min(failures)]
            if failures
            else next((self._said(i, p) for i, p in enumerate(parts) if p.message), "")
        )
        if possible.all():
            return Runs(outputs, status, message)
        runs = Runs.failure(len(given), outputs.shape[1], Status.INFEASIBLE, message)
        runs.outputs[possible], runs.status[possible] = outputs, status
        return runs

    def _by_simulator(self, points: Matrix, singly: bool) -> tuple[list[Runs], list[list[Runs]], Indices]:
        """Each simulator's runs; the call that each of those came from; and the points that cost a run."""
        plans, calls, ran = [], list[Call](), np.zeros(len(points), bool)
        for index in range(len(self._simulators)):
            keys, new = self._keys(index, points), np.arange(len(points))
            if keys is not None:
                firsts = {key: row for row, key in reversed(list(enumerate(keys))) if key not in self._memory}
                new = np.array(sorted(firsts.values()), np.intp)
            ran[new] = True
            own = self._calls(index, points if keys is None else points[new], singly)
            plans.append((keys, new, slice(len(calls), len(calls) + len(own))))
            calls += own
        if ran.sum() > self.remaining:
            raise BudgetError
        results = self._settled(calls, self._backend.run(calls), int(ran.sum())) if calls else []
        self.raw = [runs.raw[0] for runs in results if runs.raw] if len(points) == 1 else []
        results = [Runs(runs.outputs, runs.status, runs.message) for runs in results]
        parts, sources = [], []
        for keys, new, span in plans:
            source = list(chain.from_iterable([runs] * len(runs.status) for runs in results[span]))
            if keys is None:
                parts.append(join(results[span]))
            else:
                rows = (_row(runs, i) for runs in results[span] for i in range(len(runs.status)))
                self._memory.update(zip((keys[row] for row in new), rows, strict=True))
                source = [self._memory[key] for key in keys]
                parts.append(join([_row(source[0], 0)] if len(source) == 1 else source))
                for key in keys:
                    self._memory.move_to_end(key)
            sources.append(source)
        while len(self._memory) > len(parts) * max(
            2, REMEMBERED_VALUES // (self._problem.observations + 100)
        ):
            self._memory.popitem(last=False)
        return parts, sources, np.flatnonzero(ran)


def _row(runs: Runs, index: int) -> Runs:
    message = runs.message if runs.status[index] else ""
    return Runs(runs.outputs[index : index + 1].copy(), runs.status[index : index + 1].copy(), message)
