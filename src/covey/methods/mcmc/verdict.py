"""When the adaptive samplers stop, and what they tell the user.

R-hat and the ESS see only where the chains have been. The weights also show where the proposal goes
too seldom, and the survey whether modes are likely to be missing.
"""

from dataclasses import replace

import numpy as np

from covey.errors import listing
from covey.methods.mcmc import audit, schedule, stopping, survey
from covey.methods.mcmc.adaptation import Adaptation
from covey.methods.mcmc.choice import LAPLACE, METROPOLIS, PLAIN, REHEARSED, SURROGATE, TRANSPORT
from covey.methods.mcmc.extent import endless, vanishing
from covey.methods.mcmc.scouting import wanted_scouts
from covey.methods.mcmc.state import Sampling, State

NAMES = {
    LAPLACE: "Laplace's approximation",
    PLAIN: "the same again",
    TRANSPORT: "transport",
    REHEARSED: "transport fitted to a surrogate",
    SURROGATE: "surrogate",
    METROPOLIS: "local Metropolis steps",
}
MORE_RUNS = 'The limit on model runs was reached. Raise "max_evaluations" and run again to go on.'
RESHAPE = (
    "Narrower priors, or parameters that the data tell apart, would make the posterior easier to sample."
)


def _shortfalls(sampling: Sampling, state: State) -> tuple[State, list[str]]:
    """What is not met. Once the draws look good, the proposal is audited, which may lower its rate."""
    assert state.diagnostics
    found = stopping.shortfalls(state.diagnostics, sampling.settings.target_ess, sampling.problem.parameters)
    if found or state.inner.way == METROPOLIS:
        return state, found
    inner = audit.audited(sampling, state)
    found, efficiency = sampling.ensemble.once(lambda _: audit.shortfalls(sampling, inner))
    if found:
        inner = replace(inner, rate=min(inner.rate, efficiency * sampling.settings.chains * inner.stride))
    return replace(state, inner=inner), found


def judged(sampling: Sampling, state: State) -> State:
    inner: Adaptation = state.inner
    count, settings = sampling.history.count, sampling.settings
    if inner.endless:
        return _finished(sampling, state, "")
    if count >= inner.look:
        diagnostics = sampling.history.diagnose()
        inner = replace(inner, rate=max(diagnostics.least_ess, 1.0) / count)
        state = replace(state, inner=inner, diagnostics=diagnostics)
        state = replace(state, notes=_notes(sampling, state))
        state, found = _shortfalls(sampling, state)
        inner = state.inner
        if not found:
            return state if survey.due(sampling, inner) else _finished(sampling, state, "")
        if _hopeless(sampling, state):
            return _finished(sampling, state, f"Not converged: {', and '.join(found)}. {RESHAPE}")
        inner = replace(inner, look=schedule.next_look(sampling, inner))
    return replace(state, inner=inner, progress=min(0.99, count * inner.rate / settings.target_ess))


def _hopeless(sampling: Sampling, state: State) -> bool:
    """Whether a long run has hardly mixed, so that the limit on runs would come far too soon."""
    inner: Adaptation = state.inner
    settings, size = sampling.settings, sampling.problem.parameters.size
    each = settings.chains * inner.stride
    long = sampling.history.count * each > max(100_000, 5000 * size)
    needed = settings.target_ess / inner.rate * each
    return long and inner.rate * sampling.history.count < 50 and needed > 2 * settings.max_evaluations


def spent(sampling: Sampling, state: State) -> State:
    """No more runs are allowed."""
    state = replace(state, diagnostics=sampling.history.diagnose())
    state, found = (
        _shortfalls(sampling, state) if sampling.history.count else (state, ["the warm-up did not end"])
    )
    doubt = f"Not converged: {', and '.join(found)}. {MORE_RUNS}" if found else ""
    return _finished(sampling, replace(state, notes=_notes(sampling, state)), doubt)


def _probed(sampling: Sampling, state: State) -> State:
    if state.inner.endless is not None:
        return state
    return replace(state, inner=replace(state.inner, endless=tuple(endless(sampling, state.inner))))


def surveyed(sampling: Sampling, state: State) -> State:
    """Before the first proposal is tried: done, if there is nothing that could be sampled."""
    if not (names := vanishing(sampling, state.inner)):
        return state
    doubt = (
        f"The model fits the data exactly, so the noise level {listing(names)} falls to rounding error. "
        "Fix it with a value, or give it a lower bound."
    )
    return replace(state, done=True, progress=1.0, doubts=(doubt,), diagnostics=sampling.history.diagnose())


def bounded(sampling: Sampling, state: State) -> State:
    """Before tuning yet again: done, if the tuning is chasing an improper posterior."""
    if state.inner.tries % 3 == 2 and (state := _probed(sampling, state)).inner.endless:
        return _finished(sampling, state, "")
    return state


def _finished(sampling: Sampling, state: State, doubt: str) -> State:
    state = _probed(sampling, state)
    inner: Adaptation = state.inner
    doubts, scouts = [doubt] if doubt else [], inner.survey.scouts
    if inner.endless:
        doubts = [
            f"The posterior seems improper: it does not fall away along {listing(inner.endless)}, which the "
            "data do not pin down. Replace the flat prior with a proper one, or give it bounds."
        ]
    elif scouts < 0.8 * wanted_scouts(sampling.settings.target_ess):
        doubts = doubts or [f"Only {scouts} scouts could look for other modes. {MORE_RUNS}"]
    elif survey.unseen_share(sampling, inner) > 4 * survey.UNSEEN:
        advice = "Narrow the priors, or fix the symmetry that makes the modes."
        doubts.append(
            f"There seem to be more modes than could be found and sampled: {scouts:,} scouts reached at "
            f"least {len(inner.survey.modes):,}. {advice if scouts >= survey.MOST_SCOUTS else MORE_RUNS}"
        )
    inner = replace(
        inner, look=0, delivered=not doubts
    )  # if the run is continued, it is judged again at once
    return replace(state, inner=inner, done=True, progress=1.0, doubts=tuple(doubts))


def _notes(sampling: Sampling, state: State) -> tuple[str, ...]:
    inner: Adaptation = state.inner
    rates = {way: form.latest for way, form in inner.forms.items()}
    rates[inner.way] = inner.rate / (sampling.settings.chains * inner.stride)
    compared = ", ".join(f"{NAMES[way]} {1000 * rate:,.0f}" for way, rate in rates.items())
    lead = "auto picked" if sampling.settings.sampler == "auto" else "Sampled with"
    notes = [f"{lead} {inner.sampler}. Effective samples per 1,000 runs of each proposal tried: {compared}."]
    masses = np.zeros(1) if inner.visits is None else inner.visits / inner.visits.sum()
    held = [index for index in np.argsort(-masses, kind="stable").tolist() if masses[index] >= 0.001]
    if len(held) < 2:
        return (*notes, f"{inner.survey.scouts:,} scouts from the prior found no other mode that holds mass.")
    notes.append(f"{inner.survey.scouts:,} scouts from the prior found {len(held)} modes that hold mass.")
    describe, regions = sampling.problem.parameters.describe, inner.proposal.mixture.regions
    places = [f"{masses[i]:.1%} of the draws lie near {describe(regions[i].centre, 6)}." for i in held[:8]]
    return (*notes, *places)
