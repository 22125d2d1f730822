"""What the default sampler costs in model runs, warm-up included, with `vectorized = false`."""

import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.commands import heading, row

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import support
from mcmc import large

CASES = (
    "trinity",
    "boxbod",
    "quadratic20",
    "conduction20",
    "two_modes",
    "boxbod_plateau",
    "eight_schools",
    "lotka_volterra",
)
LARGE = (
    ("conduction", 100, 200),
    ("sheet", 100, 200),
    ("conduction", 20, 100_000),
    ("conduction", 100, 100_000),
)
METROPOLIS_RUNS = 200_000


def measure(job, seed):
    """Runs, the least ESS, and CPU milliseconds for each run, the model's own included."""
    began = time.process_time()
    run = support.sample(job, seed)
    each = 1000 * (time.process_time() - began) / run.evaluations
    return run.evaluations, run.state.diagnostics.least_ess, each


def cases():
    heading("Case", "Runs to ESS 400", "ESS per 1,000 runs, at ESS 4,000", "CPU ms a run, at ESS 400")
    for name in CASES:
        short, long = (
            np.array(
                [measure(support.case(name, {"mcmc.target_ess": target}, False), seed) for seed in (1, 2, 3)]
            )
            for target in (400, 4000)
        )
        runs, _, each = np.median(short, axis=0)
        row(name, f"{runs:,.0f}", f"{np.median(1000 * long[:, 1] / long[:, 0]):.0f}", f"{each:.2f}")


def measure_large(model, size, rows, **mcmc):
    runs, ess, _ = measure(getattr(large, model)(size, rows, target_ess=400, **mcmc), 1)
    return runs, ess, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def sizes():
    heading("Model", "Parameters", "Observations", "Runs to ESS 400", "Peak MB", "Pooled Metropolis")
    for shape in LARGE:
        with ProcessPoolExecutor(1) as pool:  # a process each, so that the peak is its own
            runs, _, megabytes = pool.submit(measure_large, *shape).result()
        most = METROPOLIS_RUNS if shape[2] < 1000 else METROPOLIS_RUNS // 5
        with ProcessPoolExecutor(1) as pool:
            walked, ess, _ = pool.submit(
                measure_large, *shape, sampler="metropolis", max_evaluations=most
            ).result()
        row(
            shape[0],
            shape[1],
            f"{shape[2]:,}",
            f"{runs:,}",
            f"{megabytes:.0f}",
            f"ESS {ess:.0f} in {walked:,} runs",
        )


if __name__ == "__main__":
    if os.environ.get("COVEY_CASES"):
        cases()
    else:
        print("COVEY_CASES does not name the folder of reference cases, so they are left out.")
    print()
    sizes()
