"""The warm-up's first phase: waves of scouts, and a first proposal that covers every mode they find."""

from dataclasses import replace

import numpy as np

from covey.laplace.climb import Summit
from covey.mcmc.adaptation import Adaptation, Survey, packed
from covey.mcmc.choice import LAPLACE
from covey.mcmc.mixture import Mixture
from covey.mcmc.modes import MOST_MODES, Mode, merged, unseen_share, weighty
from covey.mcmc.proposal import Proposal
from covey.mcmc.schedule import runs_left
from covey.mcmc.scouting import MOST_BEACONS, climb_from, scout, wanted_scouts
from covey.mcmc.sketch import Sketcher
from covey.mcmc.state import Chain, Sampling, State
from covey.mcmc.weights import normalised
from covey.problem.arrays import Array

FIRST_DEFENCE = 0.25
UNSEEN = 0.02  # the share of the mass that may be expected in modes not yet found
MOST_SCOUTS = 1500
MOST_LADDERS = 4
MODE_VALUES = 400_000  # numbers in the modes that are remembered
SCOUT_RUNS = 10  # the fewest for a scout that are of any use


def scouts_due(sampling: Sampling, survey: Survey) -> int:
    """How many more are called for: by the target, or by modes that only one scout has reached."""
    due = wanted_scouts(sampling.settings.target_ess) - survey.scouts
    if due <= 0 and unseen_share(list(survey.modes)) > UNSEEN:
        due = min(survey.scouts, MOST_SCOUTS - survey.scouts)
    return max(due, 0)


def scouts_affordable(sampling: Sampling) -> int:
    return runs_left(sampling) // 2 // (SCOUT_RUNS + 6 * int(sampling.problem.modelled.sum()))


def due(sampling: Sampling, survey: Survey) -> bool:
    return scouts_due(sampling, survey) > 0 and scouts_affordable(sampling) >= 8


def first_survey(sampling: Sampling, state: State) -> State:
    """Every chain climbs from its own start."""
    problem = sampling.problem
    summits = climb_from(sampling, [chain.point for chain in state.chains], runs_left(sampling) // 3)
    sampling.history.trace("climb", _paths(state, summits))
    chains = tuple(
        Chain(summit.point, summit.lp, summit.outputs) if summit.lp >= chain.lp else chain
        for summit, chain in zip(summits, state.chains, strict=True)
    )
    summits = [summit for summit in summits if summit.lp > -np.inf]
    modes = merged([], [Mode.at(problem, summit) for summit in summits]) or [Mode.vague(problem, chains[0])]
    survey = _wave(sampling, Survey(tuple(modes), 0, 0), summits)
    best = max(chains, key=lambda chain: chain.lp)
    survey, proposal = _cover(sampling, survey, None)
    inner = Adaptation(survey, Sketcher.about(problem, best.point, best.outputs), LAPLACE, proposal, {})
    return replace(state, chains=chains, phase="scouting", inner=inner)


def further_survey(sampling: Sampling, state: State) -> State:
    """Another wave. If it finds a mode that counts, tuning begins again."""
    inner: Adaptation = state.inner
    tops = [mode.point for mode in weighty(list(inner.survey.modes))[:MOST_BEACONS]]
    summits = [
        summit for summit in climb_from(sampling, tops, runs_left(sampling) // 6) if summit.lp > -np.inf
    ]
    found = [replace(Mode.at(sampling.problem, summit), hits=0) for summit in summits]
    survey = _wave(sampling, replace(inner.survey, modes=tuple(merged(inner.survey.modes, found))), summits)
    if all(mode.covered for mode in weighty(list(survey.modes))[:MOST_MODES]):
        return replace(state, inner=replace(inner, survey=survey))
    if sampling.history.count:
        sampling.history.discard()
    survey, proposal = _cover(sampling, survey, inner.proposal.mixture)
    inner = Adaptation(survey, inner.sketcher, LAPLACE, proposal, {})
    return replace(state, phase="scouting", inner=inner, diagnostics=None, progress=0.0)


def _wave(sampling: Sampling, survey: Survey, summits: list[Summit]) -> Survey:
    count = min(scouts_due(sampling, survey), scouts_affordable(sampling))
    modes = list(survey.modes)
    if count:
        modes = scout(sampling, modes, summits, count, survey.waves, runs_left(sampling) // 2)
    remembered = weighty(modes, np.inf)[: 4 + MODE_VALUES // (sampling.problem.parameters.size**2 + 1000)]
    modes = [mode for mode in modes if mode.covered or mode in remembered]
    return packed(Survey(tuple(modes), survey.scouts + count, survey.waves + 1))


def _cover(sampling: Sampling, survey: Survey, fitted: Mixture | None) -> tuple[Survey, Proposal]:
    """A region for each mode that counts. Laplace's masses are rough, so the shares are nearer equal."""
    parameters, counting = sampling.problem.parameters, weighty(list(survey.modes))[:MOST_MODES]
    if fitted and not any(mode.covered for mode in counting):
        fitted, survey = (
            None,
            replace(survey, modes=tuple(replace(mode, covered=False) for mode in survey.modes)),
        )
        counting = weighty(list(survey.modes))[:MOST_MODES]
    new = [mode for mode in counting if not mode.covered]
    regions = [mode.region(parameters) for mode in new]
    shares = normalised(0.3 * np.array([mode.log_mass for mode in new])) + 0.1 / len(new)
    if fitted:
        regions, shares = [*fitted.regions, *regions], np.append(fitted.shares, shares)
    ladders = tuple(ladder for mode in counting for ladder in mode.ladders)[:MOST_LADDERS]
    modes = tuple(replace(mode, covered=mode.covered or mode in new) for mode in survey.modes)
    return replace(survey, modes=modes), Proposal(
        Mixture.of(parameters, regions, shares, ladders), FIRST_DEFENCE
    )


def _paths(state: State, summits: list[Summit]) -> Array:
    """(chain, step, parameter), from each start; a chain that arrives early waits."""
    paths = [
        np.vstack([chain.point, summit.path]) for chain, summit in zip(state.chains, summits, strict=True)
    ]
    steps = np.arange(max(map(len, paths)))
    return np.array([path[np.minimum(steps, len(path) - 1)] for path in paths])
