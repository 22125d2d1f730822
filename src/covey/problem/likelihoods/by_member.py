"""A column whose error model has parameters of its own in each member."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector, record
from covey.problem.likelihoods.restricted import Restricted, Subspace
from covey.problem.likelihoods.term import Term


@record
class ByMember(Term):
    """The product of one term for each member, all of one form."""

    parts: tuple[Term, ...]

    @cached_property
    def pieces(self) -> list[tuple[Term, Indices]]:
        """Each part, and where its observations lie among this term's."""
        return [(part, np.searchsorted(self.rows, part.rows)) for part in self.parts]

    @cached_property
    def factors(self) -> list[tuple[Term, Indices | slice]]:
        return [(part, self.first + at) for part, at in self.pieces]

    def _gather(self, each: Callable[[Term, Indices], Array]) -> Array:
        found = [(each(part, at), at) for part, at in self.pieces]
        whole = np.empty((*np.broadcast_shapes(*(values.shape[:-1] for values, _ in found)), len(self.rows)))
        for values, at in found:
            whole[..., at] = values
        return whole

    def _join(self, method: str, points: Array, outputs: Array, *more: Any) -> Array:
        return self._gather(lambda part, at: getattr(part, method)(points, outputs[..., at], *more))

    def _add(self, method: str, points: Array, *arrays: Array, axis: int = -1) -> Array:
        found = (
            getattr(part, method)(points, *(a.take(at, axis) for a in arrays)) for part, at in self.pieces
        )
        return np.asarray(sum(found))

    def _indices(self, name: str) -> tuple[int, ...]:
        return tuple(dict.fromkeys(index for part in self.parts for index in getattr(part, name)))

    @cached_property
    def own(self) -> tuple[int, ...]:
        return self._indices("own")

    @cached_property
    def shifts(self) -> tuple[int, ...]:
        return self._indices("shifts")

    @cached_property
    def scales(self) -> tuple[int, ...]:
        return self._indices("scales")

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return self._indices("sizes")

    @property
    def generative(self) -> bool:
        return self.parts[0].generative

    @property
    def normal(self) -> bool:
        return self.parts[0].normal

    @property
    def logs_outputs(self) -> bool:
        return self.parts[0].logs_outputs

    @property
    def signature(self) -> tuple[Any, ...]:
        return (self.members, *(item for part in self.parts for item in part.signature))

    @cached_property
    def target(self) -> Vector:
        return self._gather(lambda part, _: part.target)

    def describe(self, labels: Sequence[str]) -> str:
        return f"{self.parts[0].describe(labels)}, and likewise for each other member"

    def centre(self, points: Array, outputs: Array) -> Array:
        return self._join("centre", points, outputs)

    def log_likelihood(self, points: Array, outputs: Array) -> Array:
        return self._add("log_likelihood", points, outputs)

    def pointwise(self, points: Array, outputs: Array) -> Array:
        return self._join("pointwise", points, outputs)

    def left_out(self, points: Array, outputs: Array) -> Array:
        return self._join("left_out", points, outputs)

    def residuals(self, points: Array, outputs: Array) -> Array:
        return self._join("residuals", points, outputs)

    def deviances(self, points: Array, outputs: Array) -> Array:
        return self._join("deviances", points, outputs)

    def normal_scores(self, points: Array, outputs: Array) -> Array:
        return self._join("normal_scores", points, outputs)

    def spread(self, points: Array, outputs: Array) -> Array:
        return self._join("spread", points, outputs)

    def separable(self, chosen: Mask) -> bool:
        return all(part.separable(chosen[at]) for part, at in self.pieces)

    def noise_sd(self, points: Array, outputs: Array) -> Array:
        return self._join("noise_sd", points, outputs)

    def take(self, chosen: Indices) -> Self:
        kept = [(part, np.flatnonzero(np.isin(at, chosen))) for part, at in self.pieces]
        return replace(super().take(chosen), parts=tuple(part.take(own) for part, own in kept if len(own)))

    def resolution(self, points: Array, outputs: Array) -> Array:
        return self._join("resolution", points, outputs)

    def pull(self, points: Array, outputs: Array) -> Array:
        return self._join("pull", points, outputs)

    def weights(self, point: Vector, outputs: Vector) -> Vector:
        return self._join("weights", point, outputs)

    def simulate(self, points: Array, outputs: Array, rng: np.random.Generator) -> Array:
        return self._join("simulate", points, outputs, rng)

    def standard_quantiles(self, points: Array, shares: Array) -> Array:
        if all(part.normal for part in self.parts):
            return super().standard_quantiles(points, shares)
        return self._gather(lambda part, _: part.standard_quantiles(points, shares))

    def standardise(self, point: Vector, outputs: Vector, changes: Matrix) -> Matrix:
        return self._gather(lambda part, at: part.standardise(point, outputs[at], changes[..., at]))

    def slopes(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        return self._gather(lambda part, at: part.slopes(point, outputs[at], jacobian[at]).T).T

    def restricted(self, centre: Vector, basis: Matrix) -> Restricted:
        return Subspace([part.restricted(centre[at], basis[:, at]) for part, at in self.pieces])

    def gradients(self, points: Array, outputs: Array) -> tuple[Array, Array]:
        found = {part: part.gradients(points, outputs[..., at]) for part, at in self.pieces}
        return self._gather(lambda part, _: found[part][0]), np.asarray(sum(g[1] for g in found.values()))

    def observed_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        return self._add("observed_information", point, outputs, jacobian, axis=0)

    def working_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        return self._add("working_information", point, outputs, jacobian, axis=0)

    def expected_information(self, point: Vector, outputs: Vector, jacobian: Matrix) -> Matrix:
        return self._add("expected_information", point, outputs, jacobian, axis=0)
