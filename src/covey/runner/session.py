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
from covey.problem.seams import BudgetError, Evaluator
from covey.runner import appraisal, continuing
from covey.runner.bookkeeping import may_try
from covey.runner.checkpointer import Checkpointer, Found
from covey.runner.methods import Methods, Update, is_due
from covey.runner.pools import PoolShare, shares
from covey.runner.rounding import rounding_doubts
from covey.runner.starting import Start, checks_gaussians, how_to_reuse
from covey.store.content import Checkpoint, Pointwise, Study
from covey.store.layout import POINTWISE_GROUPS, drawn_by

log = logging.getLogger("covey")


@dataclass(frozen=True)
class Options:
    output: Path
    shared: bool = True  # every rank can reach the output
    overwrite: bool = False
    same_model: bool = False
    client: Any = None
    reuse: tuple[Path, ...] = ()
    command: tuple[str, ...] = ()  # that was typed, but for the output
    watch: Callable[[Update], None] = lambda update: None  # called on rank 0, often


def open_ensemble(
    job: Job,
    world: Communicator,
    cleanup: ExitStack,
    pool: PoolShare | None = None,
    failures: Path | None = None,
) -> RankEnsemble:
    """With Dask, rank 0 drives it."""
    if not any(name in os.environ for name in THREAD_VARIABLES):
        cleanup.enter_context(threadpool_limits(1))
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
        if found := self._found:
            world.lead(lambda: self._require_same_posterior(found.study))
        job = self._job = job.seeded(
            world.lead(lambda: continuing.seed_of(job, found.study if found else None))
        )
        self._failures = path.with_name(path.name + ".failures") if options.shared else None
        jobs = [job, job.held_out] if job.held_out else [job]
        self._pools, self._cleanup = shares(jobs, world, cleanup, options.client, self._failures), cleanup
        self._ensemble = open_ensemble(job, world, cleanup, self._pools[0], self._failures)
        self._ensemble.record = self._checkpointer.record
        self._start = Start(job, world, self._ensemble, options.output, options.same_model)
        self._others = self._start.read_others(options.reuse, self._found)
        had = self._found.pointwise_groups if self._found else []
        sampled = "mcmc" in job.methods or bool(self._found and self._found.checkpoint.samples.count)
        self._groups = [g for g in POINTWISE_GROUPS if g in had or (getattr(job.keys.output, g) and sampled)]

    def _require_same_posterior(self, study: Study) -> None:
        job, options = self._job, self._options
        try:
            continuing.require_same_posterior(job, study, options.output, options.same_model)
        except InputError as error:
            raise InputError(f"{error}{how_to_reuse(job, options.output, options.command)}") from None

    def _validate(self, idle: bool) -> tuple[Study, Checkpoint]:
        """Nothing is written until this has passed."""
        job, start, ensemble = self._job, self._start, self._ensemble
        try:
            study, checkpoint = start.recheck(self._found, idle) if self._found else start.first_tries()
            ensemble.problem = study.informing(job.problem)
            ensemble.outages.good = checkpoint.probe
            checkpoint = start.prove_others(checkpoint, self._others)
        except BudgetError:
            raise InputError(
                f"{job.name}: max_evaluations: leaves too few runs even to try the models."
            ) from None
        return study, replace(checkpoint, cap=job.max_evaluations)

    def _checks_due(self, checkpoint: Checkpoint) -> list[str]:
        job = self._job
        unchecked = [
            name for name in checkpoint.gaussians if name not in checkpoint.checks and checks_gaussians(job)
        ]
        return [name for name in unchecked if may_try(checkpoint, job.max_evaluations, f"checking {name}")]

    def _pointwise_due(self, checkpoint: Checkpoint) -> bool:
        drawn = checkpoint.samples.count and drawn_by(checkpoint) == "mcmc"
        return bool(self._groups and drawn) and may_try(checkpoint, self._job.max_evaluations, "pointwise")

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
        groups = set(self._groups) - set(found.pointwise_groups) and self._pointwise_due(found.checkpoint)
        work = due or groups or self._others or self._checks_due(found.checkpoint)
        work = work or appraisal.is_due(self._job, found.checkpoint)
        return found.status in ("finished", "untrusted") and not work

    def run(self) -> str:
        job, world, checkpointer, found = self._job, self._world, self._checkpointer, self._found
        if found:
            settings = self._settings(found.study.seed, found.checkpoint.settings)
            due = self._due(found.checkpoint, settings)
            study, checkpoint = self._validate(idle := self._idle(found, due))
            if idle and continuing.says_the_same(study, found.study):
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
                checkpointer.open(study, tables, checkpoint, not found, self._start.reused)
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
        appraisal.Appraiser(
            self._job, self._world, methods.books, self._checkpointer.contents, self._for_held_out
        ).run()
        rounding = self._world.lead(lambda: rounding_doubts(self._job, methods.checkpoint))
        methods.books.change(method="", rounding=rounding)
        methods.books.save()
        return extra

    def _for_held_out(self, held: Job) -> RankEnsemble:
        self._ensemble.close()
        return open_ensemble(held, self._world, self._cleanup, self._pools[1], self._failures)

    def _pointwise(self, study: Study, methods: Methods) -> Pointwise:
        """The store has the outputs of the draws, but for vectorized models, which are run again."""
        checkpoint, problem = methods.checkpoint, self._ensemble.problem
        if not (self._pointwise_due(checkpoint) and checkpoint.settings):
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
