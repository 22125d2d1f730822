"""How much too narrow a posterior is, if the errors are as the residuals show and not as the job says.

With A the posterior covariance of the parameters and the whitened outputs, errors of covariance C add
A (C - I) A' to the posterior's covariance. That is the sandwich estimator (White 1982; Müller 2013), as an
infinitesimal jackknife computes it from draws. C is estimated within each series from the residuals'
autocovariance, or by taking each series as one cluster (Liang and Zeger 1986), whichever gives more.
The part of the errors that the fit has absorbed leaves no residual, so with few series this tends to be low.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from covey.assess.abscissa import Abscissa
from covey.assess.modes import Mode, assign
from covey.assess.view import PosteriorView
from covey.problem.arrays import Matrix, Vector

DRAWS, VALUES = 400, 4_000_000
NOISE_ALLOWED = 2.0  # times what the sampling error of A adds on average


def _times_autocovariance(moves: Matrix, residuals: Vector) -> Matrix:
    """moves @ C, where C has the residuals' autocovariance up to the first lag at which that is negative."""
    count = len(residuals)
    size = scipy.fft.next_fast_len(2 * count, real=True)
    lags = scipy.fft.irfft(abs(scipy.fft.rfft(residuals, size)) ** 2, size)[:count] / count
    lags *= np.logical_and.accumulate(lags > 0)
    spectrum = 2 * scipy.fft.rfft(lags, size).real - lags[0]
    return np.asarray(scipy.fft.irfft(scipy.fft.rfft(moves, size) * spectrum, size)[:, :count])


def width_ratios(
    view: PosteriorView, inputs: Sequence[Abscissa | None], correlated: bool, modes: Sequence[Mode] = ()
) -> Vector:
    """Each parameter's sd as it should be, over its posterior sd: at least 1, and NaN if unknown.

    `inputs` has each term's abscissa, or None to take its errors as stated. With `modes`, it is the first's.
    """
    terms = view.problem.terms
    most = max(8, min(DRAWS, VALUES // max(len(term.observed) for term in terms)))
    points = view.fitted(terms[0], most, slice(0))[0]
    kept = assign([mode.cuts for mode in modes], points) == 0 if modes else np.ones(len(points), bool)
    steps, count = points[kept] - points[kept].mean(axis=0), kept.sum()
    # Each of these is moves @ C @ moves.T, between draws, for one estimate of C.
    stated, serial, clustered = np.zeros((3, count, count))
    clusters = 0
    for term, along in zip(terms, inputs, strict=True):
        if along is None:
            continue
        points, outputs = view.fitted(term, most)
        residuals = term.normal_scores(term.holding(points[kept], view.centre), outputs[kept])
        residuals = np.nan_to_num(residuals, posinf=0.0, neginf=0.0)
        for run in along.runs:
            mean = residuals[:, run].mean(axis=0)
            moves = residuals[:, run] - mean
            gram, scores = moves @ moves.T, moves @ mean
            spare = max(1 - gram.trace() / count / len(run), 0.25)  # the share that the fit left free
            stated += gram
            serial += (
                _times_autocovariance(moves, mean) @ moves.T if correlated else np.mean(mean**2) * gram
            ) / spare
            clustered += np.outer(scores, scores)
            clusters += 1
    independent = min(count, view.ess) / (2 if view.chains is None else 1)  # a Gaussian's come in pairs
    if stated.trace() / count > independent / 2:
        return np.full(steps.shape[1], np.nan)
    estimates = [serial] + [clustered * clusters / max(clusters - 1, 1)] * (correlated and clusters > 1)
    added = [
        np.vecdot(steps.T @ excess, steps.T) / count / np.vecdot(steps.T, steps.T)
        - NOISE_ALLOWED * max(excess.trace(), 0) / count / independent
        for excess in (estimate - stated for estimate in estimates)
    ]
    return np.asarray(np.sqrt(1 + np.maximum(np.max(added, axis=0), 0)))
