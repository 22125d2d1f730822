"""The likelihood under a smooth kernel, for very many points whose outputs lie in a subspace.

There it is a small quadratic form, which depends only on the process's length and on its variance over the
noise's. So the form is computed on a lattice of their logarithms, as nodes come to be needed, and is
interpolated. That is right to about 1 part in 10,000 of the sum of squares. Only emulators rest on it.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from covey.problem.arrays import Array, Indices, Matrix, Vector
from covey.problem.kernels import KERNELS
from covey.problem.likelihoods.covariance import JITTER, Positions
from covey.problem.likelihoods.kalman import Scales

NODES = np.arange(-2, 4)  # of Lagrange's polynomial, from the node below a point
SPACING = 0.5  # in the logarithm of the variance
STEEPNESS = {"exponential": 1.0, "matern32": 3.0, "matern52": 5.0, "gaussian": 10.0}  # in that of the length
MOST_HELD = 2**24  # numbers in each cache
FARTHEST = 60.0  # of either logarithm


def _lagrange(shares: Vector) -> Matrix:
    """(point, node)"""
    others = np.array([np.delete(NODES, i) for i in range(len(NODES))])
    return np.asarray(((shares[:, None, None] - others) / (NODES[:, None] - others)).prod(axis=2))


class Spectra:
    """The process's eigenvalues and eigenvectors in units of the noise, at each node of the length."""

    def __init__(self, positions: Positions, sd: Vector) -> None:
        self._positions, self._sd = positions, sd
        self.spacing = (
            SPACING * np.array([1, 1 / STEEPNESS[positions.kernel]]) * min(1.0, 1000 / len(sd)) ** (1 / 6)
        )
        self._factor = None if positions.correlation is None else np.linalg.cholesky(positions.correlation)
        self.log_noise = float(np.log(sd * (1.0 if self._factor is None else self._factor.diagonal())).sum())
        self._at = lru_cache(max(8, MOST_HELD // positions.cost))(self._decompose)

    def _decompose(self, node: int) -> list[tuple[Vector, Matrix]]:
        positions, length, found = self._positions, np.exp(node * self.spacing[1]), []
        for part in positions.blocks:
            x, members, whitener = positions.along[part], positions.members[part], np.diag(1 / self._sd[part])
            whitener = whitener if self._factor is None else np.linalg.solve(self._factor, whitener)
            kernel = KERNELS[positions.kernel](abs(x[:, None] - x) / length) * (members[:, None] == members)
            values, vectors = np.linalg.eigh(whitener @ (kernel + JITTER * np.eye(len(x))) @ whitener.T)
            found.append((np.maximum(values, 0), whitener.T @ vectors))
        return found

    def project(self, node: int, rows: Matrix) -> tuple[Vector, Matrix]:
        """The eigenvalues, and the rows along the eigenvectors."""
        parts = self._at(node)
        turned = [
            rows[:, block] @ vectors
            for block, (_, vectors) in zip(self._positions.blocks, parts, strict=True)
        ]
        return np.concatenate([values for values, _ in parts]), np.hstack(turned)


class Tabulated:
    """The last row of `spanning`, plus the coefficients times the others, is the readings less the data."""

    def __init__(self, spectra: Spectra, spanning: Matrix, scales: Scales, constant: float) -> None:
        self._spacing, self._scales, self._count = spectra.spacing, scales, spanning.shape[1]
        self._constant = constant - spectra.log_noise
        self._projected = lru_cache(max(8, MOST_HELD // spanning.size))(
            lambda node: spectra.project(node, spanning)
        )
        self._form = lru_cache(max(64, MOST_HELD // len(spanning) ** 2))(self._form_at)

    def _form_at(self, ratio: int, length: int) -> tuple[Matrix, float]:
        values, rows = self._projected(length)
        variances = 1 + np.exp(ratio * self._spacing[0]) * values
        return (rows / variances) @ rows.T, float(np.log(variances).sum())

    def _cells(self, points: Matrix, coefficients: Matrix) -> Iterator[tuple[Indices, Array, Array]]:
        """For each cell's points: the form times their coefficients, and the log determinant."""
        level, size, length = self._scales(points)
        with np.errstate(all="ignore"):
            logs = np.column_stack([2 * np.log(size / level), np.log(length)]).clip(-FARTHEST, FARTHEST)
        usable = np.flatnonzero(np.isfinite(logs).all(axis=1))
        places = logs[usable] / self._spacing
        corners = np.floor(places)
        first, second = (_lagrange(shares) for shares in (places - corners).T)
        weights = (first[:, :, None] * second[:, None, :]).reshape(len(usable), len(NODES) ** 2)
        padded = np.column_stack([coefficients[usable], np.ones(len(usable))])
        cells, kinds = np.unique(corners.astype(int), axis=0, return_inverse=True)
        groups = np.split(np.argsort(kinds, kind="stable"), np.bincount(kinds).cumsum()[:-1])
        for (ratio, node), own in zip(cells.tolist(), groups, strict=False):
            nodes = [self._form(ratio + i, node + j) for i in NODES.tolist() for j in NODES.tolist()]
            forms, determinants = np.concatenate([form for form, _ in nodes]), [log for _, log in nodes]
            products = (padded[own] @ forms.T).reshape(len(own), len(nodes), -1)
            yield usable[own], np.einsum("pn,pnk->pk", weights[own], products), weights[own] @ determinants

    def __call__(self, points: Matrix, coefficients: Matrix) -> Vector:
        level, deviance = self._scales(points)[0], np.full(len(points), np.nan)
        for own, products, determinants in self._cells(points, coefficients):
            squares = np.vecdot(products[:, :-1], coefficients[own]) + products[:, -1]
            deviance[own] = np.maximum(squares, 0) / level[own] ** 2 + determinants
        return np.asarray(self._constant - 0.5 * deviance - self._count * np.log(level))

    def gradient(self, points: Matrix, coefficients: Matrix) -> Matrix:
        gradient = np.full(coefficients.shape, np.nan)
        for own, products, _ in self._cells(points, coefficients):
            gradient[own] = products[:, :-1]
        return np.asarray(-gradient / self._scales(points)[0][:, None] ** 2)
