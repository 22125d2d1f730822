"""Credible bands for a model's outputs, and predictive bands for new observations of them."""

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Matrix, Vector
from covey.problem.noise import Term
from covey.problem.seams import stream

REPLICATES = 8000  # noisy copies of each row, from however many draws there are
VALUES = 20_000_000  # fewer copies where there are many rows
SLAB = 2_000_000


def ends(values: Matrix, level: float) -> Matrix:
    """(2, row), from (draw, row). Weibull's positions cover a new draw at the stated rate, even for few."""
    return np.asarray(np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull"))


def predictive(
    term: Term,
    points: Matrix,
    outputs: Matrix,
    sd: Vector,
    level: float,
    relative: bool = False,
    replicates: int = REPLICATES,
) -> Matrix:
    """(2, row): where one new observation of each row would fall, by the same instrument.

    `sd` holds these rows' stated errors; with `relative`, as shares of the predicted value. The noise is
    stratified and the same for every row, which makes the band smooth and nearly free of sampling error.
    """
    rows = outputs.shape[1]
    copies = -(-min(replicates, max(VALUES // rows, 100)) // len(points))
    count = copies * len(points)
    shares = stream(0, "bands").permutation((np.arange(count) + 0.5) / count).reshape(copies, -1, 1)
    noise = (sp.ndtri(shares) if term.gaussian else sp.stdtrit(term.degrees(points), shares)) * term.level(
        points
    )
    band, step = np.empty((2, rows)), max(1, SLAB // count)
    for first in range(0, rows, step):
        part = slice(first, first + step)
        centre = term.centre(points, outputs[:, part])
        if term.log_scale:
            observed = centre * np.exp(np.minimum(noise * sd[part], 300))
        else:
            observed = centre + noise * (sd[part] * abs(centre) if relative else sd[part])
        band[:, part] = ends(observed.reshape(count, -1), level)
    return band
