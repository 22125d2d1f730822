"""NumPyro's NUTS, in coordinates whitened by the least-squares covariance: a dense mass matrix."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import NUTS

from benchmarks.peers.chains import CHAINS, Chains
from benchmarks.peers.posteriors import Posterior
from benchmarks.peers.starts import Start

jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]


def sample(
    posterior: Posterior, start: Start, seeds: Sequence[int], warm_up: int, steps: int, **options: Any
) -> Iterator[Chains]:
    """One run is one leapfrog step: the log density and its whole gradient.

    The kernel is driven directly. NumPyro's MCMC class would compile twice to count the warm-up's steps.
    """
    factor = np.linalg.cholesky(start.covariance)
    kernel = NUTS(
        potential_fn=lambda z: -posterior.log_density(start.centre + factor @ z, jnp),
        dense_mass=True,
        **options,
    )

    def step(state: Any, _: None) -> Any:
        state = kernel.sample(state, (), {})
        return state, (state.z, state.num_steps)

    @jax.jit
    def chain(key: Any, first: Any) -> Any:
        return jax.lax.scan(step, kernel.init(key, warm_up, first, (), {}), length=warm_up + steps)[1]

    for seed in seeds:
        firsts = np.random.default_rng(seed).standard_normal((CHAINS, posterior.size))
        found = map(chain, jax.random.split(jax.random.key(seed), CHAINS), firsts)
        z, leapfrogs = (np.array(part) for part in zip(*found, strict=True))
        draws = start.centre + z[:, warm_up:] @ factor.T
        yield Chains(draws, CHAINS + int(leapfrogs[:, :warm_up].sum()), int(leapfrogs[:, warm_up:].sum()))
