"""The emulator's check: each round of runs was a test of it, before it learnt from them."""

from covey.problem.arrays import Vector
from covey.report.data import ResultData
from covey.report.words import Rows, formatted

HEADING = "The emulator's errors in the log likelihood, on each round of new runs"


def waves(result: ResultData) -> tuple[Vector, ...]:
    """The runs before each round, its rms error, and its surprise. Empty if there were none."""
    state = result.checkpoint.states.get("emulator")
    arrays = state.arrays if state else {}
    return tuple(
        arrays[name].values for name in ("wave_runs", "wave_error", "wave_surprise") if name in arrays
    )


def wave_rows(result: ResultData) -> Rows:
    """Only the header, if there were none."""
    rows = [["runs learnt from", "rms error", "largest beyond its error bars"]]
    for runs, error, surprise in zip(*waves(result), strict=True):
        rows.append([f"{runs:,.0f}", formatted(error, ".3f"), formatted(surprise, ".3f")])
    return rows
