"""The `auto`, `surrogate` and `transport` samplers, one phase at a time.

    design -> waves <-> search -> tune-in <-> collection

The design spreads runs over the prior, and waves refine an emulator of them. The search climbs on the model
itself, to find what the emulator lacks. Tune-in freezes a proposal. Collection keeps draws, and returns to
tune-in if its runs show the proposal to be poor. `transport` has no emulator, and begins at tune-in.
"""

from dataclasses import replace
from math import ceil

import numpy as np

from covey.methods.emulator import method as emulator
from covey.methods.emulator.answer import PARTICLES, answer
from covey.methods.emulator.experts import capacity
from covey.methods.emulator.exploration import Exploration, begin
from covey.methods.emulator.explorer import OUTPUTS_AT_ONCE, Explorer
from covey.methods.mcmc import collection, tuning, verdict
from covey.methods.mcmc.collection import Block
from covey.methods.mcmc.history import SegmentSummary
from covey.methods.mcmc.pooling import Moments, pool
from covey.methods.mcmc.state import Sampling, State
from covey.methods.mcmc.verdict import Action
from covey.methods.mcmc.warmup import (
    COLLECTION,
    DESIGN,
    SEARCH,
    TUNE_IN,
    Adaptation,
    SpentError,
    WarmUp,
    too_noisy,
    true_target,
)
from covey.methods.population.tempering import joined
from covey.methods.protocol import MethodState
from covey.problem.arrays import Array
from covey.problem.seams import Evaluator, Runs, join, stream


def step(sampling: Sampling, state: State) -> State:
    if state.inner is None:
        state = _begun(sampling, state)
    inner: Adaptation = state.inner
    if inner.exploration.hopeless:
        return verdict.finished(sampling, state, inner.exploration.hopeless)
    action = verdict.decide(sampling, state)
    if action == Action.FINISH:
        return verdict.finished(sampling, state)
    if verdict.runs_left(sampling) < (sampling.settings.chains if action == Action.COLLECT else 1):
        return _spent(sampling, state)
    if action == Action.GIVE_UP:
        state = replace(
            state, inner=replace(inner, sampler="transport", phase=TUNE_IN, proposal=None, fresh=True)
        )
    elif action == Action.SEARCH:
        state = replace(
            state, inner=replace(inner, phase=SEARCH if inner.sampler == "surrogate" else TUNE_IN)
        )
    elif action == Action.RESTART:
        assert inner.proposal
        state = replace(state, inner=replace(inner, fresh=True, given_up=inner.proposal.weights.efficiency))
    state = _collected(sampling, state) if action == Action.COLLECT else _warmed(sampling, state)
    return replace(state, round=state.round + 1, phase=state.inner.phase, sampler=state.inner.sampler)


def _explorer(sampling: Sampling, state: State, evaluate: Evaluator, rng: np.random.Generator) -> Explorer:
    return Explorer(sampling.problem, state.inner.exploration, evaluate, rng, verdict.runs_left(sampling))


def _begun(sampling: Sampling, state: State) -> State:
    """From the emulator method's work if there is any, or else from the stored runs."""
    problem, settings, earlier = sampling.problem, sampling.settings, sampling.earlier.get("emulator")
    if verdict.transport_is_open(sampling) and (
        settings.sampler == "transport" or settings.target_ess >= tuning.TRANSPORT_ESS
    ):
        return replace(state, inner=Adaptation("transport", TUNE_IN, begin(problem)))
    if earlier and isinstance(earlier.inner, Exploration) and earlier.inner.sample:
        return replace(
            state, inner=Adaptation("surrogate", SEARCH, replace(earlier.inner, rounds=0, inherited=0))
        )
    known = sampling.known() if sampling.known else None

    def inherit(evaluate: Evaluator) -> Exploration:
        explorer = Explorer(problem, begin(problem), evaluate, stream(settings.seed, "inheriting"), 0)
        if known:
            explorer.inherit(*known)
        begun = [chain for chain in state.chains if len(chain.outputs)]
        runs = join([Runs(chain.outputs[None], np.zeros(1, np.int8)) for chain in begun])
        explorer.learn(np.array([chain.point for chain in begun]), runs)
        return explorer.state

    return replace(state, inner=Adaptation("surrogate", DESIGN, sampling.ensemble.once(inherit)))


