"""Where the peers start: a least-squares fit, whose model runs they are charged for."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from benchmarks.peers.posteriors import Array, Posterior


@dataclass(frozen=True)
class Start:
    """A Gaussian in the sampled coordinates."""

    centre: Array
    covariance: Array
    runs: int

    def points(self, seed: int, count: int) -> Array:
        return np.random.default_rng(seed).multivariate_normal(self.centre, self.covariance, count)


def fit(posterior: Posterior) -> Start:
    """From the prior's mean. An unknown noise level is set from the misfit, and the fit is made again."""
    fitted, rows, runs = posterior.size - (posterior.noise is None), len(posterior.observed), 0

    def residuals(theta: Array, noise: float) -> Array:
        nonlocal runs
        runs += 1
        prior = (theta - posterior.mean[:fitted]) / posterior.sd[:fitted]
        return np.concatenate([(posterior.model(theta, np) - posterior.observed) / noise, prior])

    def solve(theta: Array, noise: float) -> tuple[Array, float, Array]:
        found = least_squares(residuals, theta, x_scale=posterior.sd[:fitted], ftol=1e-3, args=(noise,))
        return found.x, noise * found.fun[:rows].std(), np.linalg.inv(found.jac.T @ found.jac)

    centre, scatter, covariance = solve(posterior.mean[:fitted], posterior.noise or posterior.mean[-1])
    if posterior.noise is None:
        centre, scatter, covariance = solve(centre, scatter)
        centre, covariance = np.append(centre, scatter), np.pad(covariance, (0, 1))
        covariance[-1, -1] = scatter**2 / (2 * rows)
    logged = np.arange(posterior.size) >= posterior.size - posterior.positive
    slopes = np.where(logged, 1 / centre, 1.0)
    centre[logged] = np.log(centre[logged])
    return Start(centre, covariance * np.outer(slopes, slopes), runs)
