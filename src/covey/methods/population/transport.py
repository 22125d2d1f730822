"""A triangular map that straightens ridges and evens out funnels (Parno and Marzouk 2018).

Along the principal axes, widest first, each coordinate loses the quadratic of the earlier ones that best
predicts it, and is divided by an sd whose logarithm is linear in them.
"""

from dataclasses import dataclass

import numpy as np

from covey.methods.population.scales import Scale
from covey.problem.arrays import Array, Mask, Matrix, Vector, record

MOST_DRIVERS = 12  # the coordinates on which later ones depend
REACH = 5.0  # sds, beyond which a driver has no further effect


def _terms(drivers: int) -> int:
    """Of a quadratic in so many variables."""
    return (drivers + 1) * (drivers + 2) // 2


class _Quadratic:
    """The terms of the drivers so far, as rows: 1, x, x², y, xy, y² and so on."""

    def __init__(self, size: int, count: int) -> None:
        self._most, self._known = min(size - 1, MOST_DRIVERS), 0
        self._linear, self._all = np.ones((self._most + 1, count)), np.ones((_terms(self._most), count))

    def add(self, coordinate: Vector) -> None:
        if self._known < self._most:
            self._known += 1
            newest = np.clip(coordinate, -REACH, REACH, out=self._linear[self._known])
            np.multiply(self.linear, newest, out=self._all[_terms(self._known - 1) : _terms(self._known)])

    @property
    def linear(self) -> Matrix:
        return self._linear[: self._known + 1]

    @property
    def all(self) -> Matrix:
        return self._all[: _terms(self._known)]


@record
class TransportMap:
    centre: Vector
    axes: Matrix  # (z - centre) @ axes has unit covariance
    shifts: tuple[Vector, ...]  # for each coordinate, the coefficients of the quadratic
    log_sds: tuple[Vector, ...]  # and of the linear function

    def forward(self, z: Matrix) -> Matrix:
        y, terms = self.axes.T @ (z - self.centre).T, _Quadratic(z.shape[1], len(z))
        for row, shift, log_sd in zip(y, self.shifts, self.log_sds, strict=True):
            mean, sd = shift @ terms.all, np.exp(log_sd @ terms.linear)
            terms.add(row)
            row[:] = (row - mean) / sd
        return y.T

    def backward(self, y: Matrix) -> tuple[Matrix, Vector]:
        """With the log of the Jacobian."""
        white, terms = y.T.copy(), _Quadratic(y.shape[1], len(y))
        total = np.full(len(y), -np.linalg.slogdet(self.axes)[1])
        for row, shift, log_sd in zip(white, self.shifts, self.log_sds, strict=True):
            logs = log_sd @ terms.linear
            total += logs
            row *= np.exp(logs)
            row += shift @ terms.all
            terms.add(row)
        return self.centre + (np.linalg.inv(self.axes).T @ white).T, total


def fit_map(z: Matrix, weights: Vector, first: Mask) -> TransportMap:
    """By weighted least squares. The coordinates that are `first`, such as noise levels, drive all others."""
    weights = weights / weights.sum()
    centre, size = weights @ z, z.shape[1]
    centred, others = z - centre, np.flatnonzero(~first)
    covariance = (centred.T * weights) @ centred
    axes = np.eye(size)[:, np.append(np.flatnonzero(first), others)]
    axes[others, size - len(others) :] = np.linalg.eigh(covariance[np.ix_(others, others)])[1][:, ::-1]
    axes = np.linalg.solve(np.linalg.cholesky(axes.T @ covariance @ axes), axes.T).T
    white, terms = axes.T @ centred.T, _Quadratic(size, len(z))
    for row in white:
        terms.add(row)
    weighted, linear = terms.all * weights, terms.linear
    gram, moments = weighted @ terms.all.T + 1e-4 * np.eye(len(weighted)), weighted @ white.T
    projection, shifts, log_sds = linear * weights, [], []
    for index, row in enumerate(white):
        drivers = min(index, len(linear) - 1)
        count, own = _terms(drivers), slice(drivers + 1)
        shifts.append(np.linalg.solve(gram[:count, :count], moments[:count, index]))
        squares = (row - shifts[-1] @ terms.all[:count]) ** 2
        log_sd = np.append(np.log(weights @ squares) / 2, np.zeros(drivers))
        for _ in range(3):  # Fisher's scoring; the drivers are orthonormal
            log_sd += (projection[own] @ (squares * np.exp(-2 * log_sd @ linear[own]) - 1) / 2).clip(
                -0.3, 0.3
            )
        log_sds.append(log_sd)
    return TransportMap(centre, axes, tuple(shifts), tuple(log_sds))


@dataclass(frozen=True)
class MappedScale:
    scale: Scale
    map: TransportMap

    def place(self, points: Array) -> Array:
        return self.map.forward(self.scale.place(points))

    def locate(self, z: Array) -> tuple[Array, Array]:
        before, log_jacobian = self.map.backward(z)
        points, log_prior = self.scale.locate(before)
        return points, log_prior + log_jacobian
