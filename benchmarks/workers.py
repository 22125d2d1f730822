"""How busy many workers stay, over the whole command, with a model that sleeps."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import covey
from benchmarks.commands import JOBS, covey_command, heading, row

SLEEPER = """
import os, random, time
from covey.models.{module} import {function} as model

def predict(theta, x):
    began = time.perf_counter()
    time.sleep(random.uniform(*map(float, os.environ["NAP"].split())))
    with open(os.environ["NAP_LOG"], "a") as log:
        print(time.perf_counter() - began, file=log)
    return model(theta, x)
"""
TRINITY = {
    "parameters.eps.mean": 10.0,
    "parameters.rho0.value": 1.25,
    "mcmc.chains": 4,
    "mcmc.target_ess": 3000,
}


def sleepy_run(job, experiment, model, keys, nap, *options):
    """The command's timing, its result, and the seconds that it spent inside the model."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "sleeper.py").write_text(SLEEPER.format(module=model[0], function=model[1]))
        keys = keys | {f"experiments.{experiment}.model": f"{folder}/sleeper.py:predict"}
        keys |= {f"experiments.{e.name}.vectorized": False for e in covey.load_job(JOBS / job).experiments}
        environment = {"NAP": nap, "NAP_LOG": str(folder / "naps")}
        run = covey_command("run", JOBS / job, "-o", folder / "out.h5", *options, keys=keys, **environment)
        return run, covey.load_result(folder / "out.h5"), np.loadtxt(folder / "naps").sum()


def chains():
    trinity = ("trinity_printed.toml", "film", ("fireball", "radius"))
    _, alone, _ = sleepy_run(*trinity, TRINITY, "0 0")
    heading("Trinity", "Runs, s", "Wall, s", "In the model", "Runs, against one rank", "Same draws")
    for count, kind, nap in ((16, "ranks", "0.2 0.6"), (16, "workers", "0.2 0.6"), (100, "workers", "1 3")):
        keys, options = ({}, ("-n", count)) if kind == "ranks" else ({"dask.workers": count}, ())
        run, result, busy = sleepy_run(*trinity, TRINITY | keys, nap, *options)
        ratio, same = (
            result.evaluations["mcmc"] / alone.evaluations["mcmc"],
            np.array_equal(result.lp, alone.lp),
        )
        share = f"{busy / count / run.wall:.0%}"
        row(f"{count} {kind}", nap.replace(" ", " to "), f"{run.wall:.0f}", share, f"{ratio:.2f}", same)


def run_lengths():
    keys = TRINITY | {"mcmc.target_ess": 1000, "dask.workers": 100}
    run, result, _ = sleepy_run("trinity_printed.toml", "film", ("fireball", "radius"), keys, "4 4")
    heading("Trinity to ESS 1,000", "Runs", "Wall time, in runs of 4 s")
    row("100 workers", f"{result.evaluations['mcmc']:,}", f"{run.wall / 4:.1f}")


def stencils():
    davis = (
        "davis_pbx9501.toml",
        next(iter(covey.load_job(JOBS / "davis_pbx9501.toml").experiments)).name,
        ("davis", "hugoniot"),
    )
    heading("Davis by sqp, runs of 1 s", "Wall, s", "Speed-up", "Same result")
    first = None
    for name, keys, options in (
        ("one process", {}, ()),
        ("7 Dask workers", {"dask.workers": 7}, ()),
        ("7 ranks", {}, ("-n", 7)),
    ):
        run, result, _ = sleepy_run(*davis, {"methods": ["sqp"]} | keys, "1 1", *options)
        first = first or (run.wall, result.covariances["sqp"])
        row(
            name,
            f"{run.wall:.1f}",
            f"{first[0] / run.wall:.1f}",
            np.array_equal(first[1], result.covariances["sqp"]),
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("chains", "run_lengths", "stencils"):
        globals()[part]()
        print()
