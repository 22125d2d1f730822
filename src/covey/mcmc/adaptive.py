"""The `auto`, `transport` and `surrogate` samplers.

After the survey of modes, every step is one block of each chain under a frozen proposal. Between
blocks, the chains' pooled weights say whether it is cheaper to go on, or to make a better proposal and
begin again. So the kept draws all come from one proposal, which adapted to none of them.
"""

from dataclasses import replace
from math import ceil

import numpy as np

from covey.mcmc import choice, survey, verdict
from covey.mcmc.adaptation import Adaptation, packed
from covey.mcmc.blocks import Block, Leg
from covey.mcmc.choice import LAPLACE, SURROGATE, TRANSPORT
from covey.mcmc.polynomial import wanted_points
from covey.mcmc.pooling import Moments, pool
from covey.mcmc.proposal import Proposal
from covey.mcmc.state import Sampling, State
from covey.mcmc.surrogate import shaping
from covey.mcmc.survey import runs_left
from covey.mcmc.trials import Sample, Tally, Trial, pooled
from covey.mcmc.tuning import tune_surrogate, tune_transport
from covey.problem.seams import Evaluator, stream

TRIALS_KEPT = 2  # before the current one
LESSON_VALUES = 250_000  # numbers in one trial's sample, about
BLOCK_VALUES = 600_000  # numbers in one block's draws
BLOCK_OUTPUTS = 100_000_000  # model outputs in one block
NARROWEST = 16  # draws of a chain in a block


def step(sampling: Sampling, state: State) -> State:
    with np.errstate(all="ignore"):
        state = _step(sampling, state)
        inner: Adaptation = state.inner
        if not (state.done or inner.block or _scouting(sampling, inner)):
            state = _planned(sampling, state)
    return packed(replace(state, round=state.round + 1))


