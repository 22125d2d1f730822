"""The prior ensemble along each observed column: its range beside the data, and the Sobol indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covey.assess.abscissa import Abscissa, abscissas
from covey.assess.fit import input_columns
from covey.assess.view import spaced
from covey.problem.likelihoods import Term
from covey.report.data import ResultData
from covey.report.ensemble import ensemble_arrays, mean_indices
from covey.report.figures import canvas
from covey.report.figures.canvas import INK, NARROW, PRIOR, SERIES, Panel, band, panel
from covey.report.figures.labels import column_title, distinct, parameter_names, set_ticks, ticks
from covey.report.misfit import fit_name

ROWS, MOST_SERIES = 200, 30
LEFT, ACROSS, TALL, LOWER = 0.8, NARROW - 1.0, 1.4, 1.2


@dataclass(frozen=True, eq=False)
class EnsemblePanel(Panel):
    term: Term
    along: Abscissa


def panels(result: ResultData, against: Sequence[str], annotate: bool) -> list[EnsemblePanel]:
    terms, arrays, found = result.problem.terms, ensemble_arrays(result), []
    names = tuple(fit_name(result, term.experiment, term.column) for term in terms)
    for term, name, title in zip(terms, names, distinct(names, 32), strict=True):
        inputs = input_columns(result.problem, term, result.contents.tables[term.experiment])
        wanted = [*against, result.study.plot_against.get(term.experiment, "")]
        median, missed = arrays["q50"][term.span], bool(arrays["outside"][term.span].any())
        along = abscissas(inputs, term.rows, median, np.ones(len(median)), term.members, wanted)[0]
        found.append(EnsemblePanel(term.experiment, name, title, missed, term, along))
    return found


def _leading(result: ResultData) -> list[int]:
    """The parameters with the largest mean total index in any column. They have one colour throughout."""
    total = ensemble_arrays(result)["sobol_total"]
    means = np.nan_to_num([mean_indices(total[term.span]) for term in result.problem.terms]).max(axis=0)
    return [int(i) for i in np.argsort(-means, kind="stable")[: len(SERIES)] if result.problem.modelled[i]]


def _draw(result: ResultData, term: Term, along: Abscissa, upper: Axes, lower: Axes | None) -> None:
    own = {
        name: values[term.span]
        for name, values in ensemble_arrays(result).items()
        if name != "nearest" and "/" not in name
    }
    curve = along.curve and len(along.runs) <= MOST_SERIES
    leading = list(zip(_leading(result), SERIES, strict=False)) if lower else []
    for run in along.runs if curve else [along.order]:
        rows = run[spaced(len(run), ROWS)]
        x, alpha = along.values[rows], 1 / len(along.runs) ** 0.5 if curve else 1.0
        for ends, shade, label in (
            (("minimum", "maximum"), 0.12, "all runs"),
            (("q05", "q95"), 0.3, "90% of them"),
        ):
            band(
                upper,
                x,
                np.array([own[end][rows] for end in ends]),
                curve,
                color=PRIOR,
                alpha=shade * alpha,
                label=label,
            )
        upper.plot(x, term.observed[rows], "o", color=INK, ms=3, mew=0, label="data", zorder=3)
        for index, colour in leading:
            assert lower
            total, error = own["sobol_total"][rows, index], own["sobol_total_error"][rows, index]
            lower.plot(
                x,
                total,
                "-" if curve else "o",
                color=colour,
                lw=1.2,
                ms=3,
                label=parameter_names(result)[index],
            )
            band(lower, x, total + np.array([[-2], [2]]) * error, curve, color=colour, alpha=0.2 * alpha)
    if term.log_scale:
        upper.set_yscale("log", nonpositive="mask")
        set_ticks(upper.yaxis, ticks(*upper.get_ylim(), TALL, log=True, across=False))


def sensitivity(result: ResultData, chosen: Sequence[EnsemblePanel]) -> Figure:
    indexed, columns = "sobol_total" in ensemble_arrays(result), min(2, len(chosen))
    step = TALL + 0.8 + indexed * (LOWER + 0.1)
    figure = canvas.sheet(ceil(len(chosen) / columns) * step, columns * NARROW)
    for place, each in enumerate(chosen):
        term, along = each.term, each.along
        left, top = LEFT + place % columns * NARROW, 0.27 + place // columns * step
        upper = panel(figure, left, top, ACROSS, TALL)
        lower = panel(figure, left, top + TALL + 0.1, ACROSS, LOWER, sharex=upper) if indexed else None
        _draw(result, term, along, upper, lower)
        upper.set(title=each.title, ylabel=column_title(result, term.experiment, term.column, 16))
        (lower or upper).set_xlabel(column_title(result, term.experiment, along.column or "row"))
        if lower:
            upper.tick_params(labelbottom=False)
            lower.set(ylabel="total index", ylim=(0, 1.05))
    return figure
