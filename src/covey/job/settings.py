"""The [mcmc] table and `max_time`."""

import re

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.schema import McmcKeys
from covey.methods.mcmc.state import Plan, Settings
from covey.problem.arrays import Matrix
from covey.problem.parameters import Parameters
from covey.problem.posterior import Problem

MOST_DEFAULT_CHAINS = 16  # R-hat < 1.01 costs draws in proportion to the chains
MOST_KEPT_VALUES = 2_000_000_000
PLAN_KEYS = ("burn_in", "tune_in", "delay", "thin")


def seconds(given: float | str | None, place: str) -> float | None:
    """A number of seconds, or a time as SLURM writes it: [days-]hours:minutes:seconds or minutes:seconds."""
    if not isinstance(given, str):
        return given
    match = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):([0-5]?\d)", given.strip())
    total = (
        sum(int(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
        if match
        else 0
    )
    if not total:
        raise InputError(f'{place}: must be a number of seconds, or a time such as "3:50:00", not "{given}".')
    return total


def _plan(keys: McmcKeys, place: str) -> Plan | None:
    if keys.steps is None:
        for key in PLAN_KEYS:
            if getattr(keys, key) is not None:
                raise InputError(f'{place}.{key}: belongs to a fixed plan, which needs "steps" too.')
        return None
    burn_in = keys.steps // 4 if keys.burn_in is None else keys.burn_in
    tune_in = keys.steps * 49 // 200 if keys.tune_in is None else keys.tune_in
    delay = (keys.steps // 200 if tune_in else 0) if keys.delay is None else keys.delay
    plan = Plan(keys.steps, burn_in, tune_in, delay, keys.thin or 1)
    if plan.kept < 4:
        raise InputError(
            f"{place}.steps: {plan.steps:,} steps leave fewer than 4 draws after {burn_in:,} of burn-in, "
            f"{tune_in:,} of tune-in, {delay:,} of delay and thinning by {plan.thin}."
        )
    return plan


def _proposal(keys: McmcKeys, parameters: Parameters, place: str) -> Matrix | None:
    if keys.proposal_scale is not None:
        if keys.proposal_sd is not None:
            raise InputError(f'{place}: give "proposal_sd" or "proposal_scale", not both.')
        if not parameters.proper.all():
            flat = parameters.labels[parameters.proper.argmin()]
            raise InputError(f'{place}.proposal_scale: "{flat}" has a flat prior. Use "proposal_sd".')
        sd = np.array([p.arguments[1] if p.family == "normal" else p.scale for p in parameters.priors])
        correlation = np.eye(parameters.size) if parameters.correlation is None else parameters.correlation
        return np.asarray(keys.proposal_scale * correlation * np.outer(sd, sd))
    if keys.proposal_sd is None:
        return None
    sd, spans = np.empty(parameters.size), parameters.spans
    for name, given in keys.proposal_sd.items():
        if name not in spans:
            raise InputError(
                f'{place}.proposal_sd: there is no free parameter "{name}".{suggest(name, spans)}'
            )
        if isinstance(given, list) and len(given) != len(sd[spans[name]]):
            raise InputError(f"{place}.proposal_sd.{name}: needs {len(sd[spans[name]])} values.")
        sd[spans[name]] = given
    if missing := [name for name in spans if name not in keys.proposal_sd]:
        raise InputError(f"{place}.proposal_sd: has no value for {listing(missing)}.")
    return np.diag(sd**2)


def default_chains(keys: McmcKeys, ranks: int) -> int:
    if keys.chains is not None:
        return keys.chains
    chains = ranks * -(-4 // ranks)
    return chains if keys.sampler == "metropolis" else min(chains, MOST_DEFAULT_CHAINS)


def read_settings(keys: McmcKeys, problem: Problem, seed: int, chains: int, place: str) -> Settings:
    for key in ("steps", *PLAN_KEYS, "proposal_sd", "proposal_scale"):
        if getattr(keys, key) is not None and keys.sampler != "metropolis":
            raise InputError(f'{place}.{key}: applies only with sampler = "metropolis".')
    plan, target = _plan(keys, place), int(keys.target_ess)
    if (chains * plan.kept if plan else target) * problem.parameters.size > MOST_KEPT_VALUES:
        advice = 'Lower "steps", or set "thin".' if plan else 'Lower "target_ess".'
        raise InputError(f"{place}: the draws would hold over {MOST_KEPT_VALUES:,} numbers. {advice}")
    needed = 2 * chains * plan.steps if plan else 100 * target
    most = keys.max_evaluations or max(needed, 10_000_000 if problem.vectorized else 1_000_000)
    proposal = _proposal(keys, problem.parameters, place)
    return Settings(seed, keys.sampler, chains, keys.perturbation, target, int(most), plan, proposal)
