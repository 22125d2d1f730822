"""What the figures share: colours, a grid of panels, and a legend.

Panels are placed by hand, as Matplotlib's layout engines take longer than all the drawing.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from covey.problem.arrays import Matrix, Vector
from covey.report.figures.labels import LETTER, name_ticks, room_for

WIDTH = 10.0  # inches
NARROW = 4.4  # a journal's column, or a phone
LEGEND_ROW = 0.2
MOST_VECTORS = 1500  # more marks than this are drawn as pixels
COLOURS = {"mcmc": "#6a3d9a", "vbayes": "#1b9e77", "sqp": "#e07b00", "emulator": "#1f6fb4"}
DASHES: dict[str, Any] = {"mcmc": "-", "vbayes": "--", "sqp": "-.", "emulator": (0, (5, 1))}
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b58900", "#56b4e9")
PRIOR, INK, FAINT = "#c0392b", "#222222", "#8a8a8a"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "right",  # the left is for the axis's multiplier
    "axes.titley": 1.0,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.formatter.limits": (-3, 5),
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "covey",
    "pdf.fonttype": 42,
}


@dataclass(frozen=True, eq=False)
class Panel:
    """What a figure could show of an experiment: one of its columns, members or curves."""

    experiment: str
    name: str
    title: str  # that name, shortened
    flagged: bool  # if so it comes first


@contextmanager
def styled() -> Iterator[None]:
    """The user's own settings, such as text.usetex, are set aside and put back."""
    with matplotlib.style.context(["default", STYLE]), np.errstate(all="ignore"):
        yield


def sheet(height: float, width: float) -> Figure:
    return Figure((width, height), facecolor="white")


def panel(figure: Figure, left: float, top: float, width: float, height: float, **options: Any) -> Axes:
    """In inches, from the top left corner."""
    across, down = figure.get_size_inches()
    box = (left / across, 1 - (top + height) / down, width / across, height / down)
    axes: Axes = figure.add_axes(box, **options)
    axes.xaxis.set_major_locator(MaxNLocator(max(3, min(8, round(width * 1.6))), steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(max(3, min(6, round(height * 2.5))), steps=[1, 2, 5, 10]))
    return axes


def grid(
    count: int, columns: int, pitch: float, height: float, left: float = 0.7, below: float = 0.45
) -> tuple[Figure, list[Axes]]:
    columns, step = min(columns, count), height + below + 0.3
    figure = sheet(ceil(count / columns) * step, pitch * columns)
    return figure, [
        panel(figure, left + i % columns * pitch, 0.27 + i // columns * step, pitch - left - 0.3, height)
        for i in range(count)
    ]


def strips(shown: Sequence[str], count: int = 1, height: float = 1.9) -> tuple[Figure, list[Axes]]:
    """Panels one above another, with a place along them for each name."""
    width, step = float(np.clip(1.2 + 0.5 * len(shown), NARROW, WIDTH)), height + 0.3
    most = int(3.6 * width)
    upright = min(len(shown), most) * LETTER * (max(map(len, shown)) + 1) > width - 1.0
    figure = sheet(count * step + (room_for(shown) if upright else 0.35), width)
    panels = [panel(figure, 0.8, 0.25 + row * step, width - 1.0, height) for row in range(count)]
    for axes in panels:
        name_ticks(axes.xaxis, shown, most, upright)
        axes.set_xlim(-0.6, len(shown) - 0.4)
        axes.tick_params(labelbottom=axes is panels[-1])
    return figure, panels


def band(axes: Axes, x: Vector, ends: Matrix, curve: bool, **style: Any) -> None:
    if curve:
        axes.fill_between(x, *ends, lw=0, **style)
    else:
        axes.vlines(x, *ends, lw=float(np.clip(150 / len(x), 1.5, 9)), **style)


def legend_entries(figures: Iterable[Figure]) -> dict[str, Any]:
    labelled = (axes.get_legend_handles_labels() for figure in figures for axes in figure.axes)
    return {
        label: handle for handles, labels in labelled for handle, label in zip(handles, labels, strict=True)
    }


def add_legend(figure: Figure, entries: Mapping[str, Any]) -> Figure:
    """Above all panels, in as many rows as it needs. The figure grows to hold it."""
    if not entries:
        return figure
    width, height = figure.get_size_inches()
    widths = [0.5 + 0.07 * len(label) for label in entries]

    def needed(columns: int) -> float:
        return sum(part.max() for part in np.array_split(widths, columns))

    columns = next((n for n in range(len(widths), 1, -1) if needed(n) < width - 0.1), 1)
    taller = height + 0.12 + LEGEND_ROW * ceil(len(widths) / columns)
    figure.set_size_inches(width, taller)
    for axes in figure.axes:
        left, bottom, across, up = axes.get_position(original=True).bounds
        axes.set_position((left, bottom * height / taller, across, up * height / taller))
    figure.legend(
        entries.values(), list(entries), loc="upper left", ncols=columns, fontsize=8.5,
        columnspacing=1.2, handlelength=1.7, handletextpad=0.5, borderaxespad=0.2,
    )  # fmt: skip
    return figure
