"""A point that has been run, and lengths of changes in its outputs."""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from covey.problem.arrays import Matrix, Vector
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator

Number = TypeVar("Number", bound=np.generic)
BATCH_OUTPUTS = 2**24


def norm(vector: Vector) -> float:
    return sqrt(vector.dot(vector))


@dataclass(frozen=True, eq=False)
class EvaluatedPoint:
    problem: Problem
    point: Vector
    outputs: Vector

    @cached_property
    def lp(self) -> float:
        prior = self.problem.parameters.log_prior_at(self.point)
        return prior + self.problem.log_likelihood_at(self.point, self.outputs)

    @cached_property
    def gradients(self) -> tuple[Vector, Vector]:
        return self.problem.gradients(self.point, self.outputs)

    def gradient(self, jacobian: Matrix) -> Vector:
        """Of the log posterior."""
        by_outputs, by_point = self.gradients
        return by_outputs @ jacobian + by_point

    @cached_property
    def weights(self) -> Vector:
        """What turns a small change in each output into sds of its observation."""
        return np.concatenate([t.weights(self.point, self.outputs[t.span]) for t in self.problem.terms])

    def length(self, change: Vector) -> float:
        """Of a change in the outputs, in sds of the observations."""
        return norm(self.weights * change)

    @cached_property
    def magnitude(self) -> float:
        """The length of the outputs themselves, which their rounding errors scale with. At least 1."""
        return max(self.length(self.outputs), 1.0)

    @cached_property
    def sizes(self) -> Vector:
        """What counts as a large change in each parameter."""
        return np.maximum(abs(self.point), self.problem.parameters.typical)


def batches(problem: Problem, points: NDArray[Number]) -> list[NDArray[Number]]:
    """Points, or their indices, in as few batches as memory allows. Their size depends on the job alone."""
    rows = max(BATCH_OUTPUTS // problem.observations, 16)
    return [points[first : first + rows] for first in range(0, len(points), rows)]


def evaluate_at(problem: Problem, evaluate: Evaluator, point: Vector) -> EvaluatedPoint | None:
    """Run one point. None if the run fails or the posterior is zero there."""
    if problem.parameters.log_prior_at(point) == -np.inf:
        return None
    outputs = evaluate.one(point)
    if outputs is None:
        return None
    iterate = EvaluatedPoint(problem, point, outputs)
    return iterate if iterate.lp > -np.inf else None
