"""Sequential Monte Carlo with adaptive tempering (Del Moral, Doucet and Jasra 2006), and the evidence."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from covey.methods.population.mixture import MOST_COMPONENTS, StudentMixture, fit_mixture, fit_spiked, patched
from covey.methods.population.moves import Folds, Kernel, Mover, Particles, Target
from covey.methods.population.scales import MarginalScale
from covey.methods.population.weights import effective_count, log_mean, normalised, possible, resample
from covey.problem.arrays import Matrix, Vector, record

KEPT_SHARE = 0.4  # of the effective sample size, from one temperature to the next
MOST_STAGES = 150
STAGE_SWEEPS, STAGE_CORRELATION = 4, 0.4  # a stage moves its particles this often, or until this
MIXED, UNMIXED = 0.15, 0.4  # particles are new once their correlation is under one, and stuck over the other
ATTEMPTS, MOST_ROUNDS = 4, 15  # to reach equilibrium, and the fits of the kernels in each
MOST_SELF_FITTED = 6  # parameters; with more, a mixture that has seen the particles shrinks them
MOST_PATCHED = 12  # parameters; with more, a particle's neighbours are not near it
FRINGE = 0.2  # the power at which tempering shows the posterior's surroundings
HAMILTONIAN_BELOW = 0.25  # the acceptance of independence moves, under which gradients are worth their cost


@record
class Population:
    """Particles of a posterior, and frozen kernels that leave it invariant."""

    particles: Particles
    kernels: tuple[Kernel, ...]
    sweeps: int  # after which a particle has forgotten where it was; with the kernels in turn
    correlation: float  # that remained after them


@record
class Tempered:
    particles: Particles  # none, if nothing was possible
    log_evidence: float  # a rough estimate
    fringe: Matrix  # points of the posterior as it was at a low power


def correlation(target: Target, before: Particles, after: Particles, tails: bool = False) -> float:
    """The most that any parameter, or the likelihood, remembers; less what chance alone would give.

    With `tails`, so may a parameter's distance from its mean.
    """
    first, second = (
        np.column_stack([target.parameters.to_marginal(p.points), p.log_likelihood]) for p in (before, after)
    )
    low, high = np.quantile(first[:: max(1, len(first) // 400)], [0.02, 0.98], axis=0)
    first, second = first.clip(low, high), second.clip(low, high)  # so that a few far out cannot decide it
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    if tails:
        first, second = (np.hstack([x, abs(x) - abs(x).mean(axis=0)]) for x in (first, second))
    each = (first * second).sum(axis=0) / np.sqrt((first**2).sum(axis=0) * (second**2).sum(axis=0))
    return float(np.nan_to_num(each).max() - np.sqrt(2 * np.log(len(each)) / len(first)))


def _fitted(
    target: Target, particles: Particles, weights: Vector | None, normal: bool, most: int
) -> StudentMixture:
    scale = target.scale(normal)
    z = scale.place(particles.points)
    if target.root is not None and not normal:
        return fit_spiked(z, target.root)
    mixture = fit_mixture(z, weights, most)
    if z.shape[1] > MOST_PATCHED or weights is not None:
        return mixture
    rows = np.isfinite(z).all(axis=1)
    return patched(
        mixture,
        z[rows],
        target.log_density(z[rows], scale.locate(z[rows])[1], particles.log_likelihood[rows]),
    )


def _crossed(target: Target, particles: Particles, kernel: Kernel, rng: np.random.Generator) -> Mover:
    second = rng.permutation(len(particles)) % 2 == 0
    first, other = (
        _fitted(target, particles[rows], None, kernel.normal, MOST_COMPONENTS) for rows in (second, ~second)
    )
    return Mover(target, kernel, particles, Folds((first, other), second))


def _tuned(target: Target, walk: Mover, rng: np.random.Generator) -> None:
    """One sweep. It turns to Hamiltonian moves where the mixture fits too poorly for the others."""
    walk.sweep(rng, adapt=True)
    kernel = walk.kernel
    if target.gradient and not kernel.normal:
        wanted = kernel.independent - 0.3 < HAMILTONIAN_BELOW and (kernel.leap or kernel.step < 0.5)
        # Even a fair mixture is slow to fill the tails of the posterior itself.
        wanted = wanted or (target.power == 1 and kernel.independent - 0.3 < 2 * HAMILTONIAN_BELOW)
        walk.kernel = replace(kernel, leap=(kernel.leap or min(0.4, 2 * kernel.step)) if wanted else 0.0)


def _next_power(gains: Vector, room: float) -> float:
    """How much of the remaining power the particles can take."""
    wanted, low, high = KEPT_SHARE * np.isfinite(gains).sum(), np.log(room) - 700, np.log(room)
    if effective_count(room * gains) >= wanted:
        return room
    for _ in range(15):
        middle = (low + high) / 2
        low, high = (middle, high) if effective_count(np.exp(middle) * gains) >= wanted else (low, middle)
    return float(np.exp(low))


def _first_particles(target: Target, rng: np.random.Generator, count: int) -> tuple[Particles, float]:
    """With the log of the share that are possible. If that is small, there are more draws."""
    parts, scale = list[Particles](), target.scale(normal=target.reference is None)
    while len(parts) < 30 and sum(map(len, parts)) < count / 10:
        shape = count, target.parameters.size
        z = target.reference.sample(rng, count) if target.reference else rng.standard_normal(shape)
        points, log_prior = scale.locate(z)
        logs = target.evaluate(points, log_prior)
        parts.append(Particles(points, logs)[np.isfinite(logs)])
    particles = joined(parts)
    return particles, float(np.log(len(particles) / count / len(parts)))


def joined(parts: Sequence[Particles]) -> Particles:
    return Particles(np.vstack([p.points for p in parts]), np.concatenate([p.log_likelihood for p in parts]))


def _gains(target: Target, particles: Particles) -> Vector:
    """The log of the posterior over what the tempering began from."""
    if target.reference is None:
        return particles.log_likelihood
    scale = MarginalScale(target.parameters)
    z = scale.place(particles.points)
    return possible(particles.log_likelihood + scale.locate(z)[1] - target.reference.log_density(z))


def temper(target: Target, rng: np.random.Generator, count: int) -> Tempered:
    """From the target's reference, or else from the prior, to the posterior."""
    (particles, evidence), power = _first_particles(target, rng, count), 0.0
    kernels, fringe = _unfitted()[: 1 if target.reference else 2], particles.points
    for stage in range(MOST_STAGES if len(particles) else 0):
        gains = _gains(target, particles)
        rise = _next_power(gains, 1 - power) if stage < MOST_STAGES - 1 else 1 - power
        power, weights = 1.0 if rise == 1 - power else power + rise, normalised(rise * gains)
        evidence += log_mean(rise * gains)
        # The normal scale has its turn only while it does about as well.
        turn = kernels[-1].independent > kernels[0].independent - 0.15 and not kernels[0].leap
        tempered, which = replace(target, power=power), stage % len(kernels) if turn else 0
        kernel, rows = kernels[which], resample(rng, weights, count)
        fit = partial(_fitted, tempered, normal=kernel.normal, most=MOST_COMPONENTS // 2)
        if target.parameters.size <= MOST_SELF_FITTED or len(particles) < 20:
            kernel, folds = replace(kernel, mixture=fit(particles, weights)), None
        else:
            second = np.argsort(np.argsort(weights)) % 2 == 0
            first, other = (fit(particles[fold], weights[fold] + 1e-100) for fold in (second, ~second))
            folds = Folds((first, other), second[rows])
        particles = particles[rows]
        walk = Mover(tempered, kernel, particles, folds)
        for _ in range(STAGE_SWEEPS):
            _tuned(tempered, walk, rng)
            if correlation(target, particles, walk.particles) < STAGE_CORRELATION:
                break
        particles, kernels[which] = walk.particles, walk.kernel
        fringe = particles.points if power <= FRINGE else fringe
        if power == 1:
            break
    return Tempered(particles, evidence, fringe)


def _unfitted() -> list[Kernel]:
    """One for each scale."""
    empty = StudentMixture(np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0, 0)), 1.0)
    return [Kernel(empty, normal) for normal in (False, True)]


