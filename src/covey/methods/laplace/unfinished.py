"""The best that a search has to offer when the job's cap ends it."""

from collections.abc import Callable

import numpy as np

from covey.methods.laplace.curvature import working_precision
from covey.methods.laplace.differences import WITNESS
from covey.methods.laplace.evaluated import EvaluatedPoint
from covey.methods.laplace.gaussian import Gaussian
from covey.methods.laplace.inversion import invert_differenced
from covey.methods.protocol import SPENT
from covey.problem.arrays import Matrix
from covey.problem.posterior import Problem
from covey.problem.seams import BudgetError


class Highest:
    """Of the iterates at which a Jacobian was begun. If its own was not finished, it has the one before."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.iterate: EvaluatedPoint | None = None
        self.jacobian: Matrix | None = None

    def __call__(self, iterate: EvaluatedPoint, jacobian: Matrix | None) -> None:
        # A stage of the search may have other priors.
        iterate = EvaluatedPoint(self._problem, iterate.point, iterate.outputs)
        if self.iterate is None or iterate.lp >= self.iterate.lp:
            self.iterate, self.jacobian = iterate, self.jacobian if jacobian is None else jacobian


def within_cap(problem: Problem, search: Callable[[], Gaussian]) -> Gaussian:
    """The search's answer or, failing that, its best point with a Gauss-Newton covariance."""
    token = WITNESS.set(highest := Highest(problem))
    try:
        return search()
    except BudgetError:
        if highest.iterate is None or highest.jacobian is None:
            raise
        iterate, jacobian = highest.iterate, np.ascontiguousarray(highest.jacobian)
    finally:
        WITNESS.reset(token)
    precision = working_precision(iterate, jacobian)
    covariance = np.full_like(precision, np.nan)
    if np.isfinite(precision).all():
        covariance = invert_differenced(precision, np.zeros(len(precision))).covariance
    doubt = f"This is only the best point so far, with a rough covariance. {SPENT}"
    reason = "the job's max_evaluations was spent"
    return Gaussian(iterate.point, covariance, iterate.lp, iterate.outputs, jacobian, reason, doubts=(doubt,))
