"""Points that cover the prior evenly: scrambled Sobol sequences (Owen 1998)."""

import numpy as np
from scipy import special

from covey.problem.arrays import Matrix
from covey.problem.parameters import Parameters

MARGINAL_DRAWS = 8192


def sobol_shares(rng: np.random.Generator, count: int, size: int) -> Matrix:
    """In the open unit cube. A longer design begins with a shorter one."""
    from scipy.stats import qmc  # slow to import

    shares = qmc.Sobol(size, seed=rng).random_base2(max(count - 1, 1).bit_length())[:count]
    return np.asarray(np.clip(shares, 1e-12, 1 - 1e-12))


def dependent(parameters: Parameters) -> bool:
    return bool(parameters.correlation is not None or parameters.tied.any() or parameters.conditions)


def prior_design(parameters: Parameters, rng: np.random.Generator, count: int) -> Matrix:
    """Where constraints rule out most of such a design, plain draws make up the number."""
    tried = count * (16 if parameters.conditions else 1)
    points = parameters.from_normal(special.ndtri(sobol_shares(rng, tried, parameters.size)))
    points = points[np.isfinite(parameters.log_prior(points))][:count]
    missing = count - len(points)
    return np.vstack([points, parameters.sample(rng, missing)]) if missing else points


def from_marginals(parameters: Parameters, rng: np.random.Generator, shares: Matrix) -> Matrix:
    """Each parameter at those quantiles of its own prior, whatever ties it to the others."""
    if not dependent(parameters):
        return parameters.from_normal(special.ndtri(shares))
    ordered = np.sort(prior_design(parameters, rng, MARGINAL_DRAWS), axis=0)
    return np.take_along_axis(ordered, (shares * MARGINAL_DRAWS).astype(int), axis=0)
