"""`covey requeue`, and Dask's jobs at a site with several clusters, against scripts that play SLURM."""

import os
import signal
import subprocess

import pytest
from support import cli, command, wait_for

IN_A_JOB = {"SLURM_JOB_ID": "77"}


class Mocks:
    """Commands that note their arguments, first on the PATH."""

    def __init__(self, folder):
        self.folder = folder / "bin"
        self.folder.mkdir()
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("SLURM_")}
        self.environment["PATH"] = f"{self.folder}:{os.environ['PATH']}"
        for name in ("srun", "sbatch", "squeue", "scontrol", "scancel"):
            self.define(name, "")

    def define(self, name, script):
        (self.folder / name).write_text(f'#!/bin/sh\necho "$*" >> "$0.calls"\n{script}\n')
        (self.folder / name).chmod(0o755)

    def calls(self, name):
        path = self.folder / f"{name}.calls"
        return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def mocks(tmp_path):
    return Mocks(tmp_path)


@pytest.mark.parametrize(
    ("code", "state", "variables", "requeued"),
    [
        (75, "RUNNING 3:59:00", {}, "77"),
        (75, "", {}, "77"),  # the controller did not answer
        (75, "RUNNING 1:50", {"SLURM_ARRAY_JOB_ID": "70", "SLURM_ARRAY_TASK_ID": "2"}, "70_2"),
        (75, "RUNNING 1:50", {"SLURM_RESTART_COUNT": "50"}, None),
        (75, "COMPLETING 1:50", {}, None),  # cancelled
        (137, "RUNNING 1:50", {}, "77"),
        (143, "RUNNING 0:09", {}, "77"),
        (137, "RUNNING 1:01:50", {}, None),
        (137, "RUNNING 1-00:01:50", {}, None),
        (137, "RUNNING UNLIMITED", {}, None),
        *((code, "RUNNING 1:50", {}, None) for code in (0, 1, 2, 3)),
    ],
)
def test_only_a_stop_is_requeued(mocks, code, state, variables, requeued):
    mocks.define("srun", f"exit {code}")
    mocks.define("squeue", f'[ -z "$SQUEUE_STATES$SLURM_CLUSTERS" ] && echo "{state}"')
    users = {"SQUEUE_STATES": "PD", "SLURM_CLUSTERS": "other"}
    environment = mocks.environment | IN_A_JOB | users | variables
    cli("requeue", "srun", "covey", env=environment, expect=75 if requeued else code)
    assert mocks.calls("scontrol") == ([f"requeue {requeued}"] if requeued else [])


def test_srun_is_told_to_let_ranks_leave_and_to_keep_their_cpus(mocks):
    cli("requeue", "srun", "--wait=5", "covey", "-h", env=mocks.environment | {"SLURM_CPUS_PER_TASK": "4"})
    assert mocks.calls("srun") == ["--kill-on-bad-exit=0 --wait=60 --cpus-per-task=4 --wait=5 covey -h"]


def test_a_site_that_forbids_requeueing_is_reported(mocks):
    mocks.define("scontrol", "exit 1")
    done = cli("requeue", "sh", "-c", "exit 75", env=mocks.environment | IN_A_JOB, expect=75)
    assert "Submit it again" in done.stderr


@pytest.mark.parametrize(("words", "message"), [([], "give the command"), (["./none"], "cannot be started")])
def test_a_command_that_cannot_run_is_bad_input(mocks, words, message):
    assert message in cli("requeue", *words, env=mocks.environment, expect=2).stderr


def test_a_warning_to_the_batch_script_is_passed_on(mocks, tmp_path):
    script = "trap 'exit 75' USR1; touch ready; while :; do sleep 0.05; done"
    words = command("requeue", "sh", "-c", script)
    with subprocess.Popen(words, cwd=tmp_path, env=mocks.environment | IN_A_JOB) as process:
        wait_for((tmp_path / "ready").exists)
        process.send_signal(signal.SIGUSR1)
    assert (process.returncode, mocks.calls("scontrol")) == (75, ["requeue 77"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_jobs_on_another_cluster_are_found_there_and_cancelled_there(mocks, folder, number):
    mocks.define("sbatch", 'echo "$((100 + $(wc -l < "$0.calls")));far"')
    mocks.define("squeue", 'case $* in *--clusters=far*) printf "CLUSTER: far\\n101\\n";; esac')
    model = folder / "line.py"
    model.write_text(model.read_text() + "import covey.simulators.dask.slurm as s\ns.ASK_EVERY = 0\n")
    workers = 'dask={ slurm = { jobs = 1, memory = "1GB", walltime = "10", interface = "lo" } }'
    words = command("run", "job.toml", "--set", workers)
    with subprocess.Popen(words, cwd=folder, env=mocks.environment) as process:
        try:
            wait_for(lambda: len(mocks.calls("squeue")) >= 3)
        finally:
            process.send_signal(number)
    assert wait_for(lambda: mocks.calls("scancel")) == ["--clusters=far 101"]
    assert len(mocks.calls("sbatch")) == 1
