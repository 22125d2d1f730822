"""The scripts in slurm/, under a real SLURM. They share one queue, so they must run one at a time."""

import shlex
import subprocess
import sys

import numpy as np
import pytest
from cluster.landings import landings, side_by_side, write_job
from support import ROOT, command, settings

import covey

pytestmark = pytest.mark.xdist_group("slurm")

SCRIPTS = ROOT / "slurm"
WORKERS = 'dask={ slurm = { jobs = 1, memory = "1GB", walltime = "10", interface = "lo" } }'


def draws(path):
    result = covey.load_result(path)
    assert result.status == "finished"
    return result.draws["a"]


def unbroken(folder):
    return covey.run(covey.load_job(folder / "job.toml")).draws["a"]


def test_a_job_on_two_nodes_is_warned_requeued_and_continued(slurm, folder):
    """The cluster has KillOnBadExit, and one rank is slow to leave."""
    (folder / "hold").touch()
    with (folder / "line.py").open("a") as model:
        model.write('import atexit\natexit.register(time.sleep, 2 * (os.environ.get("SLURM_PROCID") == "1"))')
    early = "--signal=USR1@3000"
    job = slurm.submit("--nodes=2", "--ntasks=2", early, SCRIPTS / "mpi.sbatch", "job.toml", "--overwrite")
    slurm.wait((folder / "held").exists)
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=45")  # which makes the warning due
    slurm.requeued(job)
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=240")
    assert "SIGUSR1" in slurm.output()
    assert covey.load_result(folder / "job.h5").status == "stopped"
    (folder / "hold").unlink()
    slurm.finish(job)
    assert "Continuing" in slurm.output() and not list(folder.glob("*.bak*"))
    np.testing.assert_array_equal(draws(folder / "job.h5"), unbroken(folder))


@pytest.mark.parametrize(
    ("script", "output"),
    [
        (["--array=1", SCRIPTS / "array.sbatch", "job.toml", "line", "line.csv"], "1-line.h5"),
        ([ROOT / "src/covey/cli/starter/job.sbatch"], "job.h5"),
    ],
    ids=["array", "starter"],
)
def test_a_job_that_is_stuck_in_native_code_is_requeued_too(slurm, folder, script, output):
    with (folder / "job.toml").open("a") as keys:
        keys.write('sampler = "metropolis"')  # with which each rank makes runs of its own
    (folder / "hold").touch()
    (folder / "native").touch()
    job = slurm.submit("--ntasks=2", "--signal=USR1@1", *script)
    slurm.wait((folder / "stuck").exists)
    (folder / "native").unlink()
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=3")
    slurm("scancel", "--signal=USR1", job)
    slurm.requeued(job)
    assert "did not answer" in slurm.output()
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    (folder / "hold").unlink()
    slurm.finish(job)
    np.testing.assert_array_equal(draws(folder / output), unbroken(folder))


def test_a_job_that_is_requeued_before_its_first_write_still_overwrites(slurm, folder):
    covey.run(covey.load_job(folder / "job.toml", {"parameters.a.sd": 5.0}), folder / "job.h5")
    with (folder / "line.py").open("a") as model:
        model.write('while (HERE / "slow").exists():\n    (HERE / "importing").touch()\n    time.sleep(0.1)')
    (folder / "slow").touch()
    job = slurm.submit("--ntasks=2", SCRIPTS / "mpi.sbatch", "job.toml", "--overwrite")
    slurm.wait((folder / "importing").exists)
    slurm("scancel", "--signal=USR1", job)
    slurm.requeued(job)
    (folder / "slow").unlink()
    slurm.finish(job)
    assert "Nothing was written" in slurm.output() and (folder / "job.h5.bak").exists()
    np.testing.assert_array_equal(draws(folder / "job.h5"), unbroken(folder))


def test_a_job_that_is_submitted_twice_runs_once(slurm, folder):
    (folder / "hold").touch()
    first = slurm.submit("--ntasks=2", "--nodelist=n1", SCRIPTS / "mpi.sbatch", "job.toml")
    slurm.wait((folder / "held").exists)
    second = slurm.submit("--ntasks=2", "--nodelist=n2", SCRIPTS / "mpi.sbatch", "job.toml")
    slurm.wait(lambda: slurm.queued() == [first])
    assert (slurm.field(second, "ExitCode"), slurm.field(second, "Restarts")) == ("2:0", "0")
    (folder / "hold").unlink()
    slurm.finish(first)
    np.testing.assert_array_equal(draws(folder / "job.h5"), unbroken(folder))


