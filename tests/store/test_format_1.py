"""Files that version 0.1.0 wrote must open whole, and continue, in every later version."""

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
    assert new.checkpoint.mcmc.round > old.checkpoint.mcmc.round
    assert np.array_equal(new.checkpoint.mcmc.starts, old.checkpoint.mcmc.starts)
    assert new.draws["rate"].mean() == pytest.approx(0.393, abs=0.006)


def test_a_later_format_is_refused_with_advice(tmp_path):
    path = shutil.copy(FOLDER / "surrogate.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(covey.InputError, match="Upgrade Covey"):
        covey.load_result(path)
