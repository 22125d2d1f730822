"""Helpers shared by the tests."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import covey
from covey.job.settings import default_chains
from covey.mcmc import sampler
from covey.mcmc.diagnostics import ess
from covey.mcmc.history import History
from covey.mcmc.state import Sampling, State
from covey.runner.ensemble import RankEnsemble
from covey.runner.world import World

ROOT = Path(__file__).parent.parent


def cases():
    """The folder of reference cases; skips the test if there is none."""
    if not os.environ.get("COVEY_CASES"):
        pytest.skip("COVEY_CASES does not name the folder of reference cases")
    return Path(os.environ["COVEY_CASES"]).absolute()


def case(name, overrides=None, vectorized=None):
    """A reference case's job."""
    path, overrides = cases() / name / "job.toml", dict(overrides or {})
    if vectorized is not None:
        overrides |= {
            f"experiments.{e.name}.vectorized": vectorized for e in covey.load_job(path).experiments
        }
    return covey.load_job(path, overrides)


def reference(name):
    return json.loads((cases() / name / "reference.json").read_text())


def ensemble_of(job):
    """One rank, in this process, with no file."""
    return RankEnsemble(job, World())


@dataclass
class Sampled:
    draws: np.ndarray  # (chain, draw, parameter)
    lp: np.ndarray
    state: State
    evaluations: int
    sampling: Sampling


def sample(job, seed=None):
    """Run the job's sampler to its end."""
    ensemble, problem = ensemble_of(job), job.problem
    settings = job.settings((job.keys.seed or 0) if seed is None else seed, default_chains(job.keys.mcmc, 1))
    history = History(ensemble, settings.chains, problem.parameters.size, problem.observations)
    sampling, state = Sampling(problem, settings, ensemble, history), None
    while state is None or not state.done:
        state = sampler.step(sampling, state)
    ensemble.close()
    none = np.empty((0, problem.parameters.size + 1))
    kept = np.array([np.concatenate([none, *pieces]) for pieces in history.pieces.values()])
    return Sampled(kept[..., :-1], kept[..., -1], state, ensemble.evaluations, sampling)


def mcse(values):
    """The Monte Carlo standard error of the mean of (chain, draw)."""
    return values.std() / np.sqrt(ess(values))


def command(*arguments, ranks=None):
    """The words of a `covey` command, under a real mpiexec if `ranks` is given."""
    launcher = [] if ranks is None else [str(Path(sys.executable).with_name("mpiexec")), "-n", str(ranks)]
    return [*launcher, sys.executable, "-m", "covey", *map(str, arguments)]


def cli(*arguments, ranks=None, expect=0, timeout=240, **options):
    """Run `covey`, and check its exit code."""
    words = command(*arguments, ranks=ranks)
    done = subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, stdin=subprocess.DEVNULL, **options
    )
    assert expect is None or done.returncode == expect, (
        f"exit {done.returncode}\n{done.stderr}\n{done.stdout}"
    )
    return done
