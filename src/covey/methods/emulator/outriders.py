"""Fits on a cheap model that reach where moves shaped by the particles are slow to go.

Fits to perturbed data land all along a thin, curved ridge (randomise-then-optimise; Bardsley et al. 2014).
Laplace's approximation at a range of noise levels covers the funnel that a loose level makes. Tempering
from both then gives those places their due.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from covey.methods.emulator.multistart import Climbs, Optima, at_once
from covey.methods.population.mixture import StudentMixture, combined, equal_mixture, fit_mixture
from covey.methods.population.moves import Particles, Target
from covey.methods.population.sampling import leaning
from covey.methods.population.scales import MarginalScale
from covey.methods.population.tempering import Population, equilibrate, joined, temper
from covey.problem.arrays import Matrix, Vector
from covey.problem.posterior import Problem

MOST_PARAMETERS = 16  # with more, a mixture covers too little, and Hamiltonian moves do the work
FITS, OVERDISPERSION = 600, 1.3
CURVED = 0.5  # what a mixture gains over one Gaussian, in log density, where fits are worth making
LOOSE = 0.3  # the sd of a noise level's logarithm, likewise
RUNGS = np.arange(-6, 1, 0.35)  # of that logarithm, about its median

Outputs = Callable[[Matrix], Matrix]


def _fits(
    problem: Problem, outputs: Outputs, starts: Matrix, sizes: Vector, rng: np.random.Generator
) -> Optima:
    starts = starts[np.isfinite(problem.parameters.log_prior(starts))]
    return Climbs(
        problem, lambda points, _: outputs(points), starts, None, 1e-3, (rng, sizes[: len(starts), None])
    ).climb(-np.inf, lambda: True, 14)


def _along_ridges(
    problem: Problem, outputs: Outputs, points: Matrix, rng: np.random.Generator
) -> StudentMixture | None:
    count = min(FITS, at_once(problem) // 4)
    if count < 20 * problem.parameters.size:
        return None
    fits = _fits(
        problem, outputs, points[rng.integers(len(points), size=count)], np.full(count, OVERDISPERSION), rng
    )
    usable = fits.log_likelihood > np.median(fits.log_likelihood) - 10 - 3 * problem.parameters.size
    return (
        fit_mixture(MarginalScale(problem.parameters).place(fits.points[usable]))
        if usable.sum() > count / 4
        else None
    )


def _down_funnels(
    problem: Problem, outputs: Outputs, particles: Particles, rng: np.random.Generator
) -> StudentMixture | None:
    scale, points = MarginalScale(problem.parameters), particles.points
    scales = np.flatnonzero(problem.in_likelihood & ~problem.modelled & (problem.parameters.lower >= 0))
    levels = [level for level in scales.tolist() if np.log(points[:, level]).std() > LOOSE][:3]
    if not levels or at_once(problem) < 3 * len(RUNGS):
        return None
    starts = np.tile(points[particles.log_likelihood.argmax()], (len(levels), len(RUNGS), 1))
    for ladder, level in zip(starts, levels, strict=True):
        ladder[:, level] = np.median(points[:, level]) * np.exp(RUNGS)
    fits = _fits(problem, outputs, np.vstack(list(starts)), np.zeros(starts[..., 0].size), rng)
    z, roots, usual = scale.place(fits.points), fits.roots, scale.place(points).std(axis=0)
    for index in np.flatnonzero(problem.in_likelihood & ~problem.modelled):
        lowered = fits.points * np.exp(-0.25 * (np.arange(len(usual)) == index))
        step = (
            np.clip(abs(scale.place(lowered) - z)[:, index], 1e-3, 0.5) if index in levels else usual[index]
        )
        roots[:, index, :], roots[:, :, index] = 0, 0
        roots[:, index, index] = step
    masses = fits.log_likelihood + scale.locate(z)[1] + np.linalg.slogdet(roots)[1]
    kept = masses > np.nanmax(masses, initial=-np.inf) - 6
    return equal_mixture(z[kept], roots[kept]) if kept.any() else None


def widened(
    problem: Problem,
    outputs: Outputs,
    target: Target,
    particles: Particles,
    optima: StudentMixture | None,
    rng: np.random.Generator,
    most_sweeps: int,
) -> Population:
    """Equilibrate the particles, together with any that the fits lead to."""
    z, guides = MarginalScale(problem.parameters).place(particles.points), []
    if problem.parameters.size <= MOST_PARAMETERS and problem.modelled.any():
        own = fit_mixture(z)
        if np.mean(own.log_density(z) - fit_mixture(z, None, 1).log_density(z)) > CURVED:
            guides.append(_along_ridges(problem, outputs, particles.points, rng))
        guides.append(_down_funnels(problem, outputs, particles, rng))
    for guide in filter(None, guides):
        optima = combined(guide, optima, 0.4) if optima else guide
    if optima and any(guides):
        found = temper(replace(target, reference=combined(own, optima, 0.7)), rng, len(particles)).particles
        pool = joined([found[: len(particles) * 2 // 3], particles])[: len(particles)]
        particles = pool[rng.permutation(len(pool))]
    return equilibrate(leaning(target, optima), particles, rng, most_sweeps, optima)
