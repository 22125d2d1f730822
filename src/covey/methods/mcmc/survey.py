"""The warm-up's first phase: waves of scouts, and a first proposal that covers every mode they find."""

from dataclasses import replace

import numpy as np

from covey.methods.laplace.climb import Summit
from covey.methods.mcmc.adaptation import Adaptation, Survey, packed
from covey.methods.mcmc.choice import LAPLACE
from covey.methods.mcmc.mixture import Mixture
from covey.methods.mcmc.modes import MOST_MODES, Mode, merged, weighty
from covey.methods.mcmc.proposal import Proposal
from covey.methods.mcmc.schedule import runs_left
from covey.methods.mcmc.scouting import MOST_BEACONS, climb_from, scout, wanted_scouts
from covey.methods.mcmc.sketch import Sketcher
from covey.methods.mcmc.state import Chain, Sampling, State
from covey.methods.mcmc.weights import normalised
from covey.problem.arrays import Array, Mask

FIRST_DEFENCE = 0.25
UNSEEN, RARE = 0.01, 4  # scouting goes on while this share of the mass is in modes found so few times
REACHED = 3.0  # in log weight, above the usual: the most at a summit that the proposal reaches
HEAVY = 30.0  # times the mean weight
MOST_SCOUTS = 1500
MOST_LADDERS = 4
MODE_VALUES = 400_000  # numbers in the modes that are remembered
SCOUT_RUNS = 10  # the fewest for a scout that are of any use


def _unreached(sampling: Sampling, inner: Adaptation) -> Mask:
    """Which modes the proposal has no region for, and does not reach as it would a point on a ridge."""
    modes, parameters = inner.survey.modes, sampling.problem.parameters
    unreached = np.array([not mode.covered for mode in modes])
    if inner.trial and len(inner.trial.sample.lp) and unreached.any():
        sample = inner.trial.sample
        usual = sample.lp - inner.proposal.place(parameters, sample.points).heights
        heights = inner.proposal.place(parameters, np.array([mode.point for mode in modes])).heights
        weights = np.array([mode.lp for mode in modes]) - heights
        unreached &= ~(weights < normalised(sample.log_weights + np.log(sample.copies)) @ usual + REACHED)
    return unreached


def unseen_share(sampling: Sampling, inner: Adaptation, most_hits: int = 1) -> float:
    """Of the mass, in modes that are not being sampled.

    That is the known modes left out, and the share in basins found only once (Good and Turing's estimate).
    """
    modes = inner.survey.modes
    if inner.visits is None or len(modes) == 1:
        return 0.0
    unreached, masses = _unreached(sampling, inner), normalised(np.array([mode.log_mass for mode in modes]))
    cells = inner.proposal.place(sampling.problem.parameters, np.array([mode.point for mode in modes])).cells
    hits = np.bincount(cells, np.array([mode.hits for mode in modes]) * ~unreached, len(inner.visits))
    return float(
        inner.visits[(hits > 0) & (hits <= most_hits)].sum() / inner.visits.sum() + masses[unreached].sum()
    )


def _affordable(sampling: Sampling) -> int:
    return runs_left(sampling) // 2 // (SCOUT_RUNS + 6 * int(sampling.problem.modelled.sum()))


def due(sampling: Sampling, inner: Adaptation) -> int:
    """How many more scouts to send: for the target, or because modes seem to be missing."""
    sent = inner.survey.scouts
    count = wanted_scouts(sampling.settings.target_ess) - sent
    if count <= 0 and unseen_share(sampling, inner, RARE) > UNSEEN:
        count = min(sent, MOST_SCOUTS - sent)
    return max(0, min(count, _affordable(sampling))) if _affordable(sampling) >= 8 else 0


