"""What is known of a posterior so far: the runs, their emulator, its particles, and how good it is."""

from copy import copy
from math import inf

import numpy as np

from covey.methods.emulator.experts import Emulator
from covey.methods.emulator.likelihood import UNSURE, EmulatedLikelihood
from covey.methods.emulator.search import Search
from covey.methods.emulator.training import TrainingSet, empty_set
from covey.methods.population.tempering import Tempered
from covey.methods.population.weights import normalised, possible
from covey.problem.arrays import Matrix, Vector, record
from covey.problem.posterior import Problem

UNDERWEIGHT = np.log(8)  # a proposal lacks a region to which it gives this much too little


@record
class Wave:
    """How a wave's runs bore out the emulator that chose them. Errors are of the log likelihood."""

    runs: int  # before it
    error: float  # rms, of its random draws, less the model's own scatter
    surprise: float  # the most by which an error passed what the emulator allowed for
    wasted: float  # the share of the random draws that were far from the posterior
    efficiency: float  # of the random draws, as an importance sample


@record
class Assessment:
    """What an emulator says of itself, over its own posterior."""

    unexplored: float = 1.0  # the share of the mass, at worst, where it is unsure
    speculative: float = 1.0  # the share of the proposal that rests on its doubt alone
    error: float = inf  # the rms error that it expects of the log likelihood
    bar: float = -inf  # the log likelihood that nine tenths of the posterior are above

    @property
    def floor(self) -> float:
        """The log likelihood of a climb that has reached the posterior."""
        return self.bar - 2


@record(version=1)
class Exploration:
    training: TrainingSet
    centre: Vector  # of the scales of priors that are flat without end
    width: Vector
    search: Search = Search()
    emulator: Emulator | None = None
    sample: Tempered | None = None  # of the proposal
    assessment: Assessment = Assessment()
    waves: tuple[Wave, ...] = ()
    waved: int = 0  # runs of the design and the waves; set back if the posterior turns out to be elsewhere
    climbed_to: float = -inf  # the best run's height when a climb last set out from it
    scanned: bool = False  # the lines through the best point have been
    scanned_from: float = inf  # its height
    rounds: int = 0
    discount: float = 0.0  # of unsure regions, once climbs from them have found nothing
    repeats: float = 0.0  # how often climbs had found each mode again, when the emulator was fitted
    inherited: int = 0  # stored runs that it began with, counting only those well apart
    hopeless: str = ""  # why no number of runs would do


def begin(problem: Problem) -> Exploration:
    return Exploration(empty_set(problem), problem.parameters.start, problem.parameters.typical)


def framed(problem: Problem, centre: Vector, width: Vector) -> Problem:
    """The same problem, with the scales of its endless priors centred here."""
    moved = copy(problem)
    moved.parameters = problem.parameters.about(centre, width)
    return moved


def _quantile(values: Vector, weights: Vector, level: float) -> float:
    order = np.argsort(values)
    return float(values[order[min(int(np.searchsorted(np.cumsum(weights[order]), level)), len(order) - 1)]])


def assess(emulated: EmulatedLikelihood, points: Matrix) -> Assessment:
    """From particles of the proposal."""
    now = emulated(points)
    expected, cautious = normalised(now.expected - now.proposal), normalised(now.cautious - now.proposal)
    return Assessment(
        unexplored=float(cautious @ ((now.variance > UNSURE) | (now.cautious > now.plain + 1))),
        speculative=float(now.speculative.mean()),
        error=float(np.sqrt(expected @ np.minimum(now.variance, UNSURE))),
        bar=_quantile(now.expected, expected, 0.1),
    )


def lacked(
    earlier: EmulatedLikelihood, emulated: EmulatedLikelihood, points: Matrix, variance: float
) -> float:
    """The share of the mass that an earlier proposal lacked, where the emulator is now within `variance`."""
    now = emulated(points)
    weights, ratios = (
        normalised(now.expected - now.proposal),
        possible(earlier(points).proposal - now.expected),
    )
    usual = np.clip(_quantile(ratios, weights, 0.5), -1, 0)
    return float(weights @ ((ratios < usual - UNDERWEIGHT) & (now.variance < variance)))
