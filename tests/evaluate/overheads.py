"""Measures what Covey adds to a run: python tests/evaluate/overheads.py"""

import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from outside import experiment, points

from covey.evaluate.dask_pool import DaskPool
from covey.evaluate.guard import build_model
from covey.job.dask_keys import DaskKeys

RUNS, ROWS, THREADS = 400, 25, 16
DATA = {"x": np.arange(ROWS), "y": np.ones(ROWS)}
POINT = points(0.1)


def medians(*calls):
    """Milliseconds for each call. They take turns, so that the machine's load falls on all alike."""
    times = np.empty((RUNS, len(calls)))
    for run, which in np.ndindex(times.shape):
        began = time.perf_counter()
        calls[which]()
        times[run, which] = time.perf_counter() - began
    return 1000 * np.median(times, axis=0)


def cpu_seconds():
    """Of this process and its keepers, without the programs that they ran."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def program(folder):
    (folder / "deck").write_text("y\n" + "{{ a }}\n" * ROWS)
    command = ["cp", "deck", "out.csv"]
    keys = {"command": command, "templates": {"deck": "deck"}, "inputs": "x.csv", "result": "out.csv"}
    with closing(build_model(experiment(folder, data=DATA, **keys), None)) as model:
        assert model(POINT).ok.all()
        bare, whole = medians(lambda: subprocess.run(command, cwd=folder), lambda: model(POINT))
        began = cpu_seconds()
        model(POINT.repeat(RUNS, axis=0))
        cpu = 1000 * (cpu_seconds() - began) / RUNS
    print(f"CPU time for a program's run, starting it included: {cpu:.2f} ms")
    print(f"A program: {whole - bare:.2f} ms, beyond the {bare:.2f} ms that it takes alone")


def function(folder):
    line = experiment(model=lambda theta, x: theta["a"] * x["x"], data=DATA)
    with closing(build_model(line, None, isolate=True)) as model:
        print(f"A Python model in a child process: {medians(lambda: model(POINT))[0]:.2f} ms")
    began = time.perf_counter()
    with closing(DaskPool([line], None, DaskKeys(workers=THREADS), folder)) as pool:
        print(f"Starting a local cluster, imports apart: {time.perf_counter() - began:.2f} s")

        def flood(tasks):
            return [future.result() for future in [pool.submit(0, [POINT]) for _ in range(tasks)]]

        flood(10 * THREADS)
        print(f"A Dask task, there and back: {medians(lambda: flood(1))[0]:.2f} ms")
        began = time.process_time()
        flood(RUNS)
        print(f"CPU time in Covey's process for a task: {1000 * (time.process_time() - began) / RUNS:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        program(Path(name))
        function(Path(name))
