"""The density from which independent proposals come: a fit to each mode, and a defence.

The defence (Hesterberg 1995) proposes what a fit cannot know of: wide tails about each mode, a mode
with one parameter drawn afresh from its prior, which finds plateaus, and the prior itself.
"""

from functools import cached_property
from math import log

import numpy as np

from covey.methods.mcmc.coordinates import Coordinates
from covey.methods.mcmc.ladder import Ladder
from covey.methods.mcmc.transport import Transport
from covey.methods.mcmc.weights import blend, log_sum, possible
from covey.problem.arrays import Indices, Matrix, Vector, record
from covey.problem.parameters import Parameters
from covey.problem.priors import LOG_ROOT_TWO_PI, Prior

WIDE, SWAPPED, PRIOR = 0.5, 0.4, 0.1  # the defence's shares
LADDERS = 0.3  # of the defence, taken from the others if there are any
FLAT_SCALE = 10.0  # in sds, of the Cauchy that stands in for a flat prior


@record
class Region:
    """The neighbourhood of one mode."""

    coordinates: Coordinates
    outline: Transport  # linear: the region's mean and covariance
    parts: tuple[Transport, ...]
    shares: Vector

    @cached_property
    def centre(self) -> Vector:
        return self.coordinates.to_user(self.outline.mean)

    @cached_property
    def root(self) -> Matrix:
        """Of the covariance in the user's units, to first order."""
        return self.outline.root / self.coordinates.slopes(self.centre)[:, None]

    @cached_property
    def _cover(self) -> list[tuple[Transport, float]]:
        """The parts whose wide versions make the wide tails, with their shares. The outline is one."""
        return [(self.outline, 0.4), *zip(self.parts, 0.6 * self.shares, strict=True)]

    def log_parts(self, free: Matrix) -> Matrix:
        """(part, point), with the shares, in free coordinates."""
        pairs = zip(self.parts, self.shares, strict=True)
        return np.array([part.log_density(free) + log(share) for part, share in pairs])

    def log_density(self, points: Matrix) -> Vector:
        free = self.coordinates.to_free(points)
        return possible(log_sum(self.log_parts(free)) + self.coordinates.log_jacobian(points))

    def log_densities(self, points: Matrix, log_priors: Matrix) -> Matrix:
        """Of the fit, the wide tails and the swaps: (3, point). `log_priors` is (parameter, point)."""
        outline, size = self.outline, points.shape[1]
        free, bounded = self.coordinates.to_free(points), self.coordinates.bounded
        log_slopes = np.log(self.coordinates.slopes(points)[:, bounded]).T
        z = outline.whiten(free)
        squares = np.einsum("ij,ij->j", z, z)
        both = np.array([part.log_densities(free) for part, _ in self._cover])
        fit = log_sum(both[1:, 0] + np.log(self.shares)[:, None])
        wide = log_sum(both[:, 1] + np.log([[share] for _, share in self._cover]))
        # The Gaussian of the other parameters is the whole one over each parameter's conditional.
        firmness = np.linalg.norm(outline.inverse, axis=0)
        others = np.maximum(squares - ((outline.inverse / firmness).T @ z) ** 2, 1e-13 * squares)
        swaps = log_priors - 0.5 * others - np.log(firmness)[:, None]
        swaps[bounded] -= log_slopes
        swapped = log_sum(swaps) - log(size) - (size - 1) * LOG_ROOT_TWO_PI
        logs = [fit, wide, swapped - outline.log_volume]
        return possible(np.array(logs) + log_slopes.sum(axis=0))

    def sample(self, rng: np.random.Generator, count: int, wide: bool = False) -> Matrix:
        parts, shares = zip(*self._cover, strict=True) if wide else (self.parts, self.shares)
        counts = rng.multinomial(count, np.divide(shares, np.sum(shares)))
        free = [part.sample(rng, n, wide) for part, n in zip(parts, counts, strict=True) if n]
        return self.coordinates.to_user(np.concatenate(free))

    def sample_outline(self, rng: np.random.Generator, count: int) -> Matrix:
        z = rng.standard_normal((count, len(self.outline.mean)))
        return self.coordinates.to_user(self.outline.mean + z @ self.outline.root.T)


@record
class Densities:
    """Log densities of some points, in the user's units."""

    fit: Vector
    defence: Vector
    cells: Indices  # the basin that claims each point

    def mixed(self, defended: float) -> Vector:
        return blend(self.fit, self.defence, defended)


