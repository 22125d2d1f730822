"""Real mpiexec: the papers' job, identical draws on any number of ranks, and faults on one rank."""

import os
import re
import subprocess
import sys

import arviz
import h5py
import numpy as np
import pytest
import xarray
from support import ROOT, case_folder, cli, command, decay_job, draws_of, mcse, reference, require, settings

import covey

pytestmark = pytest.mark.xdist_group("ranks")
SERIAL_H5PY = "import covey.store.parallel\ncovey.store.parallel.available = lambda path: False\n"


@pytest.fixture(scope="module")
def trinity(tmp_path_factory):
    path = tmp_path_factory.mktemp("trinity") / "trinity.h5"
    return path, cli("run", ROOT / "jobs/trinity.toml", "-o", path, ranks=3)


def test_trinity_matches_the_reference(trinity):
    draws = covey.load_result(trinity[0]).draws
    for name, exact in reference("trinity_paper")["parameters"].items():
        assert draws[name].shape == (3, 100_000)
        error = np.hypot(mcse(draws[name]), exact["sd"] / np.sqrt(35_000))
        assert abs(draws[name].mean() - exact["mean"]) < 4 * error
        assert abs(draws[name].mean() - exact["mean"] - 0.1 * exact["sd"]) > 4 * error
        assert draws[name].std() == pytest.approx(exact["sd"], rel=0.025)


def test_trinity_has_the_correlations_of_table_6(trinity):
    draws = {name: values.ravel() for name, values in covey.load_result(trinity[0]).draws.items()}
    assert np.corrcoef(draws["a"], draws["b"])[0, 1] == pytest.approx(-0.846, abs=0.015)
    assert np.corrcoef(draws["S"], draws["b"])[0, 1] == pytest.approx(-0.191, abs=0.03)


def test_trinity_pools_its_tune_in_from_perturbed_starts(trinity):
    with h5py.File(trinity[0]) as file:
        mcmc, start = {k: v[()] for k, v in file["mcmc"].items()}, np.array([21, 0.4, 0.2, 0.2, 16.8, 10])
        assert file["mcmc"].attrs["evaluations"] == pytest.approx(600_000, rel=0.01)
        best = np.unravel_index(file["sample_stats/lp"][()].argmax(), (3, 100_000))
        assert mcmc["map"][4] == file["posterior/E"][best]
    assert 0.3 < abs(mcmc["start"] / start - 1).max() <= 0.5
    assert np.allclose(mcmc["tune_in_covariance"].mean(axis=0), mcmc["pooled_covariance"], atol=0)
    assert np.diag(mcmc["pooled_covariance"]) == pytest.approx(np.diag(mcmc["covariance"]), rel=0.1)
    assert (mcmc["gelman_rubin"] < 1.002).all()


def test_each_rank_wrote_through_parallel_hdf5(trinity):
    require("mpio", h5py.get_config().mpi, "this h5py has no parallel HDF5")
    with h5py.File(trinity[0]) as file:
        assert file.attrs["writer"] == "mpio"


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_arviz_and_xarray_open_the_file(trinity, engine):
    with xarray.open_datatree(trinity[0], engine=engine) as tree:
        assert dict(tree["posterior"].sizes) == {"chain": 3, "draw": 100_000}
        assert list(tree["mcmc"]["parameter"].values) == ["S", "a", "b", "c", "E", "eps"]
        ours = covey.load_result(trinity[0]).to_datatree()
        for group in ("posterior", "sample_stats", "mcmc", "observed_data", "constant_data"):
            xarray.testing.assert_allclose(tree[group].to_dataset(), ours[group].to_dataset())
    assert arviz.from_netcdf(trinity[0]).posterior["E"].attrs["units"] == "kt"


def test_a_batch_log_gets_a_few_plain_lines(trinity):
    lines = trinity[1].stderr.splitlines()
    assert len(lines) < 12 and "\x1b" not in trinity[1].stderr and "tune-in" in trinity[1].stderr
    assert trinity[1].stdout.count("Status: finished") == 1


@pytest.mark.parametrize(
    ("name", "sampler", "counts"),
    [
        ("conduction20", "auto", (1, 2, 3, 5)),
        ("conduction20", "metropolis", (1, 3)),
        ("trinity", "transport", (2, 5)),
    ],
)
def test_draws_do_not_depend_on_the_ranks(tmp_path, name, sampler, counts):
    keys = settings(mcmc__sampler=sampler, mcmc__chains=4, mcmc__target_ess=400, mcmc__max_evaluations=40_000)
    results = []
    for ranks in (None, *counts):
        cli(
            "run",
            case_folder(name) / "job.toml",
            "-o",
            tmp_path / f"{ranks}.h5",
            *keys,
            ranks=ranks,
            expect=None,
        )
        results.append(covey.load_result(tmp_path / f"{ranks}.h5"))
    assert results[0].count > 100
    for result in results[1:]:
        assert np.array_equal(result.contents.draws, results[0].contents.draws)
        assert result.evaluations == results[0].evaluations


