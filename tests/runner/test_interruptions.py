"""Kills, signals and time limits lose no work, and change no draw."""

import json
import os
import signal
import subprocess
import time

import arviz
import numpy as np
import pytest
from support import cli, command, decay_job, draws_of, settings, wait_for

import covey
from covey.runner import checkpointer

# Commits come at every step, and a process kills itself at its run DIE_AT of the phase DIE_IN.
DYING_TOP = """
import itertools, signal
import covey.runner.checkpointer as checkpointer
checkpointer.COMMIT_INTERVAL, checkpointer.COMMIT_SHARE = 0.0, 1e9
calls, stage, now = itertools.count(), checkpointer.Checkpointer.stage, {"phase": ""}

def note_phase(self, checkpoint, state=None, history=None):
    now["phase"] = state.phase if state else checkpoint.method
    stage(self, checkpoint, state, history)

checkpointer.Checkpointer.stage = note_phase
"""
DYING = """
if now["phase"] == os.environ.get("DIE_IN") and next(calls) == int(os.environ["DIE_AT"]):
    os.kill(os.getpid(), signal.SIGKILL)
"""
COUNTED = """
import time
time.sleep(float(os.environ.get("NAP", 0)))
with open(os.path.join(os.path.dirname(__file__), "runs"), "a") as log:
    print(theta["size"], theta["rate"], file=log)
"""


def runs_in(folder):
    return (folder / "runs").read_text().splitlines() if (folder / "runs").exists() else []


# Each count is below a third of its phase's runs, so some rank reaches it however they are shared.
@pytest.mark.parametrize(
    ("sampler", "warm_up"),
    [
        ("metropolis", [("burn-in", 100), ("tune-in", 100), ("delay", 20)]),
        ("auto", [("starting", 8), ("waves", 5), ("search", 15)]),
    ],
)
def test_kills_on_changing_ranks_change_no_draw(tmp_path, sampler, warm_up):
    job = decay_job(tmp_path, DYING, DYING_TOP)
    target = 400 if sampler == "metropolis" else 2500
    keys = settings(mcmc__sampler=sampler, mcmc__target_ess=target, methods=["vbayes", "sqp", "mcmc"])
    cli("run", job, "-o", tmp_path / "whole.h5", *keys)
    kills = [("vbayes", 7), ("sqp", 2), *warm_up, ("collection", 200), ("collection", 500)]
    for (phase, run), ranks in zip(kills, (None, 2, 3, None, 2, 3, None), strict=True):
        dying = os.environ | {"DIE_IN": phase, "DIE_AT": str(run)}
        ended = cli("run", job, "-o", tmp_path / "cut.h5", *keys, ranks=ranks, env=dying, expect=None)
        left = covey.load_result(tmp_path / "cut.h5")
        assert (left.status, left.to_dict()["phase"]) == ("running", phase), ended.stderr
    cli("run", job, "-o", tmp_path / "cut.h5", *keys, ranks=2)
    whole, cut = covey.load_result(tmp_path / "whole.h5"), covey.load_result(tmp_path / "cut.h5")
    assert np.array_equal(cut.contents.draws, whole.contents.draws)
    assert np.array_equal(cut.covariances["sqp"], whole.covariances["sqp"])
    assert cut.evaluations == whole.evaluations


