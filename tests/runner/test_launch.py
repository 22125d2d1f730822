"""Launchers: exit codes, signals and mismatches. .ci/install-check.sh runs these for each MPI library."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import h5py
import numpy as np
import psutil
import pytest
from support import cli, command, decay_job, draws_of, require, settings, wait_for

import covey

ENDLESS = settings(mcmc__sampler="metropolis", mcmc__target_ess=10**6)
SHORT = settings(mcmc__sampler="metropolis", mcmc__target_ess=100)
HOW = pytest.mark.parametrize("how", ["-n", "mpiexec"])


def run(how, job, *options, ranks=2, **keys):
    own = ["-n", ranks] if how == "-n" else []
    return cli("run", job, *options, *own, ranks=None if own else ranks, cwd=job.parent, **keys)


def refused(words, folder, **options):
    """What a command says that must exit with 2, give one message and write nothing."""
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 2, done.stderr
    assert done.stderr.count("covey: ") == 1, done.stderr
    assert not any(word in done.stderr.lower() for word in ("traceback", "warning", "abort")), done.stderr
    assert not list(folder.glob("*.h5*"))
    return done.stderr


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    job = decay_job(tmp_path_factory.mktemp("alone"))
    cli("run", job, *SHORT, cwd=job.parent)
    return draws_of(job.with_suffix(".h5"))


@pytest.mark.parametrize(("how", "ranks"), [("mpiexec", 2), ("-n", min(os.cpu_count() + 1, 9))])
def test_ranks_even_beyond_the_cores_give_the_draws_of_one_process(tmp_path, alone, how, ranks):
    run(how, decay_job(tmp_path), *SHORT, ranks=ranks)
    assert np.array_equal(draws_of(tmp_path / "job.h5"), alone)
    with h5py.File(tmp_path / "job.h5") as file:
        assert np.asarray(file.attrs["writer"]).astype(str) == ("mpio" if h5py.get_config().mpi else "serial")


@HOW
@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        (2, settings(sede=1), "unknown key"),
        (3, [*ENDLESS, *settings(mcmc__max_evaluations=3000)], "covey: not to be trusted"),
        (75, [*ENDLESS, *settings(max_time="0:01")], "stopped by max_time"),
    ],
    ids=["2", "3", "75"],
)
def test_the_exit_code_comes_through_the_launcher(tmp_path, how, code, options, message):
    errors = run(how, decay_job(tmp_path), *options, expect=code).stderr
    assert errors.count(message) == 1, errors


@contextmanager
def sampling(folder):
    """`covey run -n 2` once it has saved draws, and the processes below it."""
    out = folder / "out.h5"
    words = command("run", decay_job(folder), "-o", out, "-n", 2, *ENDLESS)
    with psutil.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, process_group=0) as process:
        below = []
        try:
            wait_for(lambda: out.exists() and covey.load_result(out).count > 0)
            below = process.children(recursive=True)
            assert len(below) >= 2
            yield process, below
        finally:
            for each in filter(alive, [process, *below]):
                each.kill()


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGUSR1), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)],
    ids=["SIGUSR1", "SIGTERM", "Ctrl-C"],  # a terminal signals the whole process group
)
def test_a_signal_to_dash_n_saves(tmp_path, send, number):
    with sampling(tmp_path) as (process, _):
        send(process.pid, number)
        errors = process.communicate(timeout=10)[1].decode()
    assert process.returncode == 75, errors
    assert errors.count("the same command continues") == 1
    assert covey.load_result(tmp_path / "out.h5").status == "stopped"


def test_a_script_too_holds_no_shared_memory_that_a_kill_would_leave(tmp_path):
    script = (
        "import covey; from mpi4py import MPI; covey.run('job.toml', comm=MPI.COMM_WORLD)\n"
        "print(*(line for line in open('/proc/self/maps') if '/dev/shm/' in line), sep='', end='')"
    )
    words = [*command(ranks=2)[:4], "-c", script]
    done = subprocess.run(words, cwd=decay_job(tmp_path).parent, capture_output=True, text=True, check=True)
    assert "/dev/shm/" in done.stdout
    assert all(line.endswith("(deleted)") for line in done.stdout.splitlines() if "/mpich_" in line)


def test_killing_dash_n_leaves_no_rank_and_no_shared_memory(tmp_path):
    with sampling(tmp_path) as (process, below):
        mapped = {area.path for each in below for area in each.memory_maps() if "/dev/shm/" in area.path}
        process.kill()
        wait_for(lambda: not any(map(alive, below)), seconds=10)
    assert mapped
    wait_for(lambda: not any(map(os.path.exists, mapped)), seconds=10)
    assert covey.load_result(tmp_path / "out.h5").count > 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity masks")
def test_dash_n_pins_no_rank_to_a_core(tmp_path):
    top = f"import os\nassert os.sched_getaffinity(0) == {os.sched_getaffinity(0)}\n"
    job = decay_job(tmp_path, top=top)
    run("-n", job, *settings(methods=["vbayes"], output__check_gaussians=False))


TWO_STREAMS = """
import sys, time
from covey.parallel.launch import join_launcher
for _ in range(300 * (join_launcher().rank == 0)):
    print("result")
    print("message", file=sys.stderr)
    time.sleep(0.001)
"""


def test_unbuffered_lines_keep_to_their_streams():
    words = [*command(ranks=2)[:3], sys.executable, "-u", "-c", TWO_STREAMS]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert done.stdout == "result\n" * 300 and done.stderr.count("message\n") == 300


def test_the_launcher_of_another_library_is_refused(tmp_path):
    other = os.environ.get("COVEY_OTHER_MPIEXEC")
    require("other-mpi", other, "COVEY_OTHER_MPIEXEC does not name the mpiexec of another MPI library")
    said = refused([other, "-n", "2", *command("run", decay_job(tmp_path))], tmp_path)
    assert "does not match the MPI library" in said and "Use the mpiexec that came with" in said


def test_srun_with_the_wrong_plugin_is_told_of_srun(tmp_path):
    """`srun --mpi=pmi2` sets PMI_SIZE, as MPICH's mpiexec does."""
    variables = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "PMI_SIZE": "4"}
    assert "srun --mpi=" in refused(command("run", decay_job(tmp_path)), tmp_path, env=os.environ | variables)


def test_a_library_that_cannot_be_loaded_is_named_once(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError('libmpi.so: cannot open shared object file')")
    words = command("run", decay_job(tmp_path), "-n", 2)
    said = refused(words, tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert "libmpi.so" in said and "pip install mpich" in said
