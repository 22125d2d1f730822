"""Models as people write them: with helpers, globals, forks, threads and bad habits."""

import os
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
from support import HANG, cli, command, decay_job, draws_of, settings, wait_for

import covey

LINE = """
methods = ["vbayes"]
[parameters]
slope = { prior = "flat", start = 1.0 }
"""
EXPERIMENT = """
[experiments.{name}]
data = "{name}/data.csv"
model = "{name}/model.py:predict"
observe.y = {{ sd = 0.1 }}
{more}
"""
AT_TOP = "import helper\ndef predict(theta, x):\n    return theta['slope'] * helper.K * x['t']\n"
INSIDE = "def predict(theta, x):\n    import helper\n    return theta['slope'] * helper.K * x['t']\n"


def helped(folder, model, factors, more=""):
    """Each experiment has a helper.py of its own. If each gets its own, the slope is 2."""
    for name, factor in factors.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "model.py").write_text(model)
        (folder / name / "helper.py").write_text(f"K = {factor}")
        (folder / name / "data.csv").write_text(f"t,y\n1,{2 * factor}\n2,{4 * factor}\n")
    (folder / "job.toml").write_text(
        LINE + "".join(EXPERIMENT.format(name=name, more=more) for name in factors)
    )
    return folder / "job.toml"


def slope(job):
    return covey.run(job).gaussians["vbayes"].mode[0]


@pytest.mark.parametrize("more", ["", "timeout = 60"])
def test_each_experiment_gets_its_own_helper(tmp_path, more):
    assert slope(helped(tmp_path, AT_TOP, {"a": 1, "b": 100}, more)) == pytest.approx(2)


def test_a_late_import_is_that_of_the_job_in_hand_or_is_refused(tmp_path):
    jobs = [covey.load_job(helped(tmp_path / str(k), INSIDE, {"a": k})) for k in (1, 100)]
    assert [slope(job) for job in (*jobs, jobs[0])] == pytest.approx([2, 2, 2])
    with pytest.raises(covey.InputError, match='"import helper" inside a function could mean'):
        covey.load_job(helped(tmp_path / "both", INSIDE, {"a": 1, "b": 100}))


@pytest.mark.parametrize("model", [AT_TOP, INSIDE])
def test_a_helper_is_part_of_the_source_whoever_imported_it(tmp_path, model):
    job = helped(tmp_path, model, {"a": 1})
    first = covey.load_job(job)
    slope(first)
    assert (
        "helper" in sys.modules and covey.load_job(job).experiments[0].source == first.experiments[0].source
    )
    (tmp_path / "a/helper.py").write_text("K = 2.0")
    edited = covey.load_job(job)
    assert edited.experiments[0].source != first.experiments[0].source and slope(edited) == pytest.approx(1)


def test_each_child_has_its_own_globals(tmp_path):
    job = decay_job(tmp_path, "assert OWNER == os.getpid()", "import os\nOWNER = os.getpid()\n")
    assert covey.run(covey.load_job(job, {"methods": ["vbayes"], "dask.workers": 2})).status == "finished"


def test_a_model_tied_to_its_thread_works_on_ranks_that_share_runs(tmp_path):
    job = decay_job(tmp_path, 'db.execute("select 1")', 'import sqlite3\ndb = sqlite3.connect(":memory:")\n')
    cli("run", job, *settings(methods=["sqp"]), ranks=3, cwd=tmp_path)
    assert covey.load_result(tmp_path / "job.h5").checkpoint.costs["sqp"].account.failed == 0


SWALLOWS = """
try:
    time.sleep(0.001)
    if next(calls) == int(os.environ.get("SIGNAL_AT", -1)):
        signal.raise_signal(signal.SIGTERM)
except BaseException:
    return np.nan * x["t"]
"""


def test_a_model_that_swallows_the_stop_leaves_no_false_failure(tmp_path):
    job = decay_job(tmp_path, SWALLOWS, "import itertools, signal, time\ncalls = itertools.count()\n")
    cli("run", job, cwd=tmp_path, env=os.environ | {"SIGNAL_AT": "500"}, expect=75)
    cli("run", job, cwd=tmp_path)
    cli("run", job, "-o", "whole.h5", cwd=tmp_path)
    assert covey.load_result(tmp_path / "job.h5").checkpoint.costs["mcmc"].account.failed == 0
    assert np.array_equal(draws_of(tmp_path / "job.h5"), draws_of(tmp_path / "whole.h5"))


FORKS = """
child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
child.start()
if "LINGER" in os.environ:
    print(child.pid, file=open("child", "w"), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
child.terminate()  # at once: it may not have begun to run
child.join()
assert child.exitcode == -signal.SIGTERM
assert not signal.pthread_sigmask(signal.SIG_BLOCK, ()) & {signal.SIGTERM}
"""


