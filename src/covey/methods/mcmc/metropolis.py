"""Random-walk Metropolis in Burkhardt's four phases: burn-in, tune-in, delay and collection.

Burn-in runs in growing windows, and each window's pooled covariance corrects the proposal, so that
a poor first proposal is forgotten. The tune-in's pooled covariance, times 2.38² / parameters
(Gelman, Roberts and Gilks, 1996), is the proposal from then on.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covey.methods.mcmc import stopping
from covey.methods.mcmc.history import TRACED_CHAINS, Segment, SegmentSummary
from covey.methods.mcmc.pooling import Moments, pool, root
from covey.methods.mcmc.starts import lightened
from covey.methods.mcmc.state import Chain, Sampling, State
from covey.methods.mcmc.walk import Walk, walk
from covey.problem.arrays import Indices, Matrix, Vector, record
from covey.problem.seams import Evaluator, stream

PHASES = ("burn-in", "tune-in", "delay", "collection")
LONGEST_BLOCK = 4000  # steps between chances to checkpoint
SCALING_STEPS = 50  # steps between corrections of a chain's step length


@record
class Walking:
    proposal: Matrix  # covariance of a move, before each chain's scale
    scales: Vector  # (chain,)
    window: int  # the length of this burn-in window, or of the phase; or when to judge the draws next
    within: int = 0  # steps into that
    accepted: int = 0  # over those steps, in all chains
    moments: tuple[Moments, ...] = ()  # of those steps
    earlier: tuple[Moments, ...] = ()  # of the window before
    taken: int = 0  # all steps of each chain


class Advance(NamedTuple):
    """What every rank learns of one chain's block. Its draws stay on the rank that made them."""

    chain: Chain
    accepted: int
    scale: float
    moments: Moments | None  # while the proposal adapts
    summary: SegmentSummary | None  # in collection
    trace: Matrix | None  # before collection, for the first chains


def step(sampling: Sampling, state: State) -> State:
    if state.inner is None:
        state = _first(sampling, state)
    while state.phase != "collection" and state.inner.within >= state.inner.window:
        state = _end_window(sampling, state)
    if steps := _block(sampling, state):
        state = _advance(sampling, state, steps)
    spent = state.inner.taken >= _steps_allowed(sampling)
    return _judge(sampling, state) if state.phase == "collection" or spent else state


def _first(sampling: Sampling, state: State) -> State:
    parameters, settings = sampling.problem.parameters, sampling.settings
    proposal = settings.proposal
    if proposal is None:
        proposal = np.diag((0.1 * parameters.typical) ** 2)
    window = 100 + 20 * parameters.size
    if settings.plan:
        window = min(window, settings.plan.burn_in)
    inner = Walking(proposal, np.ones(settings.chains), window)
    return replace(state, sampler="metropolis", phase="burn-in", inner=inner)


def _adapts(sampling: Sampling) -> bool:
    return sampling.settings.plan is None or sampling.settings.plan.tune_in > 0


def _steps_allowed(sampling: Sampling) -> int:
    """Counted in steps, so that runs made ahead of time cannot change where a chain ends."""
    settings = sampling.settings
    allowed = settings.max_evaluations // settings.chains - 1
    return min(allowed, settings.plan.steps) if settings.plan else allowed


