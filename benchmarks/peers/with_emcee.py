"""emcee, vectorized, with the differential-evolution move."""

from collections.abc import Iterator, Sequence

import emcee
import numpy as np

from benchmarks.peers.chains import Chains
from benchmarks.peers.posteriors import Array, Posterior
from benchmarks.peers.starts import Start


def sample(
    posterior: Posterior,
    start: Start,
    seeds: Sequence[int],
    warm_up: int,
    steps: int,
    walkers: int,
    thin: int,
) -> Iterator[Chains]:
    def log_density(points: Array) -> Array:
        return np.asarray(np.fmax(posterior.log_density(points), -np.inf))  # emcee refuses NaN

    for seed in seeds:
        sampler = emcee.EnsembleSampler(
            walkers, posterior.size, log_density, moves=emcee.moves.DEMove(), vectorize=True
        )
        state = emcee.State(start.points(seed, walkers), random_state=np.random.RandomState(seed).get_state())
        state = sampler.run_mcmc(state, warm_up, store=False)
        sampler.run_mcmc(state, steps // thin, thin_by=thin)
        yield Chains(sampler.get_chain().swapaxes(0, 1), walkers * (1 + warm_up), walkers * steps)
