"""Which row of a model's result belongs to which row of the data.

Rows are paired by `match`, or else by every column of labels that both sides have, and by position only if
there is none. A column that both have may also be a computed output; it then agrees with nothing, and is
passed over.
"""

from collections.abc import Collection, Mapping
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, listing, suggest
from covey.job.experiment import Experiment
from covey.job.labels import NONE, PRINTED_PRECISION
from covey.problem.arrays import Indices, Matrix, Vector

Columns = Mapping[str, NDArray[Any]]  # of a result: floats, or text


def shared_columns(experiment: Experiment, result: Collection[str]) -> list[str]:
    """Those of the data that the result has too, and that could say which row is which."""
    if experiment.match == ():
        return []
    return [name for name in experiment.conditions if name in result]


def remedy(experiment: Experiment, name: str) -> str:
    grid = f'If the program has a grid of its own, set interpolate = "{name}". ' * bool(experiment.reading)
    return (
        f'{grid}If "{name}" does not say which row is which, name the columns that do in "match", '
        "or set match = [] to pair rows by position"
    )


class Pairing:
    """Of one result with some rows of one experiment. A result that does not fit is an InputError.

    `what` names the result in messages. Columns that any experiment has `measured` need not agree.
    """

    def __init__(
        self, experiment: Experiment, result: Columns, rows: Indices, what: str, measured: Collection[str]
    ) -> None:
        self._experiment, self._what, self._measured, self._count = experiment, what, measured, len(rows)
        self._needed = np.flatnonzero(experiment.needed[rows])
        self._rows = rows[self._needed]
        self._abscissa = experiment.reading and experiment.reading.interpolate
        self._result = self._long_form(result)
        self._values = np.array([self._column(name) for name in experiment.observed])
        self._shared = [
            name
            for name in shared_columns(experiment, self._result)
            if name != self._abscissa and self._result[name].shape == self._values.shape[1:]
        ]
        self.labels: dict[str, Indices] = {}  # the columns by which rows are paired, with the result's codes

    def values(self) -> Matrix:
        """(observed column, row). A row that nothing observes may be NaN."""
        paired = np.full((len(self._values), self._count), np.nan)
        try:
            if self._abscissa:
                paired[:, self._needed] = self._interpolated(self._abscissa)
            else:
                paired[:, self._needed] = self._values[:, self.positions()]
        except InputError:
            labels = [self._result[name] for name in self._shared if self._result[name].dtype.kind == "f"]
            if not (any(np.isnan(each).any() for each in labels) and np.isnan(self._values).any()):
                raise  # otherwise the run gave NaN for everything, which the caller knows how to grade
        return paired

    def unmatched(self) -> dict[str, NDArray[Any]]:
        """The shared columns that were passed over. They had better be computed outputs."""
        if self._experiment.match is not None:
            return {}
        names = [name for name in self._shared if name not in self._measured and len(self._lacking(name)[1])]
        return {
            name: self._result[name]
            for name in names
            if not self._abscissa or len(np.unique(self._result[name])) < len(self._result[name]) / 2
        }

    def disguised(self) -> tuple[str, str] | None:
        """If rows go by position: a column of the result that has one of the data's, in another order."""
        experiment, size = self._experiment, self._values.shape[1]
        if experiment.match is not None or self._abscissa or size != self._count:
            return None
        self.positions()
        labels = {
            name: experiment.label(name) for name in experiment.conditions if name not in self._measured
        }
        labels = {name: label for name, label in labels.items() if len(label.distinct) > 1}
        if labels.keys() & self.labels.keys():
            return None
        found = None
        for (name, label), (other, values) in product(labels.items(), self._result.items()):
            if other in experiment.observed or values.shape != (size,):
                continue
            codes = label.find(values)
            if np.array_equal(codes, label.codes):
                return None
            counts = values.dtype.kind == "f" and values[0] in (0, 1) and (np.diff(values) == 1).all()
            telling = other.casefold() == name.casefold() or (len(label.distinct) > 2 and not counts)
            if telling and np.array_equal(np.sort(codes), np.sort(label.codes)):
                found = found or (other, name)
        return found

    def positions(self) -> Indices:
        """The result's row for each observed row of the data."""
        match, size = self._experiment.match, self._values.shape[1]
        if match:
            self._align(match)
            theirs, ours = self._keys()
            if (np.bincount(theirs, minlength=ours.max() + 1)[ours] > 1).any():
                self._align(self._shared)
        else:
            self._align(self._shared)
        if size == self._count and all(
            ((ours := self._experiment.label(name).codes[self._rows]) == codes[self._needed])[
                ours != NONE
            ].all()
            for name, codes in self.labels.items()
        ):
            return self._needed
        if not self.labels:
            grid = ' For a program with a grid of its own, set "interpolate" or "match".'
            raise InputError(
                f"{self._what} has {size} rows, not {self._count}.{grid * bool(self._experiment.reading)}"
            )
        theirs, ours = self._keys()
        first = np.full(max(theirs.max(), ours.max()) + 1, NONE)
        first[theirs[::-1]] = np.arange(size)[::-1]
        for row in self._rows[first[ours] == NONE][:1]:
            raise InputError(f"{self._what} has no row with {self._describe(row)}.")
        twins = self._values[:, first[theirs]]
        differing = ((twins != self._values) & ~(np.isnan(twins) & np.isnan(self._values))).any(axis=0)
        for row in self._rows[np.isin(ours, theirs[differing])][:1]:
            raise InputError(
                f"{self._what} has several different rows with {self._describe(row)}. Give both sides a "
                'column that tells them apart, or narrow the result, as with a listing\'s "until".'
            )
        return np.asarray(first[ours])

    def _column(self, name: str) -> Vector:
        if name not in self._result or self._result[name].dtype.kind != "f":
            raise InputError(f'{self._what} has no column "{name}".{suggest(name, self._result)}')
        return self._result[name]

    def _long_form(self, result: Columns) -> Columns:
        """If the result lacks the column to match on, the data's labels name the result's columns."""
        experiment = self._experiment
        lacking = [name for name in experiment.match or () if name not in result]
        if not lacking:
            return result
        name, *others = lacking
        absent = f'{self._what} has no column "{name}" to match on'
        # A forecast may ask for one of the result's own columns, which the data does not have.
        labelled = [each for each in experiment.observed if each in experiment.table.names]
        if others or len(labelled) > 1:
            raise InputError(f"{absent}. Its columns are {listing(result)}.{suggest(name, result)}")
        label, numbers = experiment.label(name), {k: v for k, v in result.items() if v.dtype.kind == "f"}
        headings = dict(zip(label.find(np.array(list(numbers), dtype=str)).tolist(), numbers, strict=True))
        _, firsts = np.unique(label.codes[self._rows], return_index=True)
        rows = self._rows[firsts]
        for row in (row for row in rows if label.codes[row] not in headings):
            raise InputError(
                f'{absent}, nor one named "{label.typed[row]}" for {experiment.table.place(row)}. '
                f"Its columns are {listing(result)}.{suggest(str(label.typed[row]), result)}"
            )
        parts = [numbers[headings[code]] for code in label.codes[rows]]
        if len({part.shape for part in parts}) > 1:
            raise InputError(f'the columns of {self._what} that "{name}" names differ in length.')
        long = {
            k: np.tile(v, len(rows))
            for k, v in result.items()
            if k in experiment.conditions or k in experiment.observed
        }
        long[name] = np.repeat(label.typed[rows], len(parts[0]))
        return long | dict.fromkeys(labelled, np.concatenate(parts))

    def _lacking(self, name: str) -> tuple[Indices, Indices]:
        """The codes of the result's rows, and the data's rows whose value is not among them."""
        label = self._experiment.label(name)
        codes, ours = label.find(self._result[name]), label.codes[self._rows]
        if codes is label.codes:
            return codes, self._rows[:0]
        return codes, self._rows[(ours != NONE) & ~np.isin(ours, codes)]

    def _align(self, names: Collection[str]) -> None:
        experiment = self._experiment
        for name in names:
            if name not in self._shared:
                raise InputError(f'"{name}" in {self._what} does not have one value for each row.')
            codes, lacking = self._lacking(name)
            stated = name in (experiment.match or ())
            if not len(lacking):
                self.labels[name] = codes
            elif stated or self._is_label(name):
                shown = ", ".join(map(str, self._result[name][:4].tolist())) + ", ..." * (len(codes) > 4)
                raise InputError(
                    f"{self._what} has no row with {self._describe(lacking[0], [name])}; "
                    f"its own are {shown}.{'' if stated else f' {remedy(experiment, name)}.'}"
                )

    def _is_label(self, name: str) -> bool:
        """Whether it is plain from one run that a column cannot be a computed output."""
        experiment, table = self._experiment, self._experiment.table
        leads = name == table.names[0] and table.rows > 1 and not self._abscissa
        return name not in self._measured and (
            leads or (name in table.columns and experiment.label(name).is_text)
        )

    def _keys(self) -> tuple[Indices, Indices]:
        """A number for each combination of labels: of the result's rows, and of the data's."""
        size = self._values.shape[1]
        keys = np.zeros(size + len(self._rows), np.intp)
        for name, codes in self.labels.items():
            label = self._experiment.label(name)
            ours = label.codes[self._rows]
            both = np.concatenate([codes + 2, np.where(ours == NONE, 0, ours + 2)])
            keys = np.unique(keys * (len(label.distinct) + 2) + both, return_inverse=True)[1]
        return keys[:size], keys[size:]

    def _describe(self, row: int, names: Collection[str] = ()) -> str:
        cells = [f"{name} = {self._experiment.label(name).typed[row]}" for name in names or self.labels]
        return f"{' and '.join(cells)}, as in {self._experiment.table.place(row)}"

    def _interpolated(self, abscissa: str) -> Matrix:
        """Along each of the result's curves, which are told apart by their labels."""
        grid, wanted = self._column(abscissa), self._experiment.table.numbers(abscissa)[self._rows]
        self._align(self._experiment.match or self._shared)
        if not self._experiment.match and ((np.diff(grid) > 0).all() or (np.diff(grid) < 0).all()):
            self.labels.clear()
        theirs, ours = self._keys()
        values = np.empty((len(self._values), len(wanted)))
        for key in np.unique(ours):
            curve, rows = theirs == key, ours == key
            what = f'"{abscissa}" in {self._what}'
            what += f", for {self._describe(self._rows[rows][0])}," if self.labels else ""
            values[:, rows] = _interpolate(grid[curve], self._values[:, curve], wanted[rows], what)
        return values


