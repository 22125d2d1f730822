"""Which column a fit should be read along. Unless the user says, the model's outputs tell."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from covey.assess.view import spaced
from covey.problem.arrays import Indices, Vector
from covey.problem.seams import stream

ROWS_TRIED = 2000
MOST_INPUTS = 5
SHORTEST_SERIES = 3  # rows, on average


@dataclass(frozen=True)
class Abscissa:
    """A table may stack several series, such as curves at different temperatures."""

    column: str | None  # None for the row's number
    values: Vector  # at the term's observations
    curve: bool  # within each series, the outputs are a smooth function of it alone
    series: Indices  # each observation's, from 0
    by: tuple[str, ...] = ()  # the columns that tell the series apart, unless they are the job's members

    @cached_property
    def order(self) -> Indices:
        """By series, then by value. Ties are shuffled, as repeats may be listed by their observed value."""
        shuffled = stream(0, "ties").permutation(len(self.values))
        return shuffled[np.lexsort((self.values[shuffled], self.series[shuffled]))]

    @cached_property
    def runs(self) -> list[Indices]:
        """Each series' observations, in order."""
        return np.split(self.order, np.flatnonzero(np.diff(self.series[self.order])) + 1)


def _shape(x: Vector, fit: Vector, series: Indices) -> tuple[bool, float]:
    """Whether the fit zigzags along x, and the length of its steps."""
    tried = spaced(len(fit), ROWS_TRIED)
    order = tried[np.lexsort((x[tried], series[tried]))]
    within = np.diff(series[order]) == 0
    steps, tiny = np.diff(fit[order])[within], 1e-9 * abs(fit).max()
    moving = abs(steps) > tiny
    repeats_differ = (moving & (np.diff(x[order])[within] == 0)).any()
    turns = np.diff(np.sign(steps[moving])) * (np.diff(series[order][1:][within][moving]) == 0)
    return bool(repeats_differ or 3 * np.count_nonzero(turns) > moving.sum()), float(abs(steps).sum())


def _ranked(numbers: Mapping[str, Vector], fit: Vector, series: Indices) -> list[Abscissa]:
    shapes = {name: _shape(values, fit, series) for name, values in numbers.items()}
    varying = [name for name, values in numbers.items() if _varies(values, series)] or list(numbers)
    shortest = min(shapes[name][1] for name in varying) * (1 + 1e-9)
    varying.sort(key=lambda name: (shapes[name][0], max(shapes[name][1], shortest)))
    return [Abscissa(name, numbers[name], not shapes[name][0], series) for name in varying]


def _varies(values: Vector, series: Indices) -> bool:
    first = np.unique(series, return_index=True)[1]
    return bool((values != values[first][np.searchsorted(series[first], series)]).any())


def _stacked(name: str, x: Vector, labels: Mapping[str, Indices], fit: Vector) -> Abscissa | None:
    """Along x, in the series that the other columns with few values mark out."""
    series, by = np.zeros(len(x), np.intp), list[str]()
    for other, codes in labels.items():
        finer = np.unique(series * (codes.max() + 1) + codes, return_inverse=True)[1]
        if other != name and series.max() < finer.max() < len(x) / SHORTEST_SERIES:
            series, by = finer, [*by, other]
            if _varies(x, series) and not _shape(x, fit, series)[0]:
                return Abscissa(name, x, True, series, tuple(by))
    return None


def _counts_rows(values: Vector) -> bool:
    return bool((np.diff(values) == 1).all())


def abscissas(
    columns: Mapping[str, Any],
    rows: Indices,
    fit: Vector,
    noise: Vector,
    members: Indices | None = None,
    wanted: Collection[str] = (),
) -> list[Abscissa]:
    """The best first. One that makes the fit a curve stands alone, as others may derive from the data.

    `columns` are the table's inputs, and `rows` the observed ones. A column of errors is known by being
    proportional to `noise`. The first of the columns `wanted` that the table has is used whatever its shape.
    """
    series = np.zeros(len(rows), np.intp) if members is None else members
    observed = {name: column[rows] for name, column in columns.items()}
    finite = {name: x for name, x in observed.items() if x.dtype.kind == "f" and np.isfinite(x).all()}
    inputs = [name for name, x in finite.items() if not np.allclose(x * noise[0], noise * x[0], atol=0)]
    numbers = {name: finite[name] for name in [name for name in wanted if name in finite][:1] or inputs}
    numbers = {name: x for name, x in numbers.items() if np.ptp(x) > 0 or name in wanted}
    if not numbers:
        counted = rows.astype(float) + 1
        return [Abscissa(None, counted, len(fit) > 2 and not _shape(counted, fit, series)[0], series)]
    ranked = _ranked(numbers, fit, series)
    if members is None and (not ranked[0].curve or _counts_rows(ranked[0].values)):
        texts = [name for name, x in observed.items() if x.dtype.kind != "f"]
        labels = {name: np.unique(observed[name], return_inverse=True)[1] for name in (*texts, *inputs)}
        stacks = [stack for name, x in numbers.items() if (stack := _stacked(name, x, labels, fit))]
        if ranked[0].curve:  # a true input may count up too, and then it is a curve across the whole table
            stacks = [stack for stack in stacks if not _counts_rows(stack.values)]
        if stacks:
            return [min(stacks, key=lambda stack: (stack.series.max(), _counts_rows(stack.values)))]
    return ranked[: 1 if ranked[0].curve else MOST_INPUTS]
