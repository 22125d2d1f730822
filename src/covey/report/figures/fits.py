"""Each observed column with its fit, bands and residuals. No model is run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from covey.assess import bands
from covey.assess.abscissa import SHORTEST_SERIES, Abscissa
from covey.assess.fit import FitCheck, inputs_of
from covey.assess.view import METHODS, spaced
from covey.errors import InputError, listing, suggest
from covey.problem.arrays import Indices, Matrix, Vector
from covey.problem.likelihoods import Term
from covey.report.data import ResultData
from covey.report.figures import canvas
from covey.report.figures.canvas import (
    COLOURS,
    DASHES,
    FAINT,
    INK,
    MOST_VECTORS,
    NARROW,
    PRIOR,
    SERIES,
    Panel,
    band,
    panel,
)
from covey.report.figures.labels import column_title, distinct, set_ticks, text, ticks
from covey.report.misfit import fit_name, flag_words

LEVEL = 0.9
MOST_ROWS, BAND_ROWS, BAR_ROWS = 2000, 200, 150
DRAWS, CURVES, REPLICATES = 800, 50, 1600
MEANS = 40  # of neighbouring residuals, where there are many
MOST_WORDS = 12  # rows, for a text column to name them
LEFT, ACROSS, TALL = 0.8, NARROW - 1.0, 1.9


@dataclass(frozen=True, eq=False)
class _Column:
    """One term, laid along its abscissa, with what all of its panels share."""

    result: ResultData
    term: Term
    along: Abscissa
    annotate: bool

    @cached_property
    def fit(self) -> Vector:
        assert self.result.view
        return self.term.centre(self.result.view.centre, self.result.view.mean_outputs(self.term))

    @cached_property
    def error(self) -> Vector:
        """On the linked scale. Without an error model that says, it is 1, so residuals keep their units."""
        view, term = self.result.view, self.term
        assert view
        return (
            term.spread(view.centre, view.mean_outputs(term)) if term.generative else np.ones(len(self.fit))
        )

    def standardised(self, values: Matrix, rows: Indices) -> Matrix:
        return np.asarray((self.term.link(values) - self.term.link(self.fit[rows])) / self.error[rows])

    def series_name(self, rows: Indices) -> str:
        if self.term.members is not None:
            return self.term.member_names[int(self.term.members[rows[0]])]
        table, row = self.result.contents.tables[self.term.experiment], self.term.rows[rows[0]]
        values = ((name, table[name][row]) for name in self.along.by)
        return ", ".join(str(v) if isinstance(v, str) else f"{name} = {v:.10g}" for name, v in values)


@dataclass(frozen=True, eq=False)
class FitPanel(Panel):
    column: _Column
    fit: FitCheck
    series: list[Indices]  # the observations of each curve, in order

    @property
    def term(self) -> Term:
        return self.column.term


def require_columns(result: ResultData, against: Sequence[str]) -> None:
    terms, tables = result.problem.terms, result.contents.tables
    observed = {(term.experiment, term.column) for term in terms}
    known = dict.fromkeys(
        name
        for term in terms
        for name, values in tables[term.experiment].items()
        if (term.experiment, name) not in observed
        and values.dtype.kind == "f"
        and np.isfinite(values[term.rows]).all()
    )
    for name in against:
        if name not in known:
            raise InputError(
                f'against: no table has an input "{name}" with a number in every observed row. '
                f"There are {listing(known)}.{suggest(name, known)}"
            )


def panels(result: ResultData, against: Sequence[str], annotate: bool) -> list[FitPanel]:
    """One for each observed column or, if it holds members or many curves, for each of those."""
    assert result.view
    found: list[tuple[_Column, FitCheck, str, list[Indices]]] = []
    for term, fit, inputs in zip(result.problem.terms, result.fits, result.abscissas, strict=True):
        table = result.contents.tables[term.experiment]
        if set(against) & table.keys():
            inputs = inputs_of(result.view, term, table, against)
        along = next((each for each in inputs if each.column == fit.along), inputs[0])
        column, name = _Column(result, term, along, annotate), fit_name(result, term.experiment, term.column)
        runs = along.runs
        if len(runs) * SHORTEST_SERIES > len(term.rows):
            found.append((column, fit, name, [np.argsort(along.values, kind="stable")]))
        elif len(runs) > len(SERIES):
            found += [(column, fit, column.series_name(run), [run]) for run in runs]
        else:
            found.append((column, fit, name, runs))
    titles = distinct(tuple(dict.fromkeys(name for *_, name, _ in found)), 32)
    shown = dict(zip(dict.fromkeys(name for *_, name, _ in found), titles, strict=True))
    return [
        FitPanel(fit.experiment, name, shown[name], bool(fit.flags), column, fit, series)
        for column, fit, name, series in found
    ]


def _others(column: _Column) -> list[tuple[str, str, Any, Vector]]:
    """Further single fits: the label, the colour and dashes, and the readings."""
    result, term = column.result, column.term
    view, checkpoint, parameters = result.view, result.checkpoint, result.problem.parameters
    assert view
    found = [
        (f"{METHODS[name]} mode", COLOURS[name], DASHES[name], gaussian.mode, gaussian.outputs)
        for name, gaussian in result.gaussians.items()
        if name != view.method
    ]
    if column.annotate and view.marked is not None:
        points, outputs = np.split(view.marked, [parameters.size], axis=1)
        best = result.problem.log_posterior(points, outputs).argmax()
        found.append(("best stored draw", INK, ":", points[best], outputs[best]))
    reach = 0.0101 * np.where(parameters.start, abs(parameters.start), parameters.typical)
    if column.annotate and (abs(checkpoint.probe - parameters.start) <= reach).all():
        found.append(("near the start", PRIOR, "-", checkpoint.probe, checkpoint.probe_outputs))
    return [
        (label, colour, dashes, term.centre(point, outputs[term.span]))
        for label, colour, dashes, point, outputs in found
    ]


def _posterior(
    column: _Column, rows: Indices, curve: bool, colour: str, alone: bool, upper: Axes, lower: Axes
) -> None:
    term, view, x = column.term, column.result.view, column.along.values[rows]
    assert view
    ascending, back = np.unique(rows, return_inverse=True)
    points, outputs = view.fitted(term, DRAWS, ascending)
    curves = term.take(ascending).centre(points, outputs)[:, back]
    found = [(bands.ends(curves, LEVEL), 0.35, "90% credible")]
    if term.generative:
        predictive = bands.predictive(term, points, outputs, LEVEL, ascending, replicates=REPLICATES)[:, back]
        found.insert(0, (predictive, 0.13, "90% predictive"))
    for ends, alpha, label in found:
        band(upper, x, ends, curve, color=colour, alpha=alpha, label=label)
        if alone:
            band(lower, x, column.standardised(ends, rows), curve, color=colour, alpha=alpha)
    if curve and alone:
        lines = [np.column_stack([x, each]) for each in curves[spaced(len(curves), CURVES)]]
        drawn = LineCollection(lines, colors=colour, linewidths=0.4, alpha=0.25, label=f"{len(lines)} draws")
        drawn.set_rasterized(len(lines) * len(rows) > MOST_VECTORS)
        upper.add_collection(drawn, autolim=False)
    label = METHODS[view.method] + (" mode" if view.chains is None else " mean")
    upper.plot(x, column.fit[rows], "-" if curve else "_", color=colour, lw=1.2, label=label)


def _data(column: _Column, order: Indices, worst_row: int, colour: str, upper: Axes, lower: Axes) -> None:
    term, x, count = column.term, column.along.values, len(order)
    rows = np.union1d(order[spaced(count, MOST_ROWS)], order[term.rows[order] == worst_row])
    size, alpha = (3.2, 1.0) if count <= BAR_ROWS else (2.0, 0.35)
    for axes, values in (
        (upper, term.observed[rows]),
        (lower, column.standardised(term.observed[rows], rows)),
    ):
        (marks,) = axes.plot(x[rows], values, "o", color=colour, ms=size, mew=0, alpha=alpha, label="data")
        marks.set(rasterized=len(rows) > MOST_VECTORS / 4, zorder=3 if count <= BAR_ROWS else 2)
    if count <= BAR_ROWS and term.generative:
        bars = term.unlink(term.link(term.observed[rows]) + np.array([[-1], [1]]) * column.error[rows])
        upper.vlines(x[rows], *bars, color=FAINT, lw=0.7, zorder=1.5, alpha=min(1.0, 25 / count))
    elif count > 10 * MEANS:
        groups = np.array_split(order, MEANS)
        means = np.array([(x[g].mean(), column.standardised(term.observed[g], g).mean()) for g in groups])
        lower.plot(*means.T, color="#e6b400", lw=1.2, label="local mean")


def _abscissa(each: FitPanel, lower: Axes) -> bool:
    """Scale and name the axis. Returns whether the fit may be drawn as a curve."""
    result, term, along = each.column.result, each.term, each.column.along
    rows = np.concatenate(each.series)
    x = along.values[rows]
    curve = along.curve and len(set(along.series[each.series[0]])) == 1
    if along.column:
        if x.min() > 0 and x.max() > 100 * x.min() and np.median(x) < 0.15 * x.max():
            lower.set_xscale("log")
        lower.set_xlabel(column_title(result, term.experiment, along.column))
        return curve
    lower.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    table = result.contents.tables[term.experiment]
    words = next((name for name, values in table.items() if values.dtype.kind != "f"), None)
    if named := bool(words and len(x) <= MOST_WORDS and len(each.series) == 1):
        assert words
        lower.set_xticks(x, distinct(tuple(map(str, table[words][term.rows[rows]])), max(7, 44 // len(x))))
    lower.set_xlabel(text(words if words and named else "row"))
    return curve and not named


def _draw(each: FitPanel, upper: Axes, lower: Axes) -> None:
    column, term, alone = each.column, each.term, len(each.series) == 1
    result, x = column.result, column.along.values
    assert result.view
    curve = _abscissa(each, lower)
    if term.log_scale:
        upper.set_yscale("log", nonpositive="mask")
    for order, own in zip(each.series, SERIES, strict=False):
        rows = order[spaced(len(order), BAND_ROWS if curve else MOST_ROWS)]
        _data(column, order, each.fit.worst_row, INK if alone else own, upper, lower)
        _posterior(column, rows, curve, COLOURS[result.view.method] if alone else own, alone, upper, lower)
    upper.set_ylim(upper.get_ylim())  # the other fits may lie far off
    for label, colour, dashes, readings in _others(column) if curve and (alone or column.annotate) else ():
        for order in each.series:
            rows = order[spaced(len(order), BAND_ROWS)]
            upper.plot(x[rows], readings[rows], ls=dashes, color=colour, lw=0.9, label=label)
    if not alone:
        keys = [upper.plot([], [], "o-", color=own, ms=3)[0] for own in SERIES[: len(each.series)]]
        names = distinct(tuple(map(column.series_name, each.series)), 26)
        upper.legend(keys, names, fontsize=8, labelspacing=0.2, borderpad=0.1, handlelength=1.2)
    count = sum(map(len, each.series))
    some = f" ({MOST_ROWS:,} of {count:,} rows)" * (alone and count > MOST_ROWS)
    upper.set_title((text(each.name, 14) if some else each.title) + some)
    if column.annotate and each.fit.flags:
        upper.text(
            0.5, 0.99, flag_words(each.fit), color=PRIOR, ha="center", va="top", transform=upper.transAxes
        )
    if term.log_scale:
        set_ticks(upper.yaxis, ticks(*upper.get_ylim(), TALL, log=True, across=False))
    if lower.get_xscale() == "log":
        set_ticks(lower.xaxis, ticks(*lower.get_xlim(), ACROSS, log=True))
    upper.set_ylabel(column_title(result, term.experiment, term.column, 20))
    upper.tick_params(labelbottom=False)
    upper.xaxis.get_offset_text().set_visible(False)
    lower.axhline(0, color=FAINT, lw=0.6, zorder=1)
    lower.set_ylabel("residual\n/ sd" if term.generative else "residual")


def fits(result: ResultData, chosen: Sequence[FitPanel]) -> Figure:
    columns, step = min(2, len(chosen)), TALL + 1.6
    figure = canvas.sheet(ceil(len(chosen) / columns) * step, columns * NARROW)
    for place, each in enumerate(chosen):
        left, top = LEFT + place % columns * NARROW, 0.27 + place // columns * step
        upper = panel(figure, left, top, ACROSS, TALL)
        _draw(each, upper, panel(figure, left, top + TALL + 0.1, ACROSS, 0.72, sharex=upper))
    return figure
