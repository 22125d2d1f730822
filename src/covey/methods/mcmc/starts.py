"""Each chain's perturbed start."""

import numpy as np

from covey.errors import InputError
from covey.methods.mcmc.state import Chain, Sampling, State
from covey.problem.seams import Evaluator, stream

ATTEMPTS = 300


def lightened(sampling: Sampling, index: int, chain: Chain) -> Chain:
    """Every rank holds every chain's state, so a chain whose outputs are never marked drops them."""
    return chain if index < sampling.history.marked_chains else Chain(chain.point, chain.lp, np.empty(0))


def begin(sampling: Sampling) -> State:
    """A start at which the posterior is zero, or the model fails, is drawn again."""
    problem, settings = sampling.problem, sampling.settings

    def start(evaluate: Evaluator, chain: int) -> Chain:
        rng = stream(settings.seed, "start", chain)
        for attempt in range(ATTEMPTS):
            # Later attempts stay closer to the start, in case only its neighbourhood is feasible.
            point = problem.parameters.perturb(rng, settings.perturbation * 0.97 ** max(0, attempt - 100))
            runs = evaluate(point[None])
            lp = float(problem.log_posterior(point, runs.outputs[0]))
            if np.isfinite(lp):
                found = Chain(point, lp, runs.outputs[0])
                return lightened(sampling, chain, found) if settings.sampler == "metropolis" else found
        raise InputError(
            f"mcmc: none of {ATTEMPTS} starts within {settings.perturbation:.0%} of `start` is possible. "
            f"At the last, {problem.parameters.describe(point)}: "
            f"{runs.message or 'the likelihood is zero'}. Give another start."
        )

    chains = tuple(sampling.ensemble.map(start, range(settings.chains)))
    starts = np.array([chain.point for chain in chains])
    return State(settings.sampler, "starting", 0, starts, chains)
