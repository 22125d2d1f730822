"""What Covey adds to one run: of a program, in a child process, over Dask, and through the ranks' queue."""

import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

import covey
from benchmarks.commands import JOBS, covey_command
from covey.job.dask_keys import DaskKeys
from covey.simulators.dask.pool import DaskPool
from covey.simulators.guard import build_model

RUNS, ROWS, THREADS = 400, 25, 16
DATA = {"x": np.arange(ROWS), "y": np.ones(ROWS)}
QUEUED = """
import os, time
from covey.models.fireball import radius

def predict(theta, x):
    time.sleep(0.002)
    if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "0":
        with open(os.path.join(os.path.dirname(__file__), "cpu"), "a") as log:
            print(time.process_time(), file=log)
    return radius(theta, x)
"""
POINT = np.array([[0.1]])


def experiment(folder, **keys):
    parameters = {"a": {"prior": "normal", "mean": 0, "sd": 1}}
    keys |= {"data": DATA, "observe": {"y": {"sd": 1.0}}}
    return covey.Job("job", folder, parameters=parameters, experiments={"e": keys}).simulators[0]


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
    with closing(build_model(experiment(folder, **keys), None)) as model:
        assert model(POINT).ok.all()
        bare, whole = medians(lambda: subprocess.run(command, cwd=folder), lambda: model(POINT))
        began = cpu_seconds()
        model(POINT.repeat(RUNS, axis=0))
        cpu = 1000 * (cpu_seconds() - began) / RUNS
    print(f"CPU time for a program's run, starting it included: {cpu:.2f} ms")
    print(f"A program: {whole - bare:.2f} ms, beyond the {bare:.2f} ms that it takes alone")


def function(folder):
    line = experiment(folder, model=lambda theta, x: theta["a"] * x["x"])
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


def queue(folder):
    """One chain on three ranks, with runs of 2 ms, so that every run goes through rank 0's queue."""
    (folder / "model.py").write_text(QUEUED)
    keys = {"experiments.film.model": f"{folder}/model.py:predict", "experiments.film.vectorized": False}
    keys |= {"mcmc.chains": 1, "mcmc.target_ess": 5000}
    covey_command("run", JOBS / "trinity_printed.toml", "-o", folder / "out.h5", "-n", 3, keys=keys)
    cpu, runs = np.loadtxt(folder / "cpu"), covey.load_result(folder / "out.h5").evaluations["mcmc"]
    print(f"CPU time on rank 0 for a queued run, sampler included: {1000 * np.ptp(cpu) / runs:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        program(Path(name))
        function(Path(name))
        queue(Path(name))
