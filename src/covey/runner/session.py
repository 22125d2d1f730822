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

from covey.errors import CoveyError, InputError, Stopped, StoreError
from covey.job.job import Job
from covey.methods.mcmc.state import Settings
from covey.parallel.communicator import Communicator
from covey.parallel.ensemble import RankEnsemble
from covey.parallel.launch import THREAD_VARIABLES
from covey.problem.pointwise import MOST_VALUES, pointwise
from covey.runner import continuing
from covey.runner.checkpointer import Checkpointer
from covey.runner.methods import Methods, Update
from covey.simulators.validation import try_models
from covey.store.content import Checkpoint, Pointwise, Study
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
        self._checkpointer = Checkpointer(world, path, options.shared, cleanup)
        self._found = None if options.overwrite else self._checkpointer.find()
        if self._found:
            continuing.require_same_posterior(job, self._found.study, options.output, options.same_model)
        self._failures = path.with_name(path.name + ".failures") if options.shared else None
        self._ensemble = open_ensemble(job, world, cleanup, options.client, self._failures)
        self._checkpointer.pace = lambda: self._ensemble.pace
        had = self._found.pointwise_groups if self._found else []
        sampled = "mcmc" in job.methods or bool(self._found and self._found.checkpoint.samples.count)
        self._groups = [g for g in POINTWISE_GROUPS if g in had or (getattr(job.keys.output, g) and sampled)]

    def _validate(self) -> tuple[Study, Checkpoint]:
        """Nothing is written until this has passed."""
        job, ensemble, output, edited = (
            self._job,
            self._ensemble,
            self._options.output,
            self._options.same_model,
        )
        if found := self._found:
            old, checkpoint, modelled = found.study, found.checkpoint, found.study.modelled
            ensemble.once(
                lambda run: continuing.require_same_outputs(found.study, checkpoint, run, output, edited)
            )
            if edited or job.problem.vectorized != found.study.vectorized:
                ensemble.once(lambda run: try_models(job, run, thorough=False))
        else:
            trial = ensemble.once(lambda run: try_models(job, run))
            old, checkpoint, modelled = None, Checkpoint(trial.point, trial.outputs), trial.modelled
        study = self._world.lead(lambda: continuing.describe(job, modelled, self._world.size, old))
        return study, replace(
            checkpoint, check_evaluations=checkpoint.check_evaluations + ensemble.evaluations
        )

    def _checks_due(self, checkpoint: Checkpoint) -> list[str]:
        wanted = "mcmc" in self._job.methods or self._job.keys.output.check_gaussians
        return [method for method in checkpoint.gaussians if wanted and method not in checkpoint.checks]

    def run(self) -> str:
        job, world, checkpointer = self._job, self._world, self._checkpointer
        study, checkpoint = self._validate()
        settings = None
        if "mcmc" in job.methods:
            output = self._options.output
            settings = world.lead(
                lambda: continuing.settings_for(job, study.seed, world.size, checkpoint.settings, output)
            )
            settings = settings if continuing.asks_for_more(checkpoint, settings) else None
        gaussians = [
            method for method in job.methods if method != "mcmc" and method not in checkpoint.gaussians
        ]
        if self._found:
            old, _, status, groups = self._found
            work = settings or gaussians or self._checks_due(checkpoint) or set(self._groups) - set(groups)
            if status in ("finished", "untrusted") and not work and old.fingerprint == study.fingerprint:
                log.info("%s is complete already.", self._options.output)
                return status
            log.info("Continuing %s.", self._options.output)

        methods = Methods(study, checkpoint, self._ensemble, checkpointer)
        tables = {experiment.name: experiment.table.columns for experiment in job.experiments}
        try:
            with world.together():
                same = self._found and not settings and self._groups == self._found.pointwise_groups
                extra = checkpointer.pointwise() if same else None
                checkpointer.open(study, tables, checkpoint, new=not self._found)
                if self._failures and not self._found and world.rank == 0:
                    for earlier in self._failures.glob("run-*"):  # they would take this run's few places
                        shutil.rmtree(earlier, ignore_errors=True)
                extra = self._work(study, methods, gaussians, settings, extra)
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
        gaussians: list[str],
        settings: Settings | None,
        extra: Pointwise | None,
    ) -> Pointwise:
        ensemble, checkpointer, world = self._ensemble, self._checkpointer, self._world
        ensemble.problem, ensemble.record = study.problem, checkpointer.record
        if self._found:
            ensemble.replay(checkpointer.ledger())

        def watch() -> None:
            if world.rank == 0:
                self._options.watch(methods.update())

        world.post.ticks.append(watch)
        for method in gaussians:
            methods.gaussian(method)
        if settings:
            methods.mcmc(settings, watch)
        for method in self._checks_due(methods.checkpoint):
            methods.check(method)
        extra = self._pointwise(study, methods) if extra is None else extra
        methods.save(replace(methods.checkpoint, method=""))
        return extra

    def _pointwise(self, study: Study, methods: Methods) -> Pointwise:
        """The ledger has the outputs of a slow model's draws. A quick model is run again."""
        checkpoint = methods.checkpoint
        if not (self._groups and checkpoint.settings and checkpoint.samples.count):
            return {}
        most = MOST_VALUES // (study.problem.observations * len(self._groups))
        if checkpoint.samples.count * checkpoint.settings.chains > most:
            log.warning(
                "%s would hold over %s numbers, so it is left out.", self._groups[0], f"{MOST_VALUES:,}"
            )
            return {}
        self._ensemble.replay(self._checkpointer.ledger())
        draws, extra = methods.history().gather(most), {}
        methods.aside(
            "pointwise",
            lambda run: extra.update(pointwise(study.problem, run, draws, study.seed, self._groups)),
        )
        return extra
