"""What a changed job costs with the first job's runs, and without them."""

import sys
import tempfile
import tomllib
from copy import deepcopy
from pathlib import Path

import numpy as np

import covey
from benchmarks.commands import heading, row

CASE = Path(__file__).parent.parent / "tests/cases/davis_synthetic"


def noisier(keys):
    for experiment in keys["experiments"].values():
        for noise in experiment["observe"].values():
            noise |= {kind: 1.3 * noise[kind] for kind in ("sd", "relative") if kind in noise}


def narrower(keys):
    keys["parameters"]["B"]["sd"] /= 2


def fewer(keys):
    del keys["experiments"][next(iter(keys["experiments"]))]


def main(methods):
    keys = tomllib.loads((CASE / "job.toml").read_text()) | {"mcmc": {"target_ess": 400}}
    for experiment in keys["experiments"].values():
        experiment["vectorized"] = False
    heading(
        "Method", "Change", "First job", "Afresh", "With `--reuse`", "Largest gap in a mean, sds", "In an sd"
    )
    for method in methods:
        keys["methods"] = [method]
        with tempfile.TemporaryDirectory() as folder:
            first = covey.run(covey.Job("davis", CASE, **keys), old := Path(folder, "old.h5"))
            for change in (noisier, narrower, fewer):
                change(changed := deepcopy(keys))
                job = covey.Job("davis", CASE, **changed | {"seed": 2})
                fresh, reused = covey.run(job), covey.run(job, reuse=old)
                one, other = fresh.statistics, reused.statistics
                gaps = abs(other["mean"] - one["mean"]) / one["sd"], abs(other["sd"] / one["sd"] - 1)
                runs = (
                    f"{each.total_runs:,}" + " (untrusted)" * bool(each.doubts)
                    for each in (first, fresh, reused)
                )
                row(method, change.__name__, *runs, f"{np.max(gaps[0]):.2f}", f"{np.max(gaps[1]):.0%}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["emulator", "mcmc"])
