"""Each held-out member beside what the posterior predicted for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from covey.assess.holdout import HeldOut
from covey.assess.view import spaced
from covey.problem.arrays import Indices
from covey.report.data import ResultData
from covey.report.figures.canvas import COLOURS, INK, NARROW, Panel, band, grid
from covey.report.figures.labels import column_title, distinct, set_ticks, ticks

ROWS = 400


@dataclass(frozen=True, eq=False)
class HeldPanel(Panel):
    held: HeldOut
    chosen: Indices  # among its observations
    against: Sequence[str]


def panels(result: ResultData, against: Sequence[str], annotate: bool) -> list[HeldPanel]:
    found = []
    for held in result.holdout:
        titles = distinct(held.members, 32)
        for member in np.unique(held.member):
            chosen = np.flatnonzero(held.member == member)
            found.append(
                HeldPanel(held.experiment, held.members[member], titles[member], False, held, chosen, against)
            )
    return found


def holdout(result: ResultData, chosen: Sequence[HeldPanel]) -> Figure:
    """Along the column that the fitted members are drawn against."""
    figure, grid_panels = grid(len(chosen), 2, NARROW, 1.7, left=0.8, below=0.5)
    colour = COLOURS[result.view.method if result.view else result.drawn_by]
    fitted = {
        (t.experiment, t.column): (t, own[0])
        for t, own in zip(result.problem.terms, result.abscissas, strict=True)
    }
    for axes, each in zip(grid_panels, chosen, strict=True):
        held, table = each.held, result.contents.tables[each.held.experiment]
        term, along = fitted[held.experiment, held.column]
        column = next((name for name in each.against if name in table), along.column)
        x = table[column][held.rows] if column else held.rows + 1.0
        rows = each.chosen[np.argsort(x[each.chosen], kind="stable")][spaced(len(each.chosen), ROWS)]
        curve = along.curve and len(rows) > 2
        band(
            axes,
            x[rows],
            np.array([held.low, held.high])[:, rows],
            curve,
            color=colour,
            alpha=0.2,
            label="90% predictive",
        )
        axes.plot(x[rows], held.mean[rows], "-" if curve else "_", color=colour, lw=1.2, label="prediction")
        axes.plot(x[rows], held.observed[rows], "o", color=INK, ms=3.2, mew=0, label="held-out data")
        if term.log_scale:
            axes.set_yscale("log", nonpositive="mask")
            set_ticks(axes.yaxis, ticks(*axes.get_ylim(), 1.7, log=True, across=False))
        axes.set_title(each.title)
        axes.set_xlabel(column_title(result, held.experiment, column or "row"))
        axes.set_ylabel(column_title(result, held.experiment, held.column, 20))
    return figure
