"""A model's outputs at posterior draws, as cheaply as is safe: stored, emulated, or run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from covey.assess.emulated import TESTS, Emulated, Forecaster, first_runs
from covey.assess.smoothed import distances, enough_runs, smoothed
from covey.assess.view import spaced
from covey.errors import InputError
from covey.job.job import Job
from covey.job.program import Program
from covey.job.simulator import Simulator
from covey.problem.arrays import Indices, Matrix
from covey.problem.seams import Evaluator, Runs, Status, stream
from covey.simulators.past_runs import past_runs
from covey.simulators.program_result import output_name, starts
from covey.simulators.recording import RECHECK, RunBlock, key_of
from covey.simulators.selection import select
from covey.simulators.validation import MISNAMED
from covey.simulators.written import as_written
from covey.store.content import Study

FIRST_BATCH = 32  # if none of these runs, the rest are not tried
SLOW = 5.0  # seconds for all the runs, above which an emulator is tried
MOST_LEARNT = 2000  # stored runs that are offered to it


@dataclass(frozen=True)
class Budget:
    """What a forecast will cost."""

    draws: int
    stored: int  # draws that need no run
    likely: int  # runs, if an emulator serves
    most: int
    seconds: float | None  # for each, going by the stored runs


def total_budget(budgets: Sequence[Budget]) -> Budget:
    """Of several members, as one run is one point through them all."""
    seconds = [budget.seconds for budget in budgets if budget.most and budget.seconds]
    likely, most = (max(getattr(budget, key) for budget in budgets) for key in ("likely", "most"))
    return Budget(
        budgets[0].draws, min(budget.stored for budget in budgets), likely, most, sum(seconds) or None
    )


@dataclass(frozen=True)
class Outputs:
    runs: Runs  # at every draw
    made: int
    stored: int
    emulated: Emulated | None


def _same_calls(old: Simulator, new: Simulator) -> bool:
    model = new.model
    blind = isinstance(model, Program) and model.inputs is None and not model.per_row
    return old.code == new.code and old.free == new.free and (blind or old.table is new.table)


def _has_given(old: Simulator, new: Simulator, blocks: list[RunBlock]) -> bool:
    """Whether all that is asked for is observed, or among the outputs of a stored run."""
    names = {name for block in blocks for name in block.outputs}
    observed = {name for fed in old.experiments for name in fed.observed}
    (fed,) = new.experiments
    row = starts(old)[0]
    return all(
        name in observed or (output_name(fed.reading, row, name) if fed.reading else name) in names
        for name in fed.observed
    )


def forecast_of(
    job: Job,
    old: Simulator,
    alone: Job,
    study: Study,
    points: Matrix,
    blocks: Iterable[RunBlock],
    exact: bool,
) -> "Forecast":
    """Of the one simulator of `alone`, which is `old` in the calibration, at `points`."""
    noisy = old.stochastic or bool(study.scatter and study.scatter.kind != "jitter")
    forecast = (Forecast if job.problem.runnable and not noisy else SmoothedForecast)(
        job, alone, study, points
    )
    forecast.plan(job, old, [b for b in blocks if b.simulator == key_of(old) and b.method != RECHECK], exact)
    return forecast


class Forecast:
    budget: Budget

    def __init__(self, job: Job, alone: Job, study: Study, points: Matrix) -> None:
        (self._simulator,) = alone.simulators
        self._alone, self._points, self._seed = alone, points, study.seed
        self._read = np.flatnonzero(self._simulator.sees(len(study.modelled)) & study.modelled)
        self._written = as_written(job.simulators, job.parameters, points)[:, self._read] + 0.0
        self._runs = Runs.failure(len(points), self._simulator.observations, Status.INFEASIBLE, "")
        self._done, self._made, self._stored, self._message = np.zeros(len(points), bool), 0, 0, ""
        self._doubtful = False  # whether a name that is asked for may be mistyped
        self._forecaster: Forecaster | None = None
        self._emulated: Emulated | None = None

    def plan(self, job: Job, old: Simulator, blocks: list[RunBlock], exact: bool) -> None:
        """Take what the stored runs of `old` can give, and set the budget."""
        usable = self._usable(old, blocks)
        self._recall(usable)
        self._stored, missing = int(self._done.sum()), int((~self._done).sum())
        seconds, likely = self._pace(old, blocks), first_runs(len(self._read)) + TESTS
        dear = job.max_evaluations is not None or "emulator" in job.methods or missing * (seconds or 0) > SLOW
        if dear and not exact and len(self._read) and missing > 2 * likely and not self._simulator.vectorized:
            points, outputs, any_failed = self._nearby(usable, reach=2)
            counts = [len(rows) for fed in self._simulator.experiments for rows in fed.observed.values()]
            self._forecaster = Forecaster(
                self._written, points, outputs, np.repeat(np.arange(len(counts)), counts)
            )
            self._emulated = None if any_failed else self._forecaster.from_stored()
        likely = 0 if self._emulated else likely if self._forecaster else missing
        self.budget = Budget(
            len(self._points), self._stored, likely, 0 if self._emulated else missing, seconds
        )

    def _usable(self, old: Simulator, blocks: list[RunBlock]) -> list[RunBlock]:
        self._doubtful = not self._simulator.vectorized and not _has_given(old, self._simulator, blocks)
        return [b for b in blocks if not b.by_data_row] if _same_calls(old, self._simulator) else []

    def _pace(self, old: Simulator, blocks: list[RunBlock]) -> float | None:
        seconds = np.concatenate([np.empty(0), *(block.seconds for block in blocks)])
        if not (seconds > 0).any():
            return None
        each_row = isinstance(old.model, Program) and old.model.per_row
        return float(np.median(seconds[seconds > 0])) * (
            self._simulator.table.rows / old.table.rows if each_row else 1
        )

    def _recall(self, blocks: list[RunBlock]) -> None:
        wanted: dict[bytes, list[int]] = {}
        for draw, point in enumerate(self._written):
            wanted.setdefault(point.tobytes(), []).append(draw)
        for block in blocks:
            for run, point in enumerate(block.points[:, self._read] + 0.0):
                key = point.tobytes()
                if (
                    key in wanted
                    and not block.status[run]
                    and (runs := select(self._simulator, block.raw(run)))
                ):
                    self._keep(np.array(wanted.pop(key)), runs)

    def _nearby(self, blocks: list[RunBlock], reach: float) -> tuple[Matrix, Matrix, bool]:
        """The stored runs within `reach` times the range of the draws, and whether any among them failed."""
        low, high = self._written.min(axis=0), self._written.max(axis=0)
        centre, half = (low + high) / 2, np.maximum((high - low) / 2, 1e-300)
        near, any_failed = [], False
        for block in blocks:
            away = (abs(block.points[:, self._read] - centre) / half).max(axis=1)
            any_failed |= bool(block.status[away <= 1].any())
            near += [(block, run) for run in np.flatnonzero((away <= reach) & (block.status == 0)).tolist()]
        # Ranks store their runs in any order.
        near.sort(key=lambda pair: pair[0].points[pair[1], self._read].tolist())
        points, outputs = [np.empty((0, len(self._read)))], [np.empty((0, self._simulator.observations))]
        for block, run in near[:: 1 + len(near) // MOST_LEARNT]:
            if (runs := select(self._simulator, block.raw(run))) and runs.ok[0]:
                points.append(block.points[run, self._read][None])
                outputs.append(runs.outputs)
            elif runs:
                any_failed = True
        return np.vstack(points), np.vstack(outputs), any_failed

    def _keep(self, draws: Indices, runs: Runs) -> None:
        self._runs.outputs[draws], self._runs.status[draws], self._done[draws] = (
            runs.outputs,
            runs.status,
            True,
        )
        self._message = self._message or runs.message

    def _run(self, evaluate: Evaluator, draws: Indices) -> Runs:
        """A chain repeats its draws, and each is run once."""
        if len(new := draws[~self._done[draws]]):
            _, firsts, kinds = np.unique(self._written[new], axis=0, return_index=True, return_inverse=True)
            order = np.argsort(firsts)
            runs, rows = evaluate(self._points[new[firsts[order]]]), np.argsort(order)[kinds]
            self._keep(new, Runs(runs.outputs[rows], runs.status[rows], runs.message))
            self._made += len(firsts)
        return Runs(self._runs.outputs[draws], self._runs.status[draws])

    def _misnamed(self, evaluate: Evaluator | None) -> Outputs | None:
        """One run is enough to show that."""
        if evaluate and self._doubtful:
            first = self._run(evaluate, np.arange(1))
            if first.failed[0] and MISNAMED.search(self._message):
                return Outputs(Runs(first.outputs, first.status, self._message), self._made, 0, None)
        return None

    def outputs(self, evaluate: Evaluator | None) -> Outputs:
        """`evaluate` may be None if the budget has no runs."""
        emulated, every = self._emulated, np.arange(len(self._points))
        if failed := self._misnamed(evaluate):
            return failed
        if evaluate and self._forecaster and not emulated:
            emulated = self._forecaster.from_runs(lambda draws: self._run(evaluate, draws), len(every) // 2)
        if emulated:
            self._keep(every[~self._done], Runs(emulated.outputs[~self._done], np.zeros(1, np.int8)))
        elif evaluate:
            # The first few go ahead, so that a mistake in the inputs does not cost every run.
            if not self._done.any():
                self._run(evaluate, every[:FIRST_BATCH])
            if self._runs.ok.any():
                self._run(evaluate, every)
        rows = slice(None) if self._done.all() else self._done
        runs = Runs(self._runs.outputs[rows], self._runs.status[rows], self._message)
        return Outputs(runs, self._made, self._stored, emulated)


class SmoothedForecast(Forecast):
    """Where no run gives the output that was calibrated: the model scatters, or there is only a table."""

    def plan(self, job: Job, old: Simulator, blocks: list[RunBlock], exact: bool) -> None:
        self._noisy = job.problem.runnable or old.stochastic
        if job.problem.runnable:
            *self._known, _ = self._nearby(self._usable(old, blocks), reach=3)
            among = int((distances(self._written, self._known[0]) < 3).sum())
            wanted = len(self._points) if exact else enough_runs(len(self._read)) - among
        else:
            self._known, wanted = self._tabulated(job, old), 0
        wanted = min(max(wanted, 0), len(self._points))
        self.budget = Budget(len(self._points), 0, wanted, wanted, self._pace(old, blocks))

    def _tabulated(self, job: Job, old: Simulator) -> list[Matrix]:
        (fed,) = self._simulator.experiments
        table = job.run_tables[fed.member_of or fed.name]
        by_row = any(name.endswith(f"{column}[0]") for column in fed.observed for name in table.names)
        if fed.member_of or (by_row and fed.table is not old.table):
            raise InputError(f"{old.place}: has no model, and {table.name} says nothing about these rows.")
        points, runs = past_runs(self._alone)
        return [points[runs.ok][:, self._read], runs.outputs[runs.ok]]

    def outputs(self, evaluate: Evaluator | None) -> Outputs:
        if failed := self._misnamed(evaluate):
            return failed
        (points, outputs), status = self._known, np.zeros(len(self._points), np.int8)
        if evaluate:
            _, distinct = np.unique(self._written, axis=0, return_index=True)
            draws = np.sort(distinct)[spaced(len(distinct), self.budget.most)]
            runs = self._run(evaluate, draws)
            points = np.vstack([points, self._written[draws][runs.ok]])
            outputs = np.vstack([outputs, runs.outputs[runs.ok]])
            if len(points) < TESTS or not runs.ok.any():
                failures = Runs.failure(len(draws), outputs.shape[1], Status.ERROR, self._message)
                return Outputs(failures, self._made, 0, None)
            # Each draw fares as did the nearest that was run.
            unit = self._written.std(axis=0) + 1e-300
            status = runs.status[KDTree(self._written[draws] / unit).query(self._written / unit)[1]]
        emulated = smoothed(
            self._written, points, outputs, self._noisy, stream(self._seed, "emulator's error")
        )
        return Outputs(Runs(emulated.outputs, status, self._message), self._made, 0, emulated)
