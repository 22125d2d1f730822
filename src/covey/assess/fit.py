"""Does the model fit each observed column, with the noise that the job states?

If the job is right, the residuals at any one posterior draw are independent standard normals, however
many parameters were fitted (Johnson 2007, on pivotal quantities). So each test is an ordinary one, made at
several draws, and its median p-value is used. The level is shared among all tests of all columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np
from scipy import special as sp

from covey.assess.abscissa import Abscissa, abscissas
from covey.assess.view import PosteriorView
from covey.problem.arrays import Indices, Matrix, Vector
from covey.problem.noise import Term
from covey.problem.seams import stream

LEVEL = 0.02  # for a whole job, before the median over draws makes it stricter
TESTS = ("pull", "pattern", "outlier", "noise")
NOISE_MATTERS = 1.1  # with very many rows, a smaller error in the noise level is certain but harmless
QUIET = 0.85  # an rms residual below which the noise level may be too large
PATTERN_CREDIT = 20.0
FEWEST_SPARE = 4
DRAWS, VALUES = 128, 2_000_000
BINS = 64


@dataclass(frozen=True)
class FitCheck:
    """Sizes are in noise sds, of the residuals at the posterior's centre."""

    experiment: str
    column: str
    count: int
    rms: float
    worst: float  # the largest residual,
    worst_row: int  # and its row of the table, from 0
    along: str | None  # the column along which a pattern is strongest; None for the row's number
    p_values: dict[str, float]  # by test
    flags: tuple[str, ...]  # "pull", "pattern", "outlier", "noise too small" or "noise too large"


def _scores(term: Term, points: Matrix, residuals: Matrix) -> Matrix:
    """Student-t residuals as normal ones, by Wallace's (1959) approximation."""
    if term.gaussian:
        return residuals
    df = term.degrees(points)
    return np.asarray(
        np.sign(residuals) * (8 * df + 1) / (8 * df + 3) * np.sqrt(df * np.log1p(residuals**2 / df))
    )


def _excess(part: Vector, size: int, total: Vector, count: int, credit: float = 1.0) -> Vector:
    """The p-value of the squares in `size` of `count` directions, beside those in the others.

    A wrong noise level is thus not taken for something else. Where it is too large, the draws' own spread
    would stand out, so there the squares must also be large beside the stated noise. Elsewhere, being so
    may lower the p-value, by a factor of up to `credit`.
    """
    if count <= size:
        return np.ones_like(part)
    p = sp.betainc((count - size) / 2, size / 2, np.clip(1 - part / total, 0, 1))
    stated = sp.chdtrc(size, part)
    return np.asarray(
        np.clip(stated, p / credit, p) if np.median(total) > QUIET**2 * count else np.fmax(p, stated)
    )


def _squares(values: Matrix) -> Vector:
    return np.asarray(np.vecdot(values, values))


