"""A Python function as a Model."""

from collections.abc import Sequence
from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from covey.errors import InputError
from covey.job.functions import explain
from covey.job.simulator import RUN_SEED, Simulator
from covey.job.tables.table import Table
from covey.problem.arrays import Array, Matrix, Vector
from covey.problem.seams import Raw, Runs, Status, join
from covey.simulators.model import graded
from covey.simulators.selection import BARE, OutputError, observed_values
from covey.simulators.text_outputs import packed

FLOAT = np.dtype(float)


class MissingColumnError(InputError, KeyError):
    """Also a KeyError, for a model that treats a column as optional."""

    __str__ = InputError.__str__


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


class Stacked(Sequence[Raw]):
    """The outputs of a vectorized call, which are parted only if they are asked for."""

    def __init__(self, raw: Raw, points: int) -> None:
        self._raw, self._points = raw, points

    def __len__(self) -> int:
        return self._points

    def __getitem__(self, index: Any) -> Any:
        point = range(self._points)[index]
        return {
            name: values[point] if values.shape[:1] == (self._points,) else values
            for name, values in self._raw.items()
        }


def _numbers(value: Any) -> Array | None:
    try:
        values = np.asanyarray(value)
    except (TypeError, ValueError):
        return None
    if values.dtype.kind == "c":  # as from a negative float to a fractional power
        values = np.where(values.imag == 0, values.real, np.nan)
    if values.dtype.kind not in "fiub":
        return None
    numbers = values.astype(float)
    return np.asarray(numbers if type(numbers) is np.ndarray else np.ma.filled(numbers, np.nan))


def _labels(returned: Any, table: Table) -> dict[str, Any]:
    """What has the name of a column of the data: an output, a pandas index, or an xarray coordinate."""
    found = {name: returned[name] for name in returned.keys() if name in table.names}  # noqa: SIM118
    for value in (returned[name] for name in returned.keys()):  # noqa: SIM118
        if type(value) is np.ndarray:
            continue
        if hasattr(value, "coords"):
            attached = {name: value.coords[name].values for name in value.coords if name in table.names}
        elif hasattr(getattr(value, "index", None), "get_level_values"):
            index = value.index
            attached = {name: index.get_level_values(name) for name in index.names if name in table.names}
            if index.names == [None] and index.inferred_type == "string":
                texts = {name: cells for name, cells in table.columns.items() if cells.dtype.kind == "U"}
                attached = {name: index for name, cells in texts.items() if set(cells) <= set(index)}
        else:
            continue
        for name, labels in attached.items():
            if not np.array_equal(found.setdefault(name, labels), labels):
                raise OutputError(f'the model returned outputs whose "{name}" differ from each other')
    return found


class FunctionModel:
    def __init__(self, simulator: Simulator) -> None:
        assert callable(simulator.model)
        self._simulator = simulator
        self._function = simulator.model
        self._table = simulator.table
        self._constants = dict(simulator.constants)
        for array in (*self._table.columns.values(), *self._constants.values()):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False  # a model that edited its inputs would drift from run to run
        self._scalars = [(name, at) for name, at in simulator.free.items() if isinstance(at, int)]
        self._vectors = [(name, at) for name, at in simulator.free.items() if isinstance(at, slice)]
        self._vectorized = simulator.vectorized and bool(simulator.free)
        self._shape = (1, self._table.rows) if self._vectorized else (self._table.rows,)
        self._alone = (1, 1) if self._vectorized else ()
        self._observed = [name for fed in simulator.experiments for name in fed.observed]
        self._whole = len(self._observed) == 1 and simulator.observations == self._table.rows

    def __call__(self, points: Matrix) -> Runs:
        with np.errstate(all="ignore"):
            if not self._vectorized:
                return join([self._run(point) for point in points])
            try:
                raw = self._outputs(self._call(points, (len(points), 1)), len(points))
                outputs = observed_values(self._simulator, raw, (len(points), self._table.rows))
                return graded(self._simulator, outputs, Stacked(raw, len(points)))
            except (Exception, SystemExit) as error:
                whole = self._failure(error)
        if len(points) == 1:
            return whole
        # One bad point must not condemn its batch. If none is bad, the batch's own fault is passed on.
        runs = join([self(half) for half in np.array_split(points, 2)])
        return replace(runs, message=whole.message) if runs.ok.all() else runs

    def _run(self, point: Vector) -> Runs:
        try:
            raw = self._outputs(self._call(point, ()))
            return graded(self._simulator, observed_values(self._simulator, raw, self._shape)[None], (raw,))
        except (Exception, SystemExit) as error:
            return self._failure(error)

    def one(self, point: Vector) -> tuple[Vector, Raw] | Runs:
        """The observed outputs and all the outputs, or how the run failed. It has the least overhead."""
        try:
            returned = self._call(point, self._alone)
            if (
                self._whole
                and type(returned) is np.ndarray
                and returned.dtype is FLOAT
                and returned.shape == self._shape
            ):
                outputs: Vector = returned.flatten()
                raw: Raw = {BARE: outputs}
            else:
                raw = self._outputs(returned, int(self._vectorized))
                outputs = observed_values(self._simulator, raw, self._shape).ravel()
                raw = Stacked(raw, 1)[0] if self._vectorized else raw
        except (Exception, SystemExit) as error:
            return self._failure(error)
        if isfinite(outputs.dot(outputs)) or np.isfinite(outputs).all():
            return outputs, raw
        return graded(self._simulator, outputs[None], (raw,))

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
        if self._simulator.stochastic:
            seeds = [self._simulator.run_seed(point)[RUN_SEED] for point in np.atleast_2d(points)]
            theta[RUN_SEED] = np.reshape(seeds, shape) if shape else seeds[0]
        x = Columns(self._table.columns)
        x.table = self._table
        return self._function(theta, x)

    def _outputs(self, returned: Any, points: int = 0) -> Raw:
        """Copies of all the numbers that the model returned. What is not observed may be anything.

        Labels that the data has too are kept, for each of a vectorized call's `points`.
        """
        if not hasattr(returned, "keys") or getattr(returned, "ndim", None) == 1:
            returned = {BARE: returned}
        raw: dict[str, Any] = {}
        for name in returned.keys():  # noqa: SIM118 (it need not be iterable)
            if (values := _numbers(returned[name])) is not None:
                raw[str(name)] = values
            elif name == BARE or name in self._observed:
                column = name or self._observed[0]
                raise OutputError(f'the model returned {returned[name]!r:.60} for "{column}", not numbers')
        for name, labels in _labels(returned, self._table).items():
            if name not in self._observed:
                values = raw[name] if name in raw else _numbers(labels)
                shared = points and np.ndim(labels) == 1 and self._table.rows > 1
                key, array = packed(name, np.asarray(labels, dtype=str)) if values is None else (name, values)
                raw[key] = np.broadcast_to(array, (points, *array.shape)) if shared else array
        return raw

    def _failure(self, error: BaseException) -> Runs:
        if isinstance(error, InputError):
            raise InputError(f"{self._simulator.place}.model: {error}") from None
        message = str(error) if isinstance(error, OutputError) else f"the model raised {explain(error)}"
        return Runs.failure(1, self._simulator.observations, Status.ERROR, message)

    @staticmethod
    def as_runs(outcome: Vector | Runs) -> Runs:
        return outcome if isinstance(outcome, Runs) else Runs(outcome[None], np.zeros(1, np.int8))
