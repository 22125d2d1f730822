"""A damaged file gives the answer that it gave, or is called damaged."""

import h5py
import numpy as np
import pytest
from support import cli, decay_job

import covey
from covey.runner import checkpointer

KEYS = {
    "methods": ["vbayes", "mcmc"],
    "mcmc": {"sampler": "metropolis", "steps": 120, "chains": 2},
    "output": {"log_likelihood": True, "check_gaussians": False},
}
pytestmark = pytest.mark.filterwarnings("ignore:This result is not to be trusted")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The job, its finished file, and the file as a kill just before the end would have left it."""
    folder = tmp_path_factory.mktemp("damage")
    job, out, publish = (
        covey.load_job(decay_job(folder), KEYS),
        folder / "out.h5",
        checkpointer.Checkpointer.publish,
    )
    images = {}

    def copy_then_publish(*given):
        images["killed"] = out.read_bytes()
        publish(*given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpointer.Checkpointer, "publish", copy_then_publish)
        covey.run(job, out)
    return job, images | {"finished": out.read_bytes()}


def answer(path):
    result = covey.load_result(path)
    contents, gaussian = result.contents, result.gaussians["vbayes"]
    arrays = [contents.draws, gaussian.mode, gaussian.covariance, *contents.tables["decay"].values()]
    arrays += [*contents.pointwise.get("log_likelihood", ()), result.checkpoint.samples.marked]
    arrays += [values for block in contents.runs for values in (block.points, *block.outputs.values())]
    return (
        result.status,
        result.evaluations,
        result.doubts,
        result.study.job_text,
        [a.tobytes() for a in arrays],
    )


@pytest.mark.parametrize("kind", ["finished", "killed"])
@pytest.mark.parametrize("flips", [150, pytest.param(2000, marks=pytest.mark.validate)])
def test_a_flipped_byte_changes_nothing_or_is_reported(files, tmp_path, kind, flips):
    image, path, rng = (
        np.frombuffer(files[1][kind], np.uint8),
        tmp_path / "out.h5",
        np.random.default_rng(flips),
    )
    path.write_bytes(image)
    sound, reported = answer(path), 0
    written = np.flatnonzero(np.convolve(image != 0, np.ones(16), "same"))  # not the room that is still empty
    for place in rng.choice(written, flips, replace=False):
        damaged = image.copy()
        damaged[place] ^= rng.integers(1, 256, dtype=np.uint8)
        path.write_bytes(damaged)
        try:
            assert answer(path) == sound, place
        except covey.InputError as error:
            assert "damaged" in str(error), (place, error)
            reported += 1
    assert flips / 3 < reported < flips


@pytest.mark.parametrize(
    "name", ["posterior/rate", "vbayes/mode", "log_likelihood/decay.y", "checkpoint/runs"]
)
def test_a_damaged_file_is_neither_continued_nor_changed(files, tmp_path, name):
    (path := tmp_path / "out.h5").write_bytes(files[1]["finished"])
    with h5py.File(path) as file:
        offset = file[name].id.get_offset()
    with open(path, "r+b") as file:
        file.seek(offset + 8)
        file.write(b"\x55" * 8)
    before = path.read_bytes()
    with pytest.raises(covey.InputError, match=r"is damaged.*left alone"):
        covey.run(files[0], path)
    assert path.read_bytes() == before
    if name == "posterior/rate":
        done = cli("summary", path, expect=2)
        assert "is damaged" in done.stderr and "Traceback" not in done.stderr
        assert covey.run(files[0], reuse=path).checkpoint.reused  # as the message says
