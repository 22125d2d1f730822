"""Local Metropolis steps, for posteriors that no independent proposal fits.

A step is Crank-Nicolson about a region's Student-t outline (Grumitt, Karamanis and Seljak 2024): a
random walk when it is short, and an independent draw when it is long. Some steps are instead jumps
from the whole mixture, which cross between modes and reach the tails.
"""

from dataclasses import dataclass
from math import inf, log1p, sqrt

import numpy as np

from covey.mcmc.blocks import Leg
from covey.mcmc.history import Segment
from covey.mcmc.mixture import Region
from covey.mcmc.proposal import Proposal
from covey.mcmc.state import Chain
from covey.mcmc.trials import Sample, Tally
from covey.problem.arrays import Indices, Vector
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

JUMPS = 0.1  # the share of steps
LENGTHS = (
    1.0,
    1.0,
    1.0,
    1.0,
    2.5,
    0.3,
    0.3,
    0.05,
)  # multiples of the tuned length, for wide and narrow places
ACCEPTANCE = 0.3
DF = 6.0


def adjusted(length: float, acceptance: float) -> float:
    return float(np.clip(length * np.exp(4 * (acceptance - ACCEPTANCE)), 1e-8, 1.0))


def _crank(region: Region, rng: np.random.Generator, point: Vector, length: float) -> tuple[Vector, float]:
    """A proposal, and what to add to the rise in log posterior for the Metropolis test."""
    coordinates, outline, size = region.coordinates, region.outline, len(point)
    z = outline.inverse @ (coordinates.to_free(point) - outline.mean)
    before = float(z.dot(z))
    z = sqrt(1 - length**2) * z + length * sqrt(
        (DF + before) / rng.chisquare(DF + size)
    ) * rng.standard_normal(size)
    proposal = coordinates.to_user(outline.mean + outline.root @ z)
    gain = (DF + size) / 2 * (log1p(float(z.dot(z)) / DF) - log1p(before / DF))
    if len(coordinates.bounded):
        gain += float(coordinates.log_jacobian(point) - coordinates.log_jacobian(proposal))
    return proposal, gain


@dataclass(frozen=True)
class LocalBlock:
    problem: Problem
    proposal: Proposal
    draws: int
    stride: int  # steps for each draw
    marks: Indices
    lessons: int  # draws that each chain should bring back, at most
    length: float

    def run(self, evaluate: Evaluator, chain: Chain, rng: np.random.Generator) -> Leg:
        parameters, mixture, steps = self.problem.parameters, self.proposal.mixture, self.draws * self.stride
        jumping = rng.random(steps) < JUMPS
        jumps = self.proposal.fresh(parameters, rng, int(jumping.sum()) + 1)
        regions = rng.choice(len(mixture.regions), steps, p=mixture.shares)
        lengths, luck = (
            np.minimum(self.length * rng.choice(LENGTHS, steps), 1.0),
            rng.standard_exponential(steps),
        )
        draws, lp, marked = np.empty((self.draws, parameters.size)), np.empty(self.draws), []
        wanted, moves = set(self.marks.tolist()), 0
        for step, row in enumerate(np.cumsum(jumping).tolist()):
            if jumping[step]:
                here = self.proposal.place(parameters, chain.point[None])
                point, gain = jumps.points[row].copy(), float(here.jumps[0] - jumps.jumps[row])
            else:
                point, gain = _crank(mixture.regions[regions[step]], rng, chain.point, lengths.item(step))
            if (moved := self._try(evaluate, point, chain.lp - gain - luck.item(step))) is not None:
                chain, moves = moved, moves + 1
            draw, phase = divmod(step + 1, self.stride)
            if not phase:
                draws[draw - 1], lp[draw - 1] = chain.point, chain.lp
                if draw - 1 in wanted:
                    marked.append(chain.outputs)
        outputs = np.reshape(marked, (len(marked), self.problem.observations))
        visits = np.bincount(self.proposal.place(parameters, draws).cells, minlength=len(mixture.regions))
        sample = Sample.of(draws, lp).thinned(rng, self.lessons)
        segment = Segment(draws, lp, self.marks, outputs)
        return Leg(
            chain, segment, Tally.of(np.zeros(self.draws)), sample, moves / self.stride, visits.astype(float)
        )

    def _try(self, evaluate: Evaluator, point: Vector, needed: float) -> Chain | None:
        prior = self.problem.parameters.log_prior_at(point)
        if prior == -inf or not abs(needed) < inf or (outputs := evaluate.one(point)) is None:
            return None
        lp = prior + self.problem.log_likelihood_at(point, outputs)
        return Chain(point, lp, outputs) if lp > needed else None
