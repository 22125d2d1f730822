"""What VBayes and SQP return."""

from covey.problem.arrays import Matrix, Vector, record


@record
class Gaussian:
    """A normal approximation to the posterior, in the user's units."""

    mode: Vector
    covariance: Matrix  # rows and columns of NaN where no variance can honestly be given
    lp: float
    outputs: Vector  # at the mode
    jacobian: Matrix  # (observation, parameter)
    reason: str  # why the search stopped
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # any at all means that the result is not to be trusted
    roughness: float = 0.0  # the model's numerical noise relative to its outputs; 0 if none was seen
