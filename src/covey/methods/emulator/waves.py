"""Learning the emulator in waves, inwards from the prior (history matching; Craig et al. 1997).

Each wave is drawn from the emulated posterior, in which an unexplored region keeps the mass that the
emulator's uncertainty allows it. The wave tests the emulator before it is learnt from.
"""

from dataclasses import replace

import numpy as np

from covey.methods.emulator.experts import inputs_of, scatter_of
from covey.methods.emulator.exploration import Wave
from covey.methods.emulator.explorer import Explorer
from covey.methods.emulator.guides import unsure_particles
from covey.methods.emulator.likelihood import FEWEST_FOR_GRADIENTS, UNSURE, EmulatedLikelihood, Emulation
from covey.methods.emulator.multistart import Aim, Optima
from covey.methods.emulator.search import prior_design
from covey.methods.emulator.witness import search
from covey.methods.population.weights import effective_count, possible, resample
from covey.problem.arrays import Indices, Matrix, Vector

MOST_WITHOUT_CLIMBS = 10  # inputs; with more, runs over the prior do not come near the data


def wave_size(explorer: Explorer, growth: float = 0.25) -> int:
    """Waves grow with the runs so far, so that hard problems need few more rounds than easy ones."""
    growth *= 0.4 if explorer.state.assessment.error < 0.17 else 1  # only pockets of doubt are left
    return max(8, 2 * explorer.inputs + 2, int(growth * explorer.state.waved))


def _design(explorer: Explorer, count: int) -> None:
    if count > 0:
        explorer.log_likelihood(prior_design(explorer.problem.parameters, explorer.rng, count))
        explorer.state = replace(explorer.state, waved=explorer.state.waved + count)


def set_out(explorer: Explorer, starts: Matrix, count: int) -> Optima | None:
    """The first runs: `count` over the prior, less those inherited; after climbs, if they are needed."""
    problem, optima = explorer.problem, None
    lost = explorer.inputs > MOST_WITHOUT_CLIMBS and len(explorer.state.training) < 4 * explorer.inputs
    if problem.runnable and (problem.parameters.endless.any() or lost):
        optima = search(explorer, starts)
    if problem.runnable and not explorer.state.hopeless:
        _design(explorer, count - 3 * explorer.state.inherited // 2)
    explorer.refit()
    return optima


def far_apart(
    inputs: Matrix, need: Vector, gaps: Vector, count: int, rng: np.random.Generator
) -> tuple[list[int], Indices]:
    """Rows drawn by their need, and by their squared distance from what is known or drawn (as in k-means++).

    Also gives each row's nearest among them, or -1 where its first gap is smaller.
    """
    chosen, nearest = list[int](), np.full(len(inputs), -1)
    while len(chosen) < count and gaps.any():
        chosen.append(int(resample(rng, need * gaps, 1)[0]))
        new = ((inputs - inputs[chosen[-1]]) ** 2).sum(axis=1)
        nearest, gaps = np.where(new < gaps, len(chosen) - 1, nearest), np.minimum(gaps, new)
    return chosen, nearest


def _needed(emulated: EmulatedLikelihood, points: Matrix, count: int, rng: np.random.Generator) -> Matrix:
    """Those where runs would settle most."""
    points = rng.permutation(np.unique(points, axis=0))
    prediction, inputs = emulated(points), inputs_of(emulated.problem, points)
    firm = inputs if prediction.speculative.mean() > 0.8 else inputs[~prediction.speculative]
    gaps = np.full(len(points), 4.0 * inputs.shape[1])
    return points[far_apart(inputs / (firm.std(axis=0) + 1e-9), prediction.need, gaps, count, rng)[0]]


def _tested(real: Vector, prediction: Emulation, random: int, bar: float, scatter: float, runs: int) -> Wave:
    """`scatter` is the variance that the model's own noise gives a log likelihood."""
    ran = np.isfinite(real)
    errors = np.where(ran, np.nan_to_num(abs(real - prediction.plain), posinf=1e9), 0)
    # An error counts as far as it could move mass: in full where the posterior is, and less outside it.
    drop = np.maximum(bar - np.maximum(real, prediction.expected), 0)
    claimed = 3 * np.sqrt(np.minimum(prediction.variance, UNSURE) + scatter * (1.5 + drop))
    # Where the emulator is unsure, only a run that fits better than it allowed for is a surprise.
    counted = np.where(prediction.variance < UNSURE, errors, real - prediction.proposal - 1)
    return Wave(
        runs,
        error=float(np.sqrt(max(np.minimum(errors[:random] ** 2, 100).mean() - scatter, 0))),
        surprise=float(np.nan_to_num(np.maximum(counted - claimed, 0) / (1 + drop)).max()),
        wasted=float(np.mean(((real < prediction.proposal - 8) & ran)[:random])),
        efficiency=effective_count(possible(real - prediction.proposal)[:random]) / random,
    )


def wave(explorer: Explorer, count: int) -> None:
    """Some runs are random draws, some lie around the posterior, and most are where they are most needed."""
    state, emulated, count = explorer.state, explorer.emulated, int(min(count, explorer.remaining))
    if emulated is None or state.sample is None or state.emulator is None:
        _design(explorer, count)
        return
    random = max(1, min(count // 4, 3 + count // 12))
    around, candidates = random if len(state.sample.fringe) else 0, state.sample.particles.points
    points = explorer.rng.permutation(np.unique(candidates, axis=0))[:random]
    # Once little is unsure, few of the proposal's particles lie there.
    if count > 20 and state.assessment.unexplored < 0.7 and explorer.inputs < FEWEST_FOR_GRADIENTS:
        candidates = np.vstack([candidates, unsure_particles(emulated, explorer.noise, explorer.rng).points])
    random = len(points)
    points = np.vstack([points, _needed(emulated, candidates, count - random - around, explorer.rng)])[:count]
    if around := min(around, count - len(points)):
        points = np.vstack([points, _needed(emulated, state.sample.fringe, around, explorer.rng)])
    scatter = (
        scatter_of(explorer.problem, state.training, state.emulator.whitening) * explorer.problem.observations
    )
    test = _tested(
        explorer.log_likelihood(points),
        emulated(points),
        random,
        state.assessment.bar,
        scatter,
        len(state.training),
    )
    explorer.state = replace(explorer.state, waves=(*state.waves, test), waved=state.waved + len(points))
    _climb_if_stalled(explorer)


def _climb_if_stalled(explorer: Explorer) -> None:
    """A search may end short of the top of a ridge, up which waves would only creep."""
    state, problem = explorer.state, explorer.problem
    if (
        state.emulator is None
        or len(state.waves) < 3
        or not state.search.starts
        or state.assessment.unexplored < 0.5
    ):
        return
    best = state.emulator.whitening
    if best.height > state.climbed_to + 3 and max(wave.efficiency for wave in state.waves[-2:]) < 0.6:
        ends = search(explorer, best.point[None], aim=Aim.SUMMIT)
        prior = problem.parameters.log_prior_normal(problem.parameters.to_normal(ends.points), ends.points)
        explorer.state = replace(
            explorer.state, climbed_to=max(best.height, float((ends.log_likelihood + prior)[0]))
        )


def adjust_discount(explorer: Explorer) -> None:
    """Keep the share of the proposal that goes to places which prove empty near a quarter."""
    wasted, discount = explorer.state.waves[-1].wasted, explorer.state.discount
    if wasted > 0.4 or wasted < 0.1:
        explorer.state = replace(
            explorer.state, discount=min(1.5 * discount + 0.5, 3) if wasted > 0.4 else 0.7 * discount
        )
