"""A Python function as a Model."""

from collections.abc import Mapping
from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.experiment import Experiment
from covey.job.functions import explain
from covey.job.tables.table import Table
from covey.problem.arrays import Array, Matrix, Vector
from covey.problem.seams import Runs, Status, join
from covey.simulators.model import graded

FLOAT = np.dtype(float)


class MissingColumnError(InputError, KeyError):
    """Also a KeyError, for a model that treats a column as optional."""

    __str__ = InputError.__str__


class OutputError(Exception):
    """What the model returned does not fit the data. It may do so at some points only."""


class Columns(dict[str, Any]):
    """The `x` of a model. Asking for a column that is absent or mistyped says so."""

    __slots__ = ("table",)
    table: Table

    def __missing__(self, name: str) -> Any:
        try:
            return self.table.column(name)
        except InputError as error:
            raise (InputError if name in self.table.names else MissingColumnError)(*error.args) from None

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self.table.names else default


class FunctionModel:
    def __init__(self, experiment: Experiment) -> None:
        assert callable(experiment.model)
        self._experiment = experiment
        self._function = experiment.model
        self._table = experiment.table
        self._constants = dict(experiment.constants)
        for array in (*self._table.columns.values(), *self._constants.values()):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False  # a model that edited its inputs would drift from run to run
        self._scalars = [(name, at) for name, at in experiment.free.items() if isinstance(at, int)]
        self._vectors = [(name, at) for name, at in experiment.free.items() if isinstance(at, slice)]
        self._vectorized = experiment.vectorized and bool(experiment.free)
        self._shape = (1, self._table.rows) if self._vectorized else (self._table.rows,)
        self._alone = (1, 1) if self._vectorized else ()
        self._whole = len(experiment.observed) == 1 and experiment.observations == self._table.rows

    def __call__(self, points: Matrix) -> Runs:
        with np.errstate(all="ignore"):
            if not self._vectorized:
                return join([self.as_runs(self.one(point)) for point in points])
            try:
                return graded(
                    self._experiment,
                    self._gather(self._call(points, (len(points), 1)), (len(points), self._table.rows)),
                )
            except (Exception, SystemExit) as error:
                whole = self._failure(error)
        if len(points) == 1:
            return whole
        # One bad point must not condemn its batch. If none is bad, the batch's own fault is passed on.
        runs = join([self(half) for half in np.array_split(points, 2)])
        return replace(runs, message=whole.message) if runs.ok.all() else runs

    def one(self, point: Vector) -> Vector | Runs:
        """The outputs, or how the run failed. Every Metropolis step passes through here."""
        try:
            returned = self._call(point, self._alone)
            if (
                self._whole
                and type(returned) is np.ndarray
                and returned.dtype is FLOAT
                and returned.shape == self._shape
            ):
                outputs: Vector = returned.flatten()
            else:
                outputs = self._gather(returned, self._shape).ravel()
        except (Exception, SystemExit) as error:
            return self._failure(error)
        if isfinite(outputs.dot(outputs)) or np.isfinite(outputs).all():
            return outputs
        return graded(self._experiment, outputs[None])

    def close(self) -> None:
        """A function in this process holds nothing to release."""

    def _call(self, points: Array, shape: tuple[int, ...]) -> Any:
        """Scalars go as floats, or as contiguous columns of this shape. The model may edit its copies."""
        theta: dict[str, Any] = self._constants.copy()
        values = points.T.reshape(-1, *shape).copy() if shape else points.tolist()
        for name, index in self._scalars:
            theta[name] = values[index]
        for name, span in self._vectors:
            theta[name] = points[..., span].reshape(*shape[:1], -1).copy()
        x = Columns(self._table.columns)
        x.table = self._table
        return self._function(theta, x)

    def _gather(self, returned: Any, shape: tuple[int, ...]) -> Array:
        observed = self._experiment.observed
        if not hasattr(returned, "keys") or getattr(returned, "ndim", None) == 1:
            if len(observed) > 1:
                raise OutputError(f"the model must return a mapping with the keys {listing(observed)}")
            returned = dict.fromkeys(observed, returned)
        parts = [self._column(returned, name, shape) for name in observed]
        parts = [
            p if len(rows) == shape[-1] else p[..., rows]
            for p, rows in zip(parts, observed.values(), strict=True)
        ]
        return np.concatenate(parts, axis=-1)

    def _column(self, returned: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Array:
        if name not in returned:
            keys = [str(key) for key in returned]
            raise OutputError(f'the model returned {listing(keys)}, but not "{name}".{suggest(name, keys)}')
        values = np.asanyarray(returned[name])
        if values.dtype.kind == "c":  # as from a negative float to a fractional power
            values = np.where(values.imag == 0, values.real, np.nan)
        if values.dtype.kind not in "fiub":
            raise OutputError(f'the model returned {returned[name]!r:.60} for "{name}", not numbers')
        if values.shape != shape and not (shape[-1] == 1 and values.shape == shape[:-1]):
            each = "point and row" if self._vectorized else "row"
            raise OutputError(
                f'the model returned shape {values.shape} for "{name}". '
                f"It must be {shape}: one value for each {each} of {self._table.name}"
            )
        numbers = values.astype(float, copy=False)
        return np.asarray(numbers if type(numbers) is np.ndarray else np.ma.filled(numbers, np.nan)).reshape(
            shape
        )

    def _failure(self, error: BaseException) -> Runs:
        if isinstance(error, InputError):
            raise InputError(f"{self._experiment.place}.model: {error}") from None
        message = str(error) if isinstance(error, OutputError) else f"the model raised {explain(error)}"
        return Runs.failure(1, self._experiment.observations, Status.ERROR, message)

    @staticmethod
    def as_runs(outcome: Vector | Runs) -> Runs:
        return outcome if isinstance(outcome, Runs) else Runs(outcome[None], np.zeros(1, np.int8))
