"""One chain's share of a block: wide batches of proposals, each run at once and then accepted exactly."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from covey.methods.mcmc.history import Segment
from covey.methods.mcmc.proposal import MOST_SPOKES, Proposal
from covey.methods.mcmc.sketch import Sketcher
from covey.methods.mcmc.state import Chain
from covey.methods.mcmc.trials import Sample, Tally, thin
from covey.methods.mcmc.weights import possible, rotate
from covey.problem.arrays import Indices, Vector
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

BATCH_VALUES = 2**22  # model outputs held at once by one chain
MOST_BATCH = 4096


@dataclass(frozen=True)
class Leg:
    chain: Chain  # where it ends
    segment: Segment
    tally: Tally
    sample: Sample
    moves: float  # the acceptance rate times the draws
    visits: Vector  # draws in each basin
    lengths: Vector | None = None  # of local steps, as this chain would have them


@dataclass(frozen=True)
class Block:
    problem: Problem
    proposal: Proposal
    sketcher: Sketcher
    draws: int  # for each chain
    stride: int  # proposals for each draw
    marks: Indices  # the draws whose outputs are wanted
    lessons: int  # runs that each chain should bring back, at most
    burning: bool = False  # the chains are at their summits, and are to leave whatever the weight there
    arriving: bool = False  # the proposal is new to the chains

    def run(self, evaluate: Evaluator, chain: Chain, rng: np.random.Generator) -> Leg:
        widest = min(
            MOST_SPOKES if self.proposal.guides else MOST_BATCH, BATCH_VALUES // self.problem.observations
        )
        batches = min(-(-self.draws * self.stride // max(widest, 8)), self.draws)
        edges = (np.arange(batches + 1) * self.draws // batches).tolist()
        if not self.problem.modelled.any():
            evaluate = evaluate.remembering()
        legs: list[Leg] = []
        with np.errstate(all="ignore"):
            for first, last in pairwise(edges):
                marks = self.marks[(self.marks >= first) & (self.marks < last)] - first
                legs.append(self._batch(evaluate, chain, rng, last - first, marks, batches, not legs))
                chain = legs[-1].chain
            tally = Tally.join([leg.tally for leg in legs])
        draws, lp, outputs = (
            np.concatenate([getattr(leg.segment, name) for leg in legs])
            for name in ("draws", "lp", "outputs")
        )
        sample, moves = Sample.join([leg.sample for leg in legs]), sum(leg.moves for leg in legs)
        return Leg(
            chain,
            Segment(draws, lp, self.marks, outputs),
            tally,
            sample,
            moves,
            np.sum([leg.visits for leg in legs], axis=0),
        )

    def _batch(
        self,
        evaluate: Evaluator,
        chain: Chain,
        rng: np.random.Generator,
        draws: int,
        marks: Indices,
        batches: int,
        first: bool,
    ) -> Leg:
        problem = self.problem
        batch = self.proposal.propose(
            problem.parameters, rng, chain.point, draws * self.stride, first and self.arriving
        )
        points, heights = batch.points, batch.heights
        outputs = evaluate(points[1:]).outputs
        lp = np.append(chain.lp, problem.log_posterior(points[1:], outputs))
        log_weights = possible(lp - heights)
        if first and self.burning:
            log_weights[0] = -np.inf
        chosen, end = rotate(rng, log_weights, draws)

        def outputs_at(row: int) -> Vector:
            return outputs[row - 1].copy() if row else chain.outputs

        marked = np.array([outputs_at(row) for row in chosen[marks]]).reshape(
            len(marks), problem.observations
        )
        good = 1 + np.flatnonzero(log_weights[1:] > -np.inf)
        rows, copies = thin(rng, log_weights[good], np.ones(len(good)), -(-self.lessons // batches))
        rows = good[rows]
        sketches = self.sketcher.sketch(problem, points[rows], outputs[rows - 1])
        return Leg(
            Chain(points[end].copy(), float(lp[end]), outputs_at(end)),
            Segment(points[chosen], lp[chosen], marks, marked),
            Tally.of(log_weights[1:]),
            Sample(points[rows], lp[rows], log_weights[rows], copies, sketches),
            int(np.count_nonzero(np.diff(chosen, prepend=0))),
            np.bincount(batch.cells[chosen], minlength=len(self.proposal.mixture.regions)).astype(float),
        )
