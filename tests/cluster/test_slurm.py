"""The scripts in slurm/, under a real SLURM. They share one queue, so they must run one at a time."""

import numpy as np
import pytest
from support import ROOT, command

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


def test_an_mpi_job_is_warned_requeued_and_continued(slurm, folder):
    (folder / "hold").touch()
    job = slurm.submit("--ntasks=2", SCRIPTS / "mpi.sbatch", "job.toml")
    slurm.wait((folder / "held").exists)
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=2")  # which makes the warning due
    slurm.wait(lambda: slurm.field(job, "Restarts") == "1")
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=10")
    assert "SIGUSR1" in slurm.output()
    assert covey.load_result(folder / "job.h5").status == "stopped"
    (folder / "hold").unlink()
    slurm.finish(job)
    np.testing.assert_array_equal(draws(folder / "job.h5"), unbroken(folder))


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ([SCRIPTS / "mpi.sbatch", "job.toml"], "job.h5"),
        (["--array=1", SCRIPTS / "array.sbatch", "job.toml", "line", "line.csv"], "1-line.h5"),
        ([ROOT / "src/covey/cli/starter/job.sbatch"], "job.h5"),
    ],
    ids=["mpi", "array", "starter"],
)
def test_a_job_that_is_stuck_in_native_code_is_requeued_too(slurm, folder, script, output):
    (folder / "hold").touch()
    (folder / "native").touch()
    job = slurm.submit("--ntasks=2", *script)
    slurm.wait((folder / "stuck").exists)
    (folder / "native").unlink()
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    slurm.wait(lambda: slurm.field(job, "Restarts") == "1" or not slurm.queued())
    assert slurm.field(job, "Restarts") == "1" and "did not answer" in slurm.output(), slurm.output()
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=10")
    (folder / "hold").unlink()
    slurm.finish(job)
    np.testing.assert_array_equal(draws(folder / output), unbroken(folder))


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


def test_a_program_can_start_a_step_in_the_job_s_allocation(slurm, folder):
    (folder / "step.sh").write_text('echo "$1"; touch "$(dirname "$0")/step-of-$SLURM_JOB_ID"')
    program = """command = ["srun", "--overlap", "--ntasks=3", "sh", "{job_dir}/step.sh", "{{ a }}"]
        result = "stdout.txt"
        result_columns = ["y"]
        keep_slurm = true"""
    path = folder / "job.toml"
    path.write_text(path.read_text().replace('model = "line.py:model"', program))
    job = slurm.submit("--ntasks=3", SCRIPTS / "mpi.sbatch", "job.toml", "--set", 'methods=["vbayes"]')
    slurm.finish(job)
    assert [each.name for each in folder.glob("step-of-*")] == [f"step-of-{job}"]
    assert covey.load_result(folder / "job.h5").gaussians["vbayes"].mode == pytest.approx(12.1 / 3, abs=0.01)
