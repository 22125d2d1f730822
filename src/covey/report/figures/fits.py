"""Each observed column with its fit, bands and residuals. No model is run."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from covey.assess import bands
from covey.assess.fit import FitCheck, inputs_of
from covey.assess.view import METHODS, PosteriorView, spaced
from covey.problem.arrays import Indices, Matrix, Vector
from covey.problem.noise import Term
from covey.report.data import ResultData
from covey.report.figures import canvas
from covey.report.figures.canvas import COLOURS, DASHES, FAINT, INK, MOST_VECTORS, PRIOR, panel, text
from covey.report.findings import fit_name, flag_words

LEVEL = 0.9
MOST_ROWS, BAND_ROWS, BAR_ROWS = 2000, 200, 150
DRAWS, CURVES, REPLICATES = 800, 50, 1600
MEANS = 40  # of neighbouring residuals, where there are many
MOST_WORDS = 12  # rows, for a text column to name them


@dataclass(frozen=True)
class _View:
    """One term, laid along its abscissa."""

    term: Term
    x: Vector
    order: Indices
    curve: bool
    point: Vector  # the posterior's centre
    centre: Vector  # the fit there

    def some(self, most: int) -> Indices:
        return self.order[spaced(len(self.order), most)]


def _band(
    axes: Axes, view: _View, rows: Indices, band: Matrix, colour: str, alpha: float, label: str
) -> None:
    if view.curve:
        axes.fill_between(view.x[rows], *band, color=colour, alpha=alpha, lw=0, label=label)
    else:
        width = float(np.clip(150 / len(rows), 1.5, 9))
        axes.vlines(view.x[rows], *band, color=colour, alpha=alpha, lw=width, label=label)


def _others(result: ResultData, posterior: PosteriorView) -> list[tuple[str, str, str, Vector, Vector]]:
    """Further single fits: the label, colour and dashes, the point and its outputs."""
    checkpoint, problem = result.checkpoint, result.problem
    found = [
        (METHODS[name], COLOURS[name], DASHES[name], gaussian.mode, gaussian.outputs)
        for name, gaussian in result.gaussians.items()
        if name != posterior.method
    ]
    if posterior.marked is not None:
        points, outputs = np.split(posterior.marked, [problem.parameters.size], axis=1)
        best = problem.log_posterior(points, outputs).argmax()
        found.append(("best stored draw", INK, ":", points[best], outputs[best]))
    start = problem.parameters.start
    if (
        abs(checkpoint.probe - start) <= 0.0101 * np.where(start, abs(start), problem.parameters.typical)
    ).all():
        found.append(("near the start", PRIOR, "-", checkpoint.probe, checkpoint.probe_outputs))
    return found


def _posterior(posterior: PosteriorView, view: _View, upper: Axes, lower: Axes) -> None:
    term, colour, rows = (
        view.term,
        COLOURS[posterior.method],
        view.some(BAND_ROWS if view.curve else MOST_ROWS),
    )
    points, outputs = posterior.fitted(term, DRAWS, rows)
    curves = term.centre(points, outputs)
    credible = bands.ends(curves, LEVEL)
    predictive = bands.predictive(term, points, outputs, term.sd[rows], LEVEL, replicates=REPLICATES)
    for band, alpha, label in ((predictive, 0.13, "90% predictive"), (credible, 0.35, "90% credible")):
        _band(upper, view, rows, band, colour, alpha, label)
        _band(lower, view, rows, _standardised(view, band, rows), colour, alpha, label)
    if view.curve:
        lines = [np.column_stack([view.x[rows], curve]) for curve in curves[spaced(len(curves), CURVES)]]
        drawn = LineCollection(lines, colors=colour, linewidths=0.4, alpha=0.25, label=f"{len(lines)} draws")
        drawn.set_rasterized(len(lines) * len(rows) > MOST_VECTORS)
        upper.add_collection(drawn, autolim=False)
    label = METHODS[posterior.method] + (" mode" if posterior.chains is None else " mean")
    upper.plot(view.x[rows], view.centre[rows], "-" if view.curve else "_", color=colour, lw=1.2, label=label)


def _standardised(view: _View, values: Matrix, rows: Indices | slice) -> Matrix:
    """The distance from the fit, in each observation's own noise sds."""
    term, centre = view.term, view.centre[rows]
    gap = np.log(values / centre) if term.log_scale else values - centre
    return np.asarray(gap / (term.sd[rows] * term.level(view.point)))


