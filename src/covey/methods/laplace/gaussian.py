"""What VBayes and SQP return."""

import numpy as np

from covey.problem.arrays import Mask, Matrix, Vector, record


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
    logged: Mask | None = None  # the parameters that it is really a normal of the logarithms of

    def moved(self, steps: Matrix) -> Matrix:
        """Draws, from normal ones with its covariance and a mean of zero."""
        points = self.mode + steps
        if self.logged is not None:
            points[:, self.logged] = self.mode[self.logged] * np.exp(
                steps[:, self.logged] / self.mode[self.logged]
            )
        return points
