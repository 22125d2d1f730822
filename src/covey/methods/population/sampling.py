"""Particles of a whole posterior: inwards from the prior, and outwards from what is known already."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covey.methods.population.mixture import StudentMixture, combined, equal_mixture, equal_parts, fit_mixture
from covey.methods.population.moves import Kernel, Particles, Target
from covey.methods.population.scales import MarginalScale
from covey.methods.population.tempering import Population, Tempered, joined, spread, temper, timed
from covey.methods.population.transport import fit_map
from covey.methods.population.weights import effective_count, log_mean, normalised, possible, resample
from covey.problem.arrays import Mask, Matrix, Vector
from covey.problem.parameters import Parameters

# Tempering is dear with many parameters. It starts from the prior every time with up to the first number of
# them, and when it is thorough with up to the second. With more, particles are only moved.
FEW, MANY = 12, 24
PILOT, REFITS = 500, 6  # draws for each parameter to which a transport map is fitted, and how often


def stand_in(parameters: Parameters) -> StudentMixture | None:
    """Where a prior is flat without end, tempering begins from this wide density instead."""
    if not parameters.endless.any():
        return None
    root = np.diag(np.where(parameters.endless, 2.0, 1.0))
    return StudentMixture(np.zeros(1), np.zeros((1, parameters.size)), root[None], 3.0)


class BestNoise(NamedTuple):
    """Where the best fit puts the parameters that only the likelihood reads."""

    which: Mask
    point: Vector
    sd: Vector  # on the marginal scale


def temper_pinned(target: Target, rng: np.random.Generator, count: int, noise: BestNoise) -> Tempered:
    """From the prior, with the noise held at its best fit.

    A free noise level stays high until the last stage, and then falls down a funnel too fast to follow.
    """

    def held(points: Matrix) -> Matrix:
        return np.where(noise.which, noise.point, points)

    gradient = target.gradient
    pinned = Target(
        target.parameters,
        lambda points: target.log_likelihood(held(points)),
        (lambda points: gradient(held(points)) * ~noise.which) if gradient else None,
        reference=stand_in(target.parameters),
    )
    found = temper(pinned, rng, count)
    return Tempered(
        replace(found.particles, points=held(found.particles.points)), found.log_evidence, held(found.fringe)
    )


def released(
    parameters: Parameters, held: Particles, noise: BestNoise, rng: np.random.Generator
) -> list[StudentMixture]:
    """A mixture over pinned particles, if there are any, with the noise spread about its best fit."""
    if not len(held):
        return []
    z = MarginalScale(parameters).place(held.points)
    return [fit_mixture(z + noise.which * noise.sd * rng.standard_normal(z.shape), None, 8)]


def _reweighted(target: Target, rng: np.random.Generator, count: int, previous: Tempered) -> list[Tempered]:
    """The last particles, if the likelihood has changed so little that they still serve."""
    points = previous.particles.points
    now = Particles(points, target.log_likelihood(points))
    ratios = possible(now.log_likelihood - previous.particles.log_likelihood)
    if effective_count(ratios) < 0.2 * len(points):
        return []
    return [
        Tempered(
            now[resample(rng, normalised(ratios), count)], previous.log_evidence + log_mean(ratios), points
        )
    ]


def leaning(target: Target, optima: StudentMixture | None) -> Target:
    """With many parameters, kernels lean on the heaviest optimum's covariance."""
    return replace(target, root=optima.roots[0]) if optima and target.parameters.size > MANY else target


def _apart(optima: StudentMixture, known: StudentMixture) -> list[StudentMixture]:
    """The optima that lie far from where the particles are, if any do."""
    apart = known.distances(optima.means).min(axis=0) > 12 * optima.means.shape[1] + 50
    return [equal_mixture(optima.means[apart], optima.roots[apart])] if apart.any() else []


