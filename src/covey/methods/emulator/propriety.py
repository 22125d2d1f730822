"""Signs that a posterior is improper, so that no number of draws can describe it."""

from collections.abc import Callable

import numpy as np

from covey.errors import listing
from covey.problem.arrays import Matrix, Vector
from covey.problem.posterior import Problem

DISTANCES = (30.0, 1e3, 1e5, 1e7)  # in widths of the parameter's scale
DROP = 21.0  # a plateau this far down, and as long as the last distance, holds 1% of the mass
ADRIFT = 1e3  # widths, beyond which a tenth of a proper posterior never lies
ROUNDING = 1e-9  # noise, relative to the data


def _improper(problem: Problem, found: Vector | list[int]) -> str:
    names = [problem.parameters.labels[int(index)] for index in np.unique(found)]
    return (
        f"The posterior seems improper: it does not fall away along {listing(names)}, which the data do not "
        "pin down. Replace the flat prior with a proper one, or give it bounds."
    ) if names else ""  # fmt: skip


def exact_fit(problem: Problem, point: Vector) -> str:
    """A doubt, if a noise level has fallen to rounding error at the best point."""
    parameters, data = problem.parameters, problem.unlink(problem.target)
    spread = problem.spread(point, data)
    lost = spread < ROUNDING * np.sqrt(np.mean(problem.target**2))
    names = [
        parameters.labels[index]
        for index in np.flatnonzero(problem.in_likelihood & lost.any())
        if (problem.spread(point * (1 + (np.arange(len(point)) == index)), data) > 1.5 * spread)[lost].any()
    ]
    return (
        f"The model fits the data exactly, so the noise level {listing(names)} falls to rounding error. "
        "Fix it with a value, or give it a lower bound."
    ) if names else ""  # fmt: skip


def adrift(problem: Problem, points: Matrix) -> str:
    """A doubt, if particles have wandered off along a flat prior."""
    far = np.quantile(abs(problem.parameters.to_marginal(points)), 0.9, axis=0) > ADRIFT
    return _improper(problem, np.flatnonzero(far & problem.parameters.endless).tolist())


def level_rays(
    problem: Problem, log_likelihood: Callable[[Matrix], Vector], points: Matrix, root: Matrix, floor: float
) -> str:
    """A doubt, if the posterior stays above `floor` along a ray that a flat prior leaves open.

    Each such parameter goes out by itself from the furthest of `points`, and from the first of them with the
    others following as in Laplace's approximation, whose `root` is on the marginal scale.
    """
    parameters, flat = problem.parameters, np.flatnonzero(problem.parameters.endless)
    marginal, followed = parameters.to_marginal(points), root[flat] @ root.T
    followed, alone = followed / abs(followed).max(axis=1, keepdims=True), np.eye(parameters.size)[flat]
    ends = [marginal[marginal[:, flat].argmax(axis=0)], marginal[marginal[:, flat].argmin(axis=0)]]
    origins = np.vstack([*ends, np.tile(marginal[0], (2 * len(flat), 1))])
    rays, going = np.vstack([alone, -alone, followed, -followed]), np.arange(4 * len(flat))
    for distance in DISTANCES:  # a ray goes further only while it stays high, so few runs are made far out
        if len(going):
            there = parameters.from_marginal(origins[going] + distance * rays[going])
            going = going[log_likelihood(there) + parameters.log_prior(there) > floor - DROP]
    return _improper(problem, np.tile(flat, 4)[going].tolist())
