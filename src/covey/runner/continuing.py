"""What a job may change when it continues a result file."""

import logging
import platform
import secrets
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np

from covey.cluster.slurm import job_label
from covey.errors import InputError
from covey.job import data_files
from covey.job.fingerprint import MODEL, changes, fingerprint
from covey.job.job import Job
from covey.job.own_files import recorded
from covey.job.secrets import without_secrets
from covey.job.settings import default_chains
from covey.methods.mcmc.state import Settings
from covey.problem.arrays import Mask
from covey.problem.seams import Evaluator
from covey.runner.bookkeeping import cap_raised
from covey.runner.rechecking import MOST_POINTS, change_since
from covey.simulators.scatter import Scatter
from covey.simulators.signature import signature
from covey.store.content import Checkpoint, Cursor, Study
from covey.store.reader import Reader
from covey.version import __version__

ADVICE = "Name another output, or use --overwrite to start again."
log = logging.getLogger("covey")


def seed_of(job: Job, old: Study | None) -> int:
    return old.seed if old else secrets.randbelow(2**31) if job.seed is None else job.seed


def describe(
    job: Job, modelled: Mask, ranks: int, old: Study | None, scatter: Scatter | None = None
) -> Study:
    provenance = {"covey_version": __version__, "python_version": platform.python_version()}
    provenance |= {f"{name}_version": version(name) for name in ("numpy", "scipy", "h5py")}
    provenance |= {"platform": platform.platform(terse=True), "ranks": str(ranks), "job_name": job.name}
    provenance["job_files"] = recorded(job)
    provenance["created"] = (
        old.provenance["created"] if old else datetime.now(UTC).isoformat(timespec="seconds")
    )
    if slurm_job := old.provenance.get("slurm_job") if old else job_label():  # the one that began the file
        provenance["slurm_job"] = slurm_job
    seed = seed_of(job, old)
    if job.keys.seed not in (None, seed):
        log.warning("Continuing with the stored seed, %d, not the job's.", seed)
    parameters, problem = job.parameters, job.problem
    columns = {experiment.name: tuple(experiment.table.columns) for experiment in job.experiments}
    units = {name: data.table.units for name, data in job.datasets.items() if data.table.units}
    against = {name: keys.plot_against for name, keys in job.keys.experiments.items() if keys.plot_against}
    return Study(
        job.keys.title, without_secrets(job.text), seed, parameters.blocks, parameters.correlation, job.fixed,
        problem.terms, modelled, problem.vectorized, columns, fingerprint(job), provenance,
        tuple(signature(simulator, parameters.size, job.noise_names) for simulator in job.simulators),
        constraints=parameters.constraints, scatter=old.scatter if old else scatter,
        runnable=problem.runnable, units=units, plot_against=against,
    )  # fmt: skip


def says_the_same(new: Study, old: Study) -> bool:
    """If not, even a complete file is written again."""
    return all(
        getattr(new, key) == getattr(old, key)
        for key in ("fingerprint", "data_files", "units", "plot_against")
    )


def begun_by_this_job(path: Path) -> bool:
    """Whether an earlier start of this SLURM job began the file, and so has done its overwriting."""
    try:
        with Reader(path) as reader:
            return reader.study.provenance.get("slurm_job", "") == job_label()
    except InputError:
        return False


def require_same_posterior(job: Job, study: Study, path: Path, same_model: bool) -> None:
    changed = changes(study.fingerprint, fingerprint(job))
    only_source = all(part.endswith(MODEL) for part in changed)
    if changed and not (same_model and only_source):
        names = [part + " (its source)" * part.endswith(MODEL) for part in changed]
        excuse = " If the edit does not change the model's results, use --same-model." * only_source
        raise InputError(
            f"{path}: holds another posterior. The job has changed in {', '.join(names[:8])}"
            f"{', and more' * (len(names) > 8)}.{excuse} {ADVICE}"
        )
    if not same_model and (edit := data_files.edit_since(study.data_files, job.folder)):
        raise InputError(f"{path}: the model has changed: {edit} {ADVICE}")


def require_same_outputs(
    study: Study,
    checkpoint: Checkpoint,
    evaluate: Evaluator,
    path: Path,
    edited: bool,
    most: int = MOST_POINTS,
) -> None:
    if study.runnable and (found := change_since(checkpoint, study.problem, evaluate, edited, most)):
        raise InputError(f"{path}: the model has changed: {found}. {ADVICE}")


def settings_for(job: Job, seed: int, ranks: int, old: Settings | None, path: Path) -> Settings:
    """Chains that have begun keep their method. Only their limits may change."""
    keys = job.keys.mcmc
    if old is None:
        return job.settings(seed, default_chains(keys, ranks))
    new = job.settings(seed, old.chains)
    if keys.chains not in (None, old.chains):
        log.warning("Continuing with the stored %d chains, not the job's %d.", old.chains, keys.chains)
    changed = ["sampler"] * (new.sampler != old.sampler) + ["steps"] * (
        (new.plan is None) != (old.plan is None)
    )
    if new.plan and old.plan:
        given = [key for key in ("burn_in", "tune_in", "delay", "thin") if getattr(keys, key) is not None]
        changed += [key for key in given if getattr(new.plan, key) != getattr(old.plan, key)]
    if new.perturbation != old.perturbation:
        changed.append("perturbation")
    proposals = [np.zeros(1) if settings.proposal is None else settings.proposal for settings in (new, old)]
    if not np.allclose(proposals[0], proposals[1], atol=0):
        changed.append("proposal_sd or proposal_scale")
    if changed:
        raise InputError(f"{path}: its chains began with another mcmc.{changed[0]}. {ADVICE}")
    plan = replace(old.plan, steps=max(old.plan.steps, new.plan.steps)) if old.plan and new.plan else None
    return replace(old, target_ess=new.target_ess, max_evaluations=new.max_evaluations, plan=plan)


def asks_for_more(job: Job, checkpoint: Checkpoint, new: Settings) -> bool:
    """Whether the chains have work to do under these settings."""
    old, state = checkpoint.settings, checkpoint.mcmc
    uncapped = cap_raised(checkpoint, job.max_evaluations, "mcmc")
    if checkpoint.cursors.get("mcmc", Cursor()).spent:
        return uncapped
    if old is None or state is None or not state.done:
        return True
    if old.plan and new.plan:
        raised = new.plan.steps > old.plan.steps
    else:
        raised = (
            new.target_ess > (state.diagnostics.least_ess if state.diagnostics else 0)
            and new.target_ess > old.target_ess
        )
    relaxed = uncapped or new.max_evaluations > old.max_evaluations or new.target_ess < old.target_ess
    return raised or (relaxed and bool(state.doubts))
