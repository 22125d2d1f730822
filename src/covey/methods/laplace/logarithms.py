"""A search in the logarithms of lognormal fields, where the prior is normal and a model nearer to linear."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from covey.methods.laplace.differences import WITNESS
from covey.methods.laplace.evaluated import EvaluatedPoint
from covey.methods.laplace.gaussian import Gaussian
from covey.problem.arrays import Array, Mask, Matrix, Vector
from covey.problem.parameters import Parameter, Parameters
from covey.problem.posterior import Problem
from covey.problem.priors import Prior
from covey.problem.seams import Evaluator, Runs

KEYS = {"mu": "mean", "sigma": "sd"}


def _normal(prior: Prior) -> Prior:
    with np.errstate(divide="ignore"):
        lower, upper = np.log([prior.lower, prior.upper]).tolist()
    return replace(prior, family="normal", lower=lower, upper=upper)


def _logged(block: Parameter) -> Parameter:
    priors, stated = (tuple(map(_normal, each)) for each in (block.priors, block.stated))
    links = {KEYS[key]: parents for key, parents in block.links.items()}
    return replace(
        block, priors=priors, stated=stated, links=links, start=tuple(np.log(block.start).tolist())
    )


class Logarithms:
    """Of those `candidates` that are lognormal, and that nothing but a model reads."""

    def __init__(self, problem: Problem, candidates: Mask) -> None:
        self._plain, parameters = problem, problem.parameters
        free = candidates & ~problem.in_likelihood & ~parameters.hyperparameters
        free[parameters.constrained] = False
        self.logged, blocks = np.zeros_like(free), list(parameters.blocks)
        for number, block in enumerate(parameters.blocks):
            span, family = parameters.spans[block.name], (block.stated or block.priors)[0].family
            if free[span].all() and family == "lognormal" and block.links.keys() <= KEYS.keys():
                self.logged[span], blocks[number] = True, _logged(block)
        self.problem = problem
        if self.logged.any():
            self.problem = copy(problem)
            self.problem.parameters = Parameters(blocks, parameters.correlation, parameters.constraints)

    def points(self, logs: Array) -> Array:
        return np.where(self.logged, np.exp(logs), logs)

    def outward(self, found: Gaussian) -> Gaussian:
        """In the user's units."""
        mode = self.points(found.mode)
        slopes = np.where(self.logged, mode, 1.0)
        covariance, lp = found.covariance * np.outer(slopes, slopes), found.lp - float(np.log(slopes).sum())
        return replace(
            found,
            mode=mode,
            covariance=covariance,
            lp=lp,
            jacobian=found.jacobian / slopes,
            logged=self.logged,
        )

    def inward(self, found: Gaussian) -> Gaussian:
        """As much of it as a search can start from."""
        slopes = np.where(self.logged, found.mode, 1.0)
        return replace(
            found, mode=np.where(self.logged, np.log(slopes), found.mode), jacobian=found.jacobian * slopes
        )

    @contextmanager
    def witnessed(self) -> Iterator[None]:
        """Whoever watches the search sees it in the user's units."""
        witness = WITNESS.get()

        def tell(iterate: EvaluatedPoint, jacobian: Matrix | None) -> None:
            point = self.points(iterate.point)
            slopes = np.where(self.logged, point, 1.0)
            witness(
                EvaluatedPoint(self._plain, point, iterate.outputs),
                None if jacobian is None else jacobian / slopes,
            )

        token = WITNESS.set(tell)
        try:
            yield
        finally:
            WITNESS.reset(token)


@dataclass(frozen=True)
class AtLogarithms:
    """An evaluator that takes points on that scale."""

    plain: Evaluator
    scale: Logarithms

    @property
    def width(self) -> int:
        return self.plain.width

    @property
    def evaluations(self) -> int:
        return self.plain.evaluations

    @property
    def remaining(self) -> int:
        return self.plain.remaining

    def __call__(self, points: Matrix) -> Runs:
        return self.plain(self.scale.points(points))

    def one(self, point: Vector) -> Vector | None:
        return self.plain.one(self.scale.points(point))

    def singly(self, points: Matrix) -> Runs:
        return self.plain.singly(self.scale.points(points))

    def remembering(self) -> Evaluator:
        return AtLogarithms(self.plain.remembering(), self.scale)
