"""The chains' paths: whole traces with their phases, and the way in from the perturbed starts."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from covey.assess.view import spaced
from covey.problem.arrays import Array, Matrix, Vector
from covey.report.data import ResultData
from covey.report.figures.canvas import INK, MOST_VECTORS, NARROW, PRIOR, grid
from covey.report.figures.labels import parameter_titles

MOST_CHAINS = 16
KEPT_SHOWN = 400
SHADES = ("#fbe3d6", "#fdf3c8", "#dcebf7", "#e4f2dc")


def _paths(result: ResultData, chosen: Sequence[int]) -> tuple[Vector, Array]:
    """The steps, and (parameter, chain, step): the start, the stored warm-up, and some kept draws."""
    samples, state, settings = result.checkpoint.samples, result.checkpoint.mcmc, result.checkpoint.settings
    assert state and settings
    steps, states = [np.zeros(1)], [state.starts[:MOST_CHAINS, chosen].T[..., None]]
    if samples.trace is not None and samples.trace_steps is not None:
        steps.append(samples.trace_steps.astype(float) + 1)
        states.append(np.moveaxis(samples.trace[:MOST_CHAINS, :, chosen], 2, 0))
    if result.count and not result.emulated:
        kept = spaced(result.count, KEPT_SHOWN)
        steps.append(samples.warmed + (kept + 1.0) * (settings.plan.thin if settings.plan else 1))
        states.append(result.contents.draws[:-1, :MOST_CHAINS, kept][list(chosen)])
    return np.concatenate(steps), np.concatenate(states, axis=2)


def _lines(axes: Axes, steps: Vector, chains: Matrix, width: float) -> None:
    colours = [matplotlib.colormaps["tab10"](i % 10) for i in range(len(chains))]
    lines = [np.column_stack([steps, chain]) for chain in chains]
    drawn = LineCollection(lines, colors=colours, linewidths=width, alpha=0.8)
    drawn.set_rasterized(chains.size > 2 * MOST_VECTORS)
    axes.add_collection(drawn)
    axes.autoscale_view()


def _phases(result: ResultData, axes: Axes) -> None:
    samples = result.checkpoint.samples
    kinds = list(dict.fromkeys(name for name, _ in samples.phases))
    ends = [*(first for _, first in samples.phases[1:]), samples.warmed]
    for (name, first), last in zip(samples.phases, ends, strict=False):
        axes.axvspan(first, last, color=SHADES[kinds.index(name) % len(SHADES)], lw=0, zorder=0, label=name)
    if samples.count and not result.emulated:
        axes.axvline(samples.warmed, color=INK, lw=0.9, ls="--", label="kept draws begin")


def traces(result: ResultData, chosen: Sequence[int]) -> Figure:
    steps, paths = _paths(result, chosen)
    figure, panels = grid(len(chosen), 2, NARROW, 1.25)
    names, kept = parameter_titles(result, 28), steps > result.checkpoint.samples.warmed
    for axes, index, chains in zip(panels, chosen, paths, strict=True):
        _lines(axes, steps, chains, 0.5)
        _phases(result, axes)
        if kept.sum() > 20 and (reach := 0.3 * np.ptp(chains[:, kept])):
            axes.set_ylim(chains[:, kept].min() - reach, chains[:, kept].max() + reach)
        axes.set(title=names[index], xlabel="step", xlim=(0, max(steps[-1], 1)))
        axes.locator_params("x", integer=True)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def convergence(result: ResultData, chosen: Sequence[int]) -> Figure:
    steps, paths = _paths(result, chosen)
    figure, panels = grid(len(chosen), 3, 3.2, 1.4)
    names = parameter_titles(result, 18)
    ticks = [0, *10 ** np.arange(int(np.log10(max(steps[-1], 1))) + 1)]
    for axes, index, chains in zip(panels, chosen, paths, strict=True):
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        _lines(axes, steps, chains, 0.8)
        _phases(result, axes)
        axes.plot(np.zeros(len(chains)), chains[:, 0], "o", color=PRIOR, ms=4, clip_on=False, label="start")
        axes.set(title=names[index], xlabel="step", xlim=(0, max(steps[-1], 1)), xticks=ticks)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure
