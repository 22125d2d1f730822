"""What a surrogate needs to remember of a run: its misfits, in two thousand numbers at most.

Terms that share their noise parameters form a group. A long Gaussian group is folded into buckets with
random signs (Charikar, Chen and Farach-Colton 2002), which nearly keeps the lengths of changes, and
its exact sum of squares is kept beside them.
"""

from functools import cached_property

import numpy as np

from covey.problem.arrays import Matrix, Vector, record
from covey.problem.posterior import Problem
from covey.problem.seams import stream

BUCKETS, MOST_BUCKETS = 256, 2048
MOST_HEAVY_TAILED = 1024  # observations with Student-t noise, which cannot be folded


@record
class Group:
    terms: tuple[int, ...]
    count: int  # of observations
    reference: (
        Vector | None
    )  # if the group is folded: the misfit at a good point, which changes are taken from
    buckets: int = BUCKETS

    @property
    def width(self) -> int:
        return self.count if self.reference is None else self.buckets

    @cached_property
    def signs(self) -> Vector:
        return np.where(stream(0, "sketch").random(self.count) < 0.5, -1.0, 1.0)

    def misfits(self, problem: Problem, points: Matrix, outputs: Matrix) -> Matrix:
        terms = [problem.terms[i] for i in self.terms]
        return np.hstack([term.misfit(points, outputs[:, term.span]) for term in terms])

    def sketch(self, problem: Problem, points: Matrix, outputs: Matrix) -> Matrix:
        misfits = self.misfits(problem, points, outputs)
        squares = np.einsum("ij,ij->i", misfits, misfits)
        if self.reference is not None:
            misfits -= self.reference
            misfits *= self.signs
            whole = self.count - self.count % self.buckets
            folded = misfits[:, :whole].reshape(len(points), -1, self.buckets).sum(axis=1)
            folded[:, : self.count - whole] += misfits[:, whole:]
            misfits = folded
        return np.column_stack([misfits, squares])


@record
class Sketcher:
    groups: tuple[Group, ...]  # none if no surrogate can be made

    @staticmethod
    def about(problem: Problem, point: Vector, outputs: Vector) -> "Sketcher":
        heavy = sum(len(term.observed) for term in problem.terms if not term.gaussian)
        if heavy > MOST_HEAVY_TAILED or not problem.modelled.any():
            return Sketcher(())
        members: dict[object, list[int]] = {}
        for index, term in enumerate(problem.terms):
            members.setdefault((term.levels, term.df, term.df_parameter), []).append(index)
        # A fold keeps the geometry of only far fewer directions than it has buckets.
        groups, buckets = [], min(max(BUCKETS, 12 * int(problem.modelled.sum())), MOST_BUCKETS)
        for terms in members.values():
            group = Group(tuple(terms), sum(len(problem.terms[i].observed) for i in terms), None)
            if group.count > buckets and problem.terms[terms[0]].gaussian:
                group = Group(
                    group.terms, group.count, group.misfits(problem, point[None], outputs[None])[0], buckets
                )
            groups.append(group)
        return Sketcher(tuple(groups))

    def sketch(self, problem: Problem, points: Matrix, outputs: Matrix) -> Matrix:
        parts = [group.sketch(problem, points, outputs) for group in self.groups]
        return np.hstack([np.empty((len(points), 0)), *parts])

    def split(self, sketches: Matrix) -> list[Matrix]:
        """Each group's columns; the last is its sum of squares."""
        return np.split(sketches, np.cumsum([group.width + 1 for group in self.groups])[:-1], axis=1)
