"""Each observation's log likelihood, and a replicate of it, at every draw."""

import numpy as np

from covey.problem.arrays import Array
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator, stream

MOST_VALUES = 200_000_000


def pointwise(
    problem: Problem, evaluate: Evaluator, draws: Array, seed: int, groups: list[str]
) -> dict[str, list[Array]]:
    """From (chain, draw, parameter). A draw that repeats the one before it costs no run."""
    flat = draws.reshape(-1, draws.shape[-1])
    moved = np.append(True, (flat[1:] != flat[:-1]).any(axis=1))
    outputs = evaluate(flat[moved]).outputs[np.cumsum(moved) - 1].reshape(*draws.shape[:2], -1)
    rng = stream(seed, "posterior predictive")
    return {
        group: [
            term.left_out(draws, outputs[..., term.span])
            if group == "log_likelihood"
            else term.simulate(draws, outputs[..., term.span], rng)
            for term in problem.terms
        ]
        for group in groups
    }