def _pattern(residuals: Matrix) -> float:
    """Of ordered residuals: Neyman's smooth tests on the first few cosines, and the lag-one correlation."""
    count, total = residuals.shape[1], _squares(residuals)
    bins = min(BINS, count)
    edges = np.arange(bins + 1) * count // bins
    weight = np.sqrt(np.diff(edges))
    waves = np.cos(np.pi * np.outer((edges[:-1] + edges[1:]) / (2 * count), np.arange(max(1, bins // 2))))
    basis = np.linalg.qr(waves * weight[:, None])[0]
    power = np.cumsum((np.add.reduceat(residuals, edges[:-1], axis=1) / weight @ basis) ** 2, axis=1)
    sizes = [size for size in (1, 3, 6, 12, 32) if size <= power.shape[1]]
    found = [_excess(power[:, size - 1], size, total, count, PATTERN_CREDIT) for size in sizes]
    # The lag-one correlation is distributed much as Pearson's would be with three more rows.
    lagged = np.maximum(np.vecdot(residuals[:, 1:], residuals[:, :-1]), 0)
    found.append(_excess(lagged**2 / total, 1, total, count + 3, PATTERN_CREDIT) / 2)
    return float(np.median(found, axis=1).min() * len(found))


def _outlier(residuals: Matrix) -> float:
    count = residuals.shape[1]
    return float(np.median(_excess(abs(residuals).max(axis=1) ** 2, 1, _squares(residuals), count)) * count)


def _movable(points: Matrix, misfits: Matrix) -> Matrix:
    """Orthonormal rows that span the ways in which the parameters can move the residuals."""
    if len(misfits) < 2:
        return misfits[:0]
    moves, steps = misfits - misfits.mean(axis=0), points - points.mean(axis=0)
    sizes, scores = np.linalg.eigh(moves @ moves.T)
    kept = sizes > max(1e-6 * sizes[-1], 1e-20 * _squares(misfits).max())
    # The faint ways count only if they are linear in the parameters, and so not mere curvature.
    linear = np.zeros_like(kept)
    if len(points) > 2 * points.shape[1]:
        linear = _squares(scores.T @ np.linalg.qr(steps)[0]) > 0.9
    chosen = np.flatnonzero(kept & (linear | (sizes > 1e-2 * sizes[-1])))[::-1][: points.shape[1]]
    return np.asarray((scores[:, chosen] / np.sqrt(sizes[chosen])).T @ moves)


def _pull(pulls: Matrix, residuals: Matrix, alone: bool) -> float:
    """With too few rows to show their own scatter, an experiment's stated noise is taken at its word."""
    size, count = pulls.shape[1], residuals.shape[1]
    if count - size < FEWEST_SPARE and not alone:
        return float(np.median(sp.chdtrc(size, _squares(pulls))))
    return float(np.median(_excess(_squares(pulls), size, _squares(residuals), count)))


def _order(along: Abscissa) -> Indices | slice:
    """Ties are shuffled, as repeats may have been listed by their observed value."""
    if (np.diff(along.values) > 0).all():
        return slice(None)
    shuffled = stream(0, "ties").permutation(len(along.values))
    return shuffled[np.argsort(along.values[shuffled])]


def _tests(
    residuals: Matrix, directions: Matrix, inputs: Sequence[Abscissa], alone: bool, level: float
) -> tuple[dict[str, float], tuple[str, ...], Abscissa]:
    """The p-values, the flags, and where a pattern is strongest. A cause that is found is taken out."""
    p, free, along = dict.fromkeys(TESTS, 1.0), residuals.shape[1], inputs[0]
    p["outlier"] = _outlier(residuals)
    if p["outlier"] < level:
        residuals[:, abs(residuals.mean(axis=0)).argmax()] = 0
        free -= 1
    pulls = residuals @ directions.T
    if len(directions):
        p["pull"] = _pull(pulls, residuals, alone)
    if p["pull"] < level:  # what other parameter values would mend is no fault of the model or the noise
        residuals, free = residuals - pulls @ directions, free - len(directions)
    squares = float(np.median(_squares(residuals)))
    if free > 0:
        patterns = [_pattern(residuals[:, _order(each)]) * len(inputs) for each in inputs]
        p["pattern"], along = min(patterns), inputs[int(np.argmin(patterns))]
        p["noise"] = 2 * float(min(sp.chdtr(free, squares), sp.chdtrc(free, squares)))
    flags = [test for test in ("pull", "pattern", "outlier") if p[test] < level]
    if p["noise"] < level and squares * NOISE_MATTERS**2 < free:
        flags.append("noise too large")
    elif p["noise"] < level and squares > free * NOISE_MATTERS**2 and "pattern" not in flags:
        flags.append("noise too small")
    return p, tuple(flags), along


def _check(view: PosteriorView, term: Term, inputs: Sequence[Abscissa], level: float) -> FitCheck:
    count = len(term.observed)
    points, outputs = view.fitted(term, max(4, min(DRAWS, VALUES // count)))
    misfits = term.misfit(points, outputs)
    if not (sound := np.isfinite(misfits).all(axis=1)).all():  # a linearised model can leave a log's domain
        points, misfits = points[sound], misfits[sound]
    if not len(points):
        return FitCheck(term.experiment, term.column, count, np.nan, np.nan, 0, None, {}, ())
    central = term.residuals(view.centre, view.mean_outputs(term))
    # The directions come from other draws than the residuals, which would otherwise lie along them.
    residuals = _scores(term, points[::2], misfits[::2] / term.level(points[::2]))
    moving = view.problem.modelled.copy()
    moving[[index for index in (term.offset, term.gain) if index is not None]] = True
    directions = _movable(points[1::2, moving], misfits[1::2])
    p, flags, along = _tests(residuals, directions, inputs, len(view.problem.terms) == 1, level)
    if term.levels and "outlier" in flags:  # the outlier itself has raised an inferred level
        flags = tuple(flag for flag in flags if flag != "noise too large")
    worst = int(abs(central).argmax())
    return FitCheck(
        term.experiment, term.column, count, sqrt(central @ central / count), float(central[worst]),
        int(term.rows[worst]), along.column,
        {test: min(value, 1.0) for test, value in p.items()}, flags,
    )  # fmt: skip


def inputs_of(view: PosteriorView, term: Term, tables: Mapping[str, Mapping[str, Any]]) -> list[Abscissa]:
    observed = {each.column for each in view.problem.terms if each.experiment == term.experiment}
    return abscissas(term, tables[term.experiment], observed, view.mean_outputs(term))


def check_fits(view: PosteriorView, tables: Mapping[str, Mapping[str, Any]]) -> list[FitCheck]:
    """One for each term. `tables` holds each experiment's columns."""
    terms = view.problem.terms
    level = LEVEL / (len(TESTS) * len(terms))
    with np.errstate(all="ignore"):
        return [_check(view, term, inputs_of(view, term, tables), level) for term in terms]
