"""The `auto`, `transport` and `surrogate` samplers.

After the survey of modes, every step is one block of each chain under a frozen proposal. Between
blocks, the chains' pooled results say whether it is cheaper to go on, or to make a better proposal and
begin again. So the kept draws all come from one proposal, which adapted to none of them.
"""

from dataclasses import replace
from math import ceil

import numpy as np

from covey.methods.mcmc import choice, local, schedule, survey, verdict
from covey.methods.mcmc.adaptation import Adaptation, packed
from covey.methods.mcmc.blocks import Block, Leg
from covey.methods.mcmc.choice import LAPLACE, METROPOLIS, PLAIN, REHEARSED, TRANSPORT
from covey.methods.mcmc.pooling import Moments, pool
from covey.methods.mcmc.proposal import Proposal
from covey.methods.mcmc.rehearsal import tune_surrogate
from covey.methods.mcmc.schedule import runs_left
from covey.methods.mcmc.state import Sampling, State
from covey.methods.mcmc.trials import Sample, Tally, Trial, pooled
from covey.methods.mcmc.tuning import tune_transport
from covey.problem.seams import Evaluator, stream

TRIALS_KEPT = 2  # before the current one
SETTLING_BLOCKS = 2


def step(sampling: Sampling, state: State) -> State:
    with np.errstate(all="ignore"):
        state = _step(sampling, state)
        inner: Adaptation = state.inner
        if inner.way == LAPLACE and not inner.trial:
            state = verdict.surveyed(sampling, state)
        # The size is stored, so that an interrupted block is replayed whatever the limits have become.
        if not (state.done or inner.block or survey.due(sampling, inner)):
            block = schedule.block(sampling, inner)
            state = (
                replace(state, inner=replace(inner, block=block)) if block else verdict.spent(sampling, state)
            )
    return packed(replace(state, round=state.round + 1))


def _step(sampling: Sampling, state: State) -> State:
    if state.inner is None:
        return survey.first_survey(sampling, state)
    inner: Adaptation = state.inner
    if not inner.block:
        if survey.due(sampling, inner):
            return survey.further_survey(sampling, state)
        return verdict.judged(sampling, state) if sampling.history.count else state  # the run was continued
    if inner.block * inner.stride * sampling.settings.chains > runs_left(sampling):  # the limit was lowered
        return replace(state, inner=replace(inner, block=0))
    legs = _run(sampling, state)
    state = replace(state, chains=tuple(leg.chain for leg in legs), inner=replace(inner, block=0))
    if inner.settling:
        lengths = np.exp(np.mean([np.log(leg.lengths) for leg in legs if leg.lengths is not None], axis=0))
        state = _traced(sampling, state, legs)
        return replace(state, inner=replace(state.inner, lengths=lengths, settling=inner.settling - 1))
    state = _learned(sampling, state, legs)
    if inner.way != LAPLACE or not _can_retune(sampling, inner):
        state = verdict.judged(sampling, _kept(sampling, state, legs))
    state = replace(state, inner=_scored(sampling, state.inner, first=inner.trial is None))
    if not state.done and (way := _better_way(sampling, state.inner)):
        state = verdict.bounded(sampling, state)
        return (
            state
            if state.done
            else _retuned(sampling, survey.followed(sampling, _traced(sampling, state, legs)), way)
        )
    return state


def _run(sampling: Sampling, state: State) -> list[Leg]:
    inner: Adaptation = state.inner
    problem, settings = sampling.problem, sampling.settings
    # A block adds to the sample in proportion to its share of the trial.
    lessons = ceil(
        schedule.lessons(sampling, inner)
        * inner.block
        / (inner.block + sampling.history.count)
        / settings.chains
    )
    sizes = inner.block, inner.stride, sampling.history.marks(inner.block), lessons
    block: Block | local.LocalBlock
    if inner.lengths is not None:
        block = local.LocalBlock(problem, inner.proposal, *sizes, inner.lengths, bool(inner.settling))
    else:
        block = Block(
            problem,
            inner.proposal,
            inner.sketcher,
            *sizes,
            inner.way == LAPLACE and not inner.trial,
            not inner.trial,
        )

    def task(evaluate: Evaluator, index: int) -> Leg:
        with np.errstate(all="ignore"):
            return block.run(
                evaluate, state.chains[index], stream(settings.seed, "block", index, state.round)
            )

    return sampling.ensemble.map(task, range(settings.chains))


def _learned(sampling: Sampling, state: State, legs: list[Leg]) -> State:
    inner: Adaptation = state.inner
    parts: list[Leg | Trial] = [*([inner.trial] if inner.trial else []), *legs]
    rng = stream(sampling.settings.seed, "thinning", state.round)
    sample = Sample.join([part.sample for part in parts]).thinned(rng, schedule.lessons(sampling, inner))
    trial = Trial(inner.proposal, Tally.join([part.tally for part in parts]), packed(sample))
    return replace(state, inner=replace(inner, trial=trial))


def _kept(sampling: Sampling, state: State, legs: list[Leg]) -> State:
    inner: Adaptation = state.inner
    sampling.history.keep([leg.segment for leg in legs])
    moves = inner.moves + sum(leg.moves for leg in legs)
    visits = np.sum([leg.visits for leg in legs], axis=0) + (0 if inner.visits is None else inner.visits)
    return replace(
        state,
        sampler=inner.sampler,
        phase="collection",
        inner=replace(inner, moves=moves, visits=visits),
        acceptance=moves / (sampling.history.count * len(legs)),
    )


