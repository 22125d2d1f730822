"""`methods = ["emulator"]`: waves of runs until the emulated posterior can stand for the real one."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from annotated_types import Ge

from covey.errors import InputError
from covey.methods.emulator import witness
from covey.methods.emulator.answer import PARTICLES, UNEXPLORED, answer, settled, sure
from covey.methods.emulator.exploration import Exploration, begin
from covey.methods.emulator.explorer import Explorer
from covey.methods.emulator.overlooked import invented, overlooked
from covey.methods.emulator.waves import set_out, wave, wave_size
from covey.methods.population.tempering import log_evidence
from covey.methods.protocol import Context, Method, MethodState
from covey.problem.arrays import record
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator, stream

MOST_INPUTS = 100
CLIMBS = 8  # in one search
FEW_INPUTS, PATIENCE = 4, 300  # with so few, waves seldom need climbs, and have this many runs to show it


@record
class EmulatorOptions:
    batch: Annotated[int, Ge(0)] = 0  # runs in a round; 0 lets it grow with the runs so far
    max_evaluations: Annotated[int, Ge(0)] = 0  # 0 for the usual limit


def usual_limit(problem: Problem) -> int:
    return 1000 + 150 * int(problem.modelled.sum())


def _search_is_due(explorer: Explorer) -> bool:
    """Whether waves are being spent on doubt alone, and have cost more than the climbs so far."""
    state = explorer.state
    patience = PATIENCE if explorer.inputs <= FEW_INPUTS else 0
    if len(state.waves) < 3 or state.waved < max(patience, state.search.runs / 2):
        return False
    if state.search.starts < CLIMBS and min(wave.wasted for wave in state.waves[-2:]) > 0.7:
        return True
    lost = state.assessment.speculative > state.assessment.unexplored / 8 > UNEXPLORED / 8
    return lost and len(state.waves) > 4 and state.waved > state.search.runs


def advance(explorer: Explorer, batch: int, budget: float) -> MethodState | None:
    """One wave, and the answer once there is one."""
    explorer.limit(budget)
    state = explorer.state

    def going() -> bool:
        return explorer.problem.runnable and explorer.remaining > 0 and not explorer.state.hopeless

    if going() and state.emulator and _search_is_due(explorer):
        witness.learn_from(
            explorer, [witness.elsewhere(explorer, CLIMBS, state.emulator.whitening.point[None])]
        )
    if going():
        confirming = state.inherited >= 8 and sure(state)  # stored runs have done the exploring
        wave(explorer, batch or (4 if confirming else wave_size(explorer)))
        explorer.refit()
    state = explorer.state
    due = not state.scanned and settled(state, scanned=False)
    if due and state.emulator and (climbs := witness.scan(explorer, state.emulator.whitening.point)):
        witness.learn_from(explorer, climbs)
    if going() and not settled(explorer.state):
        return None
    population = explorer.settle(PARTICLES) if explorer.state.sample and not explorer.state.hopeless else None
    if not (population and explorer.emulated and settled(explorer.state)):
        return None if going() and not settled(explorer.state) else answer(explorer, population)
    points, evidence = (
        population.particles.points,
        log_evidence(explorer.emulated.target(), population, explorer.rng),
    )
    found = invented(explorer, points, UNEXPLORED)
    if not (found.learnt or found.cut_short):
        found = overlooked(explorer, points, evidence[0])
    return None if found.learnt else answer(explorer, population, evidence, found.cut_short)


def _step(context: Context, state: MethodState | None) -> MethodState:
    problem, options = context.problem, context.options
    inputs, inner = int(problem.modelled.sum()), state.inner if state else None
    if inputs > MOST_INPUTS:
        raise InputError(
            f'methods: "emulator" is limited to {MOST_INPUTS} parameters that the model reads, not '
            f'{inputs}. Use "vbayes" or "mcmc".'
        )
    known = None if inner else context.known()
    budget = (options.max_evaluations or usual_limit(problem)) - context.ensemble.evaluations

    def task(evaluate: Evaluator) -> MethodState:
        old: Exploration = inner or begin(problem)
        rng = stream(context.seed, "emulator", old.rounds, len(old.training))
        explorer, found = Explorer(problem, old, evaluate, rng, budget), None
        if known:
            explorer.inherit(*known)
            set_out(explorer, np.array([problem.parameters.start]), options.batch or max(16, 2 * inputs + 8))
        else:
            found = advance(explorer, options.batch, budget)
        new = explorer.state
        progress = min(0.99, 1 - new.assessment.unexplored)
        return replace(found or MethodState("waves", progress), inner=new, rounds=new.rounds)

    return context.ensemble.once(task)


def _runs(problem: Problem, options: EmulatorOptions) -> tuple[int, int]:
    inputs = int(problem.modelled.sum()) * problem.runnable
    return 10 * inputs, options.max_evaluations or 200 * inputs


EMULATOR = Method("emulator", "the emulator", _step, _runs, EmulatorOptions, always_share=True)
