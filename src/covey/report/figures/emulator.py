"""How the emulator's error fell, round by round."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from covey.report.data import ResultData
from covey.report.figures.canvas import COLOURS, NARROW, PRIOR, grid
from covey.report.waves import waves


def rounds(result: ResultData, chosen: Sequence[int]) -> Figure:
    runs, error, surprise = waves(result)
    figure, (axes,) = grid(1, 1, NARROW, 2.0, left=0.8, below=0.5)
    axes.plot(runs, error, "o-", color=COLOURS["emulator"], ms=4, lw=1.2, label="rms error", clip_on=False)
    axes.plot(runs, surprise, "x", color=PRIOR, ms=5, label="beyond its error bars", clip_on=False)
    axes.set_yscale("symlog", linthresh=0.01, linscale=0.5)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(
        xlabel="runs learnt from", ylabel="error in log likelihood", ylim=(0, 2 * max(1.0, *error, *surprise))
    )
    return figure
