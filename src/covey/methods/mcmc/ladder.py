"""The posterior of the linearised model, with one noise level integrated exactly.

The other parameters' spread follows the level, so where the data leave it loose the posterior is a
funnel, or has two modes, and a Gaussian at the summit says little. If the model can fit the data
perfectly, the summit is at the very bottom of the neck. For each level the linearised posterior is
Gaussian with a known mass, so it can be drawn from, as in INLA (Rue, Martino and Chopin 2009).
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from covey.methods.laplace.climb import Summit
from covey.methods.laplace.curvature import working_precision
from covey.methods.laplace.nuisance import nuisance_of
from covey.methods.laplace.site import Site
from covey.methods.mcmc.pooling import principal
from covey.methods.mcmc.weights import normalised, possible
from covey.problem.arrays import Matrix, Vector, record
from covey.problem.posterior import Problem
from covey.problem.priors import LOG_ROOT_TWO_PI

RUNGS = 600
LOOSE = 0.3  # the sd of the log level, above which a Gaussian will not do
DECADES = 7  # each way, from the summit's level and from the prior's


@record
class Ladder:
    """The other parameters are centre + root @ z, and the z[i] are independent given the level."""

    index: int  # of the level
    centre: Vector
    root: Matrix
    stiffness: Matrix  # (2, z): the part that is fixed, and the part that goes with 1 / level²
    pull: Matrix  # likewise
    edges: Vector  # of equal cells in the log level
    masses: Vector

    @cached_property
    def _inverse(self) -> Matrix:
        return np.asarray(np.linalg.inv(self.root))

    def conditional(self, levels: Vector) -> tuple[Matrix, Matrix]:
        """The means and precisions of z, each (level, z)."""
        powers = np.column_stack([np.ones_like(levels), levels**-2.0])
        precisions = powers @ self.stiffness
        return powers @ self.pull / precisions, precisions

    def log_level(self, probabilities: Vector) -> Vector:
        return np.interp(probabilities, np.append(0, np.cumsum(self.masses)), self.edges)

    def middle(self) -> tuple[Vector, Matrix]:
        """The centre at the median level, and a root of the covariance there."""
        low, level, high = np.exp(self.log_level(np.array([0.16, 0.5, 0.84])))
        means, precisions = self.conditional(np.array([level]))
        root = np.insert(
            np.insert(self.root / np.sqrt(precisions), self.index, 0, axis=0), self.index, 0, axis=1
        )
        root[self.index, self.index] = min((high - low) / 2, level)
        return np.insert(self.centre + self.root @ means[0], self.index, level), root

    def sample(self, rng: np.random.Generator, count: int) -> Matrix:
        levels = np.exp(self.log_level(rng.random(count)))
        means, precisions = self.conditional(levels)
        z = means + rng.standard_normal(means.shape) / np.sqrt(precisions)
        return np.insert(self.centre + z @ self.root.T, self.index, levels, axis=1)

    def log_density(self, points: Matrix) -> Vector:
        levels = points[:, self.index]
        means, precisions = self.conditional(levels)
        z = (np.delete(points, self.index, axis=1) - self.centre) @ self._inverse.T
        others = (0.5 * (np.log(precisions) - precisions * (z - means) ** 2) - LOG_ROOT_TWO_PI).sum(axis=1)
        masses = np.pad(self.masses, 1)[np.searchsorted(self.edges, np.log(levels))]
        width = self.edges[1] - self.edges[0]
        return possible(others - np.linalg.slogdet(self.root)[1] + np.log(masses / width / levels))


def ladders(problem: Problem, summit: Summit) -> list[Ladder]:
    """One for each noise level that is loose, or that the summit misplaces."""
    found = []
    for index in nuisance_of(problem).levels if problem.parameters.size > 1 else []:
        ladder = _ladder(
            problem, summit, index, max(summit.point[index], 1e-3 * problem.parameters.typical[index])
        )
        if ladder is not None:  # again, now that the level's size is known
            ladder = _ladder(problem, summit, index, float(np.exp(ladder.log_level(np.array(0.5)))))
        if ladder is not None:
            low, high = ladder.log_level(np.array([0.002, 0.998]))
            if high - low > 6 * LOOSE or not low < np.log(summit.point[index]) < high:
                found.append(ladder)
    return found


def _ladder(problem: Problem, summit: Summit, index: int, reference: float) -> Ladder | None:
    parameters, point = problem.parameters, summit.point.copy()
    terms = [term for term in problem.terms if index in term.parameters]
    if any(not term.gaussian or term.levels.count(index) != term.parameters.count(index) for term in terms):
        return None
    others = np.arange(parameters.size) != index
    point[index] = 1.0
    slopes = np.vstack([t.sensitivity(point, summit.outputs[t.span], summit.jacobian[t.span]) for t in terms])
    slopes = slopes[:, others]
    misfit = np.concatenate([term.residuals(point, summit.outputs[term.span]) for term in terms])
    # The rest of the posterior, which is what remains at an enormous level.
    point[index] = 1e30 * reference
    rest = Site(problem, point, summit.outputs)
    firm = working_precision(rest, summit.jacobian)[np.ix_(others, others)]
    firm += np.diag(12 / (parameters.upper - parameters.lower)[others] ** 2)
    loose = slopes.T @ slopes
    if not (np.isfinite(firm + loose / reference**2).all() and (firm + loose).diagonal().all()):
        return None
    root = principal(firm + loose / reference**2)
    shares, axes = np.linalg.eigh(root.T @ loose @ root / reference**2)
    root, shares = root @ axes, np.where(shares > 1e-10, np.minimum(shares, 1.0), 0.0)
    stiffness = np.array([np.maximum(1 - shares, 1e-14), shares * reference**2])
    pull = np.array([rest.gradient(summit.jacobian)[others] @ root, misfit @ slopes @ root * (shares > 0)])
    ladder = Ladder(index, summit.point[others], root, stiffness, pull, np.zeros(0), np.zeros(0))

    span = np.log([reference, parameters.typical[index]])
    low = max(
        span.min() - DECADES * np.log(10),
        np.log(1e-6 * np.linalg.norm(misfit)),
        np.log(parameters.lower[index]),
    )
    high = min(span.max() + DECADES * np.log(10), np.log(parameters.upper[index]))
    for _ in range(2):  # the second grid spans only what holds mass
        edges = np.linspace(low, high, RUNGS + 1)
        levels = np.exp((edges[:-1] + edges[1:]) / 2)
        means, precisions = ladder.conditional(levels)
        logs = (
            0.5 * (precisions * means**2 - np.log(precisions)).sum(axis=1)
            - 0.5 * (misfit @ misfit) / levels**2
        )
        logs += parameters.priors[index].log_density(levels) + (1 - len(misfit)) * np.log(levels)
        masses = normalised(possible(logs))
        if not (low < high and masses.any()):
            return None
        held = np.flatnonzero(masses > 1e-9)
        low, high = edges[max(held[0] - 1, 0)], edges[min(held[-1] + 2, RUNGS)]
    return replace(ladder, edges=edges, masses=masses)
