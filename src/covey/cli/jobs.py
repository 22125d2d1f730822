"""Loading a job from the command line."""

import tomllib
from argparse import Namespace
from datetime import date, time
from typing import Any

from covey.errors import InputError
from covey.job.job import Job, load_job


def _override(text: str) -> tuple[str, Any]:
    """VALUE is TOML, or else plain text, so that a word or a path needs no quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise InputError(f'--set: must be KEY=VALUE, as in mcmc.target_ess=4000, not "{text}".')
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
    return key, value if isinstance(parsed, date | time) else parsed


def job_of(arguments: Namespace) -> Job:
    return load_job(arguments.job, dict(map(_override, arguments.set)))
