"""`methods = ["emulator"]`: waves of runs until the emulated posterior can stand for the real one."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from annotated_types import Ge

from covey.errors import InputError
from covey.methods.emulator.answer import answer, settled
from covey.methods.emulator.exploration import Exploration, Explorer, begin, wave_size
from covey.methods.protocol import Context, Method, MethodState
from covey.problem.arrays import record
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator, stream

MOST_INPUTS = 100
PARTICLES = 2000  # by which it is judged


@record
class EmulatorOptions:
    batch: Annotated[int, Ge(0)] = 0  # runs in a round; 0 lets it grow with the runs so far
    max_evaluations: Annotated[int, Ge(0)] = 0  # 0 for 1,000 and 150 for each input


def usual_limit(problem: Problem) -> int:
    return 1000 + 150 * int(problem.modelled.sum())


def advance(explorer: Explorer, rng: np.random.Generator, batch: int, budget: float) -> MethodState | None:
    """One wave, and the answer once there is one."""
    problem, runs = explorer.problem, len(explorer.state.training)
    explorer.limit(budget)
    going = problem.runnable and explorer.remaining > 0
    if going and not explorer.state.hopeless:
        explorer.wave(
            batch or wave_size(problem, runs - explorer.state.search.runs - explorer.state.inherited)
        )
        explorer.refit()
        going = explorer.remaining > 0
    if going and not (settled(explorer.state) or explorer.state.hopeless):
        return None
    if explorer.state.sample is None or explorer.state.hopeless:
        return answer(explorer, None, rng)
    population = explorer.settle(PARTICLES)
    return answer(explorer, population, rng) if settled(explorer.state) or not going else None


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
            starts = np.array([problem.parameters.start])
            explorer.set_out(starts, options.batch or max(16, 2 * inputs + 8))
        else:
            found = advance(explorer, rng, options.batch, budget)
        new = explorer.state
        return replace(
            found or MethodState("waves", min(0.99, 1 - new.unexplored)), inner=new, rounds=new.rounds
        )

    return context.ensemble.once(task)


def _runs(problem: Problem, options: EmulatorOptions) -> tuple[int, int]:
    inputs = int(problem.modelled.sum()) * problem.runnable
    return 15 * inputs, options.max_evaluations or 200 * inputs


EMULATOR = Method("emulator", "the emulator", _step, _runs, EmulatorOptions, always_share=True)