def test_a_forked_child_takes_neither_the_signal_handlers_nor_the_lock(tmp_path):
    job, keys = (
        decay_job(tmp_path, FORKS, "import multiprocessing, signal, time\n"),
        settings(methods=["vbayes"]),
    )
    subprocess.run(command("run", job, *keys), cwd=tmp_path, env=os.environ | {"LINGER": "1"}, check=False)
    try:
        assert "Traceback" not in cli("run", job, *keys, ranks=2, cwd=tmp_path).stderr
        assert covey.load_result(tmp_path / "job.h5").checkpoint.costs["vbayes"].account.failed == 0
    finally:
        os.kill(int((tmp_path / "child").read_text()), signal.SIGKILL)


def test_a_model_that_is_stuck_in_native_code_does_not_outlast_a_signal(tmp_path):
    job = decay_job(
        tmp_path, 'hang("stuck")', HANG + "import covey.parallel.signals as s\ns.PATIENCE = 0.0\n"
    )
    with subprocess.Popen(command("run", job), cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for((tmp_path / "stuck").exists)
            process.terminate()
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 75 and "The model did not return" in said


def test_a_model_may_change_folder_and_print_natively(tmp_path):
    job = decay_job(tmp_path / "job", 'os.chdir(os.path.dirname(__file__))\nos.write(1, b"native")')
    done = cli("run", job, *settings(methods=["vbayes"]), "--set", "max_time=12:00:00", cwd=tmp_path)
    assert (tmp_path / "job.h5").exists() and "native" in done.stderr and "native" not in done.stdout


def test_bad_input_that_shows_only_later_does_not_claim_that_nothing_was_written(tmp_path):
    job = decay_job(tmp_path, 'x["absent"] if abs(theta["size"] - 5) > 1 else None')
    done = cli("run", job, ranks=2, cwd=tmp_path, expect=1)
    assert done.stderr.count("The work so far is saved") == 1 and "Traceback" not in done.stderr


def test_a_stop_before_the_run_begins_never_returns_an_older_result(tmp_path):
    covey.run(covey.load_job(decay_job(tmp_path), {"methods": ["vbayes"]}), tmp_path / "out.h5")
    slow = covey.load_job(decay_job(tmp_path, "import time\ntime.sleep(60)"), {"max_time": 0.1})
    with pytest.raises(covey.CoveyError, match="Nothing was written"):
        covey.run(slow, tmp_path / "out.h5", overwrite=True)


def test_a_requeued_job_does_not_overwrite_itself(tmp_path):
    job = decay_job(tmp_path)
    for count in ("0", "1"):
        cli(
            "run",
            job,
            "--overwrite",
            *settings(methods=["vbayes"]),
            cwd=tmp_path,
            env=os.environ | {"SLURM_RESTART_COUNT": count},
        )
    assert not (tmp_path / "job.h5.bak").exists()


FULL_WHILE_WAITING = """
import covey.parallel.ensemble as ensemble
import covey.store.writer as writer
from covey.errors import StoreError
from mpi4py import MPI
import time, traceback
ensemble.RankEnsemble._sharing = lambda self, tasks: False  # so rank 0, whose runs are quick, ends first
def record(self, entries, usual=writer.Writer.record):
    if any(frame.name == "_poll" for frame in traceback.extract_stack()):
        raise StoreError("the disk is full")
    usual(self, entries)
writer.Writer.record = record
"""


def test_a_fault_on_a_rank_that_is_waiting_for_the_others_ends_the_job_in_order(tmp_path):
    job = decay_job(tmp_path, "time.sleep(0.06 * MPI.COMM_WORLD.rank)", FULL_WHILE_WAITING)
    done = cli("run", job, ranks=3, cwd=tmp_path, expect=1)
    assert done.stderr.count("the disk is full") == 1 and "did not answer" not in done.stderr


def test_odd_text_and_names_reach_the_file(tmp_path):
    job = decay_job(
        tmp_path, 'return dict.fromkeys(["y", "y_row"], theta["size"] * np.exp(-theta["rate"] * x["t"]))'
    )
    keys = {
        "title": "a\0b",
        "experiments.decay.columns": {"y": "y", "y_row": "y"},
        "experiments.decay.observe.y_row.sd": 1,
    }
    covey.run(covey.load_job(job, keys | {"methods": ["vbayes"]}), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert file.attrs["title"] == "a?b" and len(file["observed_data/decay.y_row"]) == 9


@pytest.mark.parametrize("name", ["pipe", "x" * 300])
def test_an_output_that_cannot_be_a_result_is_refused(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(covey.InputError, match=name):
        covey.run(decay_job(tmp_path), tmp_path / name, overwrite=True)
    with pytest.raises(covey.InputError, match=name):
        covey.load_result(tmp_path / name)
