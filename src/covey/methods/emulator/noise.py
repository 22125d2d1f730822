"""Fitting the parameters that only the likelihood reads. This costs no runs."""

from collections.abc import Callable

import numpy as np

from covey.problem.arrays import Indices, Matrix, Vector

TRIALS = np.array([0.0, -1.0, 1.0, -3.0, 3.0])
PATTERN = np.array([0.0, 0.7, 2.0, 6.0])


def coordinate_search(
    cost: Callable[[Matrix], Vector], z: Matrix, steps: Matrix, coordinates: Indices, sweeps: int
) -> tuple[Matrix, Matrix]:
    """Lower a cost from many points at once, by Hooke and Jeeves's search. Returns them, and their steps.

    `cost` takes (trial, point, coordinate).
    """
    z, steps = z.copy(), steps.copy()
    past = [z.copy()]
    for index in np.tile(coordinates, sweeps):
        trials = np.repeat(z[None], len(TRIALS), axis=0)
        trials[..., index] += TRIALS[:, None] * steps[:, index]
        costs = cost(trials)
        best, bend = costs.argmin(axis=0), costs[1] + costs[2] - 2 * costs[0]
        vertex = np.where((best == 0) & np.isfinite(bend) & (bend > 0), (costs[1] - costs[2]) / (2 * bend), 0)
        z[:, index] += (TRIALS[best] + vertex) * steps[:, index]
        # A step settles at about one sd.
        settled = np.clip(np.nan_to_num(bend, nan=np.inf) ** -0.5, 0.2, 1)
        steps[:, index] *= np.where(best > 2, 2.5, np.where(best > 0, 1, np.nan_to_num(settled, nan=1)))
        if index == coordinates[-1] and len(coordinates) > 1:  # a pattern move, along any ridge among them
            trials = z + PATTERN[:, None, None] * (z - past[-2:][0])
            z = trials[cost(trials).argmin(axis=0), np.arange(len(z))]
            past.append(z.copy())
    return z, steps