def advance(
    target: Target, kernels: Sequence[Kernel], particles: Particles, rng: np.random.Generator, sweeps: range
) -> Particles:
    """Sweep number i uses kernel i modulo their number."""
    for sweep in sweeps:
        walk = Mover(target, kernels[sweep % len(kernels)], particles)
        walk.sweep(rng)
        particles = walk.particles
    return particles


def spread(
    target: Target,
    particles: Particles,
    rng: np.random.Generator,
    rounds: tuple[int, int],
    extra: StudentMixture | None,
) -> tuple[Particles, list[Kernel]]:
    """Fit kernels to the particles and move them, until they reach no further; within these many rounds.

    `extra`, on the marginal scale, offers jumps to modes that have too few particles for a component.
    """
    kernels, history = _unfitted(), list[Matrix]()
    kernels[0] = replace(kernels[0], leap=0.2 if target.gradient and target.root is not None else 0.0)
    for number in range(1, rounds[1] + 1):
        if extra:
            walk = Mover(target, Kernel(extra, False), particles)
            walk.independence(rng)
            particles = walk.particles
        for index, kernel in enumerate(
            kernels[: 1 if (kernels[0].leap and number > 1) or rounds[1] == 1 else 2]
        ):
            walk = _crossed(target, particles, kernel, rng)
            _tuned(target, walk, rng)
            particles, kernels[index] = walk.particles, walk.kernel
        if number == rounds[1]:
            break
        history.append(_moments(target, particles))
        if number >= rounds[0] and not _drifted(history[(number - 2) // 2], history[-1], 4.5):
            break
    return particles, kernels


def _moments(target: Target, particles: Particles) -> Matrix:
    """Of the particles' centre and spread: the estimates, and their sampling errors."""
    u = target.parameters.to_normal(particles.points).clip(-1e6, 1e6)
    gaps = abs(u - np.median(u, axis=0))
    values = np.column_stack([u, gaps, gaps.mean(axis=1), particles.log_likelihood])
    return np.array([values.mean(axis=0), values.std(axis=0) / np.sqrt(len(u))])


def _drifted(before: Matrix, after: Matrix, errors: float) -> bool:
    return bool((abs(after[0] - before[0]) > errors * np.maximum(before[1], after[1]) + 1e-9).any())


def _frozen(
    target: Target,
    particles: Particles,
    kernels: list[Kernel],
    extra: StudentMixture | None,
    rng: np.random.Generator,
) -> tuple[Particles, tuple[Kernel, ...]]:
    """The particles that shape the kernels are given up, and copies of the others take their place."""
    order = rng.permutation(len(particles))
    fitted, particles = particles[order[::2]], particles[np.tile(order[1::2], 2)]
    kernels = [replace(k, mixture=_fitted(target, fitted, None, k.normal, MOST_COMPONENTS)) for k in kernels]
    kernels.sort(key=lambda kernel: -kernel.independent - bool(kernel.leap))
    if kernels[0].leap and kernels[1].independent < 0.5:  # the other moves are seldom accepted
        kernels = [kernels[0]] * 3 + kernels
    if extra and len(extra.means) > 1:
        kernels.append(Kernel(extra, False, 0.5, kernels[0].step))
    return particles, tuple(kernels)


def timed(
    target: Target, start: Particles, kernels: tuple[Kernel, ...], rng: np.random.Generator, most_sweeps: int
) -> Population:
    """Move the particles until they have forgotten where they were."""
    particles, sweeps, left = start, 0, 1.0
    while left > MIXED and sweeps < most_sweeps:
        particles, sweeps = advance(target, kernels, particles, rng, range(sweeps, sweeps + 1)), sweeps + 1
        left = correlation(target, start, particles, tails=True)
    return Population(particles, kernels, sweeps, left)


def equilibrate(
    target: Target,
    particles: Particles,
    rng: np.random.Generator,
    most_sweeps: int,
    extra: StudentMixture | None,
) -> Population:
    """Spread the particles, freeze their kernels, and time how quickly those mix.

    Particles that lie too close together soon forget their places, so they must also have stopped drifting.
    """
    for _ in range(ATTEMPTS):
        particles, kernels = spread(target, particles, rng, (3, MOST_ROUNDS), extra)
        start, chosen = _frozen(target, particles, kernels, extra, rng)
        population = timed(target, start, chosen, rng, most_sweeps)
        if chosen[0].leap:  # they diffuse, and fill the ends of a ridge last
            more = range(min(2 * population.sweeps, most_sweeps))
            population = replace(
                population, particles=advance(target, chosen, population.particles, rng, more)
            )
        particles = population.particles
        if not _drifted(_moments(target, start), _moments(target, particles), 6.4):  # 3.7 sds of the change
            return population
    return replace(population, correlation=1.0)


def log_evidence(target: Target, population: Population, rng: np.random.Generator) -> tuple[float, float]:
    """With its standard error, by bridge sampling (Meng and Wong 1996) from the best-fitting kernel."""
    kernel, particles = population.kernels[0], population.particles
    scale, mixture = kernel.scale(target), kernel.mixture
    z = scale.place(particles.points)
    own = particles.log_likelihood + scale.locate(z)[1] - mixture.log_density(z)
    own, z = own[np.isfinite(own)], mixture.sample(rng, 2 * len(particles))
    points, log_prior = scale.locate(z)
    drawn = possible(target.evaluate(points, log_prior) + log_prior - mixture.log_density(z))
    estimate, odds = float(np.median(own)), np.log(len(drawn) / len(own))
    for _ in range(50):
        above, below = drawn - np.logaddexp(drawn, estimate + odds), -np.logaddexp(own, estimate + odds)
        estimate = log_mean(above) - log_mean(below)
    variance = sum(1 / max(effective_count(side), 1) - 1 / len(side) for side in (above, below))
    return estimate, float(np.sqrt(max(variance, 0)))
