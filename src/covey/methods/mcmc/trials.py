"""What has been seen under a proposal: totals of its weights, and a sample of its runs to learn from."""

from collections.abc import Sequence
from dataclasses import replace
from math import exp, log

import numpy as np

from covey.methods.mcmc.proposal import Proposal
from covey.methods.mcmc.weights import log_sum, normalised, possible, tail_index
from covey.problem.arrays import Indices, Matrix, Vector, record
from covey.problem.parameters import Parameters

HEAVIEST = 400  # weights kept for the tail's shape
ROUNDING_LOSS = 0.17  # the variance added by making whole numbers of draws from weights


@record
class Tally:
    """Totals over proposals, with weights as logarithms."""

    count: int
    total: float
    squares: float
    heaviest: Vector  # ascending

    @staticmethod
    def of(log_weights: Vector) -> "Tally":
        total, squares = float(log_sum(log_weights)), float(log_sum(2 * log_weights))
        return Tally(len(log_weights), total, squares, np.sort(log_weights)[-HEAVIEST:])

    @staticmethod
    def join(parts: Sequence["Tally"]) -> "Tally":
        total, squares = log_sum(np.array([(part.total, part.squares) for part in parts])).tolist()
        heaviest = np.sort(np.concatenate([part.heaviest for part in parts]))[-HEAVIEST:]
        return Tally(sum(part.count for part in parts), total, squares, heaviest)

    @property
    def effective(self) -> float:
        return exp(2 * self.total - self.squares) if self.total > -np.inf else 0.0

    @property
    def efficiency(self) -> float:
        """The effective draws to expect for each proposal."""
        return self.effective / (self.count + ROUNDING_LOSS * self.effective)

    @property
    def largest_share(self) -> float:
        return exp(self.heaviest[-1] - self.total) if self.total > -np.inf else 1.0

    @property
    def pareto_k(self) -> float:
        tail = int(min(0.2 * self.count, 3 * self.count**0.5))
        return tail_index(normalised(self.heaviest[-tail - 1 :]))


@record
class Sample:
    """Successful runs. Each stands for `copies` proposals, since the light ones are thinned out."""

    points: Matrix
    lp: Vector
    log_weights: Vector
    copies: Vector
    sketches: Matrix

    @staticmethod
    def of(draws: Matrix, lp: Vector) -> "Sample":
        """Equally weighted, with no sketches."""
        return Sample(draws, lp, np.zeros(len(lp)), np.ones(len(lp)), np.empty((len(lp), 0)))

    def take(self, rows: Indices) -> "Sample":
        return Sample(
            self.points[rows], self.lp[rows], self.log_weights[rows], self.copies[rows], self.sketches[rows]
        )

    @staticmethod
    def join(parts: Sequence["Sample"]) -> "Sample":
        columns = [(s.points, s.lp, s.log_weights, s.copies, s.sketches) for s in parts]
        return Sample(*(np.concatenate(column) for column in zip(*columns, strict=True)))

    def thinned(self, rng: np.random.Generator, most: int) -> "Sample":
        rows, factors = thin(rng, self.log_weights, self.copies, most)
        return replace(self.take(rows), copies=self.copies[rows] * factors)


def thin(rng: np.random.Generator, log_weights: Vector, copies: Vector, most: int) -> tuple[Indices, Vector]:
    """Priority sampling (Duffield, Lund and Thorup 2007): the rows kept, and how many each stands for."""
    if len(copies) <= most:
        return np.arange(len(copies)), np.ones(len(copies))
    sizes = 0.3 * copies / copies.sum() + normalised(log_weights + np.log(copies))
    priorities = sizes / (1 - rng.random(len(sizes)))
    threshold = np.partition(priorities, -most - 1)[-most - 1]
    rows = np.flatnonzero(priorities > threshold)
    return rows, np.maximum(1, threshold / sizes[rows])


@record
class Trial:
    proposal: Proposal
    tally: Tally
    sample: Sample


def pooled(parameters: Parameters, trials: Sequence[Trial]) -> Sample:
    """All trials' runs, weighted as draws from all their proposals together (Veach and Guibas 1995)."""
    sample = Sample.join([trial.sample for trial in trials])
    if not len(sample.lp):
        return sample
    heights = [
        trial.proposal.place(parameters, sample.points).heights + log(trial.tally.count) for trial in trials
    ]
    log_weights = possible(sample.lp - log_sum(np.array(heights)) + np.log(sample.copies))
    return replace(sample, log_weights=log_weights).take(np.flatnonzero(log_weights > -np.inf))
