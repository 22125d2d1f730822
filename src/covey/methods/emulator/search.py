"""The record of a multistart search, and when it has looked long enough."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from covey.methods.emulator.multistart import Optima
from covey.methods.population.mixture import StudentMixture, equal_mixture
from covey.methods.population.scales import MarginalScale
from covey.methods.population.weights import log_sum, possible
from covey.problem.arrays import Array, Matrix, Vector, record
from covey.problem.parameters import Parameters
from covey.problem.priors import LOG_ROOT_TWO_PI

MOST_OPTIMA = 128
OPTIMA_VALUES = 500_000  # limits their number where there are many parameters
NEGLIGIBLE = 12.0  # log mass below the heaviest optimum's


@record
class Search:
    starts: int = 0
    runs: int = 0
    ends: Vector | None = None  # every climb's log likelihood
    points: Matrix | None = None  # the distinct optima that may hold mass
    heights: Vector | None = None  # their log likelihoods
    roots: Array | None = None
    log_masses: Vector | None = None  # by Laplace's approximation

    def mixture(self, parameters: Parameters) -> StudentMixture | None:
        if self.points is None or self.roots is None or not len(self.points):
            return None
        return equal_mixture(MarginalScale(parameters).place(self.points), self.roots)

    def gained(self, before: "Search") -> bool:
        """Whether the optima hold clearly more mass than they did."""
        if self.log_masses is None or before.log_masses is None or not len(before.log_masses):
            return True
        return bool(log_sum(self.log_masses) > log_sum(before.log_masses) + 0.01)

    @property
    def modes(self) -> int:
        """How many of the optima fit about as well as the best."""
        if self.points is None or self.heights is None or not len(self.points):
            return 0
        return int((self.heights > self.heights.max() - self.points.shape[1] - 3).sum())

    def arrivals(self, bar: float) -> int:
        """How many climbs reached this log likelihood."""
        return 0 if self.ends is None else int((self.ends >= bar).sum())


def log_masses(parameters: Parameters, optima: Optima) -> Vector:
    """By Laplace's approximation."""
    scale = MarginalScale(parameters)
    return possible(
        optima.log_likelihood
        + scale.locate(scale.place(optima.points))[1]
        + np.linalg.slogdet(optima.roots)[1]
        + parameters.size * LOG_ROOT_TWO_PI
    )


def noted(search: Search, parameters: Parameters, optima: Optima, runs: int) -> Search:
    """Two optima are one if each lies within the other's Gaussian: either alone may be far too wide."""
    scale, size = MarginalScale(parameters), parameters.size
    points, roots, ends = optima.points, optima.roots, optima.log_likelihood
    masses, heights = log_masses(parameters, optima), optima.log_likelihood
    if search.points is not None:
        assert search.heights is not None and search.roots is not None and search.log_masses is not None
        points, roots = np.vstack([search.points, points]), np.vstack([search.roots, roots])
        masses, heights = np.append(search.log_masses, masses), np.append(search.heights, heights)
    z, kept, covered = scale.place(points), list[int](), masses <= masses.max() - NEGLIGIBLE - size
    inverses = np.linalg.inv(roots)
    for index in np.argsort(-masses, kind="stable").tolist():
        if not covered[index] and len(kept) < min(MOST_OPTIMA, max(2, OPTIMA_VALUES // size**2)):
            kept.append(index)
            gaps = z - z[index]
            theirs, own = np.einsum("oij,oj->oi", inverses, gaps), gaps @ inverses[index].T
            covered |= np.maximum((theirs**2).sum(axis=1) / 4, (own**2).sum(axis=1)) < 4 * size + 12
    ends = ends if search.ends is None else np.append(search.ends, ends)
    return replace(
        search,
        starts=len(ends),
        runs=search.runs + runs,
        ends=ends,
        points=points[kept],
        heights=heights[kept],
        roots=roots[kept],
        log_masses=masses[kept],
    )


def prior_design(parameters: Parameters, rng: np.random.Generator, count: int) -> Matrix:
    """A Latin hypercube over the prior; random draws fill in for points that constraints rule out."""
    ranks = np.argsort(rng.random((count, parameters.size)), axis=0)
    u = ndtri((ranks + rng.uniform(0.01, 0.99, ranks.shape)) / count)
    found = np.zeros((0, parameters.size))
    for _ in range(200):
        u[:, parameters.endless] *= np.exp(rng.normal(0.3, 1, (len(u), 1)))
        points = parameters.from_normal(u)
        found = np.vstack([found, points[np.isfinite(parameters.log_prior_normal(u, points))]])
        if len(found) >= count:
            break
        u = rng.standard_normal((max(count, 1000), parameters.size))
    return found[:count]
