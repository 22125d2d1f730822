"""What to do after each block of draws, and what to tell the user at the end.

R-hat and the ESS see only where the chains have been. A heavy weight shows where the proposal goes too
seldom, so no run ends until the emulator has learnt from it, and has been found to lack no mass there.
"""

from dataclasses import replace
from enum import Enum, auto
from math import ceil

import numpy as np

from covey.methods.emulator.witness import FIND
from covey.methods.mcmc import collection, stopping, tuning
from covey.methods.mcmc.state import Sampling, State
from covey.methods.mcmc.warmup import COLLECTION, Adaptation
from covey.methods.population.sampling import MANY
from covey.methods.population.tempering import UNMIXED


class Action(Enum):
    WARM_UP = auto()
    COLLECT = auto()
    RELEARN = auto()  # and keep the draws, unless the proposal turns out to have lacked mass
    RESTART = auto()  # relearn, and give up the draws
    SEARCH = auto()  # the target has been raised, and with it the care that is due
    GIVE_UP = auto()  # the emulator, for `transport`
    FINISH = auto()


MORE_RUNS = 'The limit on model runs was reached. Raise "max_evaluations" and run again to go on.'
RESHAPE = (
    "Narrower priors, or parameters that the data tell apart, would make the posterior easier to sample."
)


def runs_left(sampling: Sampling) -> int:
    return min(sampling.settings.max_evaluations - sampling.ensemble.evaluations, sampling.ensemble.remaining)


def _ess(sampling: Sampling, state: State) -> float:
    return (
        state.diagnostics.least_ess
        if state.diagnostics and sampling.history.count and not state.inner.fresh
        else 0.0
    )


def _shortfalls(sampling: Sampling, state: State) -> list[str]:
    if state.inner.fresh or not sampling.history.count or not state.diagnostics:
        return ["the warm-up did not end"]
    return stopping.shortfalls(state.diagnostics, sampling.settings.target_ess, sampling.problem.parameters)


def _draws_needed(sampling: Sampling, state: State) -> float:
    """More of them, at the rate so far."""
    ess, target, kept = (
        _ess(sampling, state),
        sampling.settings.target_ess,
        sampling.history.count * sampling.settings.chains,
    )
    return max(1.04 * target / ess - 1, 0.1) * kept if ess else target


def _suspect(inner: Adaptation) -> bool:
    """Whether a weight has been heavy that the emulator has not learnt from."""
    proposal = inner.proposal
    if not proposal or not proposal.lessons or not len(proposal.lessons.points):
        return False
    return (
        proposal.weights.largest > proposal.weights.log_mean + np.log(tuning.HEAVY)
        or proposal.weights.efficiency < 0.1
    )


def _unfinished(inner: Adaptation) -> list[str]:
    """What the warm-up could not do, and more draws will not."""
    if inner.phase == COLLECTION and inner.proposal and inner.proposal.population.correlation > UNMIXED:
        return [f"The particles did not mix, so modes may be missing or have the wrong weights. {RESHAPE}"]
    if inner.sampler == "surrogate" and inner.overlooked > FIND:
        return [f"Runs found modes that the emulator could not learn, so the draws lack them. {RESHAPE}"]
    return []


def transport_is_open(sampling: Sampling) -> bool:
    """Whether the job's sampler may be `transport`, because its runs are cheap and allowed."""
    problem, settings = sampling.problem, sampling.settings
    wanted = settings.sampler == "transport" or (
        settings.sampler == "auto" and problem.modelled.sum() <= MANY
    )
    cheap = problem.vectorized and problem.scatter is None
    return bool(wanted and cheap and settings.max_evaluations >= tuning.TRANSPORT_RUNS)


def decide(sampling: Sampling, state: State) -> Action:
    """Where runs are cheap, an emulator that has cost many or ends in doubt gives way to `transport`."""
    action = _after_block(sampling, state) if state.inner.phase == COLLECTION else Action.WARM_UP
    if state.inner.sampler == "surrogate" and transport_is_open(sampling):
        dear = sampling.ensemble.evaluations > tuning.EMULATED_RUNS
        if _unfinished(state.inner) if action == Action.FINISH else dear:
            return Action.GIVE_UP
    return action


