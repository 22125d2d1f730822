"""The warm-up's first phase: waves of scouts, and a first proposal that covers every mode they find."""

from dataclasses import replace

import numpy as np

from covey.laplace.climb import Summit
from covey.mcmc.adaptation import Adaptation, Survey, packed
from covey.mcmc.choice import LAPLACE
from covey.mcmc.mixture import Mixture, Region
from covey.mcmc.modes import MOST_MODES, Mode, merged, unseen_share, weighty
from covey.mcmc.proposal import Proposal
from covey.mcmc.scouting import MOST_BEACONS, climb_from, scout, wanted_scouts
from covey.mcmc.sketch import Sketcher
from covey.mcmc.state import Chain, Sampling, State
from covey.mcmc.weights import normalised
from covey.problem.arrays import Array

FIRST_DEFENCE = 0.25
UNSEEN = 0.02  # the share of the mass that may be expected in modes not yet found
MOST_SCOUTS = 1500
SCOUT_RUNS = 10  # the fewest for a scout that are of any use


def runs_left(sampling: Sampling) -> int:
    return max(0, sampling.settings.max_evaluations - sampling.ensemble.evaluations)


def scouts_due(sampling: Sampling, survey: Survey) -> int:
    """How many more are called for: by the target, or by modes that only one scout has reached."""
    due = wanted_scouts(sampling.settings.target_ess) - survey.scouts
    if due <= 0 and unseen_share(list(survey.modes)) > UNSEEN:
        due = min(survey.scouts, MOST_SCOUTS - survey.scouts)
    return max(due, 0)


def scouts_affordable(sampling: Sampling) -> int:
    return runs_left(sampling) // 2 // (SCOUT_RUNS + 6 * int(sampling.problem.modelled.sum()))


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
    survey = _wave(sampling, Survey(tuple(modes), (), 0, 0), summits)
    best = max(chains, key=lambda chain: chain.lp)
    survey, proposal = _cover(sampling, survey, {})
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
    return with_survey(sampling, state, survey)


def with_survey(sampling: Sampling, state: State, survey: Survey) -> State:
    inner: Adaptation = state.inner
    survey, proposal = _cover(
        sampling, survey, dict(zip(survey.covered, inner.proposal.mixture.regions, strict=True))
    )
    if set(survey.covered) <= set(inner.survey.covered):
        return replace(state, inner=replace(inner, survey=replace(survey, covered=inner.survey.covered)))
    if sampling.history.count:
        sampling.history.discard()
    inner = Adaptation(survey, inner.sketcher, LAPLACE, proposal, {})
    return replace(state, phase="scouting", inner=inner, diagnostics=None, progress=0.0)


def _wave(sampling: Sampling, survey: Survey, summits: list[Summit]) -> Survey:
    count = min(scouts_due(sampling, survey), scouts_affordable(sampling))
    modes = list(survey.modes)
    if count:
        modes = scout(sampling, modes, summits, count, survey.waves, runs_left(sampling) // 2)
    return packed(Survey(tuple(modes), survey.covered, survey.scouts + count, survey.waves + 1))


def _cover(sampling: Sampling, survey: Survey, fitted: dict[int, Region]) -> tuple[Survey, Proposal]:
    """A region for each mode that counts, with shares nearer equal than their masses, which are rough."""
    parameters = sampling.problem.parameters
    covered = tuple(survey.modes.index(mode) for mode in weighty(list(survey.modes))[:MOST_MODES])
    regions = [fitted.get(index) or survey.modes[index].region(parameters) for index in covered]
    shares = normalised(0.3 * np.array([survey.modes[index].log_mass for index in covered])) + 0.1 / len(
        covered
    )
    return replace(survey, covered=covered), Proposal(Mixture.of(parameters, regions, shares), FIRST_DEFENCE)


def _paths(state: State, summits: list[Summit]) -> Array:
    """(chain, step, parameter), from each start; a chain that arrives early waits."""
    paths = [
        np.vstack([chain.point, summit.path]) for chain, summit in zip(state.chains, summits, strict=True)
    ]
    steps = np.arange(max(map(len, paths)))
    return np.array([path[np.minimum(steps, len(path) - 1)] for path in paths])