@pytest.mark.parametrize("tasks", [1, 2])
def test_commands_typed_in_an_interactive_shell_are_not_ranks(slurm, folder, tasks):
    run = shlex.join(command("run", "job.toml", "--set", 'methods=["vbayes"]', "-o"))
    lines = [f"{run} a.h5", f"{run} b.h5", f"{run} c.h5 -n 2"]
    lines.append(f"srun --overlap --mpi=pmi2 --ntasks={tasks} {run} d.h5")
    (folder / "typed").write_text("set -em\n[ $SLURM_PROCID = 0 ] || exit 0\n" + "\n".join(lines))
    terminal = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
    slurm(sys.executable, "-c", terminal, "srun", f"--ntasks={tasks}", "--mpi=pmi2", "--pty", "bash", "typed")
    ranks = [covey.load_result(folder / f"{name}.h5").study.provenance["ranks"] for name in "abcd"]
    assert ranks == ["1", "1", "2", str(tasks)]


def test_a_job_that_is_killed_long_before_its_limit_is_not_requeued(slurm, folder):
    (folder / "hold").touch()
    job = slurm.submit("--ntasks=2", SCRIPTS / "mpi.sbatch", "job.toml")
    slurm.wait((folder / "held").exists)
    slurm("scancel", "--signal=KILL", f"{job}.0")
    slurm.wait(lambda: slurm.field(job, "Restarts") == "1" or not slurm.queued())
    assert (slurm.field(job, "ExitCode"), slurm.field(job, "Restarts")) == ("137:0", "0")


def test_a_cancelled_job_saves_and_counts_no_failure(slurm, folder):
    """SLURM signals the runs as well as the ranks."""
    (folder / "hold").touch()
    guarded = ["--set", "experiments.line.timeout=600"]
    job = slurm.submit("--ntasks=2", SCRIPTS / "mpi.sbatch", "job.toml", *guarded)
    slurm.wait((folder / "held").exists)
    slurm("scancel", job)
    slurm.wait(lambda: not slurm.queued())
    assert (slurm.field(job, "JobState"), slurm.field(job, "Restarts")) == ("CANCELLED", "0")
    assert covey.load_result(folder / "job.h5").status == "stopped", slurm.output()
    assert not list(folder.rglob("covey-failure.txt"))
    (folder / "hold").unlink()
    slurm(*command("run", "job.toml", *guarded))
    np.testing.assert_array_equal(draws(folder / "job.h5"), unbroken(folder))


def test_srun_without_an_mpi_plugin_is_refused(slurm, folder):
    done = slurm("srun", "--ntasks=2", "--mpi=none", *command("run", "job.toml"), expect=2)
    assert "--mpi=pmi2" in done.stderr
    assert not (folder / "job.h5").exists()


def test_a_job_array_fits_each_data_set(slurm, folder):
    (folder / "shots").mkdir()
    for name, slope in (("first shot", 3), ("second", 5)):
        (folder / "shots" / f"{name}.csv").write_text(f"x,y\n1,{slope}\n2,{2 * slope}\n")
    files = ["shots/first shot.csv", "shots/second.csv"]
    slurm.finish(
        slurm.submit("--array=1-2", "--ntasks=1", SCRIPTS / "array.sbatch", "job.toml", "line", *files)
    )
    assert draws(folder / "1-first shot.h5").mean() == pytest.approx(3, abs=0.02)
    assert draws(folder / "2-second.h5").mean() == pytest.approx(5, abs=0.02)


def test_a_dask_worker_at_its_time_limit_is_replaced(slurm, folder):
    (folder / "hold").touch()
    few = ["--set", "dask.slurm.jobs=1", "--set", "dask.slurm.workers_per_job=2"]
    job = slurm.submit(SCRIPTS / "dask.sbatch", "job.toml", *few, "--set", "dask.slurm.interface=lo")
    slurm.wait((folder / "held").exists)
    (first,) = slurm.queued("--name=covey-worker")
    slurm("scontrol", "update", f"JobId={first}", "EndTime=now+2")
    slurm.wait(lambda: slurm.field(first, "JobState") == "TIMEOUT")
    (folder / "hold").unlink()
    slurm.finish(job)
    logs = [path.read_text() for path in (folder / "dask-logs").iterdir()]  # the TLS key has gone
    assert len(logs) == 2
    assert all("tls://127.0.0.1" in log for log in logs)
    assert "Traceback" not in (folder / f"slurm-{job}.out").read_text()
    assert not list(folder.rglob("covey-failure.txt"))
    np.testing.assert_array_equal(draws(folder / "job.h5"), unbroken(folder))


