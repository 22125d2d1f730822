"""Files that version 0.1.0 wrote must open whole, and continue, in every later version."""

import gzip
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

import covey

FOLDER = Path(__file__).parent / "format_1"
# The draws in each chain, and the sum of all draws and their lp.
STORED = {
    "surrogate": (64, 1719.9114549907133),
    "transport": (64, 1687.2533508133067),
    "metropolis": (283, 7929.582776301786),
}


@pytest.mark.parametrize("sampler", STORED)
def test_a_stored_file_opens_and_continues(tmp_path, sampler):
    path = shutil.copy(FOLDER / f"{sampler}.h5", tmp_path)
    old = covey.load_result(path)
    assert (old.status, old.count) == ("stopped", STORED[sampler][0])
    assert old.contents.draws.sum() == pytest.approx(STORED[sampler][1], rel=1e-13)
    assert old.gaussians["sqp"].mode == pytest.approx([5.96283141, 0.39341943, 0.16744002])
    assert old.contents.tables["decay"]["y"][1] == 5.1 and "collection" in str(old)
    with xarray.open_datatree(path) as tree:
        assert tree.attrs["format_version"] == 1
        assert np.array_equal(tree["posterior/rate"], old.draws["rate"])

    new = covey.run(covey.load_job(FOLDER / "job.toml", {"mcmc.sampler": sampler}), path)
    assert new.status == "finished" and new.evaluations["sqp"] == old.evaluations["sqp"]
    assert np.array_equal(new.checkpoint.mcmc.starts, old.checkpoint.mcmc.starts)
    assert new.draws["rate"].mean() == pytest.approx(0.393, abs=0.006)


def unpacked(name, folder):
    (folder / name).write_bytes(gzip.decompress((FOLDER / f"slow/{name}.gz").read_bytes()))
    return folder / name


@pytest.mark.filterwarnings("ignore:The analysis rests on")
@pytest.mark.parametrize(
    ("name", "status", "total", "runs"),
    [("finished.h5", "finished", 2062.762479898398, 1900), ("killed.h5", "running", 718.9568377455684, 417)],
)
def test_a_finished_or_killed_file_opens_whole_and_serves_every_command(tmp_path, name, status, total, runs):
    old = covey.load_result(unpacked(name, tmp_path))
    assert old.status == status and old.contents.draws.sum() == pytest.approx(total, rel=1e-13)
    assert old.gaussians["sqp"].mode == pytest.approx([5.95907401, 0.39984197])
    table = old.contents.tables["gone"]
    assert table["sample"][3] == "b" and np.isnan(table["gone"][1]) and table["gone"][2] == 2.2
    stored = old.runs.dropna(subset=["left.left[2]", "gone.gone[2]"])
    assert len(stored) >= runs and np.allclose(
        stored["left.left[2]"] + stored["gone.gone[2]"], stored["size"]
    )
    assert "rate" in str(old) and old.to_dict()["parameters"]["rate"]["mean"] == pytest.approx(0.4, abs=0.01)
    bands = covey.predict(old, FOLDER / "slow/job.toml", experiment="left", inputs={"t": [1.0]}, draws=50)
    assert bands.filter(like="mean").iloc[0, 0] == pytest.approx(3.99, abs=0.1)
    if status == "finished":
        old.report(tmp_path / "page.html")


@pytest.mark.filterwarnings("ignore:This result is not to be trusted")
def test_a_killed_metropolis_run_goes_on_exactly_and_repeats_no_stored_run(tmp_path):
    path, keys = unpacked("killed.h5", tmp_path), {"mcmc.sampler": "metropolis", "mcmc.steps": 300}
    old = covey.load_result(path)
    new = covey.run(covey.load_job(FOLDER / "slow/job.toml", keys | {"output.check_gaussians": False}), path)
    assert new.contents.draws.sum() == pytest.approx(2173.3225267686753, rel=1e-12)  # as 0.1.0 ends, unbroken
    made = new.runs[new.runs.method == "mcmc"]
    assert not set(made.rate) & set(old.runs.dropna(subset="gone.gone[0]").rate)
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 2


def test_old_draws_stay_until_new_ones_replace_them(tmp_path):
    path, job = unpacked("finished.h5", tmp_path), FOLDER / "slow/job.toml"
    old, image = covey.load_result(path), path.read_bytes()
    assert covey.run(job, path).status == "finished" and path.read_bytes() == image
    keys = {"mcmc.target_ess": 1000, "output.check_gaussians": False}
    with pytest.warns(RuntimeWarning, match="not to be trusted"):
        short = covey.run(covey.load_job(job, keys | {"max_evaluations": old.total_runs + 12}), path)
    assert np.array_equal(short.contents.draws, old.contents.draws)
    new = covey.run(covey.load_job(job, keys), path)
    assert new.status == "finished" and new.diagnostics.least_ess >= 1000
    assert new.draws["rate"].mean() == pytest.approx(0.4005, abs=0.003)


def test_a_later_format_is_refused_with_advice(tmp_path):
    path = shutil.copy(FOLDER / "surrogate.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(covey.InputError, match="Upgrade Covey"):
        covey.load_result(path)