def _after_block(sampling: Sampling, state: State) -> Action:
    inner: Adaptation = state.inner
    assert inner.proposal
    settings, weights, lessons = sampling.settings, inner.proposal.weights, inner.proposal.lessons
    needed, made = _draws_needed(sampling, state), sampling.ensemble.evaluations
    if not _shortfalls(sampling, state):
        if inner.searched_for < tuning.arrivals(settings.target_ess):
            return Action.SEARCH
        return Action.RELEARN if _suspect(inner) else Action.FINISH
    if (
        weights.count
        and settings.sampler != "surrogate"
        and tuning.gives_up(needed, made, runs_left(sampling))
    ):
        return Action.GIVE_UP
    if not lessons or not len(lessons.points):
        return Action.COLLECT
    poor = (
        weights.efficiency < tuning.POOR
        and needed > weights.count / 2
        and weights.count >= inner.proposal.made / 8
    )
    # Draws that a heavy point has held for long are cheaper to replace than to outnumber, unless replacing
    # the last lot changed nothing. Those worth half as much as the next will be still add to their ESS.
    hoped, kept = np.clip(3 * weights.efficiency, 0.25, 0.8), sampling.history.count * settings.chains
    held = needed > settings.target_ess / hoped and _ess(sampling, state) <= kept * hoped / 3
    futile = weights.efficiency > 0.1 and 0.7 * inner.given_up < weights.efficiency < 1.1 * inner.given_up
    if (poor or _suspect(inner)) and held and not futile:
        return Action.RESTART
    return Action.RELEARN if poor else Action.COLLECT


def block(sampling: Sampling, state: State) -> int:
    """How many draws each chain should make next; none if the limit on runs does not allow any."""
    inner: Adaptation = state.inner
    assert inner.proposal
    settings, kept = sampling.settings, sampling.history.count * sampling.settings.chains
    draws, population = _draws_needed(sampling, state), inner.proposal.population
    if inner.sampler == "transport":
        cost = 1 + 3 * population.sweeps / collection.stride(population)  # runs for each draw
        # A short block shows the rate. After it, a few draws too many cost less than another look.
        draws = 1.06 * draws if kept else max(draws / 6, min(1.5 * draws, 12 * len(population.particles)))
        most = max(len(population.particles), min(300 * tuning.LONGEST_BLOCK / cost, 12 * kept or draws))
        allowed = (runs_left(sampling) - 2000 - 4 * population.sweeps * settings.chains) / (1.4 * cost)
    else:
        # A proposal is given a long block only once it has shown itself to be good.
        sure = (
            inner.exploration.assessment.unexplored < tuning.UNEXPLORED
            or inner.proposal.weights.efficiency > tuning.EFFICIENT
        )
        most = min(
            tuning.LONGEST_BLOCK,
            np.inf if sure else max(400, inner.proposal.weights.count, inner.proposal.made / 6),
        )
        allowed = runs_left(sampling)
    return int(max(0, min(max(ceil(min(draws, most) / settings.chains), 8), allowed // settings.chains)))


def estimated(sampling: Sampling, state: State) -> State:
    """With the progress and the evidence, which is the proposal's own times the mean weight."""
    inner: Adaptation = state.inner
    assert inner.proposal
    evidence, error, weights = (
        inner.proposal.log_evidence,
        inner.proposal.log_evidence_error,
        inner.proposal.weights,
    )
    if weights.count:
        evidence += weights.log_mean
        error = float(np.hypot(error, np.sqrt(max(1 / max(weights.efficiency, 1e-9) - 1, 0) / weights.count)))
    if not sampling.problem.parameters.proper.all():
        evidence = error = np.nan
    progress = min(0.99, _ess(sampling, state) / sampling.settings.target_ess)
    return replace(
        state,
        log_evidence=evidence,
        log_evidence_error=error,
        progress=progress,
    )


def _notes(sampling: Sampling, inner: Adaptation) -> tuple[str, ...]:
    search, exploration = inner.exploration.search, inner.exploration
    lead = "auto picked" if sampling.settings.sampler == "auto" else "Sampled with"
    notes = [f"{lead} {inner.sampler}."]
    if sampling.settings.sampler == "transport" != inner.sampler:
        notes.append(f"Transport needs a vectorized model, and {tuning.TRANSPORT_RUNS:,} runs to be allowed.")
    if inner.sampler == "surrogate" and inner.proposal and inner.proposal.weights.count:
        runs, worth = len(exploration.training), 1000 * inner.proposal.weights.efficiency
        notes.append(f"Its emulator has {runs:,} runs, and 1,000 proposals are worth {worth:,.0f} draws.")
    if search.starts:
        notes.append(f"{search.starts:,} climbs on the model itself looked for other modes.")
    return tuple(notes)


def finished(sampling: Sampling, state: State, doubt: str = "", spent: bool = False) -> State:
    inner: Adaptation = state.inner
    found = _shortfalls(sampling, state) if spent else []
    if spent and not found and _suspect(inner):
        found = ["a heavy weight shows that the proposal may lack some of the mass"]
    if found and inner.search_until > inner.exploration.search.runs and inner.phase != COLLECTION:
        found.append("the search was still finding modes")
    doubts = [doubt] if doubt else [f"Not converged: {', and '.join(found)}. {MORE_RUNS}"] if found else []
    doubts = doubts or _unfinished(inner)
    diagnostics = state.diagnostics or sampling.history.diagnose()
    return replace(
        state,
        done=True,
        progress=1.0,
        doubts=tuple(doubts),
        diagnostics=diagnostics,
        notes=_notes(sampling, inner),
    )
