"""Hamiltonian moves on a surrogate, for many points at once, and their tuning. No model is run here."""

from dataclasses import replace
from math import ceil, pi

import numpy as np

from covey.methods.mcmc.coordinates import Coordinates
from covey.methods.mcmc.mixture import Region
from covey.methods.mcmc.mixture_fit import fit_outline
from covey.methods.mcmc.surrogate import Surrogate
from covey.methods.mcmc.transport import Transport
from covey.methods.mcmc.weights import moments, possible
from covey.problem.arrays import Matrix, Vector, record
from covey.problem.parameters import Parameters
from covey.problem.posterior import Problem

ACCEPTANCE = 0.88
DIVERGENCES = 0.002  # the share of trajectories that may blow up, which marks a place they cannot enter
MOST_LEAPS = 64
EPOCHS = (4, 4, 4, 5)  # trajectories between changes of the metric
DRAWS = 6  # from each point, two trajectories apart


@record
class Guide:
    surrogate: Surrogate
    coordinates: Coordinates
    root: Matrix  # of the metric, in free coordinates
    step: float
    duration: float  # a quarter of the period along the widest direction

    @property
    def leaps(self) -> int:
        return min(ceil(self.duration / self.step), MOST_LEAPS)

    def force(self, parameters: Parameters, points: Matrix) -> Matrix:
        return self.coordinates.pull_back(points, self.surrogate.gradient(parameters, points)) @ self.root

    def fly(self, parameters: Parameters, rng: np.random.Generator, points: Matrix) -> tuple[Matrix, Vector]:
        """Each trajectory's end, and what to add to the rise in log density for the Metropolis test.

        Steps vary widely from one trajectory to the next, so no stiff corner holds a point for long.
        """
        coordinates, leaps = self.coordinates, self.leaps
        luck = rng.random((len(points), 1))
        steps = min(self.step, self.duration / leaps) * np.where(
            luck < 0.08, 0.05 + 8 * luck, 0.65 + 0.7 * luck
        )
        momenta = rng.standard_normal(points.shape)
        gain = 0.5 * (momenta**2).sum(axis=1) + coordinates.log_jacobian(points)
        free = coordinates.to_free(points)
        momenta += 0.5 * steps * self.force(parameters, points)
        for leap in range(leaps):
            free += (steps * momenta) @ self.root.T
            points = coordinates.to_user(free)
            momenta += (steps if leap < leaps - 1 else 0.5 * steps) * self.force(parameters, points)
        return points, possible(gain - 0.5 * (momenta**2).sum(axis=1) - coordinates.log_jacobian(points))


def _with_metric(guide: Guide, parameters: Parameters, points: Matrix, region: Region) -> Guide:
    """The geometric mean of the points' covariance and the inverse of their gradients'.

    It is exact for a Gaussian from few points, settled or not (Seyboldt, Carlson and Carpenter's nutpie).
    """
    guide = replace(guide, coordinates=region.coordinates, root=region.outline.root)
    equal, identity = np.full(len(points), 1 / len(points)), 1e-3 * np.eye(points.shape[1])
    z = Transport(region.outline.mean, guide.root, 0.0).whiten(region.coordinates.to_free(points)).T
    forces = guide.force(parameters, points)
    lengths = np.linalg.norm(forces, axis=1)
    forces *= np.minimum(1, np.quantile(lengths, 0.95) / lengths)[:, None]
    if not np.isfinite(forces).all():
        return guide
    spread = np.linalg.cholesky(moments(z, equal)[1] + identity)
    stiffness, axes = np.linalg.eigh(spread.T @ (moments(forces, equal)[1] + identity) @ spread)
    # In the new metric, the points' sd along each axis is stiffness ** 1/4.
    widths = np.maximum(stiffness, 1e-12) ** 0.25
    return replace(
        guide, root=guide.root @ spread @ (axes / widths), duration=pi / 2 * max(float(widths.max()), 1.0)
    )


def settle(
    problem: Problem, surrogate: Surrogate, region: Region, points: Matrix, rng: np.random.Generator
) -> tuple[Guide, Matrix]:
    """Tune a guide while the points settle on the surrogate; then take several draws from each."""
    parameters, size = problem.parameters, points.shape[1]
    guide = Guide(surrogate, region.coordinates, region.outline.root, 0.7 * size**-0.25, pi / 2)
    heights = surrogate.log_density(parameters, points)
    for epoch, flights in enumerate((*EPOCHS, 2 * DRAWS)):
        visited = []
        for _ in range(flights):
            for _ in range(8):  # a step far too long is cut down before it counts
                ends, gain = guide.fly(parameters, rng, points)
                reached = surrogate.log_density(parameters, ends)
                chances = np.exp(np.minimum(possible(reached - heights + gain), 0))
                if chances.mean() > 0.3:
                    break
                guide = replace(guide, step=guide.step / 2.5)
            moved = rng.random(len(points)) < chances
            points, heights = np.where(moved[:, None], ends, points), np.where(moved, reached, heights)
            visited.append(points)
            # Rejections grow as the square of the step.
            change = (
                np.clip(np.sqrt((1 - ACCEPTANCE) / (1.001 - chances.mean())), 0.5, 1.6 if epoch < 2 else 1.1)
                ** 0.7
            )
            if guide.leaps < MOST_LEAPS and (chances < 1e-4).mean() > DIVERGENCES:
                change = min(change, 0.8 if (chances < 1e-4).sum() > 1 else 1.0)
            guide = replace(guide, step=min(guide.step * float(change), guide.duration / 1.5))
        if epoch < len(EPOCHS):
            recent = np.concatenate(visited[1:])
            region = fit_outline(problem, recent, np.full(len(recent), 1 / len(recent)), region)
            guide = _with_metric(guide, parameters, recent, region)
    return guide, np.concatenate(visited[1::2])