def test_a_serial_h5py_writes_the_same_draws(tmp_path):
    cli("run", decay_job(tmp_path / "a"), "-o", tmp_path / "a.h5", ranks=3)
    cli("run", decay_job(tmp_path / "b", top=SERIAL_H5PY), "-o", tmp_path / "b.h5", ranks=3)
    assert covey.load_result(tmp_path / "b.h5").contents.writer == "serial"
    assert np.array_equal(draws_of(tmp_path / "a.h5"), draws_of(tmp_path / "b.h5"))


LOGGED = """
import time
time.sleep(0.002)
with open(os.path.join(os.path.dirname(__file__), "pids"), "a") as log:
    print(os.getpid(), file=log)
"""


@pytest.mark.parametrize(
    "keys", [{}, {"mcmc__sampler": "metropolis", "mcmc__steps": 400}, {"methods": ["vbayes", "sqp"]}]
)
def test_spare_ranks_run_points_and_change_nothing(tmp_path, keys):
    job, keys = decay_job(tmp_path, LOGGED), settings(mcmc__chains=2, **keys)
    cli("run", job, "-o", tmp_path / "many.h5", *keys, ranks=4, expect=None)
    assert len(set((tmp_path / "pids").read_text().split())) == 4
    cli("run", decay_job(tmp_path / "quick"), "-o", tmp_path / "one.h5", *keys, expect=None)
    many, one = covey.load_result(tmp_path / "many.h5"), covey.load_result(tmp_path / "one.h5")
    assert np.array_equal(many.contents.draws, one.contents.draws)
    assert all(np.array_equal(many.covariances[name], one.covariances[name]) for name in one.covariances)


def test_dash_n_starts_ranks_with_the_default_chains(tmp_path):
    job = decay_job(tmp_path)
    job.write_text(job.read_text().replace("chains = 4", ""))
    cli("run", job, "-n", 3, cwd=tmp_path)
    assert draws_of(tmp_path / "job.h5").shape[1] == 6


BREAKS_RANK_1 = """
import os
import covey.methods.mcmc.walk
if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1":
    covey.methods.mcmc.walk.Walk = None
"""


def test_an_exception_on_one_rank_ends_all_with_one_traceback(tmp_path):
    job = decay_job(tmp_path, top=BREAKS_RANK_1)
    done = cli("run", job, *settings(mcmc__sampler="metropolis"), ranks=3, cwd=tmp_path, expect=1, timeout=60)
    assert done.stderr.count("Traceback") == 1 and "rank 1" in done.stderr
    assert covey.load_result(tmp_path / "job.h5").status == "stopped"


@pytest.mark.parametrize(
    "top", ["import nonesuch", 'import os\nassert os.environ.get("PMI_RANK") != "2", "not here"\n']
)
def test_bad_input_on_any_rank_gives_one_message(tmp_path, top):
    job = decay_job(tmp_path / "job", top=top)
    done = cli("run", job, ranks=3, cwd=tmp_path, expect=2)
    assert done.stderr.count("experiments.decay.model") == 1 and "Traceback" not in done.stderr
    assert os.listdir(tmp_path) == ["job"]


@pytest.mark.parametrize(
    ("variables", "fix"),
    [
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}, "srun --mpi="),
        ({"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "0"}, "Use the mpiexec that came with"),
    ],
)
def test_a_launcher_that_does_not_match_is_refused(tmp_path, variables, fix):
    done = cli("run", decay_job(tmp_path), cwd=tmp_path, env=os.environ | variables, expect=2)
    assert fix in done.stderr and not (tmp_path / "job.h5").exists()


SCRIPT = """
import sys
import covey
alone = covey.run(sys.argv[1])
assert "mpi4py.MPI" not in sys.modules
from mpi4py import MPI
for output in (None, sys.argv[2]):
    together = covey.run(covey.load_job(sys.argv[1]), output, comm=MPI.COMM_WORLD)
    assert (together.draws["rate"] == alone.draws["rate"]).all()
"""


def test_the_python_api_uses_mpi_only_when_given_a_communicator(tmp_path):
    launcher = command(ranks=2)[:3]
    words = [*launcher, sys.executable, "-c", SCRIPT, decay_job(tmp_path), tmp_path / "out.h5"]
    subprocess.run(words, check=True, timeout=120, stdin=subprocess.DEVNULL)
    assert covey.load_result(tmp_path / "out.h5").status == "finished"


@pytest.mark.parametrize(("variables", "threads"), [({}, "1"), ({"OMP_NUM_THREADS": "2"}, "2")])
@pytest.mark.parametrize("python", [False, True])
def test_each_process_has_one_blas_thread_unless_told_otherwise(tmp_path, variables, threads, python):
    body = "import threadpoolctl as t\nprint('threads', max(p['num_threads'] for p in t.threadpool_info()))"
    job = decay_job(tmp_path, body)
    job.write_text('methods = ["vbayes"]' + job.read_text())
    environment = {
        name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name
    } | variables
    words = [sys.executable, "-c", "import covey; covey.run('job.toml')"] if python else command("run", job)
    done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert set(re.findall(r"threads (\d+)", done.stdout + done.stderr)) == {threads}
