"""The cases' log posteriors, written by hand for the peers. They share no code with Covey.

Each takes NumPy or `jax.numpy` as `xp`, and any number of leading axes. Positive parameters are sampled
as their logarithms, so that no peer wastes a proposal outside the bounds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Posterior:
    """Normal priors and normal noise. The last `positive` parameters are cut off at 0."""

    model: Callable[[Any, Any], Any]
    observed: Array
    noise: float | None  # None: the last parameter
    mean: Array
    sd: Array
    positive: int = 0

    @property
    def size(self) -> int:
        return len(self.mean)

    def natural(self, points: Any, xp: Any = np) -> Any:
        """From the sampled coordinates to the job's."""
        if not self.positive:
            return points
        cut = self.size - self.positive
        return xp.concatenate([points[..., :cut], xp.exp(points[..., cut:])], axis=-1)

    def log_density(self, points: Any, xp: Any = np) -> Any:
        theta = self.natural(points, xp)
        misfit, z = self.model(theta, xp) - self.observed, (theta - self.mean) / self.sd
        noise = self.noise or theta[..., -1]
        total = -0.5 * (xp.vecdot(misfit, misfit) / noise**2 + xp.vecdot(z, z))
        if self.noise is None:
            total = total - len(self.observed) * points[..., -1]
        return total + points[..., -self.positive :].sum(axis=-1) if self.positive else total


def trinity(table: Array) -> Posterior:
    t, radius = table.T.copy()
    log_t = np.log(t)

    def model(theta: Any, xp: Any) -> Any:
        s, a, b, c, energy = (theta[..., i, None] for i in range(5))
        return s * energy**b * 1.25**-c * xp.exp(a * log_t)

    mean, sd = np.array([(21, 1), (0.4, 0.01), (0.2, 0.005), (0.2, 0.01), (16.8, 2), (10, 5)]).T
    return Posterior(model, radius, None, mean, sd, positive=1)


def boxbod(table: Array) -> Posterior:
    t, y = table.T.copy()

    def model(theta: Any, xp: Any) -> Any:
        return theta[..., :1] * (1 - xp.exp(-theta[..., 1:] * t))

    return Posterior(model, y, 17.0, np.array([200, 0.5]), np.array([100, 0.5]), positive=2)


def quadratic20(table: Array) -> Posterior:
    matrix, y = table[:, :20].T.copy(), table[:, 20].copy()
    return Posterior(lambda k, xp: (k + 0.1 * k**2) @ matrix, y, 0.01, np.zeros(20), np.ones(20))


def conduction20(table: Array) -> Posterior:
    cell, temperature = table.T.copy()
    centres, order = (np.arange(200) + 0.5) / 200, np.arange(20)[:, None]
    modes = -np.cos(np.pi * order * centres) * 0.5 / (1 + order)
    integral = (np.arange(200)[:, None] <= cell) * (1.2 - centres[:, None]) / 200
    return Posterior(
        lambda k, xp: xp.exp(k @ modes) @ integral, temperature, 0.002, np.zeros(20), np.ones(20)
    )


CASES = {build.__name__: build for build in (trinity, boxbod, quadratic20, conduction20)}


def load(folder: Path) -> Posterior:
    return CASES[folder.name](np.loadtxt(folder / "data.csv", delimiter=",", skiprows=1))
