"""Helpers shared by the tests."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import covey
from covey.job.settings import default_chains
from covey.methods.emulator.method import EMULATOR
from covey.methods.mcmc import sampler
from covey.methods.mcmc.diagnostics import ess
from covey.methods.mcmc.history import History
from covey.methods.mcmc.state import Sampling, State
from covey.methods.protocol import Context
from covey.parallel.communicator import Communicator
from covey.parallel.ensemble import RankEnsemble
from covey.problem.seams import Runs

ROOT = Path(__file__).parent.parent
threadpool_limits(1)  # as `covey.run` does, for tests that call a method directly


def cases():
    """The folder of reference cases. Without it the test is skipped or, in CI, fails."""
    folder = os.environ.get("COVEY_CASES", "")
    require("cases", os.path.isdir(folder), "COVEY_CASES does not name the folder of reference cases")
    return Path(folder).absolute()


def case_folder(name):
    """Some cases are ours to ship, and are found without COVEY_CASES."""
    shipped = ROOT / "tests/cases" / name
    return shipped if shipped.is_dir() else cases() / name


def case(name, overrides=None, vectorized=None):
    """A reference case's job."""
    path, overrides = case_folder(name) / "job.toml", dict(overrides or {})
    if vectorized is not None:
        overrides |= {
            f"experiments.{e.name}.vectorized": vectorized for e in covey.load_job(path).experiments
        }
    return covey.load_job(path, overrides)


def reference(name):
    return json.loads((case_folder(name) / "reference.json").read_text())


def ensemble_of(job):
    """One rank, in this process, with no file."""
    return RankEnsemble(job, Communicator())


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


def emulate(job, seed=1, **options):
    """Run the emulator method to its end: its state, and its runs."""
    ensemble, problem, state = ensemble_of(job), job.problem, None
    nothing = np.zeros((0, problem.parameters.size)), Runs.failure(0, problem.observations, 0, "")
    context = Context(problem, ensemble, seed, EMULATOR.options(**options), lambda: nothing, {})
    while state is None or not state.done:
        state = EMULATOR.step(context, state)
    ensemble.close()
    return state, ensemble.evaluations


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


def require(feature, present, reason):
    """Skip the test without this feature, unless COVEY_REQUIRE lists it: then fail."""
    if not present:
        (pytest.fail if feature in os.environ.get("COVEY_REQUIRE", "").split() else pytest.skip)(reason)


DECAY_MODEL = """
import os
import numpy as np

def predict(theta, x):
{body}
    return theta["size"] * np.exp(-theta["rate"] * x["t"])
"""
DECAY_JOB = """
seed = 3

[parameters]
size = { prior = "normal", mean = 5.0, sd = 3.0 }
rate = { prior = "lognormal", mu = -1.0, sigma = 0.7 }
noise = { prior = "gamma", shape = 2.0, scale = 0.2 }

[experiments.decay]
data = "data.csv"
model = "model.py:predict"
observe.y = { sd = "noise" }

[mcmc]
chains = 4
target_ess = 400
"""
DECAY_DATA = "t,y\n0,5.9\n0.5,5.1\n1,3.8\n2,2.9\n3,1.7\n4,1.4\n5,0.6\n7,0.5\n9,0.1\n"  # synthetic


# For a model's file. The mark appears only once the wait has begun, so a signal cannot come too early.
HANG = """
import ctypes, threading

def hang(mark):
    libc, lock, never = ctypes.CDLL(None), ctypes.create_string_buffer(64), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(lock)
    threading.Thread(target=lambda: (libc.pthread_mutex_lock(lock), open(mark, "w").close())).start()
    libc.pthread_cond_wait(never, lock)  # frees the lock; no signal ends it
"""


def decay_job(folder, body="", top=""):
    """A small nonlinear job on disk. `body` runs at the start of each call of its model, `top` at import."""
    folder.mkdir(exist_ok=True)
    (folder / "model.py").write_text(
        textwrap.dedent(top) + DECAY_MODEL.format(body=textwrap.indent(textwrap.dedent(body), "    "))
    )
    (folder / "data.csv").write_text(DECAY_DATA)
    (folder / "job.toml").write_text(DECAY_JOB)
    return folder / "job.toml"


def settings(**keys):
    """`--set` options, with a double underscore for each dot."""
    return [
        word
        for key, value in keys.items()
        for word in ("--set", f"{key.replace('__', '.')}={json.dumps(value)}")
    ]


def draws_of(path):
    return covey.load_result(path).contents.draws


def wait_for(condition, seconds=120, pause=0.02):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause)
    return value
