"""A block of one chain's draws, under a frozen proposal.

The chain owns a share of a population of particles. With the `surrogate` sampler they follow the emulated
posterior, and the chain moves among them by their true weights. With `transport` they follow the posterior
itself, and are the draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from covey.methods.emulator.explorer import OUTPUTS_AT_ONCE, taken
from covey.methods.emulator.likelihood import EmulatedLikelihood
from covey.methods.mcmc.history import Segment
from covey.methods.mcmc.state import Chain
from covey.methods.population.moves import Particles, Target, jumps
from covey.methods.population.tempering import Population, advance, joined
from covey.methods.population.weights import log_sum, possible, rotate
from covey.problem.arrays import Indices, Matrix, Vector, record
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator, Runs, join

JUMPS, JUMPING = 64, 0.7  # proposals of one move, and the share of independence moves above which it pays
POINTS_AT_ONCE = 4000  # which stay in the cache
WORTH_LEARNING = 0.3  # an error of the emulated log likelihood


@record
class Weights:
    """Sums over the importance weights of a proposal's runs, as logarithms."""

    count: int = 0
    total: float = -np.inf
    squares: float = -np.inf
    largest: float = -np.inf

    @staticmethod
    def of(logs: Vector) -> "Weights":
        return Weights(len(logs), float(log_sum(logs)), float(log_sum(2 * logs)), float(logs.max()))

    def __add__(self, other: "Weights") -> "Weights":
        sums = np.logaddexp([self.total, self.squares], [other.total, other.squares]).tolist()
        return Weights(self.count + other.count, sums[0], sums[1], max(self.largest, other.largest))

    @property
    def efficiency(self) -> float:
        """Kish's effective sample size, for each run."""
        return float(np.nan_to_num(np.exp(2 * self.total - self.squares) / self.count)) if self.count else 0.0

    @property
    def log_mean(self) -> float:
        return self.total - float(np.log(self.count))


@record
class Lessons:
    """Runs that the emulator foretold badly."""

    points: Matrix
    runs: Runs
    errors: Vector

    def worst(self, most: int) -> "Lessons":
        rows = np.sort(np.argsort(-self.errors, kind="stable")[:most])
        return Lessons(self.points[rows], taken(self.runs, rows), self.errors[rows])


def pooled_lessons(parts: Sequence[Lessons], most: int) -> Lessons:
    points, errors = (
        np.vstack([part.points for part in parts]),
        np.concatenate([part.errors for part in parts]),
    )
    return Lessons(points, join([part.runs for part in parts]), errors).worst(most)


@dataclass(frozen=True)
class Block:
    segment: Segment
    chain: Chain
    particles: Particles
    moves: int
    weights: Weights = Weights()  # noqa: RUF009
    lessons: Lessons | None = None


def stride(population: Population) -> int:
    """The draws of each multiple-proposal move of `transport`; 1 if its mixture is too poor for them."""
    return JUMPS if population.kernels[0].independent > JUMPING else 1


def candidates(
    target: Target,
    population: Population,
    own: Particles,
    count: int,
    turn: int,
    rng: np.random.Generator,
    each: int = 1,
) -> tuple[Particles, Particles]:
    """`count` states of a chain's particles, `each` after a set of sweeps; and those particles afterwards.

    A particle's states stand together, so that the ESS sees whatever it remembers from one to the next.
    """
    passes = ceil(count / len(own) / each)
    each = ceil(count / len(own) / passes)
    moving, resting = own[: ceil(count / passes / each)], own[ceil(count / passes / each) :]
    points, logs = (
        np.empty((len(moving), passes, each, own.points.shape[1])),
        np.empty((len(moving), passes, each)),
    )
    for number in range(passes):
        first = (turn + number) * population.sweeps
        states = moving = advance(
            target, population.kernels, moving, rng, range(first, first + population.sweeps)
        )
        if each > 1:
            step = max(1, POINTS_AT_ONCE // each)
            parts = [
                jumps(target, population.kernels[0], moving[at : at + step], each, rng)
                for at in range(0, len(moving), step)
            ]
            states, moving = map(joined, zip(*parts, strict=True))
        points[:, number], logs[:, number] = (
            states.points.reshape(len(moving), each, -1),
            states.log_likelihood.reshape(-1, each),
        )
    return Particles(points.reshape(logs.size, -1), logs.ravel())[:count], joined([resting, moving])


def transport_block(
    problem: Problem, evaluate: Evaluator, drawn: Particles, own: Particles, marks: Indices
) -> Block:
    lp = drawn.log_likelihood + problem.parameters.log_prior(drawn.points)
    outputs = evaluate(drawn.points[np.append(marks, -1)]).outputs
    moves = 1 + int((drawn.points[1:] != drawn.points[:-1]).any(axis=1).sum())
    return Block(
        Segment(drawn.points, lp, marks, outputs[:-1]),
        Chain(drawn.points[-1], lp[-1], outputs[-1]),
        own,
        moves,
    )


def surrogate_block(
    emulated: EmulatedLikelihood,
    evaluate: Evaluator,
    chain: Chain | None,
    proposed: Particles,
    own: Particles,
    marks: Indices,
    rng: np.random.Generator,
    most_lessons: int,
) -> Block:
    """One draw for each run. A chain that has not begun starts at one of the first runs, by its weight."""
    problem, weights, moves = emulated.problem, Weights(), 0
    draws, lps, outputs, lessons = [], [], [], []
    step = max(16, OUTPUTS_AT_ONCE // problem.observations // 4)
    for first in range(0, len(proposed), step):
        part = proposed[first : first + step]
        runs, prior = evaluate(part.points), problem.parameters.log_prior(part.points)
        real = problem.log_likelihood(part.points, runs.outputs)
        logs = possible(real - part.log_likelihood)
        weights += Weights.of(logs)
        # Errors upwards matter most: there the proposal goes too seldom.
        errors = np.maximum(np.minimum(abs(real - emulated(part.points).plain), 2), 2 * logs)
        poor = np.flatnonzero(errors > WORTH_LEARNING)
        lessons.append(Lessons(part.points[poor], taken(runs, poor), errors[poor]))
        lessons = [pooled_lessons(lessons, most_lessons)]
        here = chain or Chain(part.points[0], -np.inf, runs.outputs[0])
        held = here.lp - problem.parameters.log_prior(here.point) - emulated(here.point[None]).proposal[0]
        chosen, end = rotate(rng, possible(np.append(held, logs)), len(part))
        points, lp = np.vstack([here.point, part.points]), np.append(here.lp, real + prior)
        known, marked = (
            [here.outputs, *runs.outputs],
            chosen[marks[(marks >= first) & (marks < first + step)] - first],
        )
        draws.append(points[chosen])
        lps.append(lp[chosen])
        outputs += [known[row].copy() for row in marked]
        moves += int(np.count_nonzero(np.diff(chosen, prepend=0)))
        chain = Chain(points[end], float(lp[end]), known[end].copy())
    assert chain
    segment = Segment(
        np.vstack(draws), np.concatenate(lps), marks, np.reshape(outputs, (len(marks), problem.observations))
    )
    return Block(segment, chain, own, moves, weights, lessons[0])
