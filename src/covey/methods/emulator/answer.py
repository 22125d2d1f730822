"""The emulated posterior as an answer, and whether it can be trusted."""

from dataclasses import replace

import numpy as np

from covey.methods.emulator.exploration import Exploration
from covey.methods.emulator.explorer import MOST_SWEEPS, Explorer
from covey.methods.emulator.failures import cut_off
from covey.methods.population.sampling import leaning
from covey.methods.population.tempering import UNMIXED, Population, advance, equilibrate, joined, log_evidence
from covey.methods.population.weights import log_mean, normalised, resample
from covey.methods.protocol import Labelled, MethodState
from covey.problem.account import Account
from covey.problem.seams import Status

PARTICLES = 2000
CHAINS, DRAWS = 4, 1000
MORE_RUNS = 'Raise "max_evaluations" and run again'
MARKED_VALUES = 2_000_000
# It has settled when all of these hold. Errors are of the log likelihood.
UNEXPLORED = 0.015  # the most mass that may lie where the emulator is unsure
ERROR = 0.2  # the most rms error that it may expect elsewhere
SURPRISES = (1.0, 0.5)  # the most by which the last two waves may have passed their error bars


def sure(state: Exploration) -> bool:
    return state.assessment.unexplored < UNEXPLORED and state.assessment.error < ERROR


def settled(state: Exploration, scanned: bool = True) -> bool:
    """Without `scanned`, whether it would be once the lines were."""
    surprises = [wave.surprise for wave in state.waves[-len(SURPRISES) :]]
    tested = len(surprises) == len(SURPRISES) and all(np.less(surprises, SURPRISES))
    return tested and sure(state) and (state.scanned or not scanned)


def _doubts(explorer: Explorer, population: Population, untested: bool) -> tuple[str, ...]:
    state, runnable, own = explorer.state, explorer.problem.runnable, explorer.state.assessment
    if settled(state) or (sure(state) and not runnable):
        if untested:
            return (f"Too few runs were left for its last tests. {MORE_RUNS}.",)
        mixing = "Its particles did not mix, so separate modes may have the wrong weights. Narrow the priors."
        return (mixing,) * (population.correlation > UNMIXED)
    found = (
        f"up to {own.unexplored:.0%} of the mass lies where it is unsure, and its log likelihood has an rms "
        f"error of {own.error:.2f}{' or more' * (own.error > 0.6)}"
    )
    # A rule of thumb: the errors fall as the square of the runs.
    factor = float(np.clip(np.sqrt(max(own.unexplored / UNEXPLORED, own.error / ERROR)), 1.5, 8))
    more = float(f"{(factor - 1) * len(state.training):.1g}")
    advice = MORE_RUNS if runnable else "Add runs near these draws to the table"
    return (
        f"The emulator has not settled: {'too few runs have borne it out' if sure(state) else found}. The "
        f"draws allow for that, and are likely to be too wide. {advice}: it may need about {more:,.0f} more.",
    )


def _waves(state: Exploration) -> dict[str, Labelled]:
    names = {"runs": "wave_runs", "error": "wave_error", "surprise": "wave_surprise"}
    arrays = {
        stored: np.array([getattr(wave, name) for wave in state.waves], float)
        for name, stored in names.items()
    }
    found = {name: Labelled(("wave",), values) for name, values in arrays.items() if len(values)}
    labels: dict[str, tuple[str, ...]] = {"estimate": ("unexplored", "error")}
    return found | {
        "accuracy": Labelled(
            ("estimate",), np.array([state.assessment.unexplored, state.assessment.error]), labels
        )
    }


def answer(
    explorer: Explorer,
    population: Population | None,
    proposal_evidence: tuple[float, float] | None = None,
    untested: bool = False,
) -> MethodState:
    """One that has not settled gives its whole proposal, tempered by the share that is unexplored."""
    state, problem, emulated = explorer.state, explorer.problem, explorer.emulated
    own, rng = state.assessment, explorer.rng
    if state.hopeless or population is None or emulated is None:
        doubt = (
            state.hopeless or 'There are too few runs for an answer. Raise "max_evaluations" and run again.'
        )
        return MethodState("done", 1.0, True, doubts=(doubt,), rounds=state.rounds)
    target, doubts = emulated.target(), _doubts(explorer, population, untested)
    evidence, error = np.nan, np.nan
    if problem.parameters.proper.all():
        evidence, error = proposal_evidence or log_evidence(target, population, rng)
    own_particles = emulated(population.particles.points)
    evidence += log_mean(own_particles.expected - own_particles.proposal)
    if doubts and problem.runnable and not problem.parameters.endless.any():
        target, optima = (
            replace(target, power=1 / (1 + own.unexplored)),
            state.search.mixture(problem.parameters),
        )
        population = equilibrate(leaning(target, optima), population.particles, rng, MOST_SWEEPS, optima)
    parts = [population.particles]
    while sum(map(len, parts)) < CHAINS * DRAWS:
        sweeps = range(len(parts) * population.sweeps, (len(parts) + 1) * population.sweeps)
        parts.append(advance(target, population.kernels, parts[-1], rng, sweeps))
    points = joined(parts).points
    prediction = emulated(points)
    logs = prediction.proposal if doubts else prediction.expected
    rows = resample(rng, normalised(logs - prediction.proposal), CHAINS * DRAWS)
    draws, lp = points[rows], logs[rows] + problem.parameters.log_prior(points[rows])
    marked = draws[: max(8, min(600, MARKED_VALUES // problem.observations))]
    marked, training, notes = np.hstack([marked, emulated.outputs(marked)]), state.training, []
    if (training.status > Status.INFEASIBLE).any():
        account = Account(tried=np.column_stack([training.points, training.status]))
        cut = cut_off(problem, account, marked, int(rng.integers(2**31)))
        doubts, notes = (*doubts, *cut.doubts), [f"Some runs failed. {cut.account}"]
    note = (
        f"These draws are approximate: they come from an emulator of {len(state.training):,} runs. It "
        f"expects an rms error of {own.error:.2f} in the log likelihood, and at most "
        f"{max(own.unexplored, 0.001):.1%} of the mass where it is unsure."
    )
    errors = [error, own.error, np.log1p(-min(own.unexplored, 0.99))]
    return MethodState(
        "done", 1.0, True, rounds=state.rounds, notes=(note, *notes), doubts=doubts,
        draws=draws.reshape(CHAINS, DRAWS, -1), lp=lp.reshape(CHAINS, DRAWS),
        marked=marked,
        log_evidence=evidence,
        log_evidence_error=float(np.linalg.norm(errors)),
        arrays=_waves(state),
    )  # fmt: skip
