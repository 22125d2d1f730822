"""The random-walk Metropolis kernel."""

from math import inf

import numpy as np

from covey.methods.mcmc.state import Chain
from covey.problem.arrays import Indices, Matrix, Vector, record
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

FURTHEST_AHEAD = 8  # at 25% acceptance, the ninth proposal would be used one time in ten


@record
class Walk:
    chain: Chain  # where it ended
    states: Matrix  # after each step
    lp: Vector
    outputs: Matrix  # after each of the steps that were asked for
    accepted: int


def walk(
    problem: Problem, evaluate: Evaluator, chain: Chain, moves: Matrix, luck: Vector, wanted: Indices
) -> Walk:
    """Take one step for each move. `luck` holds standard exponential variates.

    Spare workers run the proposals that would follow if this one is rejected. They are the very
    proposals that the chain would make, so the draws do not depend on how many are run ahead.
    """
    log_prior, log_likelihood, run = problem.parameters.log_prior_at, problem.log_likelihood_at, evaluate.one
    point, lp, outputs = chain.point, chain.lp, chain.outputs
    points, lps, changes, kept = [point], [lp], [0], list[Vector]()
    marks = [*wanted.tolist(), len(moves)]
    reach, ahead = min(evaluate.width, FURTHEST_AHEAD), dict[int, Vector | None]()
    for step, (move, allowance) in enumerate(zip(moves, luck.tolist(), strict=True)):
        proposal = point + move
        density = log_prior(proposal)
        if density == -inf:
            continue
        if reach > 1 and step not in ahead:
            runs = evaluate.singly(point + moves[step : step + reach])
            ahead = {step + i: runs.outputs[i] if ok else None for i, ok in enumerate(runs.ok)}
        proposed = ahead[step] if ahead else run(proposal)
        if proposed is None:
            continue
        density += log_likelihood(proposal, proposed)
        if density + allowance > lp:
            while marks[len(kept)] < step:
                kept.append(outputs)
            point, lp, outputs, ahead = proposal, density, proposed, {}
            points.append(point)
            lps.append(lp)
            changes.append(step)
    kept += [outputs] * (len(wanted) - len(kept))
    stays = np.diff([*changes, len(moves)])
    marked = np.array(kept).reshape(len(wanted), len(outputs))
    return Walk(
        Chain(point, lp, outputs),
        np.repeat(points, stays, axis=0),
        np.repeat(lps, stays),
        marked,
        len(points) - 1,
    )
