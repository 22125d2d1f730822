"""Minus the Hessian of the log posterior, with the readings taken as linear in the parameters.

For known Gaussian noise and normal priors both forms are Schmid and Andrews' Eq. 13.
"""

from covey.methods.laplace.evaluated import EvaluatedPoint
from covey.problem.arrays import Matrix


def observed_precision(iterate: EvaluatedPoint, jacobian: Matrix) -> Matrix:
    """Exact for a linear model, noise parameters included. Away from a mode it can be indefinite."""
    precision = iterate.problem.parameters.prior_curvature(iterate.point)
    for term in iterate.problem.terms:
        precision += term.observed_information(iterate.point, iterate.outputs[term.span], jacobian[term.span])
    return precision


def working_precision(iterate: EvaluatedPoint, jacobian: Matrix) -> Matrix:
    """Never indefinite, so fit to step with."""
    precision = iterate.problem.parameters.prior_curvature(iterate.point, working=True)
    for term in iterate.problem.terms:
        precision += term.working_information(iterate.point, iterate.outputs[term.span], jacobian[term.span])
    return precision
