"""One `covey run`: validate, begin or continue the file, run the methods, and leave the file whole."""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from covey.cluster.environment import THREAD_VARIABLES
from covey.errors import CoveyError, InputError, Stopped, StoreError
from covey.job.job import Job
from covey.job.own_files import own_files, refuse_own, refuse_read_only
from covey.methods.mcmc.state import Settings
from covey.methods.registry import METHODS
from covey.parallel.communicator import Communicator
from covey.parallel.ensemble import RankEnsemble
from covey.problem.pointwise import MOST_VALUES, pointwise
from covey.problem.posterior import Problem
from covey.problem.seams import UNLIMITED, BudgetError, Evaluator
from covey.runner import continuing
from covey.runner.bookkeeping import cap_raised, kept_for_rechecks
from covey.runner.checkpointer import Checkpointer, Found
from covey.runner.methods import Methods, Update, is_due
from covey.runner.trying import first_trial
from covey.simulators.recording import CHECKS, RECHECK
from covey.simulators.validation import try_models
from covey.store.content import Checkpoint, Cursor, Pointwise, Study
from covey.store.layout import POINTWISE_GROUPS

log = logging.getLogger("covey")


@dataclass(frozen=True)
class Options:
    output: Path
    shared: bool = True  # every rank can reach the output
    overwrite: bool = False
    same_model: bool = False
    client: Any = None
    watch: Callable[[Update], None] = lambda update: None  # called on rank 0, often


def open_ensemble(
    job: Job,
    world: Communicator,
    cleanup: ExitStack,
    client: Any = None,
    failures: Path | None = None,
    dask: bool = True,
) -> RankEnsemble:
    """With Dask, rank 0 drives it."""
    if not any(name in os.environ for name in THREAD_VARIABLES):
        cleanup.enter_context(threadpool_limits(1))
    pool = None
    if dask and world.rank == 0 and (client is not None or job.keys.dask):
        from covey.simulators.dask.pool import DaskPool

        pool = DaskPool(job.simulators, failures, job.keys.dask, job.folder, client)
        cleanup.callback(pool.close)
    ensemble = RankEnsemble(job, world, pool, failures)
    cleanup.callback(ensemble.close)
    return ensemble


def execute(job: Job, world: Communicator, options: Options) -> str:
    """Collective. Returns the status, `finished` or `untrusted`; or raises Stopped, once all is saved."""
    with world.stop.within(job.max_time), ExitStack() as cleanup, world.together():
        return Session(job, world, options, cleanup).run()