def _block(sampling: Sampling, state: State) -> int:
    """Blocks begin short, so that a slow model has draws to show early."""
    inner: Walking = state.inner
    steps = min(LONGEST_BLOCK, max(SCALING_STEPS, inner.taken // 4), _steps_allowed(sampling) - inner.taken)
    if state.phase == "collection" and sampling.settings.plan:
        return max(0, steps)
    return max(0, min(steps, inner.window - inner.within))


def _advance(sampling: Sampling, state: State, steps: int) -> State:
    problem, settings, history = sampling.problem, sampling.settings, sampling.history
    inner: Walking = state.inner
    factor, collecting = root(inner.proposal), state.phase == "collection"
    scaling = _adapts(sampling) and state.phase in PHASES[:2]
    thin = settings.plan.thin if settings.plan else 1
    kept = np.arange((-inner.within - 1) % thin, steps, thin)

    def advance(evaluate: Evaluator, index: int) -> Advance:
        rng = stream(settings.seed, "metropolis", index, state.round)
        moves, luck = rng.standard_normal((steps, len(factor))) @ factor.T, rng.standard_exponential(steps)
        chain, scale = state.chains[index], float(inner.scales[index])
        marks = history.marks(len(kept), index) if collecting else kept[:0]
        if scaling:
            path, scale = _scaled_walk(sampling, evaluate, chain, moves, luck, scale, marks)
        else:
            path = walk(problem, evaluate, chain, moves, luck, kept[marks])
        segment = Segment(path.states[kept], path.lp[kept], marks, path.outputs)
        return Advance(
            lightened(sampling, index, path.chain),
            path.accepted,
            scale,
            Moments.of(path.states) if scaling else None,
            history.hold(index, segment) if collecting else None,
            path.states if index < TRACED_CHAINS and not collecting else None,
        )

    blocks = sampling.ensemble.map(advance, range(settings.chains))
    moments = inner.moments
    if collecting:
        history.extend([block.summary for block in blocks if block.summary])
    else:
        history.trace(state.phase, np.array([block.trace for block in blocks[:TRACED_CHAINS]]))
    if added := [block.moments for block in blocks if block.moments]:
        moments = tuple(a + b for a, b in zip(moments, added, strict=True)) if moments else tuple(added)
    within, accepted = inner.within + steps, inner.accepted + sum(block.accepted for block in blocks)
    inner = replace(
        inner,
        scales=np.array([block.scale for block in blocks]),
        within=within,
        accepted=accepted,
        moments=moments,
        taken=inner.taken + steps,
    )
    return replace(
        state,
        round=state.round + 1,
        chains=tuple(block.chain for block in blocks),
        inner=inner,
        acceptance=accepted / (within * settings.chains),
        progress=inner.taken / settings.plan.steps if settings.plan else state.progress,
    )


def _scaled_walk(
    sampling: Sampling,
    evaluate: Evaluator,
    chain: Chain,
    moves: Matrix,
    luck: Vector,
    scale: float,
    none: Indices,
) -> tuple[Walk, float]:
    """Walk, shortening the moves while few are accepted and lengthening them while most are."""
    walks, first, length = [], 0, SCALING_STEPS
    while first < len(moves):
        span = slice(first, first + length)
        walks.append(walk(sampling.problem, evaluate, chain, scale * moves[span], luck[span], none))
        chain, rate = walks[-1].chain, walks[-1].accepted / len(luck[span])
        scale *= 0.2 if rate == 0 else 5.0 if rate > 0.9 else float(np.exp(2 * (rate - 0.25)))
        scale = min(max(scale, 1e-12), 1e6)
        first, length = first + length, 2 * length if 0.15 < rate < 0.4 else SCALING_STEPS
    states, lp = np.concatenate([w.states for w in walks]), np.concatenate([w.lp for w in walks])
    return Walk(chain, states, lp, walks[0].outputs, sum(w.accepted for w in walks)), scale


def _learn(inner: Walking, memory: float) -> Matrix:
    """The pooled covariance as a proposal, with the old one counting for `memory` accepted moves."""
    observed = pool(inner.moments)[1] * 2.38**2 / len(inner.proposal)
    old = inner.proposal * np.median(inner.scales) ** 2
    learned: Matrix = (inner.accepted * observed + memory * old) / (inner.accepted + memory)
    sound = np.isfinite(learned).all() and 1e-280 < np.diag(learned).min() <= np.diag(learned).max() < 1e280
    return learned if sound else inner.proposal


def _settled(inner: Walking) -> bool:
    """Whether this window of each chain looks like the one before, in place and in spread."""
    if not inner.earlier or inner.accepted < 20 * len(inner.proposal):
        return False
    before, now = pool(inner.earlier)[1], pool(inner.moments)[1]
    if not (np.isfinite(before + now).all() and (np.diag(now) > 0).all()):
        return False
    whiten = np.linalg.inv(root(now))
    spread = np.linalg.eigvalsh(whiten @ before @ whiten.T)
    drift = [whiten @ (a.mean - b.mean) for a, b in zip(inner.earlier, inner.moments, strict=True)]
    return bool(spread.min() > 0.2 and spread.max() < 5 and np.mean(np.square(drift), axis=1).max() < 0.7)


def _end_window(sampling: Sampling, state: State) -> State:
    inner: Walking = state.inner
    plan, size = sampling.settings.plan, len(inner.proposal)
    fresh = Walking(inner.proposal, np.ones_like(inner.scales), 0, taken=inner.taken)
    if state.phase == "burn-in":
        if inner.moments:
            fresh = replace(fresh, proposal=_learn(inner, 5 * size))
        left = (plan.burn_in if plan else _steps_allowed(sampling) // 3) - inner.taken
        if left > 0 and (plan or not _settled(inner)):
            window = min(left, inner.window * 5 // 4)
            return replace(state, inner=replace(fresh, window=window, earlier=inner.moments))
        window = plan.tune_in if plan else min(2 * inner.window, max(0, _steps_allowed(sampling)) // 6)
        return replace(state, phase="tune-in", inner=replace(fresh, window=window))
    if state.phase == "tune-in":
        if inner.moments:
            each, pooled = pool(inner.moments)
            state = replace(state, tune_in_covariance=each, pooled_covariance=pooled)
            fresh = replace(fresh, proposal=_learn(inner, size))
        return replace(
            state, phase="delay", inner=replace(fresh, window=plan.delay if plan else inner.window // 20)
        )
    return replace(state, phase="collection", inner=replace(fresh, window=200 * (size + 1)))


def _judge(sampling: Sampling, state: State) -> State:
    inner: Walking = state.inner
    settings, parameters, count = sampling.settings, sampling.problem.parameters, sampling.history.count
    spent = inner.taken >= _steps_allowed(sampling)
    if not spent and inner.within < inner.window:
        return state
    diagnostics, plan = sampling.history.diagnose(), settings.plan
    state, target = replace(state, diagnostics=diagnostics), 0 if plan else settings.target_ess
    found = stopping.shortfalls(diagnostics, target, parameters)
    if plan:
        if not spent:  # judged now and then, only to show progress
            return replace(state, inner=replace(inner, window=8 * inner.within))
        advice = 'Raise "steps", or remove the plan to sample until the target is met.'
        if inner.taken < plan.steps:
            found, advice = [*found, "the plan was cut short"], 'Raise "max_evaluations" and run again.'
    elif stopping.hopeless(diagnostics, count, parameters.size):
        advice = (
            'The posterior may have several modes, or be improper. Try sampler = "auto", or narrower priors.'
        )
    elif found and not spent:
        inner = replace(inner, window=stopping.next_look(diagnostics, target, count))
        return replace(state, inner=inner, progress=min(0.99, diagnostics.least_ess / target))
    else:
        advice = 'The limit on model runs was reached. Raise "max_evaluations" and run again to go on.'
    doubts = (f"Not converged: {', and '.join(found)}. {advice}",) if found else ()
    return replace(state, done=True, progress=1.0, doubts=doubts)
