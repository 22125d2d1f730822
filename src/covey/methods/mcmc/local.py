"""Local Metropolis steps, for posteriors that no independent proposal fits.

A crank is a Crank-Nicolson step about a region's Student-t outline (Grumitt, Karamanis and Seljak
2024): a random walk when it is short, and an independent draw when it is long. A flight is a short
trajectory on a surrogate, which is run only if the surrogate accepts it (Christen and Fox 2005). A jump
comes from the whole mixture, to cross between modes and reach the tails.
"""

from dataclasses import dataclass, replace
from math import exp, inf, log1p, sqrt

import numpy as np

from covey.methods.mcmc.blocks import Leg
from covey.methods.mcmc.hamiltonian import Guide
from covey.methods.mcmc.history import Segment
from covey.methods.mcmc.mixture import Region
from covey.methods.mcmc.proposal import Proposal
from covey.methods.mcmc.state import Chain
from covey.methods.mcmc.trials import Sample, Tally
from covey.problem.arrays import Indices, Vector
from covey.problem.parameters import Parameters
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

CRANK, FLIGHT, JUMP = range(3)
KINDS = (0.15, 0.75, 0.1)  # how often each is tried; a crank stands in where there is no surrogate
LENGTHS = (
    1.0,
    1.0,
    1.0,
    1.0,
    1.0,
    2.5,
    0.3,
    0.05,
)  # multiples of the tuned length, for wide and narrow places
ACCEPTANCE = 0.35
DF = 6.0

Move = tuple[
    Vector, float
]  # a proposal, and what to add to the rise in log posterior for the Metropolis test


def _crank(region: Region, rng: np.random.Generator, point: Vector, length: float) -> Move:
    coordinates, outline, size = region.coordinates, region.outline, len(point)
    z = outline.inverse @ (coordinates.to_free(point) - outline.mean)
    before = float(z.dot(z))
    spread = length * sqrt((DF + before) / rng.chisquare(DF + size))
    z = sqrt(1 - length**2) * z + spread * rng.standard_normal(size)
    proposal = coordinates.to_user(outline.mean + outline.root @ z)
    gain = (DF + size) / 2 * (log1p(float(z.dot(z)) / DF) - log1p(before / DF))
    if len(coordinates.bounded):
        gain += float(coordinates.log_jacobian(point) - coordinates.log_jacobian(proposal))
    return proposal, gain


def _flight(
    guide: Guide, parameters: Parameters, rng: np.random.Generator, point: Vector, length: float
) -> Move:
    ends, gain = replace(guide, duration=length * guide.duration).fly(parameters, rng, point[None])
    before, after = guide.surrogate.log_density(parameters, np.vstack([point, ends]))
    return ends[0], float(before - after) if after - before + gain[0] > -rng.standard_exponential() else -inf


@dataclass(frozen=True)
class LocalBlock:
    problem: Problem
    proposal: Proposal
    draws: int
    stride: int  # steps for each draw
    marks: Indices
    lessons: int  # draws that each chain should bring back, at most
    lengths: Vector  # of a crank and of a flight, from 0 to 1
    settling: bool  # whether to adjust them on the way

    def run(self, evaluate: Evaluator, chain: Chain, rng: np.random.Generator) -> Leg:
        parameters, mixture, steps = self.problem.parameters, self.proposal.mixture, self.draws * self.stride
        kinds, places = (
            rng.choice(3, steps, p=KINDS),
            rng.choice(len(mixture.regions), steps, p=mixture.shares),
        )
        jumps = self.proposal.fresh(parameters, rng, int((kinds == JUMP).sum()) + 1)
        multiples, luck = rng.choice(LENGTHS, steps), rng.standard_exponential(steps)
        guides = [self.proposal.guides[basin] if self.proposal.guides else None for basin in mixture.basins]
        draws, lp, marked = np.empty((self.draws, parameters.size)), np.empty(self.draws), []
        wanted, moves, lengths = set(self.marks.tolist()), 0, [*self.lengths.tolist(), 1.0]
        for step, row in enumerate(np.cumsum(kinds == JUMP).tolist()):
            kind, guide = kinds.item(step), guides[places[step]]
            kind = CRANK if kind == FLIGHT and guide is None else kind
            length = min(lengths[kind] * multiples.item(step), 1.0)
            if kind == JUMP:
                here = mixture.densities(chain.point[None]).mixed(self.proposal.defended)
                move = jumps.points[row].copy(), float(here[0] - jumps.jumps[row])
            elif kind == FLIGHT and guide is not None:
                move = _flight(guide, parameters, rng, chain.point, length)
            else:
                move = _crank(mixture.regions[places[step]], rng, chain.point, length)
            moved = self._try(evaluate, move[0], chain.lp - move[1] - luck.item(step))
            if moved is not None:
                chain, moves = moved, moves + 1
            if self.settling:
                lengths[kind] = min(
                    max(lengths[kind] * exp(0.2 * ((moved is not None) - ACCEPTANCE)), 1e-8), 1.0
                )
            draw, phase = divmod(step + 1, self.stride)
            if not phase:
                draws[draw - 1], lp[draw - 1] = chain.point, chain.lp
                if draw - 1 in wanted:
                    marked.append(chain.outputs)
        segment = Segment(draws, lp, self.marks, np.reshape(marked, (len(marked), self.problem.observations)))
        visits = np.bincount(mixture.densities(draws).cells, minlength=len(mixture.regions)).astype(float)
        tally, sample = Tally.of(np.zeros(self.draws)), Sample.of(draws, lp).thinned(rng, self.lessons)
        return Leg(chain, segment, tally, sample, moves / self.stride, visits, np.array(lengths[:JUMP]))

    def _try(self, evaluate: Evaluator, point: Vector, needed: float) -> Chain | None:
        prior = self.problem.parameters.log_prior_at(point)
        if prior == -inf or not abs(needed) < inf or (outputs := evaluate.one(point)) is None:
            return None
        lp = prior + self.problem.log_likelihood_at(point, outputs)
        return Chain(point, lp, outputs) if lp > needed else None
