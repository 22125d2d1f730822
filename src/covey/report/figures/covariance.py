"""Schmid and Andrews' comparison of each method's covariance."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from covey.assess.view import METHODS
from covey.methods.laplace.analysis import Analysis, analyse
from covey.problem.arrays import Vector
from covey.report.data import ResultData
from covey.report.figures import canvas
from covey.report.figures.canvas import COLOURS, NARROW, WIDTH, grid, panel, sheet
from covey.report.figures.labels import name_ticks, parameter_names, room_for

MOST_BARS = 24  # groups of them
NUMBER = 0.36  # inches, for a correlation to be written out
VECTORS = 4
MARKS = {"mcmc": "o", "vbayes": "^", "sqp": "x", "emulator": "s"}


def _analyses(result: ResultData) -> dict[str, Analysis]:
    return {name: analyse(result.problem.parameters, matrix) for name, matrix in result.covariances.items()}


def _by_method(axes: Axes, values: Mapping[str, Vector], first: int = 0, bars: bool = True) -> None:
    """Bars side by side or, for many, marks."""
    for place, (name, heights) in enumerate(values.items()):
        x, width = first + np.arange(len(heights)), 0.8 / len(values)
        heights = np.where(np.isfinite(heights), heights, np.nan)
        if bars and len(x) <= MOST_BARS:
            axes.bar(
                x - 0.4 + (place + 0.5) * width, heights, width, color=COLOURS[name], label=METHODS[name]
            )
        else:
            size = 7 if len(x) <= MOST_BARS else 3.5
            axes.plot(x, heights, MARKS[name], color=COLOURS[name], ms=size, mfc="none", label=METHODS[name])
        axes.set_xlim(first - 0.6, x[-1] + 0.6)


def _logarithmic(axes: Axes, values: Mapping[str, Vector], ratio: float) -> bool:
    """Use a log scale if the values span more than this ratio."""
    every = np.concatenate(list(values.values()))
    every = every[np.isfinite(every) & (every > 0)]
    if wide := bool(len(every) and every.max() > ratio * every.min()):
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    return wide


def correlations(result: ResultData, chosen: Sequence[int]) -> Figure:
    analyses, names = _analyses(result), [parameter_names(result)[i] for i in chosen]
    room = room_for(names)
    side = min((WIDTH - room - 0.8) / len(analyses) - 0.15, 6.0, 1.5 + 0.45 * len(names))
    figure = sheet(side + room + 0.3, room + len(analyses) * (side + 0.15) + 0.8)
    for place, (name, analysis) in enumerate(analyses.items()):
        axes = panel(figure, room + place * (side + 0.15), 0.3, side, side)
        matrix = analysis.correlation[np.ix_(chosen, chosen)]
        image = axes.imshow(matrix, "RdBu", vmin=-1, vmax=1, interpolation="none", aspect="auto")
        axes.set_facecolor("#bbbbbb")
        axes.set_title(METHODS[name], loc="center")
        name_ticks(axes.xaxis, names, int(6 * side), upright=sum(map(len, names)) > 7 * side)
        name_ticks(axes.yaxis, names, int(6 * side))
        axes.tick_params(labelleft=not place, length=0)
        for (row, column), value in np.ndenumerate(matrix if len(names) * NUMBER <= side else []):
            if np.isfinite(value) and row != column:
                ink = "white" if abs(value) > 0.6 else canvas.INK
                axes.text(column, row, f"{value:z.2f}", ha="center", va="center", size=8, color=ink)
    bar = figure.colorbar(image, panel(figure, room + len(analyses) * (side + 0.15), 0.3, 0.14, side))
    bar.set_ticks([-1, -0.5, 0, 0.5, 1])
    return figure


def uncertainty(result: ResultData, chosen: Sequence[int]) -> Figure:
    names = [parameter_names(result)[i] for i in chosen]
    figure, (axes,) = canvas.strips(names)
    values = {name: 100 * each.relative_sd[list(chosen)] for name, each in _analyses(result).items()}
    _by_method(axes, values, bars=not _logarithmic(axes, values, 100))
    axes.set_ylabel("sd / prior value, %")
    return figure


def eigenvalues(result: ResultData, chosen: Sequence[int]) -> Figure:
    figure, (axes,) = grid(1, 1, NARROW, 2.0, left=0.9)
    values = {name: analysis.eigenvalues for name, analysis in _analyses(result).items()}
    _by_method(axes, values, first=1, bars=not _logarithmic(axes, values, 20))
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    axes.set(xlabel="rank", ylabel="eigenvalue")
    return figure


def eigenvectors(result: ResultData, chosen: Sequence[int]) -> Figure:
    analyses, names = _analyses(result), [parameter_names(result)[i] for i in chosen]
    figure, panels = canvas.strips(names, min(VECTORS, len(result.parameters)), 0.8)
    for rank, axes in enumerate(panels):
        _by_method(axes, {name: abs(each.eigenvectors[chosen, rank]) for name, each in analyses.items()})
        axes.set(title=f"eigenvector {rank + 1}", ylabel="magnitude", ylim=(0, 1.05))
    return figure
