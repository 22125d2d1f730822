"""Starting from the runs of another result: which of them serve this job, and the proof that they do."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from covey.errors import InputError
from covey.job import data_files
from covey.job.experiment import Experiment
from covey.job.functions import digest_of
from covey.job.job import Job
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator, Status
from covey.runner.rechecking import difference, spread_out
from covey.simulators.index import RunIndex, Selector
from covey.simulators.recording import RECHECK, REUSED, RunBlock
from covey.simulators.selection import select
from covey.simulators.signature import Signature, signature
from covey.store.content import Checkpoint
from covey.store.reader import Reader

FEWEST_TRIED, MOST_TRIED, SECONDS_FOR_TRIES = 4, 16, 5.0
EXCUSE = "If the edit does not change the model's results, add --same-model."
log = logging.getLogger("covey")


def _mismatch(old: Signature, new: Signature, sources: Sequence[str], modelled: Mask) -> str:
    """Why the old one's runs cannot serve the new. What only one of them has is left to be tried."""
    if old.source not in sources:
        return "its source"
    for name in sorted(old.inputs.keys() & new.inputs.keys()):
        if old.inputs[name] != new.inputs[name]:
            return f'its column "{name}"'
    for name in sorted(old.constants.keys() & new.constants.keys()):
        if not np.array_equal(old.constants[name], new.constants[name]):
            return f'the value of "{name}"'
    for name, places in new.free.items():
        given = old.free.get(name, old.constants.get(name))
        if modelled[places].any() and (given is None or len(given) != len(places)):
            return f'its parameter "{name}"'
    return ""


@dataclass(frozen=True, eq=False)
class Match:
    """An old simulator, and the one of this job that its runs serve."""

    old: Signature
    new: Signature
    index: int

    def fill(self, points: Matrix, old_points: Matrix) -> None:
        """Give each parameter the value that the old simulator got under its name."""
        for name, places in self.new.free.items():
            given = old_points[:, self.old.free[name]] if name in self.old.free else None
            given = self.old.constants.get(name) if given is None else given
            if given is not None and given.shape[-1] == len(places):
                points[:, places] = given

    def allows(self, old_points: Matrix) -> Mask:
        """A parameter that is now fixed must have had that value."""
        allowed = np.ones(len(old_points), bool)
        for name in self.old.free.keys() & self.new.constants.keys():
            values, value = old_points[:, self.old.free[name]], self.new.constants[name]
            allowed &= values.shape[1] == len(value) and (values == value).all(axis=1)
        return allowed


