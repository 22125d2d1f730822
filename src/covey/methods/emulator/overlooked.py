"""The last tests of an emulated posterior: runs of the model where it may lack mass, or have invented it.

The edge of one of the emulator's cells may cut through a mode, and doubt may close off a plateau.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from covey.methods.emulator.experts import inputs_of, scatter_of
from covey.methods.emulator.exploration import UNDERWEIGHT
from covey.methods.emulator.explorer import OUTPUTS_AT_ONCE, Explorer
from covey.methods.emulator.likelihood import EmulatedLikelihood
from covey.methods.emulator.lines import MOST_INPUTS
from covey.methods.emulator.multistart import Aim
from covey.methods.emulator.search import log_masses
from covey.methods.emulator.waves import far_apart
from covey.methods.emulator.witness import FIND, search
from covey.methods.population.mixture import equal_mixture, fit_mixture
from covey.methods.population.scales import MarginalScale
from covey.methods.population.weights import normalised
from covey.problem.arrays import Matrix
from covey.problem.seams import Runs

WORTH_LEARNING = FIND / 2  # of the mass
# The shares of the particles beyond those that are pushed, and how far those go on the normal scale.
DEPTHS, PUSHES = np.array([[0, 0.001, 0.003, 0.015, 0.015, 0.003], [0.5, 1.2, 0.3, 0.7, 0.15, 0.05]])
SHORT, WIDE, FURTHEST = 0.2, 0.3, 2.8  # likewise: a push, the sd of a plateau, and the prior's own edge
MOST_PUSHED, ANSWER_RUNS = 32, 16
DRAWS, MOST_RUNS = 3000, 40  # of the importance sampler; and in one round, for each input


class Finding(NamedTuple):
    """What a last test showed."""

    share: float = 0.0  # of the mass, that is lacked or invented
    learnt: bool = False  # the emulator has, so there are new particles to test
    cut_short: bool = False  # by the limit on runs


def _learn(explorer: Explorer, points: Matrix, outputs: Matrix) -> None:
    ran = np.isfinite(outputs).all(axis=1)
    explorer.learn(points[ran], Runs(outputs[ran], np.zeros(ran.sum(), np.int8)))
    explorer.refit(thorough=True)


def _past_the_edges(explorer: Explorer, emulated: EmulatedLikelihood, points: Matrix) -> Matrix:
    """Each input pushed on from its outermost particles, where the emulator cannot rule out as good a fit.

    A plateau often ends in a kink, which it rounds off with confidence. So there it is not asked.
    """
    parameters, floor = explorer.problem.parameters, explorer.state.assessment.floor
    points = np.unique(points[~emulated(points).speculative], axis=0)
    axes = np.eye(parameters.size)[explorer.problem.modelled & ~parameters.endless]
    if len(points) < len(PUSHES) or not 0 < len(axes) <= MOST_INPUTS:
        return points[:0]
    u, axes = parameters.to_normal(points), np.vstack([axes, -axes])
    pushed = (
        u[np.argsort(-axes @ u.T, axis=1)[:, (DEPTHS * len(u)).astype(int)]] + PUSHES[:, None] * axes[:, None]
    )
    inside = (pushed * axes[:, None]).sum(axis=2) < FURTHEST
    kinked = (((axes @ u.T).std(axis=1)[:, None] > WIDE) & (PUSHES < SHORT))[inside]
    points = parameters.from_normal(pushed[inside])
    now = emulated(points)
    unsure = (now.proposal < floor - UNDERWEIGHT) & (kinked | (floor - now.plain < 3 * np.sqrt(now.variance)))
    return explorer.rng.permutation(points[unsure])[:MOST_PUSHED]


def overlooked(explorer: Explorer, particles: Matrix, log_evidence: float) -> Finding:
    """The share of the mass that the proposal lacks, given its particles and its own evidence.

    It is found by importance sampling, from Laplace's approximation at each optimum and from a mixture that
    smooths the particles. Only the draws that the emulator cannot vouch for are run. If they are
    `WORTH_LEARNING`, it learns them.
    """
    emulated, parameters, rng = explorer.emulated, explorer.problem.parameters, explorer.rng
    if emulated is None or not explorer.problem.runnable:
        return Finding()
    found, scale = explorer.state.search, MarginalScale(parameters)
    if len(pushed := _past_the_edges(explorer, emulated, particles)) > explorer.remaining:
        return Finding(cut_short=True)
    fitting = pushed[explorer.log_likelihood(pushed, learn=False) > explorer.state.assessment.floor]
    climbs = [search(explorer, fitting, learn=False, aim=Aim.NARROW)] if len(fitting) else []
    parts = [(ends.points, ends.log_likelihood, ends.roots, log_masses(parameters, ends)) for ends in climbs]
    if found.points is not None and len(found.points):
        assert found.heights is not None and found.roots is not None and found.log_masses is not None
        parts.append((found.points, found.heights, found.roots, found.log_masses))
    own = fit_mixture(scale.place(particles))
    parts.append(
        (scale.points(own.means), np.full(len(own.means), -np.inf), own.roots, own.log_shares + log_evidence)
    )
    optima, heights, roots, masses = map(np.concatenate, zip(*parts, strict=True))
    guide, labels = equal_mixture(scale.place(optima), roots), np.arange(DRAWS) % len(optima)
    z = guide.sample(rng, DRAWS, labels)
    points, log_prior = scale.locate(z)
    implied = replace(guide, log_shares=np.minimum(masses, log_evidence)).log_density(z) - log_prior
    now, unlearnt = emulated(points), heights > emulated(optima).proposal + UNDERWEIGHT
    unsure = unlearnt[labels] | (implied - now.plain < 5 * np.sqrt(now.variance))
    rows = np.flatnonzero(unsure & (now.proposal < implied - UNDERWEIGHT) & np.isfinite(log_prior))
    volumes = (log_prior - guide.log_density(z))[rows] - log_evidence - np.log(DRAWS)
    suspected = np.exp(implied[rows] + volumes)
    if suspected.sum() < WORTH_LEARNING:
        return Finding()
    most = min(MOST_RUNS * explorer.inputs, max(16, OUTPUTS_AT_ONCE // explorer.problem.observations))
    count = float(np.clip(2 * suspected.sum() / WORTH_LEARNING, 4, most))
    chances = np.minimum(count * normalised(np.log(suspected) / 2), 1)
    run = rng.random(len(rows)) < chances
    if run.sum() > explorer.remaining:
        return Finding(cut_short=True)
    points, outputs = points[rows[run]], explorer.run(points[rows[run]], learn=False)
    real = explorer.problem.log_likelihood(points, outputs)
    logs = (real + volumes[run] - np.log(chances[run]))[real > now.proposal[rows[run]] + UNDERWEIGHT]
    share = float(normalised(np.append(0.0, logs))[1:].sum())
    if share > WORTH_LEARNING:
        _learn(explorer, points, outputs)
    return Finding(share, share > WORTH_LEARNING)


def invented(explorer: Explorer, points: Matrix, least: float) -> Finding:
    """Test the particles of an answer that lie furthest from any run that fits: a cell may invent a mode.

    If `least` of the particles lie nearest to runs that fell short, it learns them.
    """
    state, problem, emulated = explorer.state, explorer.problem, explorer.emulated
    assert emulated and state.emulator
    if len(state.emulator.experts) == 1 or not problem.runnable:
        return Finding()
    if explorer.remaining < ANSWER_RUNS:
        return Finding(cut_short=True)
    runs = np.where(problem.modelled, state.training.points, state.emulator.whitening.point)
    fitting = (
        state.training.likelihood(problem)(runs, state.training.coefficients) > state.assessment.floor - 10
    )
    inputs = inputs_of(problem, points)
    unit = inputs.std(axis=0) + 1e-9
    known = inputs_of(problem, runs[fitting & state.training.ok]) / unit
    gaps = scipy.spatial.distance.cdist(inputs / unit, known, "sqeuclidean").min(axis=1, initial=1e6) + 1e-12
    chosen, nearest = far_apart(inputs / unit, np.ones(len(points)), gaps, ANSWER_RUNS, explorer.rng)
    outputs, now = explorer.run(points[chosen], learn=False), emulated(points[chosen])
    real = problem.log_likelihood(points[chosen], outputs)
    scatter = scatter_of(problem, state.training, state.emulator.whitening) * problem.observations
    short = np.isfinite(real) & (real < now.expected - 2 - 5 * np.sqrt(scatter))
    share = float(np.isin(nearest, np.flatnonzero(short)).mean())
    if share >= least:
        _learn(explorer, points[chosen], outputs)
    return Finding(share, share >= least)
