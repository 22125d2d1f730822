"""Does the model fit each observed column, with the noise that the job states?

If the job is right, the residuals at any one posterior draw are independent standard normals, however
many parameters were fitted (Johnson 2007, on pivotal quantities). So each test is an ordinary one, made at
several draws, and its median p-value is used. The level is shared among all tests of all columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import nan, sqrt
from typing import Any

import numpy as np
from scipy import special as sp

from covey.assess.abscissa import Abscissa, abscissas
from covey.assess.residuals import movable, outlier, pattern, pull, serial, squares
from covey.assess.view import PosteriorView
from covey.problem.arrays import Indices, Matrix
from covey.problem.likelihoods import ByMember, Discrepancy, Term
from covey.problem.posterior import Problem

LEVEL = 0.02  # for a whole job, before the median over draws makes it stricter
TESTS = ("pull", "pattern", "outlier", "noise")
NOISE_MATTERS = 1.1  # with very many rows, a smaller error in the noise level is certain but harmless
# Once the columns together show a pattern, one has it at this level, or if its residuals are this smooth.
FOLLOWING, SMOOTH, SMOOTH_ROWS = 0.01, 0.9, 10
DRAWS, VALUES = 128, 2_000_000
FLAGS = ("pull", "pattern", "outlier", "noise too small", "noise too large")
NARROWING = ("pull", "pattern", "noise too small")  # the flags that mean too narrow a posterior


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
    flags: tuple[str, ...]  # of FLAGS
    scatter: float = nan  # the rms without an outlier
    correlation: float = nan  # between neighbours along that column


def discrepancy_column(term: Term) -> str | None:
    first = term.parts[0] if isinstance(term, ByMember) else term
    return first.along_column if isinstance(first, Discrepancy) else None


def input_columns(problem: Problem, term: Term, table: Mapping[str, Any]) -> dict[str, Any]:
    observed = {each.column for each in problem.terms if each.experiment == term.experiment}
    return {name: values for name, values in table.items() if name not in observed}


def inputs_of(
    view: PosteriorView, term: Term, table: Mapping[str, Any], wanted: Sequence[str]
) -> list[Abscissa]:
    """A term's likely abscissas, among its table's columns."""
    columns = input_columns(view.problem, term, table)
    fit, wanted = view.mean_outputs(term), [*wanted, *filter(None, [discrepancy_column(term)])]
    with np.errstate(all="ignore"):
        noise = term.spread(view.centre, fit) if term.generative else np.ones(len(fit))
        return abscissas(columns, term.rows, fit, noise, term.members, wanted)


def _orders(inputs: Sequence[Abscissa]) -> list[tuple[Abscissa, Indices]]:
    """Along each input: series by series and, for what they have in common, across them."""
    found = [(each, each.order) for each in inputs]
    across = (each for each in inputs if len(each.runs) > 1 and each.column)
    return found + [(each, replace(each, series=0 * each.series).order) for each in across]


def _tests(
    residuals: Matrix, directions: Matrix, inputs: Sequence[Abscissa], normal: bool, alone: bool, level: float
) -> tuple[dict[str, float], Abscissa, float]:
    """The p-values, where a pattern is strongest, and the mean square. A cause that is found is taken out."""
    p, free, along = dict.fromkeys(TESTS, 1.0), residuals.shape[1], inputs[0]
    p["outlier"] = outlier(residuals, normal)
    if p["outlier"] < level:
        residuals[:, abs(residuals.mean(axis=0)).argmax()] = 0
        free -= 1
    pulls = residuals @ directions.T
    if len(directions):
        p["pull"] = pull(pulls, residuals, alone)
    if p["pull"] < level:  # what other parameter values would mend is no fault of the model or the noise
        residuals, free = residuals - pulls @ directions, free - len(directions)
    total = float(np.median(squares(residuals)))
    if free > 0:
        orders = _orders(inputs)
        patterns = [pattern(residuals[:, order]) * len(orders) for _, order in orders]
        p["pattern"], along = min(patterns), orders[int(np.argmin(patterns))][0]
        p["noise"] = 2 * float(min(sp.chdtr(free, total), sp.chdtrc(free, total)))
    return {test: min(value, 1.0) for test, value in p.items()}, along, total / max(free, 1)


def _check(view: PosteriorView, term: Term, inputs: Sequence[Abscissa], level: float) -> FitCheck:
    count = len(term.observed)
    unchecked = FitCheck(term.experiment, term.column, count, nan, nan, int(term.rows[0]), None, {}, ())
    if not term.generative:
        return unchecked
    points, outputs = view.fitted(term, max(4, min(DRAWS, VALUES // count)))
    held = term.normal_scores(term.holding(points, view.centre), outputs)
    sound = np.isfinite(held).all(axis=1)  # a linearised model can leave a logarithm's domain
    if not sound.any():
        return unchecked
    points, outputs, held = points[sound], outputs[sound], held[sound]
    # The directions come from other draws than the residuals, which would otherwise lie along them.
    moving = view.problem.modelled.copy()
    moving[list(term.shifts)] = True
    others = term.residuals(term.holding(points[1::2], view.centre), outputs[1::2])
    directions = movable(points[1::2, moving], others)
    residuals = term.normal_scores(points[::2], outputs[::2])
    p, along, mean_square = _tests(
        residuals, directions, inputs, term.normal, len(view.problem.terms) == 1, level
    )
    flags = [test for test in ("pull", "pattern", "outlier") if p[test] < level]
    if "pattern" not in flags:
        along = inputs[0]
    p["serial"] = serial(held[::2, along.order], directions[:, along.order])

    central = term.residuals(view.centre, view.mean_outputs(term))
    worst = int(abs(central).argmax())
    rest = central[along.order[along.order != worst] if "outlier" in flags else along.order]
    scatter = sqrt(np.mean(rest**2))
    if p["noise"] < level and max(mean_square, scatter**2) * NOISE_MATTERS**2 < 1:
        flags.append("noise too large")
    elif p["noise"] < level and min(mean_square, scatter**2) > NOISE_MATTERS**2:
        flags.append("noise too small")
    correlation = 1 - np.mean(np.diff(rest) ** 2) / (2 * scatter**2) if len(rest) > 2 and scatter else nan
    return FitCheck(
        term.experiment, term.column, count, sqrt(central @ central / count), float(central[worst]),
        int(term.rows[worst]), along.column, p, tuple(flags), scatter, float(correlation),
    )  # fmt: skip


def _with_serial_patterns(fits: Sequence[FitCheck], level: float) -> list[FitCheck]:
    """Many short series can show together what none shows alone, by Stouffer's sum of their scores."""
    p = np.array([fit.p_values.get("serial", nan) for fit in fits])
    scores = -sp.ndtri(np.clip(p[np.isfinite(p)], 1e-4, 1 - 1e-4))  # so that no one of them decides
    together = len(scores) > 2 and sp.ndtr(-scores.sum() / sqrt(len(scores))) < level
    found = []
    for fit, own in zip(fits, p, strict=True):
        p_values = {test: value for test, value in fit.p_values.items() if test != "serial"}
        follows = own < FOLLOWING or (fit.correlation > SMOOTH and fit.count >= SMOOTH_ROWS)
        if (own < level or (together and follows)) and "pattern" not in fit.flags:
            p_values["pattern"] = float(np.fmin(p_values["pattern"], own))
            fit = replace(fit, flags=tuple(sorted([*fit.flags, "pattern"], key=FLAGS.index)))
        found.append(replace(fit, p_values=p_values))
    return found


