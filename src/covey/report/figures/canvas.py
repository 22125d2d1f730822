"""What the figures share: colours, a grid of panels, and labels that stay text.

Panels are placed by hand, as Matplotlib's layout engines take longer than all the drawing.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

WIDTH = 10.0  # inches
HEAD = 0.4  # for the legend
MOST_TICKS = 32
MOST_VECTORS = 1500  # more marks than this are drawn as pixels
COLOURS = {"mcmc": "#6a3d9a", "vbayes": "#1b9e77", "sqp": "#e07b00"}
DASHES = {"mcmc": "-", "vbayes": "--", "sqp": "-."}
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


@contextmanager
def styled() -> Iterator[None]:
    """The user's own settings, such as text.usetex, are set aside and put back."""
    with matplotlib.style.context(["default", STYLE]), np.errstate(all="ignore"):
        yield


def text(words: str, most: int = 30) -> str:
    """A user's name or unit, safe from mathtext. A long one loses its middle."""
    shown = "".join(letter if letter.isprintable() else " " for letter in words)
    if len(shown) > most:
        shown = f"{shown[: most // 2]}…{shown[-(most // 2 - 1) :]}"
    return shown.replace("$", r"\$")


def sheet(height: float, width: float = WIDTH) -> Figure:
    return Figure((width, height + HEAD), facecolor="white")


def panel(figure: Figure, left: float, top: float, width: float, height: float, **options: Any) -> Axes:
    """In inches, from the top left corner below the legend."""
    across, down = figure.get_size_inches()
    box = (left / across, 1 - (HEAD + top + height) / down, width / across, height / down)
    axes: Axes = figure.add_axes(box, **options)
    axes.xaxis.set_major_locator(MaxNLocator(max(3, min(8, round(width * 1.6))), steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(max(3, min(6, round(height * 2.5))), steps=[1, 2, 5, 10]))
    return axes


def grid(
    count: int, columns: int, height: float, left: float = 0.7, below: float = 0.45
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    pitch, step = min(WIDTH / columns, 5.0 if count > 1 else 7.0), height + below + 0.3
    figure = sheet(ceil(count / columns) * step, max(pitch * columns, 7.0))
    return figure, [
        panel(figure, left + i % columns * pitch, 0.25 + i // columns * step, pitch - left - 0.2, height)
        for i in range(count)
    ]


def legend(figure: Figure) -> Figure:
    """One legend above all panels."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        entries |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        figure.legend(
            entries.values(), list(entries), loc="upper left", ncols=len(entries), fontsize=8.5,
            columnspacing=1.2, handlelength=1.7, handletextpad=0.5,
        )  # fmt: skip
    return figure


def name_ticks(axis: Any, names: Sequence[str], most: int = MOST_TICKS, upright: bool | None = None) -> None:
    """Names at 0, 1, 2 and so on; of many, only some."""
    places = range(0, len(names), ceil(len(names) / most))
    shown = [text(names[i], 14) for i in places]
    if upright is None:
        upright = axis.axis_name == "x" and len(shown) * (max(map(len, shown)) + 1) > 3 * most
    axis.set_ticks(list(places), shown, rotation=90 * upright)


def room_for(names: Sequence[str]) -> float:
    """Inches for the longest of `name_ticks`."""
    return 0.3 + 0.075 * min(14, max(map(len, names)))


def strip(names: Sequence[str]) -> tuple[Figure, Axes]:
    """One panel, with a place along it for each name."""
    width = min(WIDTH, max(7.0, 0.8 * len(names)))
    figure = sheet(2.1 + room_for(names), width)
    axes = panel(figure, 0.8, 0.2, width - 1.0, 1.9)
    name_ticks(axes.xaxis, names, int(3.6 * width))
    axes.set_xlim(-0.6, len(names) - 0.4)
    return figure, axes
