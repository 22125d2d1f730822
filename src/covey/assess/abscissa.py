"""Which column a fit should be read along. A job does not say, so the model's outputs tell."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.assess.view import spaced
from covey.problem.arrays import Vector
from covey.problem.noise import Term

ROWS_TRIED = 2000
MOST_INPUTS = 5


@dataclass(frozen=True)
class Abscissa:
    column: str | None  # None for the row's number
    values: Vector  # at the term's observations
    curve: bool  # the outputs are a smooth function of it alone


def _shape(x: Vector, fit: Vector) -> tuple[bool, float]:
    """Whether the fit zigzags along x, and the length of its steps."""
    order = np.argsort(x, kind="stable")
    steps, tiny = np.diff(fit[order]), 1e-9 * abs(fit).max()
    signs = np.sign(steps[abs(steps) > tiny])
    repeats_differ = (abs(steps[np.diff(x[order]) == 0]) > tiny).any()
    turns = np.count_nonzero(np.diff(signs))
    return bool(repeats_differ or 3 * turns > len(signs)), float(abs(steps).sum())


def abscissas(term: Term, table: Mapping[str, Any], observed: Collection[str], fit: Vector) -> list[Abscissa]:
    """The best first. One that makes the fit a curve stands alone, as others may derive from the data."""
    tried, found = spaced(len(fit), ROWS_TRIED), []
    for name, column in table.items():
        if name in observed or column.dtype.kind != "f":
            continue
        values = column[term.rows]
        x, sd = values[tried], term.sd[tried]
        if np.isfinite(values).all() and np.ptp(values) > 0 and not np.allclose(x * sd[0], sd * x[0], atol=0):
            found.append((*_shape(x, fit[tried]), name, values))
    if not found:
        rows = term.rows.astype(float) + 1
        return [Abscissa(None, rows, len(fit) > 2 and not _shape(rows[tried], fit[tried])[0])]
    shortest = min(length for _, length, _, _ in found)
    found.sort(key=lambda each: (each[0], max(each[1], shortest * (1 + 1e-9))))
    ranked = [Abscissa(name, values, not zigzag) for zigzag, _, name, values in found]
    return ranked[: 1 if ranked[0].curve else MOST_INPUTS]
