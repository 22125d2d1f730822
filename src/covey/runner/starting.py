"""The runs before anything is written: trying a new job's models, or seeing that they are unchanged."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from covey.errors import InputError
from covey.job import data_files
from covey.job.fingerprint import fingerprint
from covey.job.job import Job
from covey.job.mentions import mentioned
from covey.parallel.communicator import Communicator
from covey.parallel.ensemble import RankEnsemble
from covey.problem.seams import UNLIMITED, Evaluator
from covey.runner import continuing
from covey.runner.bookkeeping import kept_for_rechecks
from covey.runner.checkpointer import Found
from covey.runner.rechecking import MOST_POINTS
from covey.runner.reuse import OldResult
from covey.runner.trying import first_trial
from covey.simulators.recording import CHECKS, RECHECK
from covey.simulators.validation import try_models
from covey.store.content import Checkpoint, Cursor, Study

log = logging.getLogger("covey")


def checks_gaussians(job: Job) -> bool:
    asked = job.keys.output.check_gaussians
    return "mcmc" in job.methods if asked is None else asked


def how_to_reuse(job: Job, old: Path, command: Sequence[str]) -> str:
    """For a job that cannot continue `old`. Empty if none of its runs would serve."""
    try:
        OldResult(old, job, same_model=False).match(job.problem.modelled)
    except InputError:
        return ""
    old = old.relative_to(Path.cwd()) if old.is_relative_to(Path.cwd()) else old
    new = next(path for n in count(2) if not (path := old.with_stem(f"{old.stem}-{n}")).exists())
    words = shlex.join([*command, "-o", str(new), "--reuse", str(old)])
    call = f"covey.run(job, {str(new)!r}, reuse={str(old)!r})"
    return f" To start from the runs that it holds:\n  {words if command else call}"


class Start:
    """All its methods are collective."""

    def __init__(
        self, job: Job, world: Communicator, ensemble: RankEnsemble, output: Path, same_model: bool
    ) -> None:
        self._job, self._world, self._ensemble = job, world, ensemble
        self._output, self._same_model = output, same_model
        self.reused: list[OldResult] = []  # on rank 0

    def read_others(self, paths: Sequence[Path], found: Found | None) -> int:
        """Open the results to reuse, but for those that are in the output already. Returns how many."""

        if paths and not self._job.problem.runnable:
            raise InputError(
                f"{paths[0]}: cannot be reused: {self._job.name} has no model with which to try its runs."
            )

        def read() -> int:
            others = [path for path in paths if not (found and path.resolve() == self._output.resolve())]
            results = (OldResult(path, self._job, self._same_model) for path in others)
            had = found.checkpoint.reused if found else {}
            self.reused = list({old.digest: old for old in results if old.digest not in had}.values())
            for old in self.reused:
                old.match(found.study.modelled if found else self._job.problem.modelled)
            return len(self.reused)

        return self._world.lead(read)

    def first_tries(self) -> tuple[Study, Checkpoint]:
        job, ensemble, opened = (
            self._job,
            self._ensemble,
            self._world.lead(lambda: mentioned(self._job)) | self._job.statement.loader.opened,
        )
        ensemble.limit = job.max_evaluations or UNLIMITED
        with data_files.watching(opened):
            trial = first_trial(job, ensemble)

        def describe() -> Study:
            files = data_files.digests(data_files.names_of(opened, job.folder), job.folder)
            ensemble.edits.add(job.folder / name for name in files)
            return replace(
                continuing.describe(job, trial.modelled, self._world.size, None, trial.scatter),
                data_files=files,
            )

        cursors = {CHECKS: Cursor(steps=1)}
        checkpoint = Checkpoint(trial.point, trial.outputs, ensemble.evaluations, cursors=cursors)
        return self._world.lead(describe), checkpoint

    def recheck(self, found: Found, idle: bool) -> tuple[Study, Checkpoint]:
        """See that the model still gives what it gave. `idle` says that there is nothing else to do."""
        job, ensemble, edited = self._job, self._ensemble, self._same_model
        old, checkpoint, cap = found.study, found.checkpoint, job.max_evaluations
        ensemble.limit = cap - checkpoint.evaluations if cap else UNLIMITED
        ensemble.recorder.method = RECHECK
        ensemble.outages.good = None if edited else checkpoint.probe  # an edit may be why it fails
        files = self._world.lead(
            lambda: old.data_files | data_files.digests(list(old.data_files), job.folder)
        )
        ensemble.edits.add(job.folder / name for name in files if self._world.rank == 0)
        changed = files != old.data_files or fingerprint(job) != old.fingerprint

        def compare(run: Evaluator) -> None:
            most = MOST_POINTS if not cap else 1 + 2 * changed
            continuing.require_same_outputs(old, checkpoint, run, self._output, changed, most)

        set_aside = cap and ensemble.remaining and checkpoint.rechecks < kept_for_rechecks(cap)
        if not cap or changed or (set_aside and not idle):
            ensemble.once(compare)
        elif not idle and old.runnable:
            log.warning("max_evaluations leaves no run with which to see that the model is unchanged.")
        if changed or job.problem.vectorized != old.vectorized:
            ensemble.once(lambda run: try_models(job, run))

        study = self._world.lead(lambda: continuing.describe(job, old.modelled, self._world.size, old))
        checks, rechecks = (
            n + ensemble.evaluations for n in (checkpoint.check_evaluations, checkpoint.rechecks)
        )
        return replace(study, data_files=files), replace(
            checkpoint, check_evaluations=checks, rechecks=rechecks
        )

    def prove_others(self, checkpoint: Checkpoint, how_many: int) -> Checkpoint:
        """Run some points of each result that is to be reused. `once` runs its task on rank 0."""
        ensemble, before, cap = self._ensemble, self._ensemble.evaluations, self._job.max_evaluations
        if not how_many:
            return checkpoint
        points = max(2, (cap or UNLIMITED) // (25 * how_many))
        ensemble.recorder.method = RECHECK
        lent = ensemble.once(
            lambda run: {
                old.digest: old.prove(ensemble.problem, checkpoint, run, points) for old in self.reused
            }
        )
        self.reused = [old for old in self.reused if lent[old.digest]]
        checks = checkpoint.check_evaluations + ensemble.evaluations - before
        return replace(checkpoint, check_evaluations=checks, reused=checkpoint.reused | lent)
