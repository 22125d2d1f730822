"""The posterior against the prior: how far each parameter narrowed, the marginals, and the pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from covey.assess.informed import NARROW, WIDE
from covey.assess.modes import assign
from covey.assess.view import METHODS, spaced
from covey.assess.widths import LEVELS, effective
from covey.problem.arrays import Matrix, Vector
from covey.problem.priors import Prior
from covey.report.data import ResultData
from covey.report.figures import canvas
from covey.report.figures.canvas import COLOURS, DASHES, FAINT, PRIOR, grid, panel
from covey.report.figures.labels import parameter_names, parameter_titles, room_for, set_ticks, ticks

HISTOGRAM_DRAWS, ELLIPSE_DRAWS, SCATTER_DRAWS = 40_000, 8000, 1500
ELLIPSE = np.sqrt(-2 * np.log(0.1))  # sds, to hold 90% of a normal in two dimensions
LOGARITHMIC = ("lognormal", "loguniform")
KINDS = {
    "narrowed": ("narrowed", "#2166ac"),
    "partly narrowed": ("partly narrowed", "#80b1d3"),
    "moved": ("moved, not narrowed", "#e0a030"),
    "bound": ("at a bound", "#c2579a"),
    "prior": ("still its prior", "#b5b5b5"),
}


def informed(result: ResultData, chosen: Sequence[int]) -> Figure:
    assert result.informed
    names, widths = [parameter_names(result)[i] for i in chosen], result.informed.width[list(chosen)]
    verdicts = np.array(result.verdicts)[list(chosen)]
    figure, (axes,) = canvas.strips(names)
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
    return figure


class _Window(NamedTuple):
    low: float
    high: float
    log: bool

    def forward(self, values: Matrix) -> Matrix:
        return np.log(values) if self.log else values

    def back(self, values: Matrix) -> Matrix:
        return np.exp(values) if self.log else values

    def spaced(self, count: int) -> Vector:
        return (np.geomspace if self.log else np.linspace)(self.low, self.high, count)


def _draws(result: ResultData, indices: int | slice | list[int], most: int) -> Matrix:
    """(parameter, draw), or (draw,)."""
    chains = result.chains
    chain, draw = np.divmod(spaced(chains[0].size, most), chains.shape[2])
    return np.asarray(chains[indices][..., chain, draw])


def _normals(result: ResultData, index: int) -> dict[str, tuple[float, float]]:
    found = {
        name: (g.mode[index], np.sqrt(g.covariance[index, index])) for name, g in result.gaussians.items()
    }
    return {name: (mode, sd) for name, (mode, sd) in found.items() if 0 < sd < np.inf}


def _window(result: ResultData, index: int) -> _Window:
    """The range of the posterior: of the draws, with some room for each Gaussian."""
    prior = result.problem.parameters.priors[index]
    scale = _Window(prior.lower, prior.upper, prior.family in LOGARITHMIC)
    ends = np.array(
        [
            [max(m - 3.5 * sd, m / 20 if scale.log else -np.inf), m + 3.5 * sd]
            for m, sd in _normals(result, index).values()
        ]
    )
    ends = scale.forward(ends.ravel())
    if result.chains.size:
        low, high = scale.forward(np.quantile(_draws(result, index, HISTOGRAM_DRAWS), [0.002, 0.998]))
        span = high - low
        ends = np.array([low - span / 10, high + span / 10, *np.clip(ends, low - span, high + span)])
    if not len(ends):
        ends = scale.forward(np.array([gaussian.mode[index] for gaussian in result.gaussians.values()]))
    low, high = ends.min(), ends.max()
    if not high - low > 1e-12 * max(abs(high), scale.log):
        reach = 1.0 if scale.log else 2 * result.problem.parameters.typical[index] + 1e-9 * abs(high)
        low, high = low - reach, high + reach
    low, high = scale.back(np.array([low, high]))
    return _Window(max(low, prior.lower), min(high, prior.upper), scale.log)


def _bins(result: ResultData, index: int, window: _Window, count: int) -> int:
    """Each of several modes gets a few."""
    bins = np.clip(count**0.5 / 1.5, 10, 50)
    for mode in result.modes:
        whole, own = (
            np.ptp(window.forward(np.array(ends)))
            for ends in (window[:2], (mode.low[index], mode.high[index]))
        )
        bins = max(bins, min(5 * whole / own, 150))
    return int(bins)


def _prior_density(prior: Prior, quantiles: Vector | None, x: Vector) -> Vector:
    """One that a hierarchy or a constraint reshapes is known by its quantiles, and only between them."""
    if quantiles is None:
        return np.exp(prior.log_density(x))
    density = np.gradient(LEVELS, quantiles)
    return np.asarray(np.interp(x, quantiles, density, left=np.nan, right=np.nan))


def _marginal(result: ResultData, axes: Axes, index: int, window: _Window) -> None:
    """On a logarithmic axis, the densities are those of the logarithm."""
    prior, top = effective(result.problem.parameters.priors[index]), 0.0
    axes.set_xscale("log" if window.log else "linear")
    if result.chains.size:
        draws, method = _draws(result, index, HISTOGRAM_DRAWS), result.drawn_by
        counts, edges = np.histogram(draws, window.spaced(_bins(result, index, window, len(draws))))
        density = counts / (len(draws) * np.diff(window.forward(edges)))
        axes.stairs(density, edges, fill=True, color=COLOURS[method], alpha=0.45, lw=0, label=METHODS[method])
        top = density.max()
    x = window.spaced(120)
    stretch = x if window.log else 1.0
    for name, normal in _normals(result, index).items():
        density = np.exp(Prior("normal", normal, prior.lower, prior.upper).log_density(x)) * stretch
        axes.plot(x, density, ls=DASHES[name], color=COLOURS[name], lw=1.3, label=METHODS[name])
        top = max(top, min(density.max(), 3 * top or np.inf))
    if prior.proper:
        density = _prior_density(prior, result.reshaped_priors.get(index), x) * stretch
        axes.plot(x, density, color=PRIOR, lw=1.3, label="prior", zorder=1.5)
        top = max(top, min(np.nan_to_num(density).max(), 1.5 * top or np.inf))
    if pile := result.piles.get(index):
        axes.axvline(pile.bound, color=canvas.INK, lw=1.2, ls=":", label="bound", clip_on=False)
    axes.set(xlim=window[:2], ylim=(0, 1.08 * top or 1), yticks=[])
    axes.spines["left"].set_visible(False)


def marginals(result: ResultData, chosen: Sequence[int]) -> Figure:
    figure, panels = grid(len(chosen), 3, 3.2, 1.2, left=0.3, below=0.3)
    names = parameter_titles(result, 22)
    for axes, index in zip(panels, chosen, strict=True):
        window = _window(result, index)
        _marginal(result, axes, index, window)
        set_ticks(axes.xaxis, ticks(window.low, window.high, 2.6, window.log))
        axes.set_title(names[index], loc="center")
    return figure


def _ellipse(centre: Vector, covariance: Matrix) -> Matrix:
    sd, turn = np.sqrt(covariance.diagonal()), np.linspace(0, 2 * np.pi, 49)
    lag = np.arccos(np.clip(covariance[0, 1] / sd.prod(), -1, 1))
    return np.asarray(centre[:, None] + ELLIPSE * sd[:, None] * np.cos([turn, turn + lag]))


def _pair(
    result: ResultData, axes: Axes, pair: list[int], windows: list[_Window], groups: list[Matrix]
) -> None:
    """`groups` are the draws, (parameter, draw), of each mode."""
    axes.set(xscale="log" if windows[0].log else "linear", yscale="log" if windows[1].log else "linear")
    if groups:
        colour = COLOURS[result.drawn_by]
        axes.plot(
            *_draws(result, pair, SCATTER_DRAWS), ".", color=colour, ms=2.5, mew=0, alpha=0.3, rasterized=True
        )
        for group in groups:
            own = np.array(
                [window.forward(values) for window, values in zip(windows, group[pair], strict=True)]
            )
            outline = _ellipse(own.mean(axis=1), np.cov(own))
            axes.plot(windows[0].back(outline[0]), windows[1].back(outline[1]), color=colour, lw=1.2)
    for name, gaussian in result.gaussians.items():
        outline = _ellipse(gaussian.mode[pair], gaussian.covariance[np.ix_(pair, pair)])
        axes.plot(*outline, ls=DASHES[name], color=COLOURS[name], lw=1.2)
    axes.set(xlim=windows[0][:2], ylim=windows[1][:2])


def _by_mode(result: ResultData) -> list[Matrix]:
    if not result.chains.size:
        return []
    draws = _draws(result, slice(None), ELLIPSE_DRAWS)
    labels = assign([mode.cuts for mode in result.modes] or [()], draws.T)
    return [own for label in np.unique(labels) if (own := draws[:, labels == label]).shape[1] > 2]


def pairs(result: ResultData, chosen: Sequence[int]) -> Figure:
    count, groups = len(chosen), _by_mode(result)
    pitch = min(2.2, (canvas.WIDTH - 1.3) / count, 1.6 if count == 2 else np.inf)
    names, windows = parameter_titles(result, int(pitch * 10)), [_window(result, index) for index in chosen]
    marks = [ticks(window.low, window.high, pitch - 0.3, window.log, across=False) for window in windows]
    room = 0.1 + room_for([label for each in marks for label in each.values()])
    figure = canvas.sheet(count * pitch + 0.8 * room + 0.25, count * pitch + room + 0.15)
    for row, down in enumerate(chosen):
        for column, across in enumerate(chosen[: row + 1]):
            axes = panel(figure, room + column * pitch, 0.1 + row * pitch, pitch - 0.12, pitch - 0.12)
            if row == column:
                _marginal(result, axes, down, windows[row])
            else:
                _pair(result, axes, [across, down], [windows[column], windows[row]], groups)
                set_ticks(axes.yaxis, {} if column else marks[row])
                axes.set_ylabel("" if column else names[down])
            set_ticks(axes.xaxis, marks[column] if row == count - 1 else {})
            if row == count - 1:
                axes.set_xlabel(names[across])
                axes.tick_params("x", labelrotation=50)
    return figure
