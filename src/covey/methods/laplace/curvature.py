"""Minus the Hessian of the log posterior, with the readings taken as linear in the parameters.

For known Gaussian noise and normal priors both forms are Schmid and Andrews' Eq. 13.
"""

from covey.methods.laplace.site import Site
from covey.problem.arrays import Matrix


def observed_precision(site: Site, jacobian: Matrix) -> Matrix:
    """Exact for a linear model, noise parameters included. Away from a mode it can be indefinite."""
    precision = site.problem.parameters.prior_curvature(site.point)
    for term in site.problem.terms:
        precision += term.observed_information(site.point, site.outputs[term.span], jacobian[term.span])
    return precision


def working_precision(site: Site, jacobian: Matrix) -> Matrix:
    """Never indefinite, so fit to step with."""
    precision = site.problem.parameters.prior_curvature(site.point, working=True)
    for term in site.problem.terms:
        precision += term.working_information(site.point, site.outputs[term.span], jacobian[term.span])
    return precision
