"""A posterior as the assessments see it, whether it came as draws or as a Gaussian."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from covey.assess.levels import redraw_levels
from covey.errors import InputError, listing
from covey.methods import registry
from covey.methods.laplace.gaussian import Gaussian
from covey.problem.arrays import Array, Indices, Matrix, Vector
from covey.problem.likelihoods import Term
from covey.problem.posterior import Problem
from covey.problem.seams import stream

METHODS = {name: method.title.removeprefix("the ") for name, method in registry.METHODS.items()}
LINEARISED_DRAWS = 400
LEAST_INSIDE = 0.002  # the share of a Gaussian that must lie inside the bounds to draw from it


def whose_draws(method: str) -> str:
    return "the MCMC draws" if method == "mcmc" else f"the {method}'s approximate draws"


def spaced(total: int, most: int) -> Indices:
    """Up to `most` evenly spaced indices, from the first to the last."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.intp)


@dataclass(frozen=True, eq=False)
class PosteriorView:
    """With `chains` the draws speak, and a Gaussian only lends its Jacobian."""

    problem: Problem
    method: str
    seed: int
    gaussian: Gaussian | None = None
    chains: Array | None = None  # (parameter, chain, draw)
    marked: Matrix | None = None  # (draw, parameter + observation): some draws, then their outputs
    ess: float = inf

    @property
    def source(self) -> str:
        return f"the {METHODS[self.method]} Gaussian" if self.chains is None else whose_draws(self.method)

    @property
    def normal(self) -> Gaussian:
        assert self.gaussian
        return self.gaussian

    @cached_property
    def _root(self) -> Matrix:
        """A square root of the Gaussian's covariance. A parameter with no variance stays at the mode."""
        covariance = np.nan_to_num(self.normal.covariance, posinf=0.0, neginf=0.0)
        sd = np.sqrt(covariance.diagonal())
        unit = np.where(sd > 0, sd, 1.0)
        values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
        return np.asarray(sd[:, None] * vectors * np.sqrt(np.maximum(values, 0)))

    def _steps(self, count: int, attempt: int = 0, matched: bool = False) -> Matrix:
        """In opposite pairs, so that their mean is the mode. If `matched`, their covariance is exact too."""
        z = stream(self.seed, "assessment", attempt).standard_normal(((count + 1) // 2, len(self._root)))
        if matched and len(z) >= 2 * z.shape[1]:
            z = np.linalg.solve(np.linalg.cholesky(z.T @ z / len(z)), z.T).T
        return np.concatenate([z, -z])[:count] @ self._root.T

    def sample(self, count: int) -> Matrix:
        """Up to `count` points: draws spaced over all chains, or the Gaussian's within the bounds."""
        if self.chains is not None:
            chain, draw = np.divmod(spaced(self.chains[0].size, count), self.chains.shape[2])
            return np.ascontiguousarray(self.chains[:, chain, draw].T)
        parameters = self.problem.parameters
        unknown = np.flatnonzero(~np.isfinite(self.normal.covariance.diagonal()))
        if len(unknown):
            names = listing(parameters.labels[i] for i in unknown)
            raise InputError(f'{self.source} has no variance for {names}. Add "mcmc" to the methods.')
        kept = np.empty((0, parameters.size))
        for attempt in range(round(1 / LEAST_INSIDE)):
            points = self.normal.moved(self._steps(count, attempt, matched=True))
            kept = np.concatenate([kept, points[np.isfinite(parameters.log_prior(points))]])
            if len(kept) >= count:
                return redraw_levels(self.problem, self.normal, kept[:count], stream(self.seed, "levels"))
        raise InputError(f'nearly all of {self.source} lies outside the bounds. Add "mcmc" to the methods.')

    @cached_property
    def centre(self) -> Vector:
        """The median of the draws, or the Gaussian's mode."""
        return self.normal.mode if self.chains is None else np.asarray(np.median(self.sample(1000), axis=0))

    @cached_property
    def _linearised(self) -> Matrix:
        return self._steps(LINEARISED_DRAWS)

    def fitted(self, term: Term, most: int, rows: Indices | slice = slice(None)) -> tuple[Matrix, Matrix]:
        """Up to `most` posterior points, and the outputs there for some of a term's observations.

        No model is run. The outputs are stored ones or, for a Gaussian, those of the linearised model.
        """
        size = self.problem.parameters.size
        if self.marked is not None:
            chosen = spaced(len(self.marked), most)
            return self.marked[chosen, :size], self.marked[:, size:][:, term.span][:, rows][chosen]
        gaussian, steps = self.normal, self._linearised[:most]
        outputs = gaussian.outputs[term.span][rows]
        change = steps @ np.nan_to_num(gaussian.jacobian[term.span][rows]).T
        points = gaussian.moved(steps)
        # What must stay positive moves on a log scale.
        positive = list(term.scales)
        points[:, positive] = _scaled(gaussian.mode[positive], steps[:, positive])
        return points, _scaled(outputs, change) if term.log_scale and outputs.all() else outputs + change

    def mean_outputs(self, term: Term) -> Vector:
        if self.marked is None:
            return self.normal.outputs[term.span]
        return np.asarray(self.marked[:, self.problem.parameters.size :][:, term.span].mean(axis=0))


def _scaled(values: Vector, change: Matrix) -> Matrix:
    return np.asarray(values * np.exp(np.clip(change / values, -30, 30)))
