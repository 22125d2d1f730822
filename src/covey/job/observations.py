"""An experiment's `observe` entries, as terms of the likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import log
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from covey.errors import InputError, suggest
from covey.job.correlations import check_correlation
from covey.job.densities import Caller, probe
from covey.job.functions import Loader, digest_of
from covey.job.members import Dataset, Member
from covey.job.places import at
from covey.job.statistical_keys import DiscrepancyKeys, NoiseKeys
from covey.job.tables.table import Table, read_matrix
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.likelihoods import ByMember, Custom, Discrepancy, Noise, Term
from covey.problem.parameters import Parameters
from covey.problem.quantity import Quantity

__all__ = ["Observer", "at", "default_log_medians", "positive_names", "scope"]

MOST_CORRELATED = 5000  # observations under one covariance matrix
MOST_UNDER_KERNEL = 2000  # of one member, under a discrepancy whose covariance is dense
SIZE_SHARE, LENGTH_SHARE = 0.1, 0.5  # of the data's sd and a member's range: a discrepancy's default medians


def positive_names(keys: NoiseKeys) -> set[str]:
    """The parameters, or columns, that the noise needs to be above zero."""
    process = (keys.discrepancy.sd, keys.discrepancy.length) if keys.discrepancy else ()
    return {
        name for name in (keys.sd, keys.relative, keys.factor, keys.df, *process) if isinstance(name, str)
    }


def scope(parameters: Parameters, member: str, uses: Sequence[str] | None = None) -> dict[str, int | slice]:
    """Where the parameters that one member sees lie in a point.

    Of a `per` parameter it sees its own element. One that has none for it is handed whole if `uses` asks.
    """
    places = dict(parameters.places)
    for block in parameters.blocks:
        if member in block.members:
            places[block.name] = parameters.spans[block.name].start + block.members.index(member)
        elif block.per and block.name not in (uses or ()):
            del places[block.name]
    return places


def _require(table: Table, sound: Mask, rows: Indices, column: str, rule: str) -> None:
    if not sound.all():
        raise InputError(f'{table.place(int(rows[sound.argmin()]))}, column "{column}": {rule}.')


def _observed(
    table: Table, column: str, keys: NoiseKeys, members: Sequence[Member]
) -> tuple[Indices, Vector, Indices]:
    """The rows of these members that have a value, those values, and each one's member."""
    values, owners = table.numbers(column), np.full(table.rows, -1)
    for number, member in enumerate(members):
        owners[member.rows] = number
    rows = np.flatnonzero(~np.isnan(values) & (owners >= 0))
    if not len(rows):
        raise InputError(f'the column "{column}" of {table.name} is empty.')
    _require(table, np.isfinite(values[rows]), rows, column, "must be finite")
    if keys.scale == "log":
        _require(table, values[rows] > 0, rows, column, 'must be above 0, as scale = "log"')
    return rows, values[rows], owners[rows]


def _along(table: Table, keys: DiscrepancyKeys, rows: Indices) -> Vector:
    with at("discrepancy.along"):
        along = table.numbers(keys.along)[rows]
        _require(table, np.isfinite(along), rows, keys.along, "needs a number in every observed row")
    return along


def default_log_medians(dataset: Dataset, column: str, keys: NoiseKeys) -> dict[str, float]:
    """For each of a discrepancy's `sd` and `length` that is not given."""
    if not keys.discrepancy:
        return {}
    rows, observed, owners = _observed(dataset.table, column, keys, dataset.fitted)
    along, linked = (
        _along(dataset.table, keys.discrepancy, rows),
        np.log(observed) if keys.scale == "log" else observed,
    )
    spans = [span for owner in np.unique(owners) if (span := np.ptp(along[owners == owner]))]
    if not spans and keys.discrepancy.length is None:
        raise InputError(
            f'discrepancy.along: "{keys.discrepancy.along}" does not vary, so no length can be inferred.'
        )
    medians = {
        "sd": SIZE_SHARE * (linked.std() or abs(linked).max() or 1.0),
        "length": LENGTH_SHARE * np.median(spans or 1.0),
    }
    return {key: log(median) for key, median in medians.items() if getattr(keys.discrepancy, key) is None}


