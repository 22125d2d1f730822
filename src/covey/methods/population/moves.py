"""MCMC moves of many particles at once, shaped by a mixture that was fitted to them.

- An independence move draws afresh from the mixture.
- A multiple-proposal move draws from it many times, and wastes fewer of those draws.
- A pCN move goes part of the way, within the particle's own component (Cotter et al. 2013; for Student-t
  densities, Kamatani 2018).
- A Hamiltonian move follows the gradient, with that component as its metric (Neal 2011).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np

from covey.methods.population.mixture import StudentMixture, combined
from covey.methods.population.scales import MarginalScale, NormalScale, Scale
from covey.methods.population.transport import MappedScale, TransportMap
from covey.methods.population.weights import log_sum, possible, rotate
from covey.problem.arrays import Indices, Mask, Matrix, Vector, record
from covey.problem.parameters import Parameters

MOST_LEAPFROGS = 32


@record
class Particles:
    points: Matrix
    log_likelihood: Vector

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Indices | Mask | slice) -> "Particles":
        return Particles(self.points[rows], self.log_likelihood[rows])


@dataclass(frozen=True)
class Target:
    """prior * likelihood ** power; or, with a reference, a geometric bridge from that to the posterior."""

    parameters: Parameters
    log_likelihood: Callable[[Matrix], Vector]
    gradient: Callable[[Matrix], Matrix] | None = None  # by the marginal values; an approximation will do
    power: float = 1.0
    reference: StudentMixture | None = None  # on the marginal scale
    root: Matrix | None = None  # of a covariance on that scale, to lean on where the particles are too few

    def scale(self, normal: bool) -> Scale:
        return NormalScale(self.parameters) if normal else MarginalScale(self.parameters)

    def evaluate(self, points: Matrix, log_prior: Vector) -> Vector:
        inside = np.isfinite(log_prior)
        if inside.all():
            return self.log_likelihood(points)
        logs = np.full(len(points), -np.inf)
        if inside.any():
            logs[inside] = self.log_likelihood(points[inside])
        return logs

    def log_density(self, z: Matrix, log_prior: Vector, log_likelihood: Vector) -> Vector:
        if self.reference is None:
            return possible(log_prior + self.power * log_likelihood)
        return possible(
            self.power * (log_prior + log_likelihood) + (1 - self.power) * self.reference.log_density(z)
        )


@record
class Kernel:
    mixture: StudentMixture
    normal: bool  # the mixture's scale: normal, or else marginal
    independent: float = 0.5  # the share of moves that are independence moves
    step: float = 0.5  # of a pCN move; 1 draws afresh from the component
    leap: float = 0.0  # the length of a leapfrog step; 0 for no Hamiltonian moves
    map: TransportMap | None = None  # from that scale to the mixture's

    def scale(self, target: Target) -> Scale:
        return MappedScale(target.scale(self.normal), self.map) if self.map else target.scale(self.normal)


def _labels(rng: np.random.Generator, terms: Matrix, total: Vector) -> Indices:
    if len(terms) == 1:
        return np.zeros(len(total), np.intp)
    return np.asarray((np.cumsum(np.exp(terms[:-1] - total), axis=0) < rng.random(len(total))).sum(axis=0))


class Folds(NamedTuple):
    """Particles in two folds, each to be moved by a mixture that was fitted to the other.

    A mixture that had seen a particle would cover it too well, and so drain the tails.
    """

    mixtures: tuple[StudentMixture, StudentMixture]
    second: Mask  # the particles that use the second mixture


class Mover:
    """Particles on one kernel's scale, with all that a move needs to know of them."""

    def __init__(
        self, target: Target, kernel: Kernel, particles: Particles, folds: Folds | None = None
    ) -> None:
        self._target, self.kernel, self._scale, self._folds = (
            target,
            kernel,
            kernel.scale(target),
            folds,
        )
        self._mixture, self._barred = kernel.mixture, None
        if folds:
            self._mixture = combined(*folds.mixtures, 0.5)
            seconds = np.arange(len(self._mixture.means)) >= len(folds.mixtures[0].means)
            self._barred = np.where(seconds[:, None] == folds.second, 0, -np.inf)
        self.points, self.log_likelihood = particles.points.copy(), particles.log_likelihood.copy()
        self._z = self._scale.place(self.points)
        self._density = target.log_density(self._z, self._scale.locate(self._z)[1], self.log_likelihood)
        self._distances = self._mixture.distances(self._z)
        self._proposal = log_sum(self._terms(self._distances))

    def _terms(self, distances: Matrix) -> Matrix:
        terms = self._mixture.log_terms(distances)
        return terms if self._barred is None else terms + self._barred

    @property
    def particles(self) -> Particles:
        return Particles(self.points.copy(), self.log_likelihood.copy())

    def _own_components(self, rng: np.random.Generator) -> Indices:
        return _labels(rng, self._terms(self._distances), self._proposal)

    def _offer(
        self, rng: np.random.Generator, z: Matrix, log_ratio: Callable[[Matrix, Vector], Vector]
    ) -> Mask:
        """Metropolis-Hastings. `log_ratio` gives the proposal's part from the mixture's terms and total."""
        points, log_prior = self._scale.locate(z)
        logs, mixture = self._target.evaluate(points, log_prior), self._mixture
        density, distances = self._target.log_density(z, log_prior, logs), mixture.distances(z)
        terms = self._terms(distances)
        total = log_sum(terms)
        gain = density - self._density + log_ratio(terms, total)
        # A particle that rounding has put off this scale stays where it is.
        taken = (gain + rng.standard_exponential(len(z)) > 0) & np.isfinite(self._density)
        np.copyto(self._z, z, where=taken[:, None])
        np.copyto(self.points, points, where=taken[:, None])
        held = self.log_likelihood, self._density, self._proposal, self._distances
        for old, new in zip(held, (logs, density, total, distances), strict=True):
            np.copyto(old, new, where=taken)
        return np.asarray(taken)

    def independence(self, rng: np.random.Generator) -> float:
        """Each move returns the share of particles that it moved."""
        labels, count = None, len(self._z)
        if self._folds:
            first, second = self._folds.mixtures
            labels = np.where(
                self._folds.second, len(first.means) + second.choose(rng, count), first.choose(rng, count)
            )
        z = self._mixture.sample(rng, count, labels)
        return float(self._offer(rng, z, lambda _, total: self._proposal - total).mean())

    def pcn(self, rng: np.random.Generator) -> float:
        mixture, labels, (count, size) = self._mixture, self._own_components(rng), self._z.shape
        steps = np.minimum(
            self.kernel.step * 2 ** rng.uniform(-1.5 - self.kernel.step, 1.5 - self.kernel.step, (count, 1)),
            1,
        )
        spread = (mixture.df + self._distances[labels, np.arange(count)]) / rng.chisquare(
            mixture.df + size, count
        )
        noise = mixture.coloured(labels, rng.standard_normal((count, size)) * np.sqrt(spread)[:, None])
        z = mixture.means[labels] + np.sqrt(1 - steps**2) * (self._z - mixture.means[labels]) + steps * noise
        return float(self._offer(rng, z, lambda _, total: self._proposal - total).mean())

    def _force(self, z: Matrix, labels: Indices) -> Matrix:
        target, scale = self._target, self._scale
        assert target.gradient and isinstance(scale, MarginalScale)
        points = scale.points(z)
        if target.reference is None:
            force = scale.gradient(z, points, target.power * target.gradient(points))
        else:
            force = target.power * scale.gradient(z, points, target.gradient(points))
            force += (1 - target.power) * _score(target.reference, z)
        return self._mixture.coloured(labels, np.where(np.isfinite(force), force, 0), transpose=True)

    def hamiltonian(self, rng: np.random.Generator) -> float:
        mixture, labels, z = self._mixture, self._own_components(rng), self._z.copy()
        rows, momentum = np.arange(len(z)), rng.standard_normal(z.shape)
        # A few are far shorter, to free particles that lie where the density bends more sharply.
        leaps = self.kernel.leap * 2 ** (
            rng.uniform(-0.7, 0.3, (len(z), 1)) - 3 * (rng.random((len(z), 1)) < 0.1)
        )
        before = self._terms(self._distances)[labels, rows] - self._proposal - (momentum**2).sum(axis=1) / 2
        # The longer trajectories cross a ridge that the particles, and so the metric, do not span yet.
        length = rng.uniform(1.4, 3.2) if self._target.power == 1 else 1.6
        count = min(ceil(length / self.kernel.leap), MOST_LEAPFROGS)
        for leapfrog in range(count + 1):
            momentum += (0.5 if leapfrog in (0, count) else 1) * leaps * self._force(z, labels)
            if leapfrog < count:
                z += leaps * mixture.coloured(labels, momentum)
        energy = (momentum**2).sum(axis=1) / 2
        return float(
            self._offer(rng, z, lambda terms, total: terms[labels, rows] - total - energy - before).mean()
        )

    def sweep(self, rng: np.random.Generator, adapt: bool = False) -> None:
        """Two moves. With `adapt`, their acceptance rates tune the kernel."""
        kernel = self.kernel
        chance = 2 * kernel.independent - 0.5 * bool(kernel.leap)
        jumped = self.independence(rng) if adapt or rng.random() < chance else None
        if not adapt and rng.random() < 2 * kernel.independent - 1:
            self.independence(rng)
        elif kernel.leap:
            rate = self.hamiltonian(rng)
            # Steps that suit the bulk fail in the tails, so they are as short as a whole trajectory allows.
            wanted = 0.92 if kernel.leap * MOST_LEAPFROGS > 2.5 and self._target.power == 1 else 0.7
            kernel = replace(kernel, leap=float(np.clip(kernel.leap * np.exp(2 * (rate - wanted)), 1e-3, 1)))
        else:
            rate = self.pcn(rng)
            kernel = replace(kernel, step=float(np.clip(kernel.step * np.exp(3 * (rate - 0.35)), 1e-4, 1)))
        if adapt and jumped is not None:
            self.kernel = replace(kernel, independent=float(np.clip(jumped + 0.3, 0.3, 0.9)))


