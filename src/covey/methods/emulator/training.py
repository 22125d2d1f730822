"""The runs that an emulator learns from, with long outputs compressed to their principal components."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from covey.problem.arrays import Array, Mask, Matrix, Vector, record
from covey.problem.likelihoods.restricted import Subspace
from covey.problem.posterior import Problem
from covey.problem.seams import Runs, Status

UNCOMPRESSED = 256  # outputs
BASIS_VALUES = 16_000_000  # limits the components of very long outputs
LARGEST = 1e20  # misfit, in noise sds; beyond it only the direction is kept


@record
class TrainingSet:
    """A run's linked outputs are `target + unit * (coefficients @ basis)`."""

    points: Matrix
    status: NDArray[np.int8]
    coefficients: Matrix  # zero where the run is not OK
    unit: Vector  # (observation,)
    basis: NDArray[np.float32] | None  # orthonormal rows; None for the identity

    def __len__(self) -> int:
        return len(self.points)

    @property
    def ok(self) -> Mask:
        return np.equal(self.status, Status.OK)

    @cached_property
    def _scaled(self) -> Matrix:
        assert self.basis is not None
        return np.asarray(self.unit * self.basis)

    def expand(self, coefficients: Array) -> Array:
        """The change in the linked outputs."""
        return self.unit * coefficients if self.basis is None else coefficients @ self._scaled

    def outputs(self, problem: Problem, coefficients: Array) -> Array:
        return problem.unlink(problem.target + self.expand(coefficients))

    def likelihood(self, problem: Problem) -> Subspace:
        """Of any coefficients."""
        return problem.on_subspace(problem.target, np.diag(self.unit) if self.basis is None else self._scaled)


def empty_set(problem: Problem) -> TrainingSet:
    parameters, size = problem.parameters, problem.observations
    unit = problem.spread(parameters.start, problem.unlink(problem.target))
    basis = np.zeros((0, size), np.float32) if size > UNCOMPRESSED else None
    coefficients = np.zeros((0, size if basis is None else 0))
    unit = np.where(np.isfinite(unit) & (unit > 0), unit, 1.0)
    return TrainingSet(np.zeros((0, parameters.size)), np.zeros(0, np.int8), coefficients, unit, basis)


def _directions(rows: Matrix, least: float, most: int) -> Matrix:
    """The principal directions whose singular values pass `least`, as orthonormal rows."""
    _, values, directions = np.linalg.svd(rows, full_matrices=False)
    return np.asarray(directions[values > max(least, 1e-7 * values.max(initial=0))][:most])


def _compressed(problem: Problem, old: TrainingSet, misfits: Matrix, level: float) -> TrainingSet:
    """Runs far from the data weigh less, as they need only be matched roughly."""
    assert old.basis is not None
    inputs, basis = int(problem.modelled.sum()), old.basis.astype(float)
    most = min(max(UNCOMPRESSED // 2, 3 * inputs), max(BASIS_VALUES // problem.observations, inputs + 16))
    sizes = np.append(np.linalg.norm(old.coefficients, axis=1), np.linalg.norm(misfits, axis=1))
    closest = sizes[sizes > 0].min(initial=np.inf)
    weights = 1 / (level + 0.02 * np.sqrt(np.maximum(sizes**2 - closest**2, 0)))[:, None]
    inside = misfits @ basis.T
    outside = (misfits - inside @ basis) * weights[len(old) :]
    values, vectors = np.linalg.eigh(outside @ outside.T)
    added = values > max(0.02**2, 1e-12 * values[-1])
    if not added.any():
        return replace(old, coefficients=np.vstack([old.coefficients, inside]))
    new = (vectors[:, added] / np.sqrt(values[added])).T @ outside
    del outside
    new -= (new @ basis.T) @ basis
    basis = np.vstack([basis, np.linalg.inv(np.linalg.cholesky(new @ new.T)) @ new])
    coefficients = np.vstack([np.pad(old.coefficients, ((0, 0), (0, len(new)))), misfits @ basis.T])
    if len(basis) > most:
        kept = _directions(coefficients * weights, 0.0, most)
        coefficients, basis = coefficients @ kept.T, kept @ basis
    return replace(old, coefficients=coefficients, basis=basis.astype(np.float32))


def extended(problem: Problem, old: TrainingSet, points: Matrix, runs: Runs, level: float) -> TrainingSet:
    """`level` is the noise's size in the set's units. Outputs that have no logarithm are infeasible."""
    misfits = (problem.link(runs.outputs) - problem.target) / old.unit
    finite = np.isfinite(misfits).all(axis=1)
    status = np.where(runs.ok & ~finite, Status.INFEASIBLE, runs.status).astype(np.int8)
    misfits[~finite] = 0
    misfits /= np.maximum(abs(misfits).max(axis=1, keepdims=True) / LARGEST, 1)
    if old.basis is None:
        old = replace(old, coefficients=np.vstack([old.coefficients, misfits]))
    else:
        old = _compressed(problem, old, misfits, level)
    return replace(old, points=np.vstack([old.points, points]), status=np.append(old.status, status))
