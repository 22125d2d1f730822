"""The emulator's runs, rounds and CPU time, beside PyVBMC's: `python -m benchmarks.emulator [CASE...]`."""

import logging
import os
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.commands import heading, row
from benchmarks.peers.posteriors import CASES as WRITTEN_FOR_PEERS
from benchmarks.peers.posteriors import load

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import support
from mcmc import answers, trials

CASES = ("boxbod", "trinity", "davis_synthetic", "lotka_volterra", "conduction20", "quadratic20")
SEEDS = range(1, 11)
MOST_FOR_PEER = 10  # parameters, for which PyVBMC is meant


def with_pyvbmc(name):
    """One seed. Its plausible box is the prior's central 68%, and all but its first 10 runs are serial."""
    from pyvbmc import VBMC

    posterior = load(support.cases() / name)
    ends = np.array([posterior.mean - posterior.sd, posterior.mean, posterior.mean + posterior.sd])
    positive = slice(posterior.size - posterior.positive, None)
    ends[:, positive] = np.log(np.maximum(ends[:, positive], 0.2 * posterior.mean[positive]))
    unbounded, began = np.full((1, posterior.size), np.inf), time.process_time()
    np.random.seed(1)  # noqa: NPY002
    logging.disable(logging.WARNING)
    fitted, found = VBMC(
        lambda point: float(posterior.log_density(np.ravel(point))),
        ends[1:2], -unbounded, unbounded, ends[:1], ends[2:], options={"display": "off"},
    ).optimize()  # fmt: skip
    draws, labels = posterior.natural(fitted.sample(4000)[0]), support.case(name).parameters.labels
    faults = answers.faults(draws, labels, support.reference(name)["parameters"])
    doubts = () if found["success_flag"] else ("not converged",)
    return trials.Outcome(
        found["func_count"], found["func_count"] - 9, time.process_time() - began, doubts, faults
    )


def show(name, tool, outcomes):
    runs, rounds, seconds = np.median([(o.runs, o.rounds, o.seconds) for o in outcomes], axis=0)
    counts = sum(not o.doubts for o in outcomes), sum(not o.faults for o in outcomes)
    row(
        name,
        tool,
        f"{runs:,.0f}",
        f"{rounds:.0f}",
        f"{seconds:.1f}",
        *(f"{n} of {len(outcomes)}" for n in counts),
    )


if __name__ == "__main__":
    if not os.environ.get("COVEY_CASES"):
        sys.exit(print("Skipped: COVEY_CASES does not name the folder of reference cases."))
    heading("Case", "Tool", "Runs", "Rounds", "CPU s", "Trusted", "Right")
    for name in sys.argv[1:] or CASES:
        show(name, "Covey", [trials.on_case(name, "emulator", seed) for seed in SEEDS])
        if name in WRITTEN_FOR_PEERS and support.case(name).parameters.size <= MOST_FOR_PEER:
            show(name, "PyVBMC", [with_pyvbmc(name)])
