"""When the adaptive samplers stop, and what they tell the user.

R-hat and the ESS see only where the chains have been. The weights also show where the proposal goes
too seldom, and the survey whether modes are likely to be missing.
"""

from dataclasses import replace

import numpy as np

from covey.mcmc import stopping, survey
from covey.mcmc.adaptation import Adaptation
from covey.mcmc.choice import LAPLACE, REHEARSED, SURROGATE, TRANSPORT
from covey.mcmc.modes import MOST_MODES, unseen_share, weighty
from covey.mcmc.scouting import wanted_scouts
from covey.mcmc.state import Sampling, State
from covey.mcmc.trials import Tally

PARETO_LIMIT = 0.7
HARMLESS_SHARE = 0.003  # of all the weight: if no one point has more, the tail's shape does not matter
NAMES = {
    LAPLACE: "Laplace's approximation",
    TRANSPORT: "transport",
    REHEARSED: "transport fitted to a surrogate",
    SURROGATE: "surrogate",
}
MORE_RUNS = 'The limit on model runs was reached. Raise "max_evaluations" and run again to go on.'


def _rate(sampling: Sampling, inner: Adaptation) -> float:
    """The least ESS to expect for each draw of a chain."""
    assert inner.trial
    expected = sampling.settings.chains * min(1.0, inner.trial.tally.efficiency * inner.stride)
    return max(inner.rate or 0.9 * expected, 1e-6)


def draws_wanted(sampling: Sampling, inner: Adaptation) -> int:
    """For each chain, before the draws are next judged."""
    count = sampling.history.count
    return max(inner.look - count, count // 25, 1)


def _next_look(sampling: Sampling, inner: Adaptation) -> int:
    """A slow model stops a little short, to look again; for a cheap one, looking costs more than going on."""
    count, enough = sampling.history.count, sampling.settings.target_ess / _rate(sampling, inner)
    if sampling.problem.vectorized:
        return int(np.clip(1.04 * enough, 1.15 * count, 8 * count if enough > 24 * count else np.inf)) + 1
    return int(np.clip(enough if enough < 1.5 * count else 0.85 * enough, 1.05 * count, 8 * count)) + 1


def weight_shortfalls(tally: Tally, target_ess: int) -> list[str]:
    if tally.largest_share > HARMLESS_SHARE and (shape := tally.pareto_k) > PARETO_LIMIT:
        return [f"the proposal seldom reaches part of the posterior (Pareto k is {shape:.2f})"]
    if tally.effective < 0.5 * target_ess:
        return [f"the draws rest on about {tally.effective:,.0f} distinct points"]
    return []


def _shortfalls(sampling: Sampling, state: State) -> list[str]:
    assert state.diagnostics
    inner: Adaptation = state.inner
    target = sampling.settings.target_ess
    found = stopping.shortfalls(state.diagnostics, target, sampling.problem.parameters)
    return found + (weight_shortfalls(inner.trial.tally, target) if inner.trial else [])


def judged(sampling: Sampling, state: State) -> State:
    inner: Adaptation = state.inner
    count, target = sampling.history.count, sampling.settings.target_ess
    if count >= inner.look:
        diagnostics = sampling.history.diagnose()
        state = replace(state, diagnostics=diagnostics, notes=_notes(sampling, inner))
        if not _shortfalls(sampling, state):
            return _finished(sampling, state, [])
        inner = replace(inner, rate=max(diagnostics.least_ess, 1.0) / count)
        inner = replace(inner, look=_next_look(sampling, inner))
    return replace(state, inner=inner, progress=min(0.99, count * _rate(sampling, inner) / target))


def spent(sampling: Sampling, state: State) -> State:
    """No more runs are allowed."""
    state = replace(state, diagnostics=sampling.history.diagnose(), notes=_notes(sampling, state.inner))
    found = _shortfalls(sampling, state) if sampling.history.count else ["the warm-up did not end"]
    return _finished(
        sampling, state, [f"Not converged: {', and '.join(found)}. {MORE_RUNS}"] if found else []
    )


def _finished(sampling: Sampling, state: State, doubts: list[str]) -> State:
    inner: Adaptation = state.inner
    modes, scouts = list(inner.survey.modes), inner.survey.scouts
    if scouts < 0.8 * wanted_scouts(sampling.settings.target_ess):
        doubts = doubts or [f"Only {scouts} scouts could look for other modes. {MORE_RUNS}"]
    elif unseen_share(modes) > 5 * survey.UNSEEN or len(weighty(modes, 3.0)) > MOST_MODES:
        doubts.append(
            f"There are more modes than could be found and sampled: {scouts:,} scouts reached "
            f"{len(modes):,}, and new ones were still turning up. Narrow the priors, "
            "or fix the symmetry that makes the modes."
        )
    return replace(state, done=True, progress=1.0, doubts=tuple(doubts))


def _notes(sampling: Sampling, inner: Adaptation) -> tuple[str, ...]:
    rates = ", ".join(f"{NAMES[way]} {1000 * form.latest:,.0f}" for way, form in inner.forms.items())
    lead = "auto picked" if sampling.settings.sampler == "auto" else "Sampled with"
    notes = [f"{lead} {inner.proposal.sampler}. Effective samples per 1,000 runs, by proposal: {rates}."]
    masses = np.zeros(1) if inner.visits is None else inner.visits / inner.visits.sum()
    held = [index for index in np.argsort(-masses, kind="stable").tolist() if masses[index] >= 0.001]
    if len(held) < 2:
        return (*notes, f"{inner.survey.scouts:,} scouts from the prior found no other mode that holds mass.")
    notes.append(f"{inner.survey.scouts:,} scouts from the prior found {len(held)} modes that hold mass.")
    describe, regions = sampling.problem.parameters.describe, inner.proposal.mixture.regions
    return (
        *notes,
        *(f"{masses[i]:.1%} of the draws lie near {describe(regions[i].centre, 6)}." for i in held[:8]),
    )
