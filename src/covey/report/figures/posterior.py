"""The posterior against the prior: how far each parameter narrowed, the marginals, and the pairs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from covey.assess.informed import NARROW, WIDE
from covey.assess.view import METHODS, spaced
from covey.assess.widths import effective
from covey.problem.arrays import Matrix, Vector
from covey.problem.priors import Prior
from covey.report.data import ResultData
from covey.report.figures import canvas
from covey.report.figures.canvas import COLOURS, DASHES, FAINT, PRIOR, grid, legend, panel, text
from covey.report.summary import labels

HISTOGRAM_DRAWS, SCATTER_DRAWS = 40_000, 1500
ELLIPSE = np.sqrt(-2 * np.log(0.1))  # sds, to hold 90% of a normal in two dimensions
KINDS = {
    "narrowed": ("narrowed", "#2166ac"),
    "partly narrowed": ("partly narrowed", "#80b1d3"),
    "moved": ("moved, not narrowed", "#e0a030"),
    "prior": ("still its prior", "#b5b5b5"),
}


def informed(result: ResultData, chosen: Sequence[int]) -> Figure:
    assert result.informed
    names, widths = [result.parameters[i] for i in chosen], result.informed.width[list(chosen)]
    verdicts = np.array(result.informed.verdicts)[list(chosen)]
    figure, axes = canvas.strip(names)
    for kind, (words, colour) in KINDS.items():
        if len(at := np.flatnonzero(verdicts == kind)):
            axes.bar(at, widths[at], 0.7, color=colour, label=words)
            axes.hlines(widths[at], at - 0.35, at + 0.35, colour, lw=2, clip_on=False)  # shows a bar of 0
    axes.axhline(1, color=PRIOR, lw=1, label="prior")
    for limit in (NARROW, WIDE):
        axes.axhline(limit, color=FAINT, lw=0.5, ls=":")
    axes.set_ylabel("posterior width / prior's")
    axes.set_ylim(0, 1.08 * np.nan_to_num(widths).max(initial=1.0))
    axes.yaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))
    return legend(figure)


def _draws(result: ResultData, index: int, most: int) -> Vector:
    column = result.contents.draws[index].ravel()
    return np.asarray(column[spaced(len(column), most)])


def _normals(result: ResultData, index: int) -> dict[str, tuple[float, float]]:
    found = {
        name: (g.mode[index], np.sqrt(g.covariance[index, index])) for name, g in result.gaussians.items()
    }
    return {name: (mode, sd) for name, (mode, sd) in found.items() if 0 < sd < np.inf}


def _window(result: ResultData, index: int) -> tuple[float, float]:
    """The range of the posterior: of the draws, with some room for each Gaussian."""
    prior = result.problem.parameters.priors[index]
    ends = [mode + side * 3.5 * sd for mode, sd in _normals(result, index).values() for side in (-1, 1)]
    if result.count:
        low, high = np.quantile(_draws(result, index, HISTOGRAM_DRAWS), [0.002, 0.998])
        span = high - low
        ends = [low - span / 10, high + span / 10, *np.clip(ends, low - span, high + span)]
    ends = ends or [gaussian.mode[index] for gaussian in result.gaussians.values()]
    low, high = min(ends), max(ends)
    if not high - low > 1e-12 * abs(high):
        reach = 2 * result.problem.parameters.typical[index] + 1e-9 * abs(high)
        low, high = low - reach, high + reach
    return max(low, prior.lower), min(high, prior.upper)


def _marginal(result: ResultData, axes: Axes, index: int) -> None:
    low, high = _window(result, index)
    prior, top = effective(result.problem.parameters.priors[index]), 0.0
    if result.count:
        draws = _draws(result, index, HISTOGRAM_DRAWS)
        counts, edges = np.histogram(
            draws, np.linspace(low, high, int(np.clip(len(draws) ** 0.5 / 1.5, 10, 50)))
        )
        density = counts / (len(draws) * np.diff(edges))
        axes.stairs(density, edges, fill=True, color=COLOURS["mcmc"], alpha=0.45, lw=0, label=METHODS["mcmc"])
        top = density.max()
    x = np.linspace(low, high, 120)
    for name, normal in _normals(result, index).items():
        density = np.exp(Prior("normal", normal, -np.inf, np.inf).log_density(x))
        axes.plot(x, density, DASHES[name], color=COLOURS[name], lw=1.3, label=METHODS[name])
        top = max(top, min(density.max(), 3 * top or np.inf))
    if prior.proper:
        density = np.exp(prior.log_density(x))
        axes.plot(x, density, color=PRIOR, lw=1.3, label="prior", zorder=1.5)
        top = max(top, min(density.max(), 1.5 * top or np.inf))
    axes.set(xlim=(low, high), ylim=(0, 1.08 * top or 1), yticks=[])
    axes.spines["left"].set_visible(False)


def marginals(result: ResultData, chosen: Sequence[int]) -> Figure:
    columns = 3 if len(chosen) < 10 else 4
    figure, panels = grid(len(chosen), columns, 1.4 if columns == 3 else 0.95, left=0.3, below=0.35)
    names = labels(result)
    for axes, index in zip(panels, chosen, strict=True):
        _marginal(result, axes, index)
        axes.set_title(text(names[index], 24), loc="center")
    return legend(figure)


def _ellipse(centre: Vector, covariance: Matrix) -> Matrix:
    sd, turn = np.sqrt(covariance.diagonal()), np.linspace(0, 2 * np.pi, 49)
    lag = np.arccos(np.clip(covariance[0, 1] / sd.prod(), -1, 1))
    return np.asarray(centre[:, None] + ELLIPSE * sd[:, None] * np.cos([turn, turn + lag]))


def _pair(result: ResultData, axes: Axes, pair: list[int]) -> None:
    if result.count:
        x, y = (_draws(result, index, SCATTER_DRAWS) for index in pair)
        axes.plot(x, y, ".", color=COLOURS["mcmc"], ms=2.5, mew=0, alpha=0.3, rasterized=True)
    for name in sorted(result.covariances):
        centre = result.gaussians[name].mode if name in result.gaussians else result.statistics["mean"]
        outline = _ellipse(centre[pair], result.covariances[name][np.ix_(pair, pair)])
        axes.plot(*outline, DASHES[name], color=COLOURS[name], lw=1.2)


def pairs(result: ResultData, chosen: Sequence[int]) -> Figure:
    count, names = len(chosen), labels(result)
    pitch = min(2.6, (canvas.WIDTH - 1.1) / count)
    figure = canvas.sheet(count * pitch + 0.9, max(count * pitch + 1.1, 5.0))
    windows, room = {index: _window(result, index) for index in chosen}, int(pitch * 13)
    for row, down in enumerate(chosen):
        for column, across in enumerate(chosen[: row + 1]):
            axes = panel(figure, 1.0 + column * pitch, 0.1 + row * pitch, pitch - 0.12, pitch - 0.12)
            if row == column:
                _marginal(result, axes, down)
            else:
                _pair(result, axes, [across, down])
                axes.set(xlim=windows[across], ylim=windows[down])
                if column:
                    axes.set_yticks([])
                else:
                    axes.set_ylabel(text(names[down], room))
                    axes.yaxis.set_major_formatter("{x:.6g}")
            if row == count - 1:
                axes.set_xlabel(text(names[across], room))
                axes.xaxis.set_major_formatter("{x:.6g}")
                axes.tick_params("x", labelrotation=40)
            else:
                axes.set_xticks([])
    return legend(figure)