def _without_symptoms(fits: Sequence[FitCheck], terms: Sequence[Term]) -> list[FitCheck]:
    """A misfit makes residuals large, or makes them look small by inflating an inferred noise level."""
    spoilt = [bool({"pull", "pattern", "outlier"} & set(fit.flags)) for fit in fits]
    inflated = {index for term, bad in zip(terms, spoilt, strict=True) if bad for index in term.sizes}
    found = []
    for fit, term in zip(fits, terms, strict=True):
        symptoms = {"noise too small"} if "pattern" in fit.flags else set()
        if {"pull", "pattern"} & set(fit.flags) or inflated & set(term.sizes):
            symptoms.add("noise too large")
        found.append(replace(fit, flags=tuple(flag for flag in fit.flags if flag not in symptoms)))
    return found


def check_fits(view: PosteriorView, inputs: Sequence[Sequence[Abscissa]]) -> list[FitCheck]:
    """One for each term. `inputs` holds each term's likely abscissas."""
    terms = view.problem.terms
    level = LEVEL / (len(TESTS) * len(terms))
    with np.errstate(all="ignore"):
        fits = [_check(view, term, own, level) for term, own in zip(terms, inputs, strict=True)]
    return _without_symptoms(_with_serial_patterns(fits, level / 2), terms)
