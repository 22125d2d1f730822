"""Minus the Hessian of the log posterior, with the residuals taken as linear in the parameters.

For known Gaussian noise and normal priors both forms are Schmid and Andrews' Eq. 13.
"""

import numpy as np
from scipy import special as sp

from covey.methods.laplace.site import Site
from covey.problem.arrays import Matrix, Vector
from covey.problem.noise import Term


def observed_precision(site: Site, jacobian: Matrix) -> Matrix:
    """Exact for a linear model, noise parameters included. Away from a mode it can be indefinite."""
    precision = site.problem.parameters.prior_curvature(site.point)
    for term in site.problem.terms:
        outputs = site.outputs[term.span]
        slopes = term.sensitivity(site.point, outputs, jacobian[term.span])
        precision += _observed(term, site.point, term.residuals(site.point, outputs), slopes)
    return precision


def working_precision(site: Site, jacobian: Matrix) -> Matrix:
    """Never indefinite, so fit to step with: reweighted least squares, and Fisher's information for noise."""
    parameters, point = site.problem.parameters, site.point
    precision = parameters.prior_curvature(point)
    tails = np.flatnonzero(precision.diagonal() < 0)
    if len(tails):
        precision[tails, tails] = 0.5 * parameters.prior_gradient(point)[tails] ** 2
    for term in site.problem.terms:
        outputs, count = site.outputs[term.span], len(term.observed)
        slopes = term.sensitivity(point, outputs, jacobian[term.span])
        share = 1.0
        if not term.gaussian:
            df = float(np.squeeze(term.degrees(point)))
            slopes *= np.sqrt((df + 1) / (df + term.residuals(point, outputs) ** 2))[:, None]
            share = df / (df + 3)
            if term.df_parameter is not None:
                each = _trigamma_gap(df) - (df + 5) / (2 * df * (df + 1) * (df + 3))
                precision[term.df_parameter, term.df_parameter] += count * max(each, 0.0)
        precision += slopes.T @ slopes
        if term.levels:
            by_level = _log_level_gradient(term, point)
            precision += 2 * count * share * by_level[:, None] * by_level
    return precision


def pull(term: Term, point: Vector, residuals: Vector) -> Vector:
    """Minus the derivative of the log likelihood by each residual."""
    if term.gaussian:
        return residuals
    df = term.degrees(point)
    pulls: Vector = residuals * (df + 1) / (df + residuals**2)
    return pulls


def _log_level_gradient(term: Term, point: Vector) -> Vector:
    gradient = np.zeros_like(point)
    for index in term.levels:
        gradient[index] += 1 / point[index]
    return gradient


def _trigamma_gap(df: float) -> float:
    return float(sp.zeta(2, df / 2) - sp.zeta(2, (df + 1) / 2)) / 4


def _observed(term: Term, point: Vector, r: Vector, slopes: Matrix) -> Matrix:
    pulls, by_level = pull(term, point, r), _log_level_gradient(term, point)
    if term.gaussian:
        stiffness, precision = np.ones_like(r), slopes.T @ slopes
    else:
        df = float(np.squeeze(term.degrees(point)))
        spread = df + r * r
        stiffness = (df + 1) * (df - r * r) / spread**2
        precision = (slopes.T * stiffness) @ slopes
        if (index := term.df_parameter) is not None:
            softening = r * (r * r - 1) / spread**2
            across = -(softening @ slopes + (softening @ r) * by_level)
            precision[index] += across
            precision[:, index] += across
            each = r * r / (df * spread) + softening * r / df - (pulls * r - 1) / df**2
            precision[index, index] += len(r) * _trigamma_gap(df) - 0.5 * each.sum()
    if term.levels:
        both = stiffness * r + pulls
        mixed = np.outer(both @ slopes + 0.5 * (both @ r) * by_level, by_level)
        precision += mixed + mixed.T
        for level in term.levels:
            precision[level, level] += (pulls @ r - len(r)) / point[level] ** 2
    return precision


def definite(precision: Matrix) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(precision)).all())
    except np.linalg.LinAlgError:
        return False