def _scored(sampling: Sampling, inner: Adaptation, first: bool) -> Adaptation:
    """With the proposal's efficiency: by its weights, unless the draws are doing clearly worse."""
    assert inner.trial
    efficiency, form = inner.trial.tally.efficiency, inner.forms.get(inner.way)
    if inner.rate:
        measured = inner.rate / (sampling.settings.chains * inner.stride)
        efficiency = min(efficiency, measured * (1.05 + 10 / inner.trial.tally.count**0.5))
    form = choice.revised(form, efficiency) if form and not first else choice.tried(form, efficiency)
    return replace(inner, forms=inner.forms | {inner.way: form})


def _can_retune(sampling: Sampling, inner: Adaptation) -> bool:
    return runs_left(sampling) >= max(2 * schedule.pilot(sampling, inner), sampling.ensemble.evaluations / 2)


def _better_way(sampling: Sampling, inner: Adaptation) -> str | None:
    """A way to make a proposal that should reach the target sooner, even starting afresh."""
    assert inner.trial
    problem, settings, form = sampling.problem, sampling.settings, inner.forms[inner.way]
    if not _can_retune(sampling, inner):
        return None
    if inner.way == METROPOLIS:
        runs = 0 if inner.delivered else inner.trial.tally.count * inner.stride
        return METROPOLIS if choice.walk_again(problem, form, runs, settings.target_ess) else None
    options = choice.ways(problem, settings.sampler, bool(inner.sketcher.groups))
    if inner.way == LAPLACE:  # the chains have only now left their summits
        return choice.first(problem, options)
    remaining = settings.target_ess / max(form.latest, 1e-9) - inner.trial.tally.count
    if inner.delivered:  # the user has these draws, so only a great gain is worth giving them up
        remaining /= 4
    return choice.better(problem, inner.forms, inner.way, options, remaining, settings)


def _traced(sampling: Sampling, state: State, legs: list[Leg]) -> State:
    draws = np.array([leg.segment.draws for leg in legs])
    if sampling.history.count:
        sampling.history.discard()
    sampling.history.trace("tune-in", draws)
    each, together = pool([Moments.of(chain) for chain in draws])
    acceptance = sum(leg.moves for leg in legs) / draws[..., 0].size
    return replace(state, tune_in_covariance=each, pooled_covariance=together, acceptance=acceptance)


def _tuned(sampling: Sampling, state: State, way: str) -> Proposal:
    inner: Adaptation = state.inner
    assert inner.trial
    if way == PLAIN:
        return inner.plain or inner.proposal
    problem, mixture = sampling.problem, inner.proposal.mixture
    rng = stream(sampling.settings.seed, "tuning", state.round)
    if inner.way == METROPOLIS:  # successive states are alike, so fit to about as many as they are worth
        worth = np.nanmedian(state.diagnostics.ess_bulk) if state.diagnostics else 0.0
        sample = inner.trial.sample.thinned(rng, int(np.fmax(3 * worth, 4 * problem.parameters.size + 16)))
        sample = Sample.of(sample.points, sample.lp)
    else:
        sample = pooled(problem.parameters, (*inner.earlier, inner.trial))
    if len(sample.lp) < 8:
        return inner.proposal
    if inner.way == METROPOLIS:  # the guides stay, and so must the basins that they belong to
        mixture = replace(tune_transport(problem, mixture, sample).mixture, basins=mixture.basins)
        return replace(inner.proposal, mixture=mixture)
    if way == TRANSPORT or (way == METROPOLIS and (problem.vectorized or not inner.sketcher.groups)):
        return tune_transport(problem, mixture, sample)
    return tune_surrogate(problem, inner.sketcher, mixture, sample, rng, guided=way != REHEARSED)


def _retuned(sampling: Sampling, state: State, way: str) -> State:
    inner: Adaptation = state.inner
    assert inner.trial
    size = sampling.problem.parameters.size

    def tune(_: Evaluator) -> Proposal:
        try:
            with np.errstate(all="ignore"):
                return packed(_tuned(sampling, state, way))
        except np.linalg.LinAlgError:  # any proposal is exact, and the next try will have more runs to go on
            return inner.proposal

    fresh = Adaptation(
        inner.survey, inner.sketcher, way, sampling.ensemble.once(tune), inner.forms, inner.tries + 1
    )
    fresh = replace(fresh, plain=inner.proposal if inner.way == LAPLACE else inner.plain)
    if way == METROPOLIS:
        lengths = np.full(2, min(1.0, 1.5 / size**0.5)) if inner.lengths is None else inner.lengths
        fresh = replace(
            fresh,
            stride=2 if fresh.proposal.guides else 1 + size // 8,
            lengths=lengths,
            settling=SETTLING_BLOCKS,
        )
    else:
        # Draws that would mostly be repeats are not worth keeping.
        stride = (
            int(np.clip(0.1 / (inner.forms[way].best + 1e-9), 1, 16))
            if way in inner.forms and inner.tries > 4
            else 1
        )
        fresh = replace(fresh, stride=stride, earlier=(*inner.earlier, inner.trial)[-TRIALS_KEPT:])
    return replace(state, phase="tune-in", inner=fresh, diagnostics=None, progress=0.0)
