"""Cobaya's Metropolis: one chain a rank, with a proposal learnt from all of them."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from cobaya import Likelihood, run
from mpi4py import MPI

from benchmarks.peers.chains import Chains
from benchmarks.peers.posteriors import Posterior
from benchmarks.peers.starts import Start


def sample(
    posterior: Posterior, start: Start, seeds: Sequence[int], warm_up: int, steps: int, **options: Any
) -> Iterator[Chains]:
    """Only rank 0 yields. The priors are in the likelihood, since Cobaya's flat ones cost it least."""
    world, names = MPI.COMM_WORLD, [f"p{i}" for i in range(posterior.size)]

    class Density(Likelihood):  # type: ignore[misc]
        params = dict.fromkeys(names)

        def logp(self, **values: Any) -> float:
            return float(np.fmax(posterior.log_density(np.array([values[n] for n in names])), -np.inf))

    def stop_when_done(sampler: Any) -> None:
        # Cobaya's own limit counts accepted steps, which would leave chains of unequal length.
        if sampler.n_steps_raw > warm_up + steps:
            sampler.max_samples = 0

    for seed in seeds:
        first = start.points(seed, world.size)[world.rank]
        params = {
            name: {"prior": [-1e3, 1e3], "ref": value} for name, value in zip(names, first, strict=True)
        }
        mcmc = {
            "covmat": start.covariance,
            "covmat_params": names,
            "seed": seed,
            "measure_speeds": False,
            "max_tries": np.inf,
            "Rminus1_stop": 0,
            "callback_function": stop_when_done,
            "callback_every": 1,
        }
        info = {"likelihood": {"density": Density}, "params": params, "sampler": {"mcmc": mcmc | options}}
        sampler = run(info, debug=logging.ERROR)[1]
        accepted = sampler.products()["sample"].data
        chain = np.repeat(accepted[names].to_numpy(float), accepted["weight"].to_numpy(int), axis=0)
        kept = min(steps, *world.allgather(len(chain)))  # Cobaya leaves out the steps spent at the start
        chains, runs = world.gather(chain[-kept:]), world.allreduce(1 + sampler.n_steps_raw)
        if chains:
            yield Chains(np.array(chains), runs - world.size * kept, world.size * kept)
