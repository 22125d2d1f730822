"""The same job under other conditions: new values for its constants and fixed parameters."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.functions import digest_of
from covey.job.job import Job
from covey.job.simulator import Simulator
from covey.problem.arrays import Vector


def with_constants(job: Job, constants: Mapping[str, Any]) -> Job:
    """A constant that no model is handed is refused, since changing it would change nothing."""
    if not constants:
        return job
    known = {name: value for simulator in job.simulators for name, value in simulator.constants.items()}
    for name in (name for name in constants if name not in known):
        if name in job.keys.parameters and name not in job.fixed:
            raise InputError(
                f'constant "{name}": is an inferred parameter, so its values are the posterior\'s.'
            )
        hint = suggest(name, known) or (
            f" Its constants are {listing(known)}."
            if known
            else ' Give it in "constants", and use it in a template or the model.'
        )
        raise InputError(f'constant "{name}": the model is given none of that name.{hint}')
    changed = copy.copy(job)
    changed.simulators = [_changed(simulator, constants) for simulator in job.simulators]
    return changed


def _changed(simulator: Simulator, constants: Mapping[str, Any]) -> Simulator:
    old = simulator.constants
    new = {name: _like(old[name], name, constants[name]) for name in sorted(old.keys() & constants.keys())}
    new = {name: value for name, value in new.items() if not np.array_equal(value, old[name])}
    if not new:
        return simulator
    experiments = tuple(replace(each, constants={**each.constants, **new}) for each in simulator.experiments)
    code = digest_of(simulator.code, *new, *new.values())
    return replace(simulator, constants={**old, **new}, experiments=experiments, code=code)


def _like(old: float | Vector, name: str, given: Any) -> float | Vector:
    wanted = f"a list of {np.size(old)} numbers" if np.ndim(old) else "a number"
    try:
        value = np.array(given, float)
    except (TypeError, ValueError):
        value = np.array(np.nan)
    if value.shape != np.shape(old) or not np.isfinite(value).all():
        raise InputError(f'constant "{name}": must be {wanted}, not {given!r:.60}.')
    return value if value.ndim else float(value)