def first_survey(sampling: Sampling, state: State) -> State:
    """Every chain climbs from its own start."""
    problem = sampling.problem
    summits = climb_from(sampling, [chain.point for chain in state.chains], runs_left(sampling) // 3)
    sampling.history.trace("climb", _paths(state, summits) if summits else state.starts[:, None])
    chains = list(state.chains)
    for index, summit in enumerate(summits):
        if summit.lp >= chains[index].lp:
            chains[index] = Chain(summit.point, summit.lp, summit.outputs)
    summits = [summit for summit in summits if summit.lp > -np.inf]
    modes = merged([], [Mode.at(problem, summit) for summit in summits]) or [Mode.vague(problem, chains[0])]
    count = min(wanted_scouts(sampling.settings.target_ess), _affordable(sampling))
    survey = _wave(sampling, Survey(tuple(modes), 0, 0), summits, count)
    best = max(chains, key=lambda chain: chain.lp)
    survey, proposal = _cover(sampling, survey, weighty(list(survey.modes))[:MOST_MODES], None)
    inner = Adaptation(survey, Sketcher.about(problem, best.point, best.outputs), LAPLACE, proposal, {})
    return replace(state, chains=tuple(chains), phase="scouting", inner=inner)


def further_survey(sampling: Sampling, state: State) -> State:
    """Another wave. If it finds a mode that counts, tuning begins again."""
    inner: Adaptation = state.inner
    count, known, mixture = due(sampling, inner), inner.survey, inner.proposal.mixture
    tops = [mode.point for mode in weighty(list(known.modes))[:MOST_BEACONS]]
    summits = [
        summit for summit in climb_from(sampling, tops, runs_left(sampling) // 6) if summit.lp > -np.inf
    ]
    found = [replace(Mode.at(sampling.problem, summit), hits=0) for summit in summits]
    survey = _wave(sampling, replace(known, modes=tuple(merged(known.modes, found))), summits, count)
    inner = replace(inner, survey=survey)
    counting, unreached = weighty(list(survey.modes)), _unreached(sampling, inner)
    kept = mixture if any(mode.covered for mode in counting) else None
    new = [mode for mode in counting if kept is None or unreached[survey.modes.index(mode)]]
    if not (new := new[: 2 * MOST_MODES - len(mixture.regions) if kept else MOST_MODES]):
        return replace(state, inner=inner)
    if sampling.history.count:
        sampling.history.discard()
    survey, proposal = _cover(sampling, survey, new, kept)
    inner = Adaptation(survey, inner.sketcher, LAPLACE, proposal, {})
    return replace(state, phase="scouting", inner=inner, diagnostics=None, progress=0.0)


def followed(sampling: Sampling, state: State) -> State:
    """With a region for the mode that the heaviest proposal leads to, if the scouts missed it."""
    inner: Adaptation = state.inner
    assert inner.trial
    sample, mixture = inner.trial.sample, inner.proposal.mixture
    tally = inner.trial.tally
    # Under a proposal that fits badly, one point is always the heaviest, and it says nothing.
    lone = tally.largest_share * tally.count > HEAVY and tally.heaviest[-1] > tally.heaviest[-8:][0] + REACHED
    if not (lone and inner.tries and len(sample.lp)) or len(mixture.regions) >= 2 * MOST_MODES:
        return state
    summits = climb_from(sampling, [sample.points[sample.log_weights.argmax()]], runs_left(sampling) // 6)
    modes = merged(
        inner.survey.modes, [Mode.at(sampling.problem, top) for top in summits if top.lp > -np.inf]
    )
    found = replace(inner, survey=replace(inner.survey, modes=tuple(modes)))
    if len(modes) == len(inner.survey.modes) or not _unreached(sampling, found)[-1]:
        return state
    survey, proposal = _cover(sampling, found.survey, modes[-1:], mixture)
    return replace(state, inner=packed(replace(inner, survey=survey, proposal=proposal)))


def _wave(sampling: Sampling, survey: Survey, summits: list[Summit], count: int) -> Survey:
    modes = list(survey.modes)
    if count:
        modes = scout(sampling, modes, summits, count, survey.waves, runs_left(sampling) // 2)
    remembered = weighty(modes, np.inf)[: 4 + MODE_VALUES // (sampling.problem.parameters.size**2 + 1000)]
    modes = [mode for mode in modes if mode.covered or mode in remembered]
    return packed(Survey(tuple(modes), survey.scouts + count, survey.waves + 1))


def _cover(
    sampling: Sampling, survey: Survey, new: list[Mode], kept: Mixture | None
) -> tuple[Survey, Proposal]:
    """A region for each new mode. Laplace's masses are rough, so the shares are nearer equal."""
    parameters = sampling.problem.parameters
    regions = [mode.region(parameters) for mode in new]
    shares = normalised(0.3 * np.array([mode.log_mass for mode in new])) + 0.1 / len(new)
    if kept:
        regions, shares = [*kept.regions, *regions], np.append(kept.shares, shares)
    modes = [replace(mode, covered=mode in new or bool(kept and mode.covered)) for mode in survey.modes]
    ladders = tuple(ladder for mode in weighty(modes) for ladder in mode.ladders)[:MOST_LADDERS]
    mixture = Mixture.of(parameters, regions, shares, ladders)
    return replace(survey, modes=tuple(modes)), Proposal(mixture, FIRST_DEFENCE)


def _paths(state: State, summits: list[Summit]) -> Array:
    """(chain, step, parameter), from each start; a chain that arrives early waits."""
    paths = [
        np.vstack([chain.point, summit.path]) for chain, summit in zip(state.chains, summits, strict=True)
    ]
    steps = np.arange(max(map(len, paths)))
    return np.array([path[np.minimum(steps, len(path) - 1)] for path in paths])
