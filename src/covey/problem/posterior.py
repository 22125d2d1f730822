"""The log posterior, as a function of a point and the model outputs there."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from math import inf

import numpy as np

from covey.problem.arrays import Array, Indices, Mask, Matrix, Vector
from covey.problem.likelihoods import Term
from covey.problem.likelihoods.restricted import Subspace
from covey.problem.parameters import Parameters


class Problem:
    """Priors and noise. It holds no model: outputs come from an evaluator.

    `outputs` (..., observation) has one value for each observation, term after term. `modelled`
    marks the parameters that the outputs depend on; a change in the others costs no model run.
    Everything is in the user's units.
    """

    scatter: Vector | None = None  # the sd of the model's own scatter in each output, if it has any
    runnable = True  # false if there is no model, but only a table of past runs

    def __init__(
        self, parameters: Parameters, terms: Sequence[Term], modelled: Mask, vectorized: bool = False
    ) -> None:
        self.parameters = parameters
        self.terms = tuple(terms)
        self.modelled = modelled
        self.vectorized = vectorized  # every model is, so runs are taken to be cheap
        self.observations = sum(len(term.observed) for term in terms)

    def log_likelihood(self, points: Array, outputs: Array) -> Array:
        """Minus infinity for a failed run, whose outputs are NaN."""
        with np.errstate(all="ignore"):
            total = sum(term.log_likelihood(points, outputs[..., term.span]) for term in self.terms)
        return np.where(np.isfinite(total), total, -inf)

    def log_likelihood_at(self, point: Vector, outputs: Vector) -> float:
        """`log_likelihood` of one point, without the overhead that would dominate a Metropolis step."""
        total = 0.0
        for term in self.terms:
            total += term.log_likelihood_at(point, outputs[term.span])
        return total if total < inf else -inf

    def log_posterior(self, points: Array, outputs: Array) -> Array:
        return self.parameters.log_prior(points) + self.log_likelihood(points, outputs)

    def gradients(self, points: Array, outputs: Array) -> tuple[Array, Array]:
        """Of the log posterior: by the outputs, and by the parameters with the outputs held fixed."""
        with np.errstate(all="ignore"):
            parts = [term.gradients(points, outputs[..., term.span]) for term in self.terms]
            by_point = sum((part[1] for part in parts), self.parameters.prior_gradient(points))
        return np.concatenate([part[0] for part in parts], axis=-1), by_point

    @property
    def target(self) -> Vector:
        """The data, on the linked scale."""
        return np.concatenate([t.target if t.logs_outputs == t.log_scale else t.observed for t in self.terms])

    @property
    def in_likelihood(self) -> Mask:
        """The parameters that the likelihood reads by itself, not through the model."""
        return np.isin(np.arange(self.parameters.size), [i for term in self.terms for i in term.parameters])

    @cached_property
    def confined(self) -> dict[int, tuple[str, Indices]]:
        """For each parameter that moves only its member's outputs: its block's name, and those outputs."""
        places: defaultdict[str, list[int]] = defaultdict(list)
        for term in self.terms:
            for row, member in enumerate(() if term.members is None else term.members):
                places[term.member_names[member]].append(term.first + row)
        return {
            self.parameters.spans[block.name].start + i: (block.name, np.array(places[member], np.intp))
            for block in self.parameters.blocks
            for i, member in enumerate(block.members if block.confined else ())
        }

    def link(self, outputs: Array) -> Array:
        """Outputs on the scale where the noise is added."""
        with np.errstate(all="ignore"):
            return np.concatenate([term.link(outputs[..., term.span]) for term in self.terms], axis=-1)

    def unlink(self, linked: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.concatenate([term.unlink(linked[..., term.span]) for term in self.terms], axis=-1)

    def residuals(self, points: Array, outputs: Array) -> Array:
        """Gauss-Newton residuals: as the outputs vary, the log likelihood is minus half their squares."""
        with np.errstate(all="ignore"):
            parts = [term.deviances(points, outputs[..., term.span]) for term in self.terms]
        return np.concatenate(parts, axis=-1)

    def _linked(self, sds: Iterable[Vector]) -> Vector:
        units = [t.observed if t.log_scale and not t.logs_outputs else 1.0 for t in self.terms]
        return np.concatenate([sd * unit for sd, unit in zip(sds, units, strict=True)])

    def spread(self, point: Vector, outputs: Vector) -> Vector:
        """Each observation's whole sd, on the linked scale."""
        return self._linked(term.spread(point, outputs[term.span]) for term in self.terms)

    def resolution(self, point: Vector, outputs: Vector) -> Vector:
        """What an error in each output alone is judged by. Under a discrepancy it is far below `spread`."""
        return self._linked(term.resolution(point, outputs[term.span]) for term in self.terms)

    def on_subspace(self, centre: Vector, basis: Matrix) -> Subspace:
        """The log likelihood of the linked outputs `centre + coefficients @ basis`."""
        return Subspace([term.restricted(centre[term.span], basis[:, term.span]) for term in self.terms])
