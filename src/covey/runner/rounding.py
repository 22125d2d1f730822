"""Whether a template's format, and not the data, has shaped a result."""

import numpy as np

from covey.job.job import Job
from covey.problem.arrays import Matrix, Vector
from covey.simulators.written import coarse_formats
from covey.store.content import Checkpoint

NARROW = 0.01  # of a parameter's value


def rounding_doubts(job: Job, checkpoint: Checkpoint) -> tuple[str, ...]:
    found = _moments(checkpoint, job.parameters.size)
    return tuple(coarse_formats(job.simulators, *found)) if found else ()


def _moments(checkpoint: Checkpoint, size: int) -> tuple[Vector, Matrix] | None:
    """Of the best answer that there is."""
    states = checkpoint.states.values()
    for marked in (checkpoint.samples.marked, *(state.draws for state in states)):
        if (
            marked is not None
            and len(draws := marked.reshape(-1, marked.shape[-1])[:, :size]) > 2 * size + 20
        ):
            return draws.mean(axis=0), np.atleast_2d(np.cov(draws.T))
    for gaussian in checkpoint.gaussians.values():
        # Rounding can itself be why a variance is missing, so a narrow one stands in.
        missing = np.where(np.isnan(gaussian.covariance.diagonal()), NARROW * gaussian.mode, 0)
        return gaussian.mode, np.nan_to_num(gaussian.covariance) + np.diag(missing**2)
    return None
