"""A small job, and the two-node SLURM of .ci/slurm-up.sh. No test uses any other cluster."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import wait_for

JOB = """
seed = 1
[parameters]
a = { prior = "normal", mean = 1.0, sd = 10.0 }
[experiments.line]
data = "line.csv"
model = "line.py:model"
observe.y = { sd = 0.1 }
[mcmc]
chains = 4
target_ess = 400
"""
MODEL = """
import ctypes, os, socket, time
from pathlib import Path

HERE = Path(__file__).parent
calls = []

def model(theta, x):
    if not calls:
        (HERE / f"ran-on-{socket.gethostname()}").touch()
    calls.append(1)
    while len(calls) > 20 and (HERE / "hold").exists():
        (HERE / "held").touch()
        if (HERE / "native").exists() and os.environ["SLURM_PROCID"] == "1":
            (HERE / "stuck").touch()
            lock, libc = ctypes.create_string_buffer(64), ctypes.PyDLL(None)  # keeps the interpreter lock
            libc.pthread_mutex_lock(lock)
            libc.pthread_mutex_lock(lock)
        time.sleep(0.1)
    return theta["a"] * x["x"]
"""


@pytest.fixture
def folder(tmp_path):
    """Holds job.toml, whose model stalls after 20 runs for as long as there is a file named hold."""
    folder = tmp_path / "a user's job"
    folder.mkdir()
    (folder / "job.toml").write_text(JOB)
    (folder / "line.py").write_text(MODEL)
    (folder / "line.csv").write_text("x,y\n1,2.1\n2,3.9\n3,6.1\n")
    return folder


class Slurm:
    def __init__(self, state, folder):
        self.enter, self.folder = str(Path(state).absolute() / "enter"), folder
        self.environment = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
        self.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def __call__(self, *words, expect=0):
        words = [self.enter, *map(str, words)]
        done = subprocess.run(
            words,
            cwd=self.folder,
            env=self.environment,
            input="",
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == expect, done.stderr
        return done

    def submit(self, *words):
        return self("sbatch", "--parsable", *words).stdout.strip()

    def field(self, job, name):
        words = self("scontrol", "show", "job", job).stdout.split()
        return next(word.partition("=")[2] for word in words if word.startswith(f"{name}="))

    def queued(self, *options):
        return self("squeue", "--noheader", "--format=%i", *options).stdout.split()

    def output(self):
        logs = [*self.folder.glob("slurm-*.out"), *self.folder.glob("dask-logs/*.log")]
        return "\n".join(path.read_text() for path in logs)

    def wait(self, condition):
        try:
            return wait_for(condition, 600, pause=0.25)
        except AssertionError:
            pytest.fail(f"still waiting; the jobs printed:\n{self.output()}")

    def requeued(self, job):
        """Wait until the job is back in the queue, which it must be once."""
        self.wait(lambda: self.field(job, "Restarts") != "0" or not self.queued())
        assert self.field(job, "Restarts") == "1", self.output()

    def finish(self, job):
        """Wait for an empty queue, and check that the job succeeded."""
        self.wait(lambda: not self.queued())
        assert self.field(job, "JobState") == "COMPLETED", self.output()


@pytest.fixture
def slurm(folder):
    if not os.environ.get("COVEY_SLURM"):
        pytest.skip("there is no SLURM: start one with .ci/slurm-up.sh DIR, and set COVEY_SLURM=DIR")
    slurm = Slurm(os.environ["COVEY_SLURM"], folder)
    yield slurm
    if left := slurm.queued():
        slurm("scancel", *left)
        slurm.wait(lambda: not slurm.queued())