class Session:
    def __init__(self, job: Job, world: Communicator, options: Options, cleanup: ExitStack) -> None:
        self._job, self._world, self._options = job, world, options
        self._path = path = options.output.resolve()
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{options.output}: is not an ordinary file. Name a file for the result.")
        if options.client is not None and not hasattr(options.client, "submit"):
            raise InputError(f"client: must be a Dask client, not {options.client!r}.")
        world.lead(lambda: refuse_own(path, own_files(job)))
        self._checkpointer = Checkpointer(world, path, options.shared, cleanup)
        self._found = None if options.overwrite else self._checkpointer.find()
        if self._found:
            continuing.require_same_posterior(job, self._found.study, options.output, options.same_model)
        self._failures = path.with_name(path.name + ".failures") if options.shared else None
        self._ensemble = open_ensemble(job, world, cleanup, options.client, self._failures)
        self._ensemble.record = self._checkpointer.record
        had = self._found.pointwise_groups if self._found else []
        sampled = "mcmc" in job.methods or bool(self._found and self._found.checkpoint.samples.count)
        self._groups = [g for g in POINTWISE_GROUPS if g in had or (getattr(job.keys.output, g) and sampled)]

    def _first_tries(self) -> tuple[Study, Checkpoint]:
        job, ensemble = self._job, self._ensemble
        ensemble.limit = job.max_evaluations or UNLIMITED
        trial = first_trial(job, ensemble)
        study = self._world.lead(lambda: continuing.describe(job, trial.modelled, self._world.size, None))
        cursors = {CHECKS: Cursor(steps=1)}
        return study, Checkpoint(trial.point, trial.outputs, ensemble.evaluations, cursors=cursors)

    def _recheck(self, found: Found, idle: bool) -> tuple[Study, Checkpoint]:
        """See that the model still gives what it gave."""
        job, ensemble, output, edited = (
            self._job,
            self._ensemble,
            self._options.output,
            self._options.same_model,
        )
        old, checkpoint, cap = found.study, found.checkpoint, job.max_evaluations
        ensemble.limit = cap - checkpoint.evaluations if cap else UNLIMITED
        ensemble.recorder.method = RECHECK
        ensemble.outages.good = None if edited else checkpoint.probe  # an edit may be why it fails
        if (
            not cap
            or edited
            or (not idle and ensemble.remaining and checkpoint.rechecks < kept_for_rechecks(cap))
        ):
            ensemble.once(lambda run: continuing.require_same_outputs(old, checkpoint, run, output, edited))
        elif not idle:
            log.warning("max_evaluations leaves no run with which to see that the model is unchanged.")
        if edited or job.problem.vectorized != old.vectorized:
            ensemble.once(lambda run: try_models(job, run))
        study = self._world.lead(lambda: continuing.describe(job, old.modelled, self._world.size, old))
        checks, rechecks = (
            n + ensemble.evaluations for n in (checkpoint.check_evaluations, checkpoint.rechecks)
        )
        return study, replace(checkpoint, check_evaluations=checks, rechecks=rechecks)

    def _validate(self, idle: bool) -> tuple[Study, Checkpoint]:
        """Nothing is written until this has passed."""
        job = self._job
        try:
            study, checkpoint = self._recheck(self._found, idle) if self._found else self._first_tries()
        except BudgetError:
            raise InputError(
                f"{job.name}: max_evaluations: leaves too few runs even to try the models."
            ) from None
        problem = job.problem
        self._ensemble.problem = Problem(job.parameters, problem.terms, study.modelled, problem.vectorized)
        self._ensemble.outages.good = checkpoint.probe
        return study, replace(checkpoint, cap=job.max_evaluations)

    def _may_check(self, checkpoint: Checkpoint) -> bool:
        spent = checkpoint.cursors.get(CHECKS, Cursor()).spent
        return not spent or cap_raised(checkpoint, self._job.max_evaluations, CHECKS)

    def _checks_due(self, checkpoint: Checkpoint) -> list[str]:
        asked = self._job.keys.output.check_gaussians
        wanted = ("mcmc" in self._job.methods if asked is None else asked) and self._may_check(checkpoint)
        return [method for method in checkpoint.gaussians if wanted and method not in checkpoint.checks]

    def _settings(self, seed: int, old: Settings | None) -> Settings | None:
        job, world, output = self._job, self._world, self._options.output
        if "mcmc" not in job.methods:
            return None
        return world.lead(lambda: continuing.settings_for(job, seed, world.size, old, output))

    def _due(self, checkpoint: Checkpoint, settings: Settings | None) -> list[str]:
        """The methods that have work to do."""
        job = self._job
        due = [method for method in job.methods if method != "mcmc" and is_due(job, checkpoint, method)]
        return due + ["mcmc"] * bool(settings and continuing.asks_for_more(job, checkpoint, settings))

    def _idle(self, found: Found, due: list[str]) -> bool:
        """Whether the file has all that the job asks for, or all that its cap allows."""
        groups = set(self._groups) - set(found.pointwise_groups) and self._may_check(found.checkpoint)
        work = due or groups or self._checks_due(found.checkpoint)
        return found.status in ("finished", "untrusted") and not work

    def run(self) -> str:
        job, world, checkpointer, found = self._job, self._world, self._checkpointer, self._found
        if found:
            settings = self._settings(found.study.seed, found.checkpoint.settings)
            due = self._due(found.checkpoint, settings)
            study, checkpoint = self._validate(idle := self._idle(found, due))
            if idle and study.fingerprint == found.study.fingerprint:
                log.info("%s is complete already.", self._options.output)
                return found.status
            log.info("Continuing %s.", self._options.output)
        else:
            world.lead(lambda: refuse_read_only(self._path))
            study, checkpoint = self._validate(idle=False)
            settings, due = self._settings(study.seed, None), job.methods
        world.lead(lambda: refuse_read_only(self._path))

        methods = Methods(job, study.seed, checkpoint, self._ensemble, checkpointer)
        tables = {experiment.name: dict(experiment.table.columns) for experiment in job.experiments}
        try:
            with world.together():
                same = found and "mcmc" not in due and self._groups == found.pointwise_groups
                extra = checkpointer.pointwise() if same else None
                checkpointer.open(study, tables, checkpoint, new=not found)
                if self._failures and not found and world.rank == 0:
                    for earlier in self._failures.glob("run-*"):  # they would take this run's few places
                        shutil.rmtree(earlier, ignore_errors=True)
                extra = self._work(study, methods, due, settings, extra)
        except BaseException as fault:
            self._ensemble.close()
            if not isinstance(fault, StoreError):
                with suppress(*[] if isinstance(fault, Stopped) else [StoreError]), world.together():
                    checkpointer.commit()
                    checkpointer.publish("stopped", {})
            if isinstance(fault, Stopped):
                fault.saved = True
            if isinstance(fault, InputError):  # which promises that nothing was written
                raise CoveyError(f"{fault} The work so far is saved in {self._options.output}.") from fault
            raise
        world.settle()
        methods.release()
        status = "untrusted" if methods.checkpoint.doubts else "finished"
        checkpointer.publish(status, extra)
        log.debug("Checkpoints took %.3f s.", checkpointer.seconds)
        return status

    def _work(
        self,
        study: Study,
        methods: Methods,
        due: list[str],
        settings: Settings | None,
        extra: Pointwise | None,
    ) -> Pointwise:
        def watch() -> None:
            if self._world.rank == 0:
                self._options.watch(methods.update())

        self._world.post.ticks.append(watch)
        for method in due:
            if method == "mcmc" and settings:
                methods.mcmc(settings, watch)
            else:
                methods.run(METHODS[method])
        for method in self._checks_due(methods.checkpoint):
            methods.check(method)
        extra = self._pointwise(study, methods) if extra is None else extra
        methods.books.change(method="")
        methods.books.save()
        return extra

    def _pointwise(self, study: Study, methods: Methods) -> Pointwise:
        """The store has the outputs of the draws, but for vectorized models, which are run again."""
        checkpoint, problem = methods.checkpoint, self._ensemble.problem
        if not (self._groups and checkpoint.settings and checkpoint.samples.count):
            return {}
        most = MOST_VALUES // (problem.observations * len(self._groups))
        if checkpoint.samples.count * checkpoint.settings.chains > most:
            log.warning(
                "%s would hold over %s numbers, so it is left out.", self._groups[0], f"{MOST_VALUES:,}"
            )
            return {}
        draws, extra = methods.history().gather(most), {}

        def compute(run: Evaluator) -> bool:
            extra.update(pointwise(problem, run, draws, study.seed, self._groups))
            return True

        if not methods.aside("pointwise", compute, wanted=draws.reshape(-1, problem.parameters.size)):
            log.warning("max_evaluations leaves too few runs for %s, so it is left out.", self._groups[0])
        return extra
