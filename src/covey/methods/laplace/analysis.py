"""Schmid and Andrews' analysis of a covariance, whichever method it came from."""

import numpy as np

from covey.problem.arrays import Matrix, Vector, record
from covey.problem.parameters import Parameters


@record
class Analysis:
    """A parameter with no variance has NaN entries, and leaves one NaN eigenpair at the end."""

    correlation: Matrix
    relative_sd: Vector  # the sd over the magnitude of the prior value
    eigenvalues: Vector  # descending, of the covariance over the outer product of the prior values
    eigenvectors: Matrix  # in columns, each with its largest entry positive


def prior_values(parameters: Parameters, sd: Vector) -> Vector:
    """A normal prior's mean, and otherwise the start. For a 0, the prior's scale, or else `sd`."""
    values = np.array(
        [
            prior.arguments[0] if prior.family == "normal" else start
            for prior, start in zip(parameters.priors, parameters.start, strict=True)
        ]
    )
    return np.where(values != 0, values, np.where(parameters.proper, parameters.scale, sd))


def analyse(parameters: Parameters, covariance: Matrix) -> Analysis:
    with np.errstate(all="ignore"):
        sd = np.sqrt(np.diag(covariance))
        values = prior_values(parameters, sd)
        correlation = np.clip(covariance / np.outer(sd, sd), -1, 1)
        relative = covariance / np.outer(values, values)
        relative_sd = sd / abs(values)
    known = np.flatnonzero(np.isfinite(relative_sd))
    eigenvalues, eigenvectors = np.full_like(sd, np.nan), np.full_like(relative, np.nan)
    if len(known):
        spectrum, vectors = np.linalg.eigh(relative[np.ix_(known, known)])
        vectors *= np.sign(vectors[abs(vectors).argmax(axis=0), np.arange(len(known))])
        eigenvalues[: len(known)] = np.maximum(spectrum[::-1], 0)  # rounding can leave one below 0
        eigenvectors[known, : len(known)] = vectors[:, ::-1]
    return Analysis(correlation, relative_sd, eigenvalues, eigenvectors)