@dataclass(frozen=True)
class Observer:
    """Reads the observed columns of one experiment, for its fitted members."""

    experiment: str
    place: str
    dataset: Dataset
    parameters: Parameters
    constants: Mapping[str, float | Vector]
    loader: Loader
    member: str = ""  # whose elements of `per` parameters are meant

    @property
    def _table(self) -> Table:
        return self.dataset.table

    @property
    def _folder(self) -> Path:
        return self.loader.folder

    def term(self, column: str, keys: NoiseKeys, first: int) -> Term:
        members = self.dataset.fitted
        with at(f"{self.place}.observe.{column}"):
            rows, observed, owners = _observed(self._table, column, keys, members)
        base = (self.experiment, column, rows, first, observed)
        shared: dict[str, Any] = {"log_scale": keys.scale == "log"}
        if self.dataset.label:
            shared |= {"members": owners, "member_names": tuple(member.name for member in members)}
        varying = {block.name for block in self.parameters.blocks if block.per} | set(members[0].constants)
        named = positive_names(keys) | {keys.offset, keys.gain}
        if self.dataset.label and (keys.log_likelihood is not None or named & varying):
            if keys.covariance is not None:
                raise InputError(
                    f"{self.place}.observe.{column}: a covariance spans all members, "
                    "so its keys cannot vary by member."
                )
            parts = (self._alone(members[owner]).term(column, keys, 0) for owner in np.unique(owners))
            return ByMember(*base, tuple(parts), **shared)
        if keys.log_likelihood is not None:
            return self._custom(base, keys, f"{self.place}.observe.{column}")
        with at(f"{self.place}.observe.{column}"):
            return self._noise(base, keys, shared)

    def _alone(self, member: Member) -> "Observer":
        dataset, constants = Dataset(self._table, (member,)), {**self.constants, **member.constants}
        return replace(self, dataset=dataset, constants=constants, member=member.name)

    def _custom(self, base: tuple[str, str, Indices, int, Vector], keys: NoiseKeys, place: str) -> Term:
        for key in sorted(keys.model_fields_set - {"log_likelihood", "uses", "vectorized"}):
            raise InputError(
                f'{place}.{key}: a "log_likelihood" is the whole error model, and takes no "{key}".'
            )
        with at(f"{place}.log_likelihood"):
            function, source, _ = self.loader.load(keys.log_likelihood)
        known = scope(self.parameters, self.member, keys.uses)
        for used in (used for used in keys.uses or () if used not in known and used not in self.constants):
            raise InputError(f'{place}.uses: there is no parameter "{used}".{suggest(used, known)}')
        free = {name: at for name, at in known.items() if keys.uses is None or name in keys.uses}
        caller = Caller(
            function, f"{place}.log_likelihood", base[-1], known, free, self.constants, keys.vectorized
        )
        found, every = probe(caller, self.parameters, keys.uses is not None), np.arange(self.parameters.size)
        reads = [int(index) for at in found.caller.free.values() for index in np.ravel(every[at])]
        source = digest_of(
            source, *(part for name in sorted(self.constants) for part in (name, self.constants[name]))
        )
        name = (
            keys.log_likelihood
            if isinstance(keys.log_likelihood, str)
            else getattr(function, "__name__", "a function")
        )
        term = Custom(
            *base,
            name,
            source,
            tuple(reads),
            self.parameters.typical[reads],
            found.peak,
            found.width,
            found.coupled,
        )
        return term.bind(found.caller)

    def _noise(
        self, base: tuple[str, str, Indices, int, Vector], keys: NoiseKeys, shared: dict[str, Any]
    ) -> Term:
        _, column, rows, _, observed = base
        for key in sorted(keys.model_fields_set & {"uses", "vectorized"}):
            raise InputError(f'"{key}" applies here only to a "log_likelihood".')
        if sum(form is not None for form in (keys.sd, keys.relative, keys.covariance)) != 1:
            raise InputError(
                'give exactly one of "sd", "relative" and "covariance", or else a "log_likelihood".'
            )
        sd, correlation, levels = np.ones(len(rows)), None, []
        if keys.covariance is not None:
            sd, correlation = self._covariance(keys.covariance, rows)
        if keys.relative is not None and keys.scale != "log":
            _require(self._table, observed != 0, rows, column, "is 0, so its relative error would be 0 too")
            sd = abs(observed)
        for key in ("sd", "relative", "factor"):
            if (given := getattr(keys, key)) is not None:
                stated, index = self._level(key, given, rows)
                sd = sd * stated
                levels += [] if index is None else [index]
        shared |= {"offset": self._inferred("offset", keys.offset), "gain": self._inferred("gain", keys.gain)}
        if not (process := keys.discrepancy):
            df = None if keys.df is None else self._number("df", keys.df)
            degrees = (
                (None, None) if df is None else (df.value, None) if df.index is None else (None, df.index)
            )
            return Noise(*base, sd, correlation, tuple(levels), *degrees, **shared)
        if keys.df is not None:
            raise InputError('a "discrepancy" is added to normal noise, so it cannot have "df".')
        longest = np.bincount(shared["members"]).max() if "members" in shared else len(rows)
        if process.kernel != "exponential" and longest > MOST_UNDER_KERNEL:
            raise InputError(
                f"discrepancy.kernel: {process.kernel} may cover {MOST_UNDER_KERNEL:,} rows of a member, not "
                f'{longest:,}. The "exponential" kernel has no limit.'
            )
        assert process.sd and process.length
        size, length = (
            self._number("discrepancy.sd", process.sd),
            self._number("discrepancy.length", process.length),
        )
        along = _along(self._table, process, rows)
        return Discrepancy(
            *base,
            sd,
            correlation,
            tuple(levels),
            process.along,
            along,
            process.kernel,
            size,
            length,
            **shared,
        )

    def _inferred(self, key: str, name: str | None) -> int | None:
        if name is None:
            return None
        labels = self.parameters.labels
        if isinstance(place := scope(self.parameters, self.member).get(name), int):
            return place
        if name not in labels:
            advice = suggest(name, labels)
            if name in self.parameters.spans:
                advice = f' Name one element, such as "{labels[self.parameters.spans[name].start]}".'
            raise InputError(f'{key} = "{name}" is not a free scalar parameter.{advice}')
        return labels.index(name)

    def _number(self, key: str, given: float | str) -> Quantity:
        """Of something that must be positive."""
        if not isinstance(given, str):
            return Quantity(float(given))
        if given not in self.constants:
            return Quantity(index=self._inferred(key, given))
        value = self.constants[given]
        if not isinstance(value, float) or value <= 0:
            raise InputError(f'{key} = "{given}" must be one number above 0, but it is fixed at {value}.')
        return Quantity(value)

    def _level(self, key: str, given: float | str, rows: Indices) -> tuple[float | Vector, int | None]:
        if isinstance(given, str) and given not in self.dataset.members[0].constants:
            names, table = [*self.parameters.labels, *self.parameters.spans, *self.constants], self._table
            if given in table.names and given in names:
                raise InputError(f'{key} = "{given}" names both a parameter and a column. Rename one.')
            if given in table.names:
                stated = table.numbers(given)[rows]
                _require(table, np.isfinite(stated) & (stated > 0), rows, given, "an error must be above 0")
                return stated, None
            if given not in names:
                raise InputError(
                    f'{key} = "{given}" is neither a parameter nor a column of {table.name}.'
                    + suggest(given, [*names, *table.names])
                )
        number = self._number(key, given)
        return number.value, number.index

    def _covariance(self, given: Any, rows: Indices) -> tuple[Vector, Matrix]:
        if len(rows) > MOST_CORRELATED:
            raise InputError(f"a covariance matrix may cover at most {MOST_CORRELATED:,} observations.")
        try:
            matrix = (
                read_matrix(self._folder / given)
                if isinstance(given, str | PathLike)
                else np.array(given, float)
            )
        except (TypeError, ValueError):
            raise InputError("covariance: must be a file's name or a matrix of numbers.") from None
        if matrix.shape == (self._table.rows, self._table.rows):
            matrix = matrix[np.ix_(rows, rows)]
        elif len(self.dataset.fitted) < len(self.dataset.members):
            raise InputError(
                f'covariance: with "holdout", it must cover all {self._table.rows} rows of the table.'
            )
        if matrix.shape != (len(rows), len(rows)):
            raise InputError(f"covariance: has shape {matrix.shape}, but there are {len(rows)} observations.")
        if not (np.isfinite(matrix).all() and (np.diag(matrix) > 0).all()):
            raise InputError("covariance: must be finite, with a diagonal above 0.")
        sd = np.sqrt(np.diag(matrix))
        correlation = matrix / np.outer(sd, sd)
        check_correlation(correlation, "covariance")
        return sd, (correlation + correlation.T) / 2
