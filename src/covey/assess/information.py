"""The data's Fisher information about the parameters, from a Jacobian or from stored outputs."""

import numpy as np

from covey.methods.laplace.gaussian import Gaussian
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.posterior import Problem

SPARE_DRAWS = 30  # beyond one for each parameter, to regress the outputs on them


def at_mode(problem: Problem, gaussian: Gaussian) -> Matrix:
    point, jacobian = gaussian.mode, np.nan_to_num(gaussian.jacobian)
    parts = (
        term.expected_information(point, gaussian.outputs[term.span], jacobian[term.span])
        for term in problem.terms
    )
    return np.nan_to_num(sum(parts, np.zeros((len(point), len(point)))))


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
            term.residuals(term.holding(points, centre), outputs[:, term.span])
            * term.efficiency(centre) ** 0.5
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
