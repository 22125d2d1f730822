"""Batches of proposals that are exchangeable with a chain's state, so that accepting them is exact.

Draws from a mixture are independent of the state. A surrogate's posterior cannot be drawn from
directly, and states of a chain run on it ahead of time would bias the result. So the state is moved
to a hub by a reversible kernel, and each proposal is a separate spoke from the hub by the same kernel
(Besag and Clifford 1989). How well that kernel mixes affects only speed.
"""

from dataclasses import replace
from math import ceil, log

import numpy as np

from covey.methods.mcmc.hamiltonian import Guide
from covey.methods.mcmc.mixture import Densities, Mixture
from covey.methods.mcmc.weights import possible
from covey.problem.arrays import Indices, Matrix, Vector, record
from covey.problem.parameters import Parameters

MOST_SPOKES = 512  # of one hub
HOPS = 2  # independent jumps before and after each trajectory
MOST_FLIGHTS = 12
ROWS = 1024  # points whose densities are taken at once, to stay in the cache


@record
class Walkers:
    points: Matrix
    heights: Vector  # the proposal's log density
    jumps: Vector  # the mixture's
    cells: Indices

    def take(self, rows: Indices) -> "Walkers":
        return Walkers(self.points[rows], self.heights[rows], self.jumps[rows], self.cells[rows])

    def accept(self, rng: np.random.Generator, other: "Walkers", log_ratios: Vector) -> "Walkers":
        moved = -rng.standard_exponential(len(log_ratios)) < log_ratios
        return Walkers(
            np.where(moved[:, None], other.points, self.points),
            np.where(moved, other.heights, self.heights),
            np.where(moved, other.jumps, self.jumps),
            np.where(moved, other.cells, self.cells),
        )


@record
class Proposal:
    """The mixture; or, in each basin that has a guide, its surrogate in place of the fit."""

    mixture: Mixture
    defended: float  # the defence's share
    guides: tuple[Guide | None, ...] = ()
    memory: float = 0.5  # the correlation that one trajectory and its jumps leave

    @property
    def sampler(self) -> str:
        return "surrogate" if self.guides else "transport"

    def _measure(self, parameters: Parameters, points: Matrix) -> tuple[Vector, Vector, Indices]:
        densities = self.mixture.densities(points)
        jumps, fit = densities.mixed(self.defended), densities.fit.copy()
        if not self.guides:
            return jumps, jumps, densities.cells
        for cell, guide in enumerate(self.guides):
            if guide is not None and (inside := densities.cells == cell).any():
                fit[inside] = guide.surrogate.log_density(parameters, points[inside])
        return Densities(fit, densities.defence, densities.cells).mixed(self.defended), jumps, densities.cells

    def place(self, parameters: Parameters, points: Matrix) -> Walkers:
        parts = [
            self._measure(parameters, points[first : first + ROWS]) for first in range(0, len(points), ROWS)
        ]
        heights, jumps, cells = (np.concatenate(column) for column in zip(*parts, strict=True))
        # A draw that rounds onto a bound has no density in the mixture, so the surrogate must disown it too.
        return Walkers(points, np.where(jumps > -np.inf, possible(heights), -np.inf), possible(jumps), cells)

    def fresh(self, parameters: Parameters, rng: np.random.Generator, count: int) -> Walkers:
        """Independent draws from the mixture."""
        return self.place(parameters, self.mixture.sample(rng, count, self.defended))

    def fly(self, parameters: Parameters, rng: np.random.Generator, walkers: Walkers) -> Walkers:
        """One Hamiltonian move within each walker's cell."""
        ends, gains = walkers.points.copy(), np.full(len(walkers.points), -np.inf)
        for cell, guide in enumerate(self.guides):
            if guide is not None and (inside := walkers.cells == cell).any():
                ends[inside], gains[inside] = guide.fly(parameters, rng, walkers.points[inside])
        arrived = self.place(parameters, ends)
        ratios = np.where(arrived.cells == walkers.cells, arrived.heights - walkers.heights + gains, -np.inf)
        return walkers.accept(rng, arrived, ratios)

    def wander(
        self, parameters: Parameters, rng: np.random.Generator, walkers: Walkers, flights: int
    ) -> Walkers:
        """Jumps and trajectories in turn. The sequence reads the same backward, so it is reversible."""
        count, jumps = len(walkers.points), (flights + 1) * HOPS
        targets = self.fresh(parameters, rng, count * jumps)
        for jump, rows in enumerate(np.arange(count * jumps).reshape(jumps, count)):
            if jump and jump % HOPS == 0:
                walkers = self.fly(parameters, rng, walkers)
            target = targets.take(rows)
            walkers = walkers.accept(
                rng, target, target.heights - target.jumps - walkers.heights + walkers.jumps
            )
        return walkers

    def flights(self, spokes: int) -> int:
        """Enough that what the spokes share through their hub adds a tenth at most to a mean's variance."""
        return min(max(ceil(log(0.1 / spokes) / (2 * log(self.memory))), 1), MOST_FLIGHTS)

    def propose(
        self,
        parameters: Parameters,
        rng: np.random.Generator,
        point: Vector,
        count: int,
        arriving: bool = False,
    ) -> Walkers:
        """The chain's point, and then `count` proposals.

        A chain `arriving` from another proposal may be far from this one's bulk, where the defence would
        keep it. It is first carried in on the surrogate, which only moves where the new chain begins.
        """
        if self.guides:
            start = point[None]
            if arriving:
                bare = replace(self, defended=1e-100)
                start = bare.wander(parameters, rng, bare.place(parameters, start), MOST_FLIGHTS // 2).points
            hub = self.wander(parameters, rng, self.place(parameters, start), self.flights(count))
            points = self.wander(
                parameters, rng, hub.take(np.zeros(count, np.intp)), self.flights(count)
            ).points
        else:
            points = self.mixture.sample(rng, count, self.defended)
        return self.place(parameters, np.vstack([point, points]))

    def timed(
        self, parameters: Parameters, rng: np.random.Generator, points: Matrix, least: float
    ) -> "Proposal":
        """With its memory measured, from points that follow it; at `least` that, for a hub in a far tail."""
        before, flights = self.place(parameters, points), 2
        after = self.wander(parameters, rng, before, flights)
        ranks = [
            np.argsort(np.argsort(w.points, axis=0), axis=0) / (len(points) - 1) - 0.5
            for w in (before, after)
        ]
        first, second = (np.hstack([r, 2 * abs(r) - 0.5]) for r in ranks)
        correlations = 12 * (first * second).mean(axis=0)
        # The largest of many estimates is mostly noise, which is taken off.
        largest = correlations.max() - np.sqrt(2 * np.log(len(correlations)) / len(points))
        return replace(
            self,
            memory=float(np.clip(max(largest, correlations.mean()), least**flights, 0.9)) ** (1 / flights),
        )
