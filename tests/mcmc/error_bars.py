"""How far the sampler's means and 95% points are from the truth, in units of their stated errors."""

import numpy as np
import support
from mcmc.posteriors import skewed_job, skewed_mass

from covey.methods.mcmc.diagnostics import ess


def _exact(grids, mass):
    """By quadrature: each parameter's mean, and its 95% point."""
    found = []
    for axis, grid in enumerate(grids):
        others = tuple(i for i in range(mass.ndim) if i != axis)
        values, weights = grid.mean(axis=others), mass.sum(axis=others) / mass.sum()
        found.append((weights @ values, np.interp(0.95, np.cumsum(weights) - weights / 2, values)))
    return found


def _skewed():
    return skewed_job(vectorized=False), _exact(*skewed_mass()[:2])


def _michaelis():
    job, scores = support.case("hard/michaelis_mild"), np.linspace(-5.5, 5.5, 401)
    v, k, sd = job.parameters.from_normal(np.column_stack([scores] * 3)).T
    grids, (first, second, third) = (
        np.meshgrid(*axes, indexing="ij") for axes in [(v, k, sd[100:260]), (scores, scores, scores[100:260])]
    )
    data = zip(job.simulators[0].table.columns["t"], job.problem.target, strict=True)
    logs = sum(
        -0.5 * ((y - grids[0] * t / (grids[1] + t)) / grids[2]) ** 2 - np.log(grids[2]) for t, y in data
    )
    return job, _exact(grids, np.exp(logs - (first**2 + second**2 + third**2) / 2))


POSTERIORS = {"skewed": _skewed, "michaelis_mild": _michaelis}


def scaled_errors(name, seeds):
    """(seed, statistic). A 95% point is judged by the share of the draws below the true one."""
    (job, exact), rows = POSTERIORS[name](), []
    for seed in seeds:
        run, row = support.sample(job, seed), []
        for index, (mean, point) in enumerate(exact):
            draws = run.draws[..., index]
            row.append((draws.mean() - mean) / run.state.diagnostics.mcse_mean[index])
            row.append(
                ((draws < point).mean() - 0.95) / np.sqrt(0.95 * 0.05 / ess(draws < np.quantile(draws, 0.95)))
            )
        rows.append(row)
    return np.array(rows)
