"""How well one wide batch of quick runs is spread, with a model that sleeps."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import covey
from benchmarks.commands import heading, row
from covey.parallel.communicator import Communicator
from covey.parallel.launch import join_launcher
from covey.runner.pools import shares
from covey.runner.session import open_ensemble

WORKERS, CHAINS, REPEATS = 8, 4, 5
BATCHES = ((0.001, 64), (0.001, 2048), (0.01, 64), (0.01, 512), (0.1, 64))  # seconds for a run, and points


def sleeper(theta, x):
    time.sleep(theta["nap"])
    return x["y"]


def measure(kind):
    world = Communicator(join_launcher())
    job = covey.Job(
        parameters={"nap": {"prior": "uniform", "lower": 0, "upper": 1}},
        experiments={"e": {"data": {"y": np.ones(30)}, "model": sleeper, "observe": {"y": {"sd": 1.0}}}},
        **({"dask": {"workers": WORKERS}} if kind == "Dask" else {}),
    )
    with ExitStack() as cleanup:
        ensemble = open_ensemble(job, world, cleanup, *shares([job], world, cleanup, None))

        def seconds(points, tasks):
            began = time.perf_counter()
            ensemble.map(lambda evaluate, own: evaluate(own).ok.all(), np.array_split(points, tasks))
            return time.perf_counter() - began

        for nap, count in BATCHES:
            points = np.linspace(0.999, 1.001, count)[:, None] * nap
            walls = [np.median([seconds(points, tasks) for _ in range(REPEATS)]) for tasks in (1, CHAINS)]
            if world.rank == 0:
                row(kind, f"{1000 * nap:g}", count, *(f"{nap * count / wall:.1f}" for wall in walls))


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        heading(f"{WORKERS} workers", "Run, ms", "Points", "Speed-up, one task", f"{CHAINS} tasks")
        words = [sys.executable, "-m", "benchmarks.spread"]
        subprocess.run(
            [Path(sys.executable).with_name("mpiexec"), "-n", str(WORKERS), *words, "MPI"], check=True
        )
        subprocess.run([*words, "Dask"], check=True)
