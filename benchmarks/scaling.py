"""CPU time and memory of every command and Python entry point as a synthetic job grows."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import covey_command, heading, row, timed

MODEL = """
import numpy as np

def predict(theta, x):
    k = theta["k"]
    knots = np.linspace(0, 1, len(k))
    return np.exp(0.3 * np.interp(x["t"], knots, k))
"""
JOB = """
seed = 1
methods = {methods}
[parameters]
k = {{ prior = "normal", mean = 0.0, sd = 1.0, size = {size} }}
[mcmc]
{mcmc}
"""
EXPERIMENT = """
[experiments.e{index}]
data = "data{index}.csv"
model = "model.py:predict"
observe.y = {{ sd = 0.05 }}
"""
PYTHON = """
import sys, covey
job, result = covey.load_job(sys.argv[1]), covey.load_result(sys.argv[2])
result.summary(), result.to_datatree()
"""
ALL = ["vbayes", "sqp", "mcmc"]


def plan(draws):
    return f'sampler = "metropolis"\nsteps = {draws // 4 + 4000}\nburn_in = 2000\ntune_in = 2000\ndelay = 0'


SIZES = {
    "2 parameters, 10 rows": {"size": 2, "rows": 10},
    "20 parameters, 1,000 rows": {"size": 20, "rows": 1000},
    "100 parameters, 1,000 rows": {"size": 100, "rows": 1000},
    "200 parameters, 1,000 rows": {"size": 200, "rows": 1000},
    "4 parameters, 100,000 rows": {"rows": 100_000},
    "4 parameters, 1,000,000 rows": {"rows": 1_000_000},
    "10 experiments": {"experiments": 10},
    "100 experiments": {"experiments": 100},
    "1,000 draws": {"methods": ["mcmc"], "mcmc": plan(1000)},
    "1,000,000 draws": {"methods": ["mcmc"], "mcmc": plan(1_000_000)},
    "10,000,000 draws": {"methods": ["mcmc"], "mcmc": plan(10_000_000)},
}


def write_job(folder, size=4, rows=30, experiments=1, methods=ALL, mcmc=""):
    rng, text = np.random.default_rng(size), JOB.format(methods=methods, size=size, mcmc=mcmc)
    truth = rng.standard_normal(size)
    for index in range(experiments):
        t = np.sort(rng.random(rows))
        y = np.exp(0.3 * np.interp(t, np.linspace(0, 1, size), truth)) + rng.normal(0, 0.05, rows)
        np.savetxt(
            folder / f"data{index}.csv", np.column_stack([t, y]), "%.8g", ",", header="t,y", comments=""
        )
        text += EXPERIMENT.format(index=index)
    (folder / "model.py").write_text(MODEL)
    (folder / "job.toml").write_text(text)


def main(words):
    heading("Job", "check", "run", "summary", "report", "predict", "Python")
    for name, size in SIZES.items():
        if words and not any(word in name for word in words):
            continue
        with tempfile.TemporaryDirectory() as where:
            folder = Path(where)
            write_job(folder, **size)
            job, out = folder / "job.toml", folder / "out.h5"
            (folder / "new.csv").write_text("t\n" + "\n".join(map(str, np.linspace(0, 1, 100))))
            runs = [
                covey_command("check", job),
                covey_command("run", job, "-o", out),
                covey_command("summary", out),
                covey_command("report", out, "-o", folder / "page.html"),
                covey_command(
                    "predict", out, "--job", job, "--experiment", "e0", "--inputs", folder / "new.csv"
                ),
                timed([sys.executable, "-c", PYTHON, job, out]),
            ]
        row(name, *(f"{run.cpu:.1f} s, {run.megabytes:,.0f} MB" for run in runs))


if __name__ == "__main__":
    main(sys.argv[1:])