def _warmed(sampling: Sampling, state: State) -> State:
    inner: Adaptation = state.inner

    def task(evaluate: Evaluator) -> tuple[Adaptation | None, Array | None, MethodState | None]:
        rng = stream(sampling.settings.seed, "warm-up", state.round)
        explorer = _explorer(sampling, state, evaluate, rng)
        if too_noisy(explorer):
            found = emulator.advance(
                explorer, 0, emulator.usual_limit(sampling.problem) - sampling.ensemble.evaluations
            )
            return replace(inner, exploration=explorer.state), None, found
        warm_up = WarmUp(explorer, inner, sampling.settings, state.starts, sampling.ensemble.evaluations)
        try:
            return warm_up.step(), warm_up.paths, None
        except SpentError:
            return None, None, None

    new, paths, found = sampling.ensemble.once(task)
    if new is None:
        return _spent(sampling, state)
    state = replace(state, inner=new, rounds=state.rounds + new.exploration.rounds - inner.exploration.rounds)
    if found:
        note = "The model scatters too much for exact weights, so the answer is the emulator's."
        doubts = tuple(
            doubt.replace('"max_evaluations"', '"emulator.max_evaluations"') for doubt in found.doubts
        )
        return replace(
            state,
            done=True,
            progress=1.0,
            emulator=replace(found, inner=new.exploration),
            notes=(note,),
            doubts=doubts,
        )
    if paths is not None:
        sampling.history.trace("climb", np.concatenate([state.starts[:, None], paths[:, 1:]], axis=1))
    if new.phase != COLLECTION or new.proposal is None:
        return state
    points, chains = new.proposal.population.particles.points, sampling.settings.chains
    own = points[: len(points) // chains * chains].reshape(chains, -1, points.shape[1])
    sampling.history.trace(TUNE_IN, own[:, :50])
    each, together = pool([Moments.of(particles) for particles in own])
    return replace(state, tune_in_covariance=each, pooled_covariance=together)


def _collected(sampling: Sampling, state: State) -> State:
    inner: Adaptation = state.inner
    problem, settings, history, proposal = (
        sampling.problem,
        sampling.settings,
        sampling.history,
        inner.proposal,
    )
    assert proposal
    population, chains, count = proposal.population, settings.chains, verdict.block(sampling, state)
    if not count:
        return _spent(sampling, state)
    if inner.fresh and history.count:
        history.discard()
    each = collection.stride(population) if inner.sampler == "transport" else 1
    edges = np.linspace(0, len(population.particles), chains + 1).astype(int)
    most_lessons = max(
        8, min(8 * capacity(int(problem.modelled.sum())), OUTPUTS_AT_ONCE // problem.observations)
    )

    def task(evaluate: Evaluator, index: int) -> tuple[Block, SegmentSummary]:
        rng, marks = stream(settings.seed, "block", index, state.round), history.marks(count, index)
        explorer = _explorer(sampling, state, evaluate, rng)
        emulated = explorer.emulated if inner.sampler == "surrogate" else None
        target, own = (
            emulated.target() if emulated else true_target(explorer),
            population.particles[edges[index] : edges[index + 1]],
        )
        drawn, own = collection.candidates(target, population, own, count, inner.blocks, rng, each)
        if emulated:
            chain = state.chains[index] if inner.blocks and not inner.fresh else None
            block = collection.surrogate_block(
                emulated, evaluate, chain, drawn, own, marks, rng, ceil(most_lessons / chains)
            )
        else:
            block = collection.transport_block(problem, evaluate, drawn, own, marks)
        summary = history.hold(index, block.segment)
        return replace(
            block,
            segment=replace(block.segment, draws=np.zeros((0, 0)), lp=np.zeros(0), outputs=np.zeros((0, 0))),
        ), summary

    blocks, summaries = zip(*sampling.ensemble.map(task, range(chains)), strict=True)
    history.extend(summaries)
    lessons = [part for part in (proposal.lessons, *(block.lessons for block in blocks)) if part]
    proposal = replace(
        proposal,
        population=replace(population, particles=joined([block.particles for block in blocks])),
        weights=sum((block.weights for block in blocks), proposal.weights),
        lessons=collection.pooled_lessons(lessons, most_lessons) if lessons else None,
    )
    # A chain all of whose runs failed has no place yet.
    lost = not all(np.isfinite(block.chain.lp) for block in blocks)
    inner = replace(inner, proposal=proposal, fresh=lost, blocks=inner.blocks + 1)
    if lost:
        history.discard()
    state = replace(
        state,
        chains=state.chains if lost else tuple(block.chain for block in blocks),
        inner=inner,
        acceptance=sum(block.moves for block in blocks) / (count * chains),
        diagnostics=history.diagnose(),
        rounds=state.rounds
        + (1 if inner.sampler == "surrogate" else 2 * population.sweeps * ceil(count / edges[1] / each) + 1),
    )
    return verdict.estimated(sampling, state)


def _spent(sampling: Sampling, state: State) -> State:
    """No more runs are allowed. Unless the draws are worth more, the emulator gives its answer."""
    state = verdict.finished(sampling, state, spent=True)
    if state.inner.exploration.sample is None or not state.doubts:
        return state

    def task(evaluate: Evaluator) -> MethodState:
        rng = stream(sampling.settings.seed, "answer", state.round)
        explorer = Explorer(sampling.problem, state.inner.exploration, evaluate, rng, 0)
        return answer(explorer, explorer.settle(PARTICLES))

    return replace(state, emulator=sampling.ensemble.once(task))