@pytest.mark.filterwarnings("ignore:The run was stopped")
@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("sampler", ["auto", "metropolis", "transport"])
def test_stopping_after_every_step_changes_no_draw(tmp_path, monkeypatch, sampler, vectorized):
    keys = {"mcmc.sampler": sampler, "experiments.decay.vectorized": vectorized}
    job = covey.load_job(decay_job(tmp_path), keys)
    whole, stage, staged = covey.run(job), checkpointer.Checkpointer.stage, []

    def stage_then_stop(self, checkpoint, state=None, history=None):
        stage(self, checkpoint, state, history)
        if state and not state.done and state.round not in staged:
            staged.append(state.round)
            signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(checkpointer.Checkpointer, "stage", stage_then_stop)
    while (result := covey.run(job, tmp_path / "cut.h5")).status == "stopped":
        assert len(staged) < 200
    assert len(staged) > 2
    assert np.array_equal(result.contents.draws, whole.contents.draws)


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_kill_loses_only_the_runs_in_flight(tmp_path, ranks):
    job, keys = decay_job(tmp_path, COUNTED), settings(methods=["vbayes", "sqp", "mcmc"])
    words = command("run", job, "-o", tmp_path / "cut.h5", *keys, ranks=ranks)
    with subprocess.Popen(words, env=os.environ | {"NAP": "0.06"}, stdin=subprocess.DEVNULL) as process:
        wait_for(lambda: len(runs_in(tmp_path)) > 70)
        assert json.loads(cli("summary", tmp_path / "cut.h5", "--json").stdout)["status"] == "running"
        process.kill()
    time.sleep(1)
    paid = runs_in(tmp_path)
    (tmp_path / "cut.h5").rename(tmp_path / "moved.h5")  # the file alone holds the runs
    cli("run", job, "-o", tmp_path / "moved.h5", *keys)
    again = set(paid) & set(runs_in(tmp_path)[len(paid) :])
    rechecks = covey.load_result(tmp_path / "moved.h5").checkpoint.rechecks  # that the model is unchanged
    assert len(again) <= rechecks + 2 * (ranks or 1)


HANGS_WHEN_TOLD = """
import time
if os.path.exists(os.path.join(os.path.dirname(__file__), "hang")):
    open(os.path.join(os.path.dirname(__file__), "hanging"), "w").close()
    time.sleep(600)
"""


@pytest.mark.parametrize(
    ("number", "how"),
    [
        (signal.SIGUSR1, 3),
        (signal.SIGTERM, None),
        (signal.SIGINT, None),
        (signal.SIGTERM, "-n"),
        (signal.SIGINT, "-n"),
    ],
)
def test_a_signal_abandons_the_run_in_flight_and_saves(tmp_path, number, how):
    job, out = decay_job(tmp_path, HANGS_WHEN_TOLD), tmp_path / "out.h5"
    keys = settings(mcmc__sampler="metropolis", mcmc__target_ess=10**6)
    words = command(
        "run", job, "-o", out, *keys, *(["-n", 2] if how == "-n" else []), ranks=3 if how == 3 else None
    )
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: out.exists() and covey.load_result(out).count > 0)
        (tmp_path / "hang").touch()
        wait_for((tmp_path / "hanging").exists)
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 75, errors
    assert errors.count("the same command continues") == 1
    assert arviz.from_netcdf(out).posterior["rate"].min() > 0
    assert covey.load_result(out).status == "stopped"


def test_max_time_stops_and_the_same_command_continues(tmp_path):
    job, out = decay_job(tmp_path, COUNTED), tmp_path / "out.h5"
    done = cli("run", job, "-o", out, *settings(max_time="0:03"), env=os.environ | {"NAP": "0.1"}, expect=75)
    assert "max_time" in done.stderr and "stopped" in cli("summary", out).stdout
    cli("run", job, "-o", out)
    cli("run", job, "-o", tmp_path / "whole.h5")
    assert np.array_equal(draws_of(out), draws_of(tmp_path / "whole.h5"))


def test_ctrl_c_in_python_saves_and_then_raises(tmp_path):
    job = covey.load_job(
        decay_job(
            tmp_path,
            "if next(calls) == 500: signal.raise_signal(signal.SIGINT)",
            "import itertools, signal\ncalls = itertools.count()\n",
        )
    )
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        covey.run(job, tmp_path / "out.h5")
    assert signal.getsignal(signal.SIGINT) is handler
    assert covey.load_result(tmp_path / "out.h5").status == "stopped"
    assert covey.run(job, tmp_path / "out.h5").status == "finished"
