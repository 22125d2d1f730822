"""Running Covey and its peers, each as a whole process."""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import covey
from benchmarks.commands import Timed, covey_command, timed
from benchmarks.peers.chains import CHAINS, Chains
from benchmarks.peers.settings import Setting

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
FOR_PEERS = {
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # or waiting ranks spin, at Cobaya's expense
}


def run_covey(case: Path, seed: int, target: int, vectorized: bool) -> tuple[Chains, Timed, bool]:
    """The last value says whether Covey trusts its result. Its checks of the model count as runs."""
    keys = {"seed": seed, "mcmc.target_ess": target, "experiments.main.vectorized": vectorized}
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "result.h5")
        cost = covey_command("run", case / "job.toml", "-o", output, keys=keys, **ONE_THREAD)
        result = covey.load_result(output)
    draws = np.moveaxis(result.contents.draws[:-1], 0, -1)
    chains = Chains(draws, result.checkpoint.check_evaluations, result.evaluations["mcmc"])
    return chains, cost, result.status == "finished"


def run_peer(peer: str, case: Path, setting: Setting, seeds: Sequence[int]) -> tuple[list[Chains], Timed]:
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", CHAINS] if peer == "cobaya" else []
    with tempfile.TemporaryDirectory() as folder:
        worker = [sys.executable, "-m", "benchmarks.peers.worker", peer, case, json.dumps(setting), folder]
        cost = timed([*launcher, *worker, *seeds], **ONE_THREAD, **FOR_PEERS)
        return [Chains.load(Path(folder, f"{seed}.npz")) for seed in seeds], cost
