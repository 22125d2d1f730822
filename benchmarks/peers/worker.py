"""One peer on one case, as a process that can be timed: PEER CASE_FOLDER SETTING OUTPUT_FOLDER SEED..."""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.peers.chains import Chains
from benchmarks.peers.posteriors import load
from benchmarks.peers.starts import fit


def main(peer: str, case: str, setting: str, output: str, *seeds: str) -> None:
    sample, posterior = import_module(f"benchmarks.peers.with_{peer}").sample, load(Path(case))
    with np.errstate(all="ignore"):
        start = fit(posterior)
        for index, found in enumerate(sample(posterior, start, list(map(int, seeds)), **json.loads(setting))):
            chains = Chains(posterior.natural(found.draws), start.runs + found.warm_up_runs, found.kept_runs)
            chains.save(Path(output, f"{seeds[index]}.npz"))


if __name__ == "__main__":
    sys.stdout = sys.stderr  # where a failure is looked for; Cobaya logs to standard output
    main(*sys.argv[1:])
