"""Loading a job from the command line."""

import tomllib
from argparse import Namespace
from dataclasses import replace
from datetime import date, time
from pathlib import Path
from typing import Any

from covey.errors import InputError
from covey.job.job import Job, load_job
from covey.job.program import Program
from covey.parallel.exits import exit_watch


def _override(
    text: str, form: str = "--set: must be KEY=VALUE, as in mcmc.target_ess=4000"
) -> tuple[str, Any]:
    """VALUE is TOML, or else plain text, so that a word or a path needs no quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise InputError(f'{form}, not "{text}".')
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
    return key, value if isinstance(parsed, date | time) else parsed


def job_of(arguments: Namespace) -> Job:
    exit_watch()  # importing a model may end the process too
    job = load_job(arguments.job, dict(map(_override, arguments.set)))
    if folder := getattr(arguments, "keep", None):
        if not any(isinstance(simulator.model, Program) for simulator in job.simulators):
            raise InputError(
                f"--keep: {job.name} has only Python models, which run in no folder of their own."
            )
        keep_runs(job, folder)
    return job


def keep_runs(job: Job, folder: Path, unless_kept: bool = False) -> None:
    job.simulators = [
        replace(each, model=each.model.keeping(folder, "--keep"))
        if isinstance(each.model, Program) and not (unless_kept and each.model.keep)
        else each
        for each in job.simulators
    ]


def constants_of(arguments: Namespace) -> dict[str, Any]:
    return dict(
        _override(text, "--constant: must be NAME=VALUE, as in Q=1200") for text in arguments.constant
    )