@pytest.mark.parametrize(
    ("setting", "code", "words"),
    [("queue=nowhere", 2, "nvalid partition"), ("python=/no/python", 1, "/no/python: No such file")],
)
def test_workers_that_cannot_be_had_are_explained(slurm, setting, code, words):
    settings = ["--set", WORKERS, "--set", "dask.slurm.jobs=3", "--set", f"dask.slurm.{setting}"]
    done = slurm(*command("run", "job.toml", *settings), expect=code)
    assert words in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr
    slurm.wait(lambda: not slurm.queued())


def test_workers_do_not_outlive_a_killed_covey(slurm, folder):
    """One worker is running, and one is waiting in the queue."""
    (folder / "hold").touch()
    keys = settings(dask__slurm__jobs=2, dask__slurm__directives=["--nodelist=n1", "--exclusive"])
    words = [slurm.enter, *command("run", "job.toml", "--set", WORKERS, *keys)]
    with subprocess.Popen(words, cwd=folder, env=slurm.environment, stdin=subprocess.DEVNULL) as process:
        try:
            slurm.wait((folder / "held").exists)
            jobs = slurm.queued()
        finally:
            process.kill()
    slurm.wait(lambda: not slurm.queued())
    assert len(jobs) == 2
    assert "CANCELLED" in [slurm.field(job, "JobState") for job in jobs]


STEP = {"launcher": ["srun"]}


@pytest.fixture
def node(slurm):
    """The machine's CPUs that each node has."""
    script = "import os; print(*os.sched_getaffinity(0))"
    cpus = frozenset(map(int, slurm("srun", "-n1", "-c2", sys.executable, "-c", script).stdout.split()))
    if len(cpus) != 2:
        pytest.skip("SLURM cannot bind a task to two CPUs on this machine")
    return cpus


def landed(slurm, folder, *options, script=(SCRIPTS / "mpi.sbatch", "job.toml"), **keys):
    write_job(folder, scratch=str(folder / "scratch"), keep_slurm=True, **keys)
    slurm.finish(slurm.submit(*options, *script))
    return landings(folder)


@pytest.mark.parametrize("how", [{}, STEP], ids=["child", "step"])
def test_each_run_gets_a_core_of_its_own_on_its_rank_s_node(slurm, folder, node, how):
    runs = landed(slurm, folder, "--ntasks=4", cores=1, **how)
    assert {(run.node, *run.cpus) for run in runs} == {(n, cpu) for n in ("n1", "n2") for cpu in node}
    assert all(a.cpus != b.cpus and a.slot != b.slot for a, b in side_by_side(runs))


@pytest.mark.parametrize(
    "shape", [["--ntasks=4"], ["--ntasks=2", "--cpus-per-task=2"]], ids=["pinned", "wide"]
)
def test_a_threaded_run_gets_all_the_cores_that_it_asks_for(slurm, folder, node, shape):
    runs = landed(slurm, folder, *shape, cores=2)
    assert {(run.node, run.cpus, run.threads) for run in runs} == {(n, node, "2/2/2") for n in ("n1", "n2")}
    assert not side_by_side(runs)


def test_a_step_of_two_tasks_stays_on_its_rank_s_node(slurm, folder, node):
    runs = landed(slurm, folder, "--ntasks=4", cores=2, **STEP)
    assert {(run.node, run.cpus, run.threads) for run in runs} == {(n, node, "1/1/1") for n in ("n1", "n2")}


def test_steps_spread_even_where_the_job_names_no_cores(slurm, folder, node):
    runs = landed(slurm, folder, "--ntasks=4", launcher=["srun", "--overlap", "-n", "1"])
    assert {(run.node, run.cpus) for run in runs} == {("n1", node), ("n2", node)}


def test_ranks_that_mpiexec_started_know_their_nodes(slurm, folder):
    script = ["--wrap", shlex.join(command("run", "job.toml", "-n", 4))]
    runs = landed(slurm, folder, "--ntasks=4", script=script, cores=1, **STEP)
    assert {run.node for run in runs} == {"n1", "n2"}
    assert all(len(run.cpus) == 1 for run in runs) and all(a.cpus != b.cpus for a, b in side_by_side(runs))


@pytest.mark.parametrize(
    ("keys", "options"),
    [({"cores": 2}, []), ({}, ["--set", "dask.slurm.cores_per_worker=2"])],
    ids=["cores", "worker"],
)
def test_a_dask_job_has_the_cores_and_threads_of_its_runs(slurm, folder, node, keys, options):
    write_job(folder, **keys)
    slurm(*command("run", "job.toml", "--set", WORKERS, *options))
    assert {(run.cpus, run.threads) for run in landings(folder)} == {(node, "2/2/2")}