def _interpolate(grid: Vector, values: Matrix, wanted: Vector, what: str) -> Matrix:
    """Straight lines between the program's points, and never beyond them."""
    if not np.isfinite(grid).all():
        return np.full((len(values), len(wanted)), np.nan)
    if len(grid) < 2:
        raise InputError(f"{what} has too few rows to interpolate.")
    if grid[0] > grid[-1]:
        grid, values = grid[::-1], values[:, ::-1]
    steps = np.diff(grid)
    if (steps < 0).any():
        raise InputError(f"{what} both rises and falls, so it cannot be interpolated.")
    if 2 * np.count_nonzero(np.diff(values)[:, steps == 0].any(axis=0)) >= len(grid):
        raise InputError(
            f"{what} has several different rows at most of its values. If they are several curves, name the "
            'column that tells them apart in "match"; if not, print more digits.'
        )
    rounding = PRINTED_PRECISION * np.abs(grid[[0, -1]]) + 1e-12 * (grid[-1] - grid[0])
    below, above = np.minimum(rounding, steps[[0, -1]])
    outside = (wanted < grid[0] - below) | (wanted > grid[-1] + above)
    if outside.any():
        raise InputError(
            f"{what} runs from {grid[0]:g} to {grid[-1]:g}, but the data has {wanted[outside][0]:g}."
        )
    return np.array([np.interp(wanted, grid, column) for column in values])
