"""Places on an emulator that tempering from the prior is apt to lose: narrow modes, and pockets of doubt."""

import numpy as np

from covey.methods.emulator.experts import inputs_of
from covey.methods.emulator.exploration import Exploration
from covey.methods.emulator.likelihood import EmulatedLikelihood
from covey.methods.emulator.multistart import Aim, at_once, climb
from covey.methods.emulator.search import Search, noted, prior_design
from covey.methods.population.mixture import StudentMixture
from covey.methods.population.moves import Particles, Target
from covey.methods.population.sampling import BestNoise, temper_pinned
from covey.problem.arrays import Matrix, Vector

PRIOR_STARTS, ROUNDS = 48, 12


def _climbed(
    emulated: EmulatedLikelihood, starts: Matrix, bar: float, rounds: int, aim: Aim
) -> list[StudentMixture]:
    """A mixture over the ends of climbs on the emulator, if any holds mass."""
    problem = emulated.problem
    optima = climb(
        problem,
        lambda there, _: emulated.outputs(there),
        starts,
        lambda: True,
        bar,
        emulated,
        1e-3,
        rounds,
        aim,
    )
    found = noted(Search(), problem.parameters, optima, 0).mixture(problem.parameters)
    return [found] if found else []


def emulated_optima(
    emulated: EmulatedLikelihood,
    state: Exploration,
    noise: BestNoise,
    rng: np.random.Generator,
    thorough: bool,
) -> list[StudentMixture]:
    """Climbs on the emulator from each cell's best runs and, if `thorough`, from the prior."""
    problem, training = emulated.problem, state.training
    assert state.emulator
    points = np.where(noise.which, noise.point, training.points[training.ok])
    points = points[np.isfinite(problem.parameters.log_prior(points))]
    logs = emulated(points).plain
    order = np.argsort(-logs, kind="stable")[: (logs > state.assessment.bar - 50).sum()]
    cells = state.emulator.partition.cells(inputs_of(problem, points[order]))
    starts = points[order[np.sort(np.unique(cells, return_index=True)[1])]]
    if thorough:
        starts = np.vstack([starts, prior_design(problem.parameters, rng, PRIOR_STARTS)])
    starts = starts[: at_once(problem) // 8]
    return _climbed(emulated, starts, state.assessment.bar, ROUNDS, Aim.POSTERIOR) if len(starts) > 1 else []


def summits(emulated: EmulatedLikelihood, search: Search) -> list[StudentMixture]:
    """The emulator's maxima above the search's optima. With many parameters, those lie far from any."""
    if search.points is None or not len(search.points):
        return []
    starts = search.points[: max(1, at_once(emulated.problem) // 4)]
    return _climbed(emulated, starts, -np.inf, 2 * ROUNDS, Aim.SUMMIT)


def unsure_particles(emulated: EmulatedLikelihood, noise: BestNoise, rng: np.random.Generator) -> Particles:
    """Of the proposal, weighted by the need for a run, with the noise pinned."""

    def log_likelihood(points: Matrix) -> Vector:
        found = emulated(points)
        return np.asarray(found.proposal + 2 * np.log(found.need.clip(0.01)))

    return temper_pinned(Target(emulated.problem.parameters, log_likelihood), rng, 400, noise).particles
