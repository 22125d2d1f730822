"""Sobol indices of a Gaussian process that is fitted to the runs (Marrel et al. 2009).

The estimators are Saltelli's (2010) for the first-order indices and Jansen's (1999) for the total ones. They
are taken on the outputs' principal components, so their cost hardly grows with the number of outputs.
"""

from dataclasses import dataclass

import numpy as np

from covey.methods.emulator.process import GaussianProcess, fit_process
from covey.problem.arrays import Array, Matrix, Vector

FOLDS = 4
MOST_RUNS, MOST_COMPONENTS = 1024, 32
LEFT_OUT = 1e-4  # of the outputs' variance, by the principal components
SCALE = 30.0  # an output's sd, in the units of what matters to the fit


@dataclass(frozen=True)
class SobolIndices:
    """Each is (output, input). An output that never moves has NaN."""

    first: Matrix
    total: Matrix
    first_error: Matrix
    total_error: Matrix
    unexplained: Vector  # (output,): the share of its variance that the surrogate misses in held-out runs


def _indices(process: GaussianProcess, loadings: Matrix, a: Matrix, b: Matrix) -> Array:
    """(first or total, output, input), from two independent samples of the inputs."""

    def mean(inputs: Matrix) -> Matrix:
        return process.linearised(inputs).mean

    def by_output(left: Matrix, right: Matrix) -> Vector:
        return np.asarray(((left.T @ right / len(left)) @ loadings * loadings).sum(axis=0))

    at_a, at_b, found = mean(a), mean(b), []
    both = np.vstack([at_a, at_b])
    centre = both.mean(axis=0)
    for varied in np.eye(a.shape[1], dtype=bool):
        change = mean(np.where(varied, b, a)) - at_a
        found.append([by_output(at_b - centre, change), by_output(change, change) / 2])
    return np.asarray(np.moveaxis(np.array(found), 0, -1) / by_output(both - centre, both - centre)[:, None])


def sobol_indices(inputs: Matrix, outputs: Matrix, a: Matrix, b: Matrix) -> SobolIndices:
    """`a` and `b` are independent samples of the inputs, which should have like scales.

    An error joins two parts: a jackknife over surrogates that each lack a quarter of the runs and see a
    quarter of the samples, and half the variance that they miss, of which any share may be an input's.
    """
    inputs, outputs = inputs[:MOST_RUNS], outputs[:MOST_RUNS]
    deviations = outputs - outputs.mean(axis=0)
    deviations /= np.maximum(abs(deviations).max(axis=0), 1e-300)  # whose squares cannot overflow
    moving = np.ptp(outputs, axis=0) > 1e-12 * abs(outputs).max(axis=0)
    found = np.full((4, outputs.shape[1], inputs.shape[1]), np.nan)
    unexplained = np.full(outputs.shape[1], np.nan)
    if moving.any():
        standard = SCALE * deviations[:, moving] / deviations[:, moving].std(axis=0)
        found[:, moving], unexplained[moving] = _of_standard(inputs, standard, a, b)
    return SobolIndices(found[0], found[1], found[2], found[3], unexplained)


def _of_standard(inputs: Matrix, outputs: Matrix, a: Matrix, b: Matrix) -> tuple[Array, Vector]:
    _, sizes, axes = np.linalg.svd(outputs, full_matrices=False)
    needed = np.searchsorted(np.cumsum(sizes**2) / (sizes**2).sum(), 1 - LEFT_OUT) + 1
    loadings = axes[: min(int(needed), MOST_COMPONENTS)]
    scores, floor = outputs @ loadings.T, (1e-4 * SCALE) ** 2
    process = fit_process(inputs, scores, floor, iterations=60)
    samples = list(zip(np.array_split(a, FOLDS), np.array_split(b, FOLDS), strict=True))
    whole = np.mean([_indices(process, loadings, *sample) for sample in samples], axis=0)

    folds, misses = [], np.empty_like(outputs)
    for held, sample in zip(np.array_split(np.arange(len(inputs)), FOLDS), samples, strict=True):
        rest = np.delete(inputs, held, axis=0), np.delete(scores, held, axis=0)
        partial = fit_process(*rest, floor, start=process.shape, iterations=5)
        misses[held] = partial.linearised(inputs[held]).mean @ loadings - outputs[held]
        folds.append(_indices(partial, loadings, *sample))
    unexplained = np.minimum((misses**2).mean(axis=0) / SCALE**2, 1)
    errors = np.hypot(np.sqrt(FOLDS - 1) * np.std(folds, axis=0), unexplained[:, None] / 2)
    return np.concatenate([np.clip(whole, 0, 1), np.minimum(errors, 1)]), unexplained
