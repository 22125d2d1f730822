"""A forecast that only an emulator can give: of a noisy model's mean, or from a table of runs.

No test can then show that its error is negligible, so that error is drawn, and widens the bands.
"""

import numpy as np

from covey.assess.emulated import MOST_STORED, Emulated, components
from covey.methods.emulator.process import fit_process
from covey.problem.arrays import Matrix, Vector

OWN_KERNELS = 8  # principal components that each get a process; the rest share one
HELD_OUT = 5  # one run in this many


def enough_runs(size: int) -> int:
    """For a noisy model of `size` parameters."""
    return 8 * size + 24


def distances(draws: Matrix, points: Matrix) -> Vector:
    """From the centre of the draws: the rms over parameters, in their sds."""
    sd = np.where(draws.std(axis=0) > 0, draws.std(axis=0), 1.0)
    return np.asarray(np.sqrt((((points - draws.mean(axis=0)) / sd) ** 2).mean(axis=1)))


def _scatter(inputs: Matrix, values: Matrix) -> Vector:
    """Each column's variance about a quadratic, near the draws. A process would take noise for detail."""
    count, size = min(len(inputs), 2 * enough_runs(inputs.shape[1])), inputs.shape[1]
    x = inputs[:count] - inputs[:count].mean(axis=0)
    first, second = np.triu_indices(size) if (size + 1) * (size + 2) <= count else np.diag_indices(size)
    design = np.column_stack([np.ones(count), x, x[:, first] * x[:, second]])[:, : count // 2]
    residuals = values[:count] - design @ np.linalg.lstsq(design, values[:count])[0]
    return np.asarray((residuals**2).sum(axis=0) / (count - design.shape[1]))


def smoothed(
    draws: Matrix, points: Matrix, outputs: Matrix, noisy: bool, rng: np.random.Generator
) -> Emulated:
    """Outputs at `draws`, each with one draw of the emulator's error, scaled up if held-out runs say so."""
    near = np.argsort(distances(draws, points), kind="stable")[:MOST_STORED]
    points, outputs = points[near], outputs[near]
    remoteness, unit = distances(draws, points), np.where(points.std(axis=0) > 0, points.std(axis=0), 1.0)
    inputs, at = points / unit, draws / unit
    level, scale, axes = components(outputs)
    scores = (outputs - level) / scale @ axes.T
    noise = _scatter(inputs, scores) if noisy else np.zeros(len(axes))
    held = np.arange(len(points)) % HELD_OUT == 1
    values, errors = np.empty((len(draws), len(axes))), np.empty((held.sum(), len(axes)))
    own = min(OWN_KERNELS, len(axes))
    for group in filter(len, np.split(np.arange(len(axes)), np.arange(1, own + 1))):
        target, floor = scores[:, group], float(noise[group].max()) + 1e-8
        trial = fit_process(inputs[~held], target[~held], floor, remoteness[~held])
        mean, variance = trial.predict(inputs[held])
        errors[:, group] = mean - target[held]
        nugget = np.interp(remoteness[held], remoteness[~held], trial.nugget)[:, None]
        surprise = np.maximum((errors[:, group] ** 2 / (variance + nugget)).mean(axis=0), 1)
        process = fit_process(inputs, target, floor, remoteness, trial.shape)
        mean, variance = process.predict(at)
        if not noisy:  # what the process puts down to noise is then its own error
            variance += np.interp(distances(draws, draws), remoteness, process.nugget)[:, None]
        values[:, group] = mean + np.sqrt(surprise * variance) * rng.standard_normal(mean.shape)
    found = level + values @ axes * scale
    sd, error = found.std(axis=0), np.sqrt(((errors @ axes * scale) ** 2).mean(axis=0))
    worst = float((error[sd > 0] / sd[sd > 0]).max(initial=0))
    return Emulated(found, int((~held).sum()), int(held.sum()), worst, uncertain=True)
