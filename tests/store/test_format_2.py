"""The names in a file of format 2 must still be understood, whatever the code now calls them."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import covey

FOLDER = Path(__file__).parent / "format_2"


@pytest.mark.filterwarnings("ignore:This result is not to be trusted")
def test_a_stored_file_opens_and_continues(tmp_path):
    (path := tmp_path / "out.h5").write_bytes(gzip.decompress((FOLDER / "finished.h5.gz").read_bytes()))
    old = covey.load_result(path)
    assert old.contents.draws.sum() == pytest.approx(290.1645848666491, rel=1e-13)
    assert old.evaluations == {"prior": 16, "vbayes": 14, "mcmc": 122} and len(old.runs) == 156
    assert "rate" in old.details()
    new = covey.run(covey.load_job(FOLDER / "job.toml", {"mcmc.steps": 80}), path)
    assert new.count == old.count + 20
    assert np.array_equal(new.contents.draws[..., : old.count], old.contents.draws)
    assert new.evaluations["prior"] == 16 and new.evaluations["vbayes"] == 14