def _moved(
    target: Target, rng: np.random.Generator, count: int, optima: StudentMixture, previous: Tempered | None
) -> Tempered:
    """Many chains of MCMC, from the last particles and from any optima that those do not cover."""
    scale, pool, guides, settled = MarginalScale(target.parameters), list[Particles](), [optima], False
    if previous:
        points, kept = previous.particles.points, _reweighted(target, rng, count, previous)
        guides = _apart(optima, fit_mixture(scale.place(points), None, 2))
        pool, settled = (
            [kept[0].particles if kept else Particles(points, target.log_likelihood(points))],
            bool(kept),
        )
    for guide in guides:
        points, log_prior = scale.locate(guide.sample(rng, count // 4 if pool else count))
        pool, settled = [*pool, Particles(points, target.evaluate(points, log_prior))], False
    particles = joined(pool)
    rows = rng.permutation(np.flatnonzero(np.isfinite(particles.log_likelihood)))
    if len(rows) < 20:
        return temper(replace(target, reference=stand_in(target.parameters)), rng, count)
    rounds = (1, 1) if settled else (3, 8)
    particles, _ = spread(
        leaning(target, optima), particles[np.resize(rows, count)], rng, rounds, optima if guides else None
    )
    return Tempered(particles, 0.0, particles.points[:0])


def populate(
    target: Target,
    rng: np.random.Generator,
    count: int,
    optima: StudentMixture | None,
    noise: BestNoise | None = None,
    previous: Tempered | None = None,
    thorough: bool = True,
    tempered: int = 1 << 30,
) -> Tempered:
    """Pool the particles of several temperings, each by its evidence, and let moves settle their shares.

    Tempering from the prior finds what is wide, and may lose what is narrow, which the optima keep. None has
    more than `tempered` particles.
    """
    parameters, scale = target.parameters, MarginalScale(target.parameters)
    if optima and parameters.size > MANY:
        return _moved(target, rng, count, optima, previous)
    sources, wanted = _reweighted(target, rng, count, previous) if previous else [], count
    count = min(count, tempered)
    guides, fringe = [optima] if optima else [], np.zeros((0, parameters.size))
    if previous and (parameters.size > FEW or not sources):
        known = fit_mixture(scale.place(previous.particles.points), None, 8)
        guides = _apart(optima, known) if optima and parameters.size > FEW else guides
        guides += [] if sources else [known]
    if parameters.size <= (MANY if thorough else FEW) or not (sources or guides):
        pinning = noise is not None and noise.which.any()
        if thorough or not pinning or not previous:
            sources.append(temper(replace(target, reference=stand_in(parameters)), rng, count))
            fringe = sources[-1].fringe
        if noise and pinning:
            held = temper_pinned(target, rng, count, noise)
            guides, fringe = guides + released(parameters, held.particles, noise, rng), held.fringe
    if guides:
        sources.append(temper(replace(target, reference=equal_parts(guides)), rng, count))
    evidence = max(source.log_evidence for source in sources)
    if evidence == -np.inf:
        return sources[0]
    shares = normalised(np.array([source.log_evidence for source in sources]))
    pool = joined(
        [
            s.particles[np.arange(round(share * wanted)) % max(len(s.particles), 1)]
            for s, share in zip(sources, shares, strict=True)
        ]
    )
    if len(sources) > 1 or parameters.size > FEW:
        pool = spread(target, pool[rng.permutation(len(pool))], rng, (1, 1), None)[0]
    return Tempered(pool, evidence, fringe)


def _importance_sample(
    target: Target, kernel: Kernel, count: int, rng: np.random.Generator
) -> tuple[Matrix, Vector, float]:
    """Draws from a kernel's mixture, their weights, and the effective samples for each.

    A few heavy weights would decide everything, so they are truncated (Ionides 2008).
    """
    z = kernel.mixture.sample(rng, count)
    points, log_prior = kernel.scale(target).locate(z)
    weights = normalised(
        possible(target.evaluate(points, log_prior) + log_prior - kernel.mixture.log_density(z))
    )
    points, weights = points[weights > 0], np.minimum(weights[weights > 0], count**-0.5 / 4)
    return points, weights, effective_count(np.log(weights)) / count


def straightened(
    target: Target, population: Population, levels: Mask, rng: np.random.Generator
) -> Population:
    """With a transport map in a new first kernel, if importance sampling shows that to waste fewer draws.

    The map is fitted to the last kernel's weighted draws, for as long as it improves (Cappé et al. 2004).
    Noise `levels` have long tails, so a share of the draws spread them more widely.
    """
    best, size = population.kernels[0], target.parameters.size
    count, scale, wider = PILOT * (size + 1), target.scale(best.normal), 1 + (np.arange(size) < levels.sum())
    points, weights, efficiency = _importance_sample(target, best, count, rng)
    for _ in range(REFITS if 0.02 < efficiency < 0.9 else 0):
        z, before = scale.place(points), efficiency
        fitted = fit_map(z, weights, levels)
        mixture = fit_mixture(fitted.forward(z), weights, 1)
        if levels.any():
            mixture = combined(mixture, replace(mixture, roots=mixture.roots * wider), 0.1)
        kernel = Kernel(mixture, best.normal, 0.9, 1.0, map=fitted)
        points, weights, efficiency = _importance_sample(target, kernel, count, rng)
        best = kernel if efficiency > max(before, 1 / 3) else best
        if efficiency < 1.1 * before or efficiency > 0.75:
            break
    if best.map is None:
        return population
    return timed(target, population.particles, (best, *population.kernels), rng, population.sweeps)
