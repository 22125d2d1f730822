"""An experiment's `observe` entries, as terms of the likelihood."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from covey.errors import InputError, suggest
from covey.job.parameters import check_correlation
from covey.job.schema import NoiseKeys
from covey.job.tables.table import Table, read_matrix
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.noise import Term
from covey.problem.parameters import Parameters

MOST_CORRELATED = 5000  # observations under one covariance matrix


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put the job's key before any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def positive_names(keys: NoiseKeys) -> set[str]:
    """The parameters, or columns, that the noise needs to be above zero."""
    return {name for name in (keys.sd, keys.relative, keys.factor, keys.df) if isinstance(name, str)}


@dataclass(frozen=True)
class Observer:
    """Reads the observed columns of one experiment."""

    experiment: str
    table: Table
    parameters: Parameters
    constants: Mapping[str, float | Vector]
    folder: Path

    def term(self, column: str, keys: NoiseKeys, first: int) -> Term:
        values = self.table.numbers(column)
        rows = np.flatnonzero(~np.isnan(values))
        if not len(rows):
            raise InputError(f'the column "{column}" of {self.table.name} is empty.')
        observed, log_scale = values[rows], keys.scale == "log"
        self._require(np.isfinite(observed), rows, column, "must be finite")
        if log_scale:
            self._require(observed > 0, rows, column, 'must be above 0, as scale = "log"')
        if sum(form is not None for form in (keys.sd, keys.relative, keys.covariance)) != 1:
            raise InputError('give exactly one of "sd", "relative" and "covariance".')

        sd, correlation, levels = np.ones(len(rows)), None, []
        if keys.covariance is not None:
            sd, correlation = self._covariance(keys.covariance, rows)
        if keys.relative is not None and not log_scale:
            self._require(observed != 0, rows, column, "is 0, so its relative error would be 0 too")
            sd = abs(observed)
        for key in ("sd", "relative", "factor"):
            if (given := getattr(keys, key)) is not None:
                stated, index = self._level(key, given, rows)
                sd = sd * stated
                levels += [] if index is None else [index]
        df, df_parameter = (None, None) if keys.df is None else self._number("df", keys.df)
        return Term(
            self.experiment, column, rows, first, observed, sd, correlation, tuple(levels), df, df_parameter,
            log_scale=log_scale, offset=self._inferred("offset", keys.offset),
            gain=self._inferred("gain", keys.gain),
        )  # fmt: skip

    def _require(self, sound: Mask, rows: Indices, column: str, rule: str) -> None:
        if not sound.all():
            raise InputError(f'{self.table.place(int(rows[sound.argmin()]))}, column "{column}": {rule}.')

    def _inferred(self, key: str, name: str | None) -> int | None:
        if name is None:
            return None
        if name not in self.parameters.labels:
            advice = suggest(name, self.parameters.labels)
            if name in self.parameters.spans:
                advice = f' Name one element, such as "{name}[0]".'
            raise InputError(f'{key} = "{name}" is not a free scalar parameter.{advice}')
        return self.parameters.labels.index(name)

    def _number(self, key: str, given: float | str) -> tuple[float | None, int | None]:
        """A positive number, or else the index of the parameter that supplies it."""
        if not isinstance(given, str):
            return float(given), None
        if given not in self.constants:
            return None, self._inferred(key, given)
        value = self.constants[given]
        if not isinstance(value, float) or value <= 0:
            raise InputError(f'{key} = "{given}" must be one number above 0, but it is fixed at {value}.')
        return value, None

    def _level(self, key: str, given: float | str, rows: Indices) -> tuple[float | Vector, int | None]:
        if isinstance(given, str):
            names = [*self.parameters.labels, *self.parameters.spans, *self.constants]
            if given in self.table.names and given in names:
                raise InputError(f'{key} = "{given}" names both a parameter and a column. Rename one.')
            if given in self.table.names:
                stated = self.table.numbers(given)[rows]
                self._require(np.isfinite(stated) & (stated > 0), rows, given, "an error must be above 0")
                return stated, None
            if given not in names:
                raise InputError(
                    f'{key} = "{given}" is neither a parameter nor a column of {self.table.name}.'
                    + suggest(given, [*names, *self.table.names])
                )
        number, index = self._number(key, given)
        return number or 1.0, index

    def _covariance(self, given: Any, rows: Indices) -> tuple[Vector, Matrix]:
        if len(rows) > MOST_CORRELATED:
            raise InputError(f"a covariance matrix may cover at most {MOST_CORRELATED:,} observations.")
        try:
            matrix = (
                read_matrix(self.folder / given)
                if isinstance(given, str | PathLike)
                else np.array(given, float)
            )
        except (TypeError, ValueError):
            raise InputError("covariance: must be a file's name or a matrix of numbers.") from None
        if matrix.shape == (self.table.rows, self.table.rows):
            matrix = matrix[np.ix_(rows, rows)]
        if matrix.shape != (len(rows), len(rows)):
            raise InputError(f"covariance: has shape {matrix.shape}, but there are {len(rows)} observations.")
        if not (np.isfinite(matrix).all() and (np.diag(matrix) > 0).all()):
            raise InputError("covariance: must be finite, with a diagonal above 0.")
        sd = np.sqrt(np.diag(matrix))
        correlation = matrix / np.outer(sd, sd)
        check_correlation(correlation, "covariance")
        return sd, (correlation + correlation.T) / 2