@record
class Mixture:
    regions: tuple[Region, ...]
    shares: Vector
    basins: Indices  # for each region, the heaviest of those that no valley parts it from
    ladders: tuple[Ladder, ...]
    laddered: float  # their share of the fit
    priors: tuple[Prior, ...]  # proper ones, for the defence

    @staticmethod
    def of(
        parameters: Parameters, regions: list[Region], shares: Vector, ladders: tuple[Ladder, ...]
    ) -> "Mixture":
        main = regions[shares.argmax()]
        scales = FLAT_SCALE * np.linalg.norm(main.root, axis=1)
        priors = [
            prior
            if prior.proper
            else Prior("cauchy", (float(centre), float(scale)), prior.lower, prior.upper)
            for prior, centre, scale in zip(parameters.priors, main.centre, scales, strict=True)
        ]
        return Mixture(
            tuple(regions), shares / shares.sum(), np.arange(len(regions)), ladders, 0.5, tuple(priors)
        )

    def log_regions(self, points: Matrix) -> Matrix:
        """(region, point), with the shares."""
        pairs = zip(self.regions, self.shares, strict=True)
        return np.array([region.log_density(points) + log(share) for region, share in pairs])

    def log_ladders(self, points: Matrix) -> Vector:
        return log_sum(np.array([ladder.log_density(points) for ladder in self.ladders])) - log(
            len(self.ladders)
        )

    @cached_property
    def _alike(self) -> dict[tuple[object, ...], list[int]]:
        """Parameters that have the same prior, as a vector's often do."""
        groups: dict[tuple[object, ...], list[int]] = {}
        for j, prior in enumerate(self.priors):
            groups.setdefault((prior.family, prior.arguments, prior.lower, prior.upper), []).append(j)
        return groups

    def densities(self, points: Matrix) -> Densities:
        log_priors = np.empty(points.shape[::-1])
        for members in self._alike.values():
            prior, values = self.priors[members[0]], points.T[members]
            # The fits are zero exactly on a bound; so must this be, or a point there would hold a chain.
            edge = (values == prior.lower) | (values == prior.upper)
            log_priors[members] = np.where(edge, -np.inf, prior.log_density(values))
        logs = np.array([region.log_densities(points, log_priors) for region in self.regions])
        logs += np.log(self.shares)[:, None, None]
        fit, wide, swapped = log_sum(logs)
        defences = [wide + log(WIDE), swapped + log(SWAPPED), log_priors.sum(axis=0) + log(PRIOR)]
        defence = log_sum(np.array(defences))
        if self.ladders:
            rungs = self.log_ladders(points)
            fit, defence = blend(fit, rungs, self.laddered), blend(defence, rungs, LADDERS)
        cells = self.basins[logs[:, 0].argmax(axis=0)] if len(logs) > 1 else np.zeros(len(points), np.intp)
        return Densities(fit, possible(defence), cells)

    def sample(self, rng: np.random.Generator, count: int, defended: float) -> Matrix:
        """Independent draws, of which a share `defended` is expected from the defence."""
        fit, defence = 1 - defended, defended
        pieces = []
        if self.ladders:
            fit, defence = fit * (1 - self.laddered), defence * (1 - LADDERS)
            counts = rng.multinomial(
                count, [*[(1 - fit - defence) / len(self.ladders)] * len(self.ladders), 0]
            )
            pieces = [ladder.sample(rng, n) for ladder, n in zip(self.ladders, counts[:-1], strict=True)]
        rest = self._sample_regions(rng, count - sum(map(len, pieces)), defence / (fit + defence))
        return np.concatenate([*pieces, *rest])[rng.permutation(count)]

    def _sample_regions(self, rng: np.random.Generator, count: int, defended: float) -> list[Matrix]:
        kinds = np.outer([1 - defended, defended * WIDE, defended * SWAPPED, defended * PRIOR], self.shares)
        fits, wides, swaps, priors = rng.multinomial(count, kinds.ravel() / kinds.sum()).reshape(4, -1)
        size = len(self.priors)
        loose = np.concatenate(
            [region.sample_outline(rng, n) for region, n in zip(self.regions, swaps, strict=True)]
            + [np.empty((priors.sum(), size))]
        )
        afresh = np.arange(size) == rng.integers(size, size=(len(loose), 1))
        afresh[swaps.sum() :] = True
        for members in self._alike.values():
            rows, columns = np.nonzero(afresh[:, members])
            if len(rows):
                loose[rows, np.array(members)[columns]] = self.priors[members[0]].quantile(
                    rng.random(len(rows))
                )
        pieces = [region.sample(rng, n) for region, n in zip(self.regions, fits, strict=True) if n]
        pieces += [
            region.sample(rng, n, wide=True) for region, n in zip(self.regions, wides, strict=True) if n
        ]
        return [*pieces, loose]