class OldResult:
    """Iterating gives its runs as this job stores them. It is read on rank 0 alone."""

    def __init__(self, path: Path, job: Job, same_model: bool) -> None:
        self.path, self._job, self._same_model = path, job, same_model
        with Reader(path) as reader:
            self._study, self._runs, self._tables = reader.study, reader.runs, reader.tables
        study = self._study
        self.digest = digest_of(study.provenance["created"], study.seed, study.fingerprint, self._runs.size())
        self._matches: list[Match] = []
        self._unmatched = ""
        self._places = self._labelled()

    def _labelled(self) -> tuple[Indices, Indices]:
        """The places of the parameters that both jobs have."""
        old = {label: place for place, label in enumerate(self._study.problem.parameters.labels)}
        shared = [(i, old[label]) for i, label in enumerate(self._job.parameters.labels) if label in old]
        new_places, old_places = np.array(shared, np.intp).reshape(-1, 2).T
        return new_places, old_places

    def match(self, modelled: Mask) -> None:
        """Pair each of the job's simulators with one here. Its namesake is tried first."""
        job, unmatched = self._job, {}
        if not self._same_model and (edit := data_files.edit_since(self._study.data_files, job.folder)):
            raise self._refusal(f"the model has changed: {edit}")
        for index, simulator in enumerate(job.simulators):
            new = signature(simulator, len(modelled), job.noise_names)
            sources, reasons = [new.source, *(fed.source for fed in simulator.experiments)], []
            for old in sorted(self._study.simulators, key=lambda old: not _namesakes(old, new)):
                excused = [old.source] * (self._same_model and _namesakes(old, new))
                if not (reason := _mismatch(old, new, sources + excused, modelled)):
                    self._matches.append(Match(old, new, index))
                    break
                reasons += [f"{simulator.name} differs in {reason}"] * _namesakes(old, new)
            else:
                unmatched[simulator.name] = reasons[0] if reasons else f"{simulator.name} is not in it"
        causes = "; ".join(list(unmatched.values())[:4])
        if not self._matches:
            excuse = f" {EXCUSE}" * ("its source" in causes)
            raise self._refusal(f"it has no simulator in common with {job.name}: {causes}.{excuse}")
        self._unmatched = causes

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self.path}: its runs cannot be reused, as {cause}")

    def __iter__(self) -> Iterator[RunBlock]:
        for block in self._runs:
            if block.method == RECHECK:
                continue
            points = np.full((len(block.points), self._job.parameters.size), np.nan)
            points[:, self._places[0]] = block.points[:, self._places[1]]
            for match in self._matches:
                match.fill(points, block.points)
            for match in self._matches:
                if served := self._served(match, block, points.copy()):
                    yield served

    def _served(self, match: Match, block: RunBlock, points: Matrix) -> RunBlock | None:
        """An error, a timeout or a crash is left behind: its cause may have passed."""
        simulator, key = self._job.simulators[match.index], match.new.key
        status, kept = block.status.copy(), match.allows(block.points) & (block.status <= Status.NAN)
        if block.by_data_row:
            key = block.simulator
            kept &= (status == Status.OK) & any(self._same_rows(fed, key) for fed in simulator.experiments)
        elif block.simulator == match.old.key:
            for run in np.flatnonzero(kept).tolist():  # other rows may be observed now
                runs = select(simulator, block.raw(run))
                kept[run], status[run] = bool(runs), runs.status[0] if runs else 0
        else:
            return None
        if not kept.any():
            return None
        match.fill(points, block.points)
        part = {name: getattr(block, name)[kept] for name in ("seconds", "finished")}
        outputs = {name: values[kept] for name, values in block.outputs.items()}
        return replace(
            block, simulator=key, method=REUSED, step=0, points=points[kept], status=status[kept],
            outputs=outputs, one_call=False, **part,
        )  # fmt: skip

    def _same_rows(self, experiment: Experiment, name: str) -> bool:
        old, new = self._tables[name], experiment.table.columns
        measured = self._job.simulator_of(experiment).measured
        inputs = old.keys() & new.keys() - measured
        return experiment.name == name and all(digest_of(old[key]) == digest_of(new[key]) for key in inputs)

    def prove(self, problem: Problem, checkpoint: Checkpoint, evaluate: Evaluator, most: int) -> int:
        """Run some of its points again. Returns how many runs it lends."""
        simulators = self._job.simulators
        index, selector = RunIndex(simulators, problem.modelled), Selector(simulators, problem.modelled)
        seconds = 0.0
        for block in self:
            seconds += block.seconds.sum()
            for run in selector.runs(block):
                index.add(*run)
        points, runs = index.whole_runs([match.index for match in self._matches])
        filled = np.where(np.isnan(points), checkpoint.probe, points)
        lp = problem.log_posterior(filled, _or(runs.outputs, checkpoint.probe_outputs))
        usable = np.flatnonzero(runs.ok & np.isfinite(problem.parameters.log_prior(filled)))
        if len(usable) < 2:
            cause = "too few of them lie within the priors to be tried again"
            if len(points) < 2:
                cause = "it holds too few with all that this job observes"
                cause += " (MCMC's quick runs of vectorized models are not kept)" * self._study.vectorized
            log.warning("None of the runs of %s is reused, as %s.", self.path, cause)
            return 0
        affordable = np.nan_to_num(SECONDS_FOR_TRIES * len(points) / seconds)  # format 1 has no times
        count = min(most, int(np.clip(min(affordable, len(points) / 100), FEWEST_TRIED, MOST_TRIED)))
        chosen = usable[_to_try(filled[usable], lp[usable], count)]
        reseeded = any(simulator.stochastic for simulator in simulators)
        if found := difference(problem, evaluate, filled[chosen], runs.outputs[chosen], reseeded):
            raise self._refusal(f"the model has changed: {found}.")
        if self._unmatched:
            log.warning("%s has no runs for some simulators: %s.", self.path, self._unmatched)
        log.info(
            "Reusing %s runs of %s. %d were run again, and agree.", f"{len(points):,}", self.path, len(chosen)
        )
        return len(points)


def _to_try(points: Matrix, lp: Vector, count: int) -> Indices:
    """The best point, and others far apart: most within the posterior, and a quarter from all there are."""
    order = np.argsort(-lp, kind="stable")
    bulk = order[lp[order] >= lp.max() - 3 - points.shape[1]]
    near = bulk[spread_out(points[bulk], count - count // 4)].tolist()
    return np.array([*dict.fromkeys([*near, *order[spread_out(points[order], count)].tolist()])][:count])


def _namesakes(old: Signature, new: Signature) -> bool:
    return old.key == new.key or bool(set(old.experiments) & set(new.experiments))


def _or(values: Matrix, otherwise: Vector) -> Matrix:
    return np.where(np.isnan(values), otherwise, values)
