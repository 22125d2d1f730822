"""Polynomials of many outputs, fitted by ridge regression and judged by leave-one-out error."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb, isqrt

import numpy as np

from covey.methods.mcmc.weights import moments
from covey.problem.arrays import Indices, Mask, Matrix, Vector, record

MOST_TERMS = 1400  # of a quadratic; beyond it, products are kept for the widest axes only
MOST_HIGHER_TERMS = 220  # of a cubic or a quartic
RIDGES = (1e-13, 1e-9, 1e-7, 1e-5, 1e-3, 1e-2, 1e-1, 1.0, 1e3)  # relative to the largest eigenvalue


@record
class Basis:
    """Products of the rows of `axes` @ (inputs - centre), where an input may be a logarithm."""

    logged: Mask
    centre: Vector
    axes: Matrix
    table: Indices  # (degree, term): each term's factors, counted from 1; 0 stands for no factor

    @cached_property
    def _logs(self) -> Indices:
        return np.flatnonzero(self.logged)

    @cached_property
    def _scatter(self) -> Matrix:
        """(degree, input, term): from the derivative by each factor to that by the inputs."""
        return np.vstack([np.zeros_like(self.centre), self.axes])[self.table].transpose(0, 2, 1).copy()

    def inputs(self, values: Matrix) -> Matrix:
        """(input, point), centred."""
        inputs = values.T.copy()
        inputs[self._logs] = np.log(inputs[self._logs])
        return inputs - self.centre[:, None]

    def factors(self, inputs: Matrix) -> Matrix:
        """(degree, term, point)"""
        z = np.ones((len(self.axes) + 1, inputs.shape[1]))
        np.matmul(self.axes, inputs, out=z[1:])
        return z.take(self.table, axis=0)

    def pull_back(self, factors: Matrix, by_term: Matrix) -> Matrix:
        """A gradient by the inputs, (input, point), from one by the terms."""
        total = np.zeros((len(self.centre), by_term.shape[1]))
        for position, scatter in enumerate(self._scatter):
            product = by_term
            for other, factor in enumerate(factors):
                if other != position:
                    product = product * factor
            total += scatter @ product
        return total

    def by_values(self, values: Matrix, by_inputs: Matrix) -> Matrix:
        """(point, input)"""
        by_inputs[self._logs] /= values.T[self._logs]
        return by_inputs.T


@dataclass(frozen=True)
class Shape:
    degree: int  # of the products
    crossed: int  # how many of the widest axes enter them
    own: int = 0  # the highest power of each input by itself, beyond those products


def shapes(inputs: int, points: int) -> list[Shape]:
    """Those worth trying with this many points; first a quadratic, as full as they allow."""
    room = min(MOST_TERMS, int(points / 1.3))
    if comb(inputs + 2, 2) <= room:
        found = [Shape(2, inputs)]
    else:
        found = [Shape(2, isqrt(max(room - 2 * inputs, 0)), 2)]
    found += [Shape(n, inputs) for n in (3, 4) if comb(inputs + n, n) <= min(points / 2.5, MOST_HIGHER_TERMS)]
    if len(found) == 1:  # too many inputs for a full cubic
        found += [Shape(2, 0, n) for n in (2, 3, 4) if n * inputs < points / 1.5]
        if comb(found[0].crossed + 2, 2) + 3 * inputs < points / 1.5:
            found.append(Shape(2, found[0].crossed, 3))
    return found


def wanted_points(inputs: int) -> int:
    """Enough for a first fit."""
    terms = comb(inputs + 2, 2)
    return 2 * terms if terms <= MOST_TERMS / 2 else max(MOST_TERMS // 2, 6 * inputs)


def make_basis(values: Matrix, weights: Vector, logged: Mask, shape: Shape) -> Basis:
    """Along principal axes that keep their widths, so that the ridge doubts curvature along thin ones."""
    size = values.shape[1]
    centre, covariance = moments(np.where(logged, np.log(np.where(logged, values, 1.0)), values), weights)
    scale = np.sqrt(covariance.diagonal())
    variances, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    axes = vectors.T[::-1] / scale / np.sqrt(variances[-1])
    terms: list[tuple[int, ...]] = [(0,), *((j,) for j in range(1, size + 1))]
    for order in range(2, shape.degree + 1):
        terms += combinations_with_replacement(range(1, shape.crossed + 1), order)
    if shape.own:
        axes = np.vstack([axes, np.diag(0.5 / scale)])
        powers = range(2 if shape.crossed < size else 3, shape.own + 1)
        terms += [(size + j,) * power for power in powers for j in range(1, size + 1)]
    degree = max(map(len, terms))
    table = np.array([(*term, *(0,) * (degree - len(term))) for term in terms]).T.copy()
    return Basis(logged, centre, axes, table)


@dataclass(frozen=True)
class Fit:
    basis: Basis
    coefficients: Matrix  # (output, term)
    errors: Vector  # each point's squared leave-one-out error, over all outputs
    loss: float


def fit(basis: Basis, values: Matrix, outputs: Matrix, weights: Vector) -> Fit:
    """Least squares with a ridge on all but the linear terms. Errors of 1 in `outputs` should matter."""
    root, straight = np.sqrt(weights)[:, None], values.shape[1] + 1
    design = basis.factors(basis.inputs(values)).prod(axis=0).T * root
    plane, triangle = np.linalg.qr(design[:, :straight])
    along, across = plane.T @ design[:, straight:], plane.T @ (outputs * root)
    curves, rest = design[:, straight:] - plane @ along, outputs * root - plane @ across
    strengths, axes = np.linalg.eigh(curves.T @ curves)
    turned = curves @ axes
    effects, squared, flat = turned.T @ rest, turned**2, (plane**2).sum(axis=1)

    def attempt(ridge: float) -> tuple[float, Vector, Matrix]:
        gains = 1 / (np.maximum(strengths, 0) + ridge * strengths[-1] + 1e-300)
        misses = rest - turned @ (gains[:, None] * effects)
        errors = (misses**2).sum(axis=1) / weights / np.maximum(1 - flat - squared @ gains, 1e-6) ** 2
        return float(weights @ np.log(errors + 1e-3)), errors, gains[:, None] * effects

    loss, errors, solution = min(map(attempt, RIDGES), key=lambda result: result[0])
    higher = axes @ solution
    lower = np.linalg.lstsq(triangle, across - along @ higher)[0]
    return Fit(basis, np.vstack([lower, higher]).T, errors, loss)
