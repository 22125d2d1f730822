"""Two writers of one file, with locks that work, and with locks that always succeed."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from support import cli, command, decay_job, draws_of, settings, wait_for

import covey
from covey.store import lock, parallel

NO_LOCKS = """
import fcntl, time
import covey.store.lock
fcntl.flock = fcntl.lockf = lambda *arguments: None
covey.store.lock.HEARTBEAT = 0.2
calls = []
"""
HOLD = """
calls.append(1)
while len(calls) > 400 and os.environ.get("HOLD") and not os.path.exists("go"):
    open("held", "w").close()
    time.sleep(0.02)
"""
PLAN = settings(mcmc__sampler="metropolis", mcmc__steps=600, mcmc__chains=2)
SHORT = "import covey.store.lock\ncovey.store.lock.LOCK_PATIENCE = 0\nimport time\ncalls = []\n"


@contextmanager
def first_writer(job, ranks=None):
    """A run that waits, part of the way through, for a file named go."""
    words, environment = command("run", job, *PLAN, ranks=ranks), os.environ | {"HOLD": "1"}
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, cwd=job.parent, env=environment, text=True, **quiet) as process:
        try:
            wait_for((job.parent / "held").exists)
            yield process
        finally:
            process.kill()


def finish(process, folder):
    (folder / "go").touch()
    said = process.communicate(timeout=120)[1]
    assert "Traceback" not in said
    return process.returncode, said


def leftovers(folder):
    return {path.name for path in folder.glob("job.h5.*")} - {"job.h5.bak"}


@pytest.mark.parametrize(
    "top", [SHORT, NO_LOCKS + "covey.store.lock.MISSED_BEATS = 300\n"], ids=["locks", "none"]
)
def test_a_second_writer_is_refused_while_the_first_lives(tmp_path, top):
    job = decay_job(tmp_path, HOLD, top)
    with first_writer(job) as first:
        said = cli("run", job, *PLAN, "--overwrite", cwd=tmp_path, expect=2).stderr
        assert f"another run (process {first.pid} on" in said
        assert finish(first, tmp_path)[0] in (0, 3)
    assert not leftovers(tmp_path) and not (tmp_path / "job.h5.bak").exists()


@pytest.mark.parametrize(("ranks", "options"), [(None, []), (2, ["--overwrite", "--set", "seed=4"])])
def test_a_frozen_writer_that_was_taken_over_from_does_no_harm(tmp_path, ranks, options):
    job = decay_job(tmp_path, HOLD, NO_LOCKS)
    with first_writer(job, ranks) as first:
        owner = int((tmp_path / "job.h5.owner").read_text().split()[2])
        os.kill(owner, signal.SIGSTOP)
        try:
            assert cli("run", job, *PLAN, *options, cwd=tmp_path, expect=None).returncode in (0, 3)
        finally:
            os.kill(owner, signal.SIGCONT)
        whole = (tmp_path / "job.h5").read_bytes()
        code, said = finish(first, tmp_path)
    assert code == 1 and said.count("another run has taken over") == 1
    assert (tmp_path / "job.h5").read_bytes() == whole and not leftovers(tmp_path)
    cli("run", job, *PLAN, *options, "-o", "alone.h5", cwd=tmp_path, expect=None)
    np.testing.assert_array_equal(draws_of(tmp_path / "job.h5"), draws_of(tmp_path / "alone.h5"))


def test_a_refused_job_hands_the_file_back_to_a_frozen_writer(tmp_path):
    job = decay_job(tmp_path, HOLD, NO_LOCKS)
    with first_writer(job) as first:
        first.send_signal(signal.SIGSTOP)
        done = cli("run", job, *PLAN, *settings(parameters__size__sd=2), cwd=tmp_path, expect=2)
        assert "another posterior" in done.stderr
        first.send_signal(signal.SIGCONT)
        assert finish(first, tmp_path)[0] in (0, 3)


def test_a_rename_that_was_checked_before_a_takeover_fails(tmp_path, monkeypatch):
    output = tmp_path / "a[1].h5"
    with lock.owned(output) as first:
        first.partial.touch()
        first.check()
        script = "import fcntl, pathlib, sys; from covey.store import lock; fcntl.lockf = lambda *_: None\n"
        script += (
            "lock.MISSED_BEATS = 0\nwith lock.owned(pathlib.Path(sys.argv[1])) as second: second.check()"
        )
        subprocess.run([sys.executable, "-c", script, output], check=True)
        with pytest.raises(FileNotFoundError):
            first.partial.rename(output)
        with pytest.raises(covey.StoreError, match="taken over"):
            first.check()


@pytest.mark.parametrize("left", [b"", b"\xff junk", b"0123456789ab another-node 1\n"])
def test_what_a_killed_run_left_holds_up_no_other(tmp_path, monkeypatch, left):
    monkeypatch.setattr(lock, "HEARTBEAT", 0.01)
    (tmp_path / "job.h5.owner").write_bytes(left)
    (tmp_path / "job.h5.0123456789ab.partial").touch()
    with lock.owned(tmp_path / "job.h5") as ownership:
        ownership.check()
    assert not leftovers(tmp_path)


ON_RANK_1 = """import os, covey.store.parallel
if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1":
    """
CANNOT_LOCK = (
    "import fcntl\n    def refuse(*_): raise OSError(37, 'No locks available')\n    fcntl.lockf = refuse\n"
)
ON_NFS = "covey.store.parallel.file_system = lambda path: 'nfs4'\n"


@pytest.mark.parametrize("top", [CANNOT_LOCK, ON_NFS], ids=["no locks", "nfs"])
def test_one_rank_that_cannot_write_safely_selects_the_serial_writer(tmp_path, top):
    cli("run", decay_job(tmp_path, top=ON_RANK_1 + top), *PLAN, ranks=2, cwd=tmp_path, expect=None)
    contents = covey.load_result(tmp_path / "job.h5").contents
    assert contents.writer == "serial" and contents.draws.size


def test_the_file_system_is_that_of_the_deepest_and_latest_mount(tmp_path, monkeypatch):
    mounts = [("/", "ext4"), ("/home", "autofs"), ("/home", "nfs4"), ("/home/a", "lustre")]
    listed = [type("Mount", (), {"mountpoint": point, "fstype": kind}) for point, kind in mounts]
    monkeypatch.setattr(parallel.psutil, "disk_partitions", lambda all: listed)
    found = [
        parallel.file_system(type(tmp_path)(path)) for path in ("/x.h5", "/home/ab/x.h5", "/home/a/x.h5")
    ]
    assert found == ["ext4", "nfs4", "lustre"]