def _scouting(sampling: Sampling, inner: Adaptation) -> bool:
    return min(survey.scouts_due(sampling, inner.survey), survey.scouts_affordable(sampling) // 8) > 0


def _step(sampling: Sampling, state: State) -> State:
    if state.inner is None:
        return survey.first_survey(sampling, state)
    inner: Adaptation = state.inner
    if not inner.block:
        return survey.further_survey(sampling, state) if _scouting(sampling, inner) else state
    if inner.block * inner.stride * sampling.settings.chains > runs_left(sampling):  # the limit was lowered
        return replace(state, inner=replace(inner, block=0))
    legs = _run(sampling, state)
    state = _learned(sampling, state, legs)
    if way := _better_way(sampling, state.inner):
        return _retuned(sampling, _traced(sampling, state, legs), way)
    return verdict.judged(sampling, _kept(sampling, state, legs))


def _ways(sampling: Sampling, inner: Adaptation) -> tuple[str, ...]:
    return choice.ways(sampling.problem, sampling.settings.sampler, bool(inner.sketcher.groups))


def _lessons(sampling: Sampling, inner: Adaptation) -> int:
    width = sampling.problem.parameters.size + sum(group.width for group in inner.sketcher.groups)
    return int(np.clip(LESSON_VALUES // width, 1000, 4000))


def _pilot(sampling: Sampling, inner: Adaptation) -> int:
    """The runs of a new proposal's first block, which must also be enough to make the next from."""
    problem, target = sampling.problem, sampling.settings.target_ess
    runs = max(128 if inner.way == LAPLACE else 256, min(target // 16, 1000))
    if problem.vectorized:
        runs = max(runs, min(2000, BLOCK_OUTPUTS // 10 // problem.observations))
    if inner.sketcher.groups:
        runs = max(runs, wanted_points(len(shaping(problem))))
    runs = max(runs, 40 * len(inner.proposal.mixture.regions), 8 * problem.parameters.size)
    return int(runs * 1.4 ** min(max(inner.tries - 1, 0), 6))


def _planned(sampling: Sampling, state: State) -> State:
    """With the next block's size; or done, if the runs allowed are spent."""
    inner: Adaptation = state.inner
    problem, chains = sampling.problem, sampling.settings.chains
    if inner.trial is None:
        draws = ceil(_pilot(sampling, inner) / chains / inner.stride)
    else:
        runs = BLOCK_VALUES // (problem.parameters.size + 1)
        if inner.proposal.guides or not problem.vectorized:
            runs = min(runs, 4096)
        runs = min(runs, BLOCK_OUTPUTS // problem.observations)
        wanted = verdict.draws_wanted(sampling, inner)
        draws = ceil(wanted / ceil(wanted * chains * inner.stride / runs))
    draws = min(max(draws, NARROWEST), runs_left(sampling) // (chains * inner.stride))
    return replace(state, inner=replace(inner, block=draws)) if draws else verdict.spent(sampling, state)


def _run(sampling: Sampling, state: State) -> list[Leg]:
    inner: Adaptation = state.inner
    settings = sampling.settings
    # A block adds to the sample in proportion to its share of the trial.
    runs = inner.block * inner.stride * settings.chains
    lessons = _lessons(sampling, inner) * runs / (runs + (inner.trial.tally.count if inner.trial else 0))
    marks = sampling.history.marks(inner.block)
    block = Block(
        sampling.problem,
        inner.proposal,
        inner.sketcher,
        inner.block,
        inner.stride,
        marks,
        ceil(lessons / settings.chains),
    )

    def task(evaluate: Evaluator, index: int) -> Leg:
        return block.run(evaluate, state.chains[index], stream(settings.seed, "block", index, state.round))

    return sampling.ensemble.map(task, range(settings.chains))


def _learned(sampling: Sampling, state: State, legs: list[Leg]) -> State:
    inner: Adaptation = state.inner
    parts: list[Leg | Trial] = [*([inner.trial] if inner.trial else []), *legs]
    rng = stream(sampling.settings.seed, "thinning", state.round)
    sample = Sample.join([part.sample for part in parts]).thinned(rng, _lessons(sampling, inner))
    trial = Trial(inner.proposal, Tally.join([part.tally for part in parts]), packed(sample))
    efficiency, form = trial.tally.efficiency, inner.forms.get(inner.way)
    form = choice.revised(form, efficiency) if inner.trial and form else choice.tried(form, efficiency)
    inner = replace(inner, trial=trial, forms=inner.forms | {inner.way: form}, block=0)
    return replace(state, chains=tuple(leg.chain for leg in legs), inner=inner)


def _better_way(sampling: Sampling, inner: Adaptation) -> str | None:
    """A way to make a proposal that should reach the target sooner, even starting afresh."""
    assert inner.trial
    problem, target, tally = sampling.problem, sampling.settings.target_ess, inner.trial.tally
    way, price = choice.promising(problem, inner.forms, _ways(sampling, inner))
    if runs_left(sampling) < max(2 * _pilot(sampling, inner), sampling.ensemble.evaluations / 2):
        return None
    if inner.way == LAPLACE:  # the chains have only now left their summits
        return way
    if inner.tries >= choice.MOST_TRIES:
        return None
    going_on = choice.cost(problem, inner.way) * (target / max(tally.efficiency, 1e-9) - tally.count)
    return way if 1.15 * target * price < going_on else None


def _traced(sampling: Sampling, state: State, legs: list[Leg]) -> State:
    draws = np.array([leg.segment.draws for leg in legs])
    if sampling.history.count:
        sampling.history.discard()
    sampling.history.trace("tune-in", draws)
    each, together = pool([Moments.of(chain) for chain in draws])
    acceptance = sum(leg.moves for leg in legs) / draws[..., 0].size
    return replace(state, tune_in_covariance=each, pooled_covariance=together, acceptance=acceptance)


def _retuned(sampling: Sampling, state: State, way: str) -> State:
    inner: Adaptation = state.inner
    assert inner.trial
    problem, trials, mixture = sampling.problem, (*inner.earlier, inner.trial), inner.proposal.mixture

    def tune(_: Evaluator) -> Proposal:
        with np.errstate(all="ignore"):
            sample = pooled(problem.parameters, trials)
            if len(sample.lp) < 8:
                return inner.proposal
            if way == TRANSPORT:
                return packed(tune_transport(problem, mixture, sample))
            rng = stream(sampling.settings.seed, "tuning", state.round)
            return packed(
                tune_surrogate(problem, inner.sketcher, mixture, sample, rng, guided=way == SURROGATE)
            )

    proposal = sampling.ensemble.once(tune)
    # Draws that would mostly be repeats are not worth keeping.
    stride = int(np.clip(0.1 / inner.forms[way].best, 1, 16)) if way in inner.forms and inner.tries > 4 else 1
    fresh = Adaptation(
        inner.survey, inner.sketcher, way, proposal, inner.forms, inner.tries + 1, trials[-TRIALS_KEPT:]
    )
    return replace(
        state, phase="tune-in", inner=replace(fresh, stride=stride), diagnostics=None, progress=0.0
    )


def _kept(sampling: Sampling, state: State, legs: list[Leg]) -> State:
    inner: Adaptation = state.inner
    sampling.history.keep([leg.segment for leg in legs])
    moves = inner.moves + sum(leg.moves for leg in legs)
    visits = np.sum([leg.visits for leg in legs], axis=0) + (0 if inner.visits is None else inner.visits)
    return replace(
        state,
        sampler=inner.proposal.sampler,
        phase="collection",
        inner=replace(inner, moves=moves, visits=visits),
        acceptance=moves / (sampling.history.count * len(legs)),
    )
