"""Credible bands for a model's outputs, and predictive bands for new observations of them."""

import numpy as np

from covey.problem.arrays import Indices, Matrix
from covey.problem.likelihoods import Term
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
    level: float,
    rows: Indices | slice = slice(None),
    relative: bool = False,
    replicates: int = REPLICATES,
    discrepancy: tuple[Matrix, Matrix] | None = None,
) -> Matrix:
    """(2, row): where one new observation of each row would fall, by the same instrument.

    `outputs` are those of `rows`, which ascend. With `relative`, the stated errors are shares of the
    predicted value. A discrepancy is that of a new member, unless its mean and sd are given as (point, row).
    The noise is stratified and the same for every row, which makes the band smooth and nearly free of
    sampling error. A term that is not generative has no band.
    """
    chosen = np.arange(len(term.observed))[rows]
    band = np.full((2, len(chosen)), np.nan)
    if not term.generative:
        return band
    copies = -(-min(replicates, max(VALUES // len(chosen), 100)) // len(points))
    count = copies * len(points)
    shares = stream(0, "bands").permutation((np.arange(count) + 0.5) / count).reshape(copies, -1, 1)
    step = max(1, SLAB // count)
    for first in range(0, len(chosen), step):
        part = slice(first, first + step)
        some, own = term.take(chosen[part]), outputs[:, part]
        centre, noise = some.centre(points, own), some.noise_sd(points, own)
        mean, variance = np.zeros(1), some.spread(points, own) ** 2 - noise**2
        if discrepancy:
            mean, variance = discrepancy[0][:, part], discrepancy[1][:, part] ** 2
        if relative and not term.log_scale:
            noise = noise * abs(centre + mean)
        errors = mean + some.standard_quantiles(points, shares) * np.sqrt(noise**2 + variance)
        band[:, part] = ends(term.with_errors(centre, errors).reshape(count, -1), level)
    return band
