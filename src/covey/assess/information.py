"""The data's Fisher information about the parameters, from a Jacobian or from stored outputs."""

import numpy as np
from scipy import special as sp

from covey.methods.laplace.gaussian import Gaussian
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.noise import Term
from covey.problem.posterior import Problem

SPARE_DRAWS = 30  # beyond one for each parameter, to regress the outputs on them


def _efficiency(term: Term, point: Vector) -> float:
    """Student-t noise tells less about a location than normal noise of the same scale."""
    df = None if term.gaussian else float(np.squeeze(term.degrees(point)))
    return 1.0 if df is None else (df + 1) / (df + 3)


def _about_noise(term: Term, point: Vector) -> Matrix:
    """Lange, Little and Taylor (1989), appendix B."""
    by_level = np.zeros(len(point))
    for index in term.levels:
        by_level[index] += 1 / point[index]
    each = 2 * np.outer(by_level, by_level)
    if not term.gaussian:
        df = float(np.squeeze(term.degrees(point)))
        each *= df / (df + 3)
        if (own := term.df_parameter) is not None:
            each[own] = each[:, own] = -2 * by_level / ((df + 1) * (df + 3))
            trigammas = sp.polygamma(1, df / 2) - sp.polygamma(1, (df + 1) / 2)
            each[own, own] = trigammas / 4 - (df + 5) / (2 * df * (df + 1) * (df + 3))
    return len(term.observed) * each


def at_mode(problem: Problem, gaussian: Gaussian) -> Matrix:
    point = gaussian.mode
    total = np.zeros((len(point), len(point)))
    for term in problem.terms:
        slopes = term.sensitivity(point, gaussian.outputs[term.span], gaussian.jacobian[term.span])
        slopes = np.nan_to_num(slopes, copy=False)
        total += _efficiency(term, point) * slopes.T @ slopes + _about_noise(term, point)
    return total


def straightened(points: Matrix, centre: Vector, logged: Mask) -> Matrix:
    """Some columns as logarithms, scaled to keep the user's units at `centre`."""
    return np.where(logged, centre * np.log(np.where(logged, points / centre, 1.0)), points)


def by_regression(
    problem: Problem, marked: Matrix, among: Indices, centre: Vector, logged: Mask
) -> tuple[Matrix, float] | None:
    """About the parameters `among`, with the share of the outputs' variance that a linear model explains.

    A model has no noise, so a few hundred of its outputs give sharper slopes than any number of draws
    alone. None if too few were stored.
    """
    size = problem.parameters.size
    distinct = np.sort(np.unique(marked[:, among], axis=0, return_index=True)[1])
    spare = len(distinct) - len(among) - 1
    if spare < SPARE_DRAWS:
        return None
    points, outputs = marked[distinct, :size], marked[distinct, size:]
    residuals = np.hstack(
        [
            term.misfit(points, outputs[:, term.span])
            * (_efficiency(term, centre) ** 0.5 / term.level(centre))
            for term in problem.terms
        ]
    )
    residuals -= residuals.mean(axis=0)
    x = straightened(points, centre, logged)[:, among]
    x -= x.mean(axis=0)
    sd = x.std(axis=0)
    if not sd.all():
        return None
    basis, triangle = np.linalg.qr(x / sd)
    explained = basis.T @ residuals
    gram, total = explained @ explained.T, float(np.vdot(residuals, residuals))
    scatter = (total - gram.trace()) / spare  # what each slope picks up from curvature, by chance
    inverse = np.linalg.pinv(triangle) / sd[:, None]
    information = inverse @ (gram - scatter * np.eye(len(among))) @ inverse.T
    return information, 1 - scatter * (len(distinct) - 1) / total if total > 0 else 1.0
