"""Whole calibrations through programs and Dask."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from simulators.outside import alive, descendants, pids
from support import ROOT, case, cases, cli, command, mcse, reference, wait_for

import covey

BOXBOD = """#!/usr/bin/awk -f
BEGIN { FS = ","; b1 = {{ b1 }}; b2 = {{ b2 }}; print "y"; %s }
NR > 1 { printf "%%.5e\\n", b1 * (1 - exp(-b2 * $1)) }
"""
PROGRAM = """command = ["awk", "-f", "boxbod.awk", "x.csv"]
templates = { "boxbod.awk" = "boxbod.awk.in" }
inputs = "x.csv"
result = "stdout.txt"
"""


def boxbod(folder, trouble=""):
    """The job file of cases/boxbod as a program that prints six digits. `trouble` is awk that runs first."""
    shutil.copyfile(cases() / "boxbod/data.csv", folder / "data.csv")
    (folder / "boxbod.awk.in").write_text(BOXBOD % trouble)
    python = 'model = "model.py:predict"\nvectorized = true\n'
    (folder / "job.toml").write_text((cases() / "boxbod/job.toml").read_text().replace(python, PROGRAM))
    return folder / "job.toml"


def run(job, *settings, **options):
    output = job.with_suffix(".h5")
    settings = [word for each in ("mcmc.target_ess=400", *settings) for word in ("--set", each)]
    done = cli("run", job, "-o", output, *settings, **options)
    return covey.load_result(output), done.stdout + done.stderr


def test_six_digits_and_a_rare_hang_do_no_harm(tmp_path):
    count = f'log_ = "{tmp_path}/runs"; print "" >> log_; close(log_); while ((getline < log_) > 0) n++'
    job = boxbod(tmp_path, count + '; if (n % 400 == 0) system("sleep 600")')
    result, _ = run(job, 'methods=["vbayes", "sqp", "mcmc"]', "experiments.main.timeout=1")
    # Each hang is made again, works, and so leaves no mark.
    starts = len((tmp_path / "runs").read_text().splitlines())
    assert starts > 400 and starts >= result.checkpoint.evaluations + starts // 400
    assert not any(cost.account.failed for cost in result.checkpoint.costs.values())
    for name, expected in reference("boxbod")["parameters"].items():
        draws = result.draws[name]
        squares = (draws - expected["mean"]) ** 2
        assert abs(draws.mean() - expected["mean"]) < 4 * mcse(draws)
        assert abs(squares.mean() - expected["sd"] ** 2) < 4 * mcse(squares)
    exact = covey.run(case("boxbod", {"methods": ["vbayes", "sqp"]}))
    for method, covariance in exact.covariances.items():
        np.testing.assert_allclose(np.diag(result.covariances[method]), np.diag(covariance), rtol=0.05)


def test_a_program_that_fails_in_a_region_is_not_trusted(tmp_path):
    result, _ = run(boxbod(tmp_path, "if (b2 > 0.65) exit 1"), expect=3)
    assert "b2" in " ".join(result.doubts)


def test_workers_and_ranks_never_change_the_draws(tmp_path):
    shutil.copytree(cases() / "boxbod", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    job = tmp_path / "job.toml"
    alone, _ = run(job)
    for settings, ranks in (
        (["dask.workers=3"], None),
        (["dask.workers=1"], 2),
        (["experiments.main.retries=1"], 2),
    ):
        job.with_suffix(".h5").unlink()
        spread, _ = run(job, *settings, ranks=ranks)
        np.testing.assert_array_equal(spread.contents.draws, alone.contents.draws)


def test_a_program_started_by_a_rank_can_use_mpi_itself(tmp_path):
    mpiexec, *_ = command(ranks=2)
    inner = "import os; from mpi4py import MPI; os.write(1, b'%d\\n' % MPI.COMM_WORLD.size)"
    script = (
        "from mpi4py import MPI; from simulators.outside import *\n"
        "from covey.simulators.guard import build_model\n"
        "keys = dict(result='stdout.txt', result_columns=['y'], timeout=120)\n"
        f"words = [{mpiexec!r}, '-n', '3', '{{python}}', '-c', {inner!r}, '{{{{ a }}}}']\n"
        "runs = build_model(experiment(command=words, **keys), None)(points(1))\n"
        "assert runs.outputs.tolist() == [[3, 3, 3]], runs"
    )
    subprocess.run(
        [mpiexec, "-n", "2", sys.executable, "-c", script], cwd=ROOT / "tests", check=True, timeout=240
    )


def test_a_signal_abandons_the_runs_on_dask(tmp_path):
    hang = f'if (system("test -e {tmp_path}/job.h5") == 0) system("echo $$ >> {tmp_path}/pids; sleep 600")'
    words = command("run", boxbod(tmp_path, hang), "--set", "dask.workers=2")
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            everyone = {*pids(tmp_path / "pids", 2), *descendants(process.pid)}
            process.send_signal(signal.SIGTERM)
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 75
    wait_for(lambda: not any(map(alive, everyone)))
    assert not (tmp_path / "job.h5.failures").exists()


def test_the_example_s_program_is_the_davis_model(build):
    program, python = (covey.load_job(ROOT / f"jobs/davis_{name}.toml") for name in ("program", "pbx9501"))
    point = np.array([[2.25, 3.1, 0.21, 0.83, 0.0011, 0.38]])
    for ours, theirs in zip(program.simulators, python.simulators, strict=True):
        np.testing.assert_allclose(
            build(ours)(point).outputs, build(theirs)(point).outputs, rtol=5e-6, equal_nan=False
        )


@pytest.mark.validate
def test_the_example_matches_the_reference():
    expected, result = reference("davis_synthetic"), covey.run(ROOT / "jobs/davis_program.toml")
    for method, gaussian in result.gaussians.items():
        variances = np.diag(expected[f"{method}_covariance"])
        assert (abs(gaussian.mode - expected["mode"]) < 0.05 * np.sqrt(variances)).all()
        np.testing.assert_allclose(np.diag(gaussian.covariance), variances, rtol=0.05)
