"""Wrong answers on random problems, the cost of the hard cases, and the honesty of the stated errors."""

import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.commands import heading, row

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from mcmc import error_bars, trials

METHODS = ("mcmc", "emulator")
COLUMNS = ("Tried", "Exit 0", "Wrong with exit 0", "Median runs", "Most runs", "Median CPU s")


def show(names, outcomes):
    runs, seconds = np.transpose([(outcome.runs, outcome.seconds) for outcome in outcomes])
    counts = len(outcomes), sum(not o.doubts for o in outcomes), sum(bool(o.wrong) for o in outcomes)
    row(*names, *counts, f"{np.median(runs):,.0f}", f"{runs.max():,.0f}", f"{np.median(seconds):.1f}")


def curves(count):
    found = [outcomes for seed in range(100, 100 + count) if (outcomes := trials.on_curve(seed, METHODS))]
    heading("Method", *COLUMNS)
    for method, outcomes in zip(METHODS, zip(*found, strict=True), strict=True):
        show([method], outcomes)


def hard_cases():
    heading("Case", "Method", *COLUMNS)
    for name in trials.HARD:
        for method in METHODS:
            show(
                [name, method], [trials.on_case(name, method, seed, target_ess=1000) for seed in range(1, 11)]
            )


def errors():
    heading("Posterior", "Least rms of error over stated error", "Greatest")
    for name in error_bars.POSTERIORS:
        rms = np.sqrt(np.mean(error_bars.scaled_errors(name, range(100)) ** 2, axis=0))
        row(name, f"{rms.min():.2f}", f"{rms.max():.2f}")


if __name__ == "__main__":
    curves(200)
    for part in (hard_cases, errors) if os.environ.get("COVEY_CASES") else ():
        print()
        part()