def jumps(
    target: Target, kernel: Kernel, particles: Particles, count: int, rng: np.random.Generator
) -> tuple[Particles, Particles]:
    """Each particle's next `count` states, together, and where it ends: by one multiple-proposal move."""
    scale, mixture, many = kernel.scale(target), kernel.mixture, len(particles)
    # By columns, as NumPy is slow along short rows.
    z = np.asfortranarray(np.vstack([scale.place(particles.points), mixture.sample(rng, many * count)]))
    points, log_prior = scale.locate(z)
    points[:many] = particles.points
    every = Particles(
        points, np.append(particles.log_likelihood, target.evaluate(points[many:], log_prior[many:]))
    )
    logs = possible(every.log_likelihood + log_prior - mixture.log_density(z)).reshape(-1, many).T
    logs[logs[:, 0] == -np.inf] = -np.inf  # a particle that rounding has put off this scale stays where it is
    chosen, ends = rotate(rng, logs, count)
    return every[(chosen * many + np.arange(many)[:, None]).ravel()], every[ends * many + np.arange(many)]


def _score(mixture: StudentMixture, z: Matrix) -> Matrix:
    """The gradient of a mixture's log density."""
    distances = mixture.distances(z)
    terms = mixture.log_terms(distances)
    pulls = np.exp(terms - log_sum(terms)) * (mixture.df + z.shape[1]) / (mixture.df + distances)
    white = mixture.inverses @ (z.T - mixture.means[:, :, None])
    return np.asarray(-(mixture.inverses.transpose(0, 2, 1) @ (white * pulls[:, None])).sum(axis=0).T)
