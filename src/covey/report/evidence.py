"""A result's log evidence: the probability of the data under the whole job, priors included."""

from math import hypot, isfinite, log, nan, pi

import numpy as np

from covey.assess.view import PosteriorView
from covey.methods.registry import METHODS
from covey.problem.matrices import definite
from covey.problem.seams import stream
from covey.report.data import ResultData
from covey.report.words import number

LAPLACE_ERROR = {"good": 0.3, "": 1.0}  # allowed for a Gaussian's evidence, by the verdict of its check


def _laplace(result: ResultData, view: PosteriorView) -> tuple[float, float]:
    """The Gaussian's volume, as far as it lies where the prior is not zero."""
    gaussian, check = view.normal, result.checkpoint.checks.get(view.method)
    error = LAPLACE_ERROR.get(check.verdict if check else "")
    if error is None or gaussian.doubts or not definite(gaussian.covariance):
        return nan, nan
    root = np.linalg.cholesky(gaussian.covariance)
    points = gaussian.moved(stream(0, "evidence").standard_normal((2000, len(root))) @ root.T)
    inside = np.isfinite(result.problem.parameters.log_prior(points)).mean()
    volume = float(np.log(root.diagonal()).sum()) + len(root) / 2 * log(2 * pi)
    return (gaussian.lp + volume + log(inside), error) if inside > 0.9 else (nan, nan)


def log_evidence(result: ResultData, view: PosteriorView) -> tuple[float, float, str]:
    """Its logarithm, that one's error, and where it came from or why there is none."""
    parameters, checkpoint = result.problem.parameters, result.checkpoint
    if parameters.endless.any():
        return nan, nan, f'none, as "{parameters.labels[parameters.endless.argmax()]}" has a flat prior'
    for name, state in (("mcmc", checkpoint.mcmc), *checkpoint.states.items()):
        if state and state.done and not state.doubts and isfinite(state.log_evidence):
            return state.log_evidence, hypot(state.log_evidence_error, parameters.log_mass_error), name
    if view.chains is None and isfinite((found := _laplace(result, view))[0]):
        return found[0], hypot(found[1], parameters.log_mass_error), view.method
    return nan, nan, "none, as no method that gives one has a trusted answer"


def evidence_line(result: ResultData) -> str:
    """Empty if there is none."""
    if result.view is None:
        return ""
    value, error, method = log_evidence(result, result.view)
    if not isfinite(value):
        return ""
    how = "Laplace's approximation" if method in result.gaussians else METHODS[method].title
    return f"Log evidence, by {how}: {value:.2f}, with a standard error of {number(error, digits=2)}."