def _data(view: _View, fit: FitCheck, upper: Axes, lower: Axes) -> None:
    term, count = view.term, len(view.x)
    rows = np.union1d(view.some(MOST_ROWS), np.searchsorted(term.rows, [fit.worst_row]))
    residuals = _standardised(view, term.observed, slice(None))
    size, alpha = (3.2, 1.0) if count <= BAR_ROWS else (2.0, 0.35)
    for axes, values in ((upper, term.observed), (lower, residuals)):
        (marks,) = axes.plot(
            view.x[rows], values[rows], "o", color=INK, ms=size, mew=0, alpha=alpha, label="data"
        )
        marks.set(rasterized=len(rows) > MOST_VECTORS / 4, zorder=3 if count <= BAR_ROWS else 2)
    if count <= BAR_ROWS:
        error = np.array([[-1], [1]]) * term.sd * term.level(view.point)
        bars = term.observed * np.exp(error) if term.log_scale else term.observed + error
        upper.vlines(view.x, *bars, color=FAINT, lw=0.7, zorder=1.5)
    elif count > 10 * MEANS:
        groups = np.array_split(view.order, MEANS)
        means = np.array([(view.x[group].mean(), residuals[group].mean()) for group in groups])
        lower.plot(*means.T, color="#e6b400", lw=1.2, label="local mean")
    lower.axhline(0, color=FAINT, lw=0.6, zorder=1)


def _view(
    result: ResultData, posterior: PosteriorView, term: Term, fit: FitCheck, upper: Axes, lower: Axes
) -> _View:
    """Also sets the scales, and names the axes."""
    inputs = inputs_of(posterior, term, result.contents.tables)
    along = next((each for each in inputs if "pattern" in fit.flags and each.column == fit.along), inputs[0])
    x, curve = along.values, along.curve
    if term.log_scale:
        upper.set_yscale("log", nonpositive="mask")
        decades = np.log10(term.observed.max() / term.observed.min())
        upper.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,), numticks=7))
        upper.yaxis.set_major_formatter("{x:g}")
        upper.minorticks_off()
    if along.column and x.min() > 0 and x.max() > 100 * x.min() and np.median(x) < 0.15 * x.max():
        lower.set_xscale("log")
        lower.xaxis.set_major_formatter("{x:g}")
        lower.minorticks_off()
    lower.set_xlabel(text(along.column or "row"))
    if along.column is None:
        lower.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        table = result.contents.tables[term.experiment]
        words = next((name for name, column in table.items() if column.dtype.kind != "f"), None)
        if words and len(x) <= MOST_WORDS:
            room = max(4, 50 // len(x))
            lower.set_xticks(x, [text(str(word), room) for word in table[words][term.rows]])
            lower.set_xlabel(text(words))
            curve = False
    point = posterior.centre
    centre = term.centre(point, posterior.mean_outputs(term))
    return _View(term, x, np.argsort(x, kind="stable"), curve, point, centre)


def fits(result: ResultData, chosen: Sequence[int]) -> Figure:
    """`chosen` counts the observed columns of all experiments."""
    posterior, columns = result.view, min(2, len(chosen))
    assert posterior
    tall = 2.9 if len(chosen) == 1 else 1.8
    pitch, step = canvas.WIDTH / columns, tall + 1.7
    figure, others = canvas.sheet(ceil(len(chosen) / columns) * step), _others(result, posterior)
    for place, index in enumerate(chosen):
        term, fit = result.problem.terms[index], result.fits[index]
        left, top = 0.85 + place % columns * pitch, 0.25 + place // columns * step
        upper = panel(figure, left, top, pitch - 1.05, tall)
        lower = panel(figure, left, top + tall + 0.1, pitch - 1.05, 0.8, sharex=upper)
        view = _view(result, posterior, term, fit, upper, lower)
        _data(view, fit, upper, lower)
        _posterior(posterior, view, upper, lower)
        upper.set_ylim(upper.get_ylim())  # the other fits may lie far off
        rows = view.some(BAND_ROWS)
        for label, colour, dashes, point, outputs in others if view.curve else ():
            curve = term.centre(point, outputs[term.span][rows])
            upper.plot(view.x[rows], curve, dashes, color=colour, lw=0.9, label=label)
        title = text(fit_name(result, term.experiment, term.column), 28)
        title += f" ({MOST_ROWS:,} of {fit.count:,} rows)" * (fit.count > MOST_ROWS)
        upper.set_title(title, color=PRIOR if fit.flags else INK)
        if fit.flags:
            upper.text(
                0.5, 0.99, flag_words(fit), color=PRIOR, ha="center", va="top", transform=upper.transAxes
            )
        upper.set_ylabel(text(term.column, 24))
        upper.tick_params(labelbottom=False)
        upper.xaxis.get_offset_text().set_visible(False)
        lower.set_ylabel("residual\n/ noise")
    return canvas.legend(figure)
