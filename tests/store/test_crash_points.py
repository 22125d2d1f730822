"""The file is whole after every single write, and after a write that stops halfway."""

import os

import h5py
import numpy as np
import pytest
from support import cli, decay_job, draws_of, settings

import covey
from covey.methods.mcmc import sampler
from covey.runner import checkpointer
from covey.simulators import local
from covey.store import disk, writer

PLAN = {"mcmc.sampler": "metropolis", "mcmc.steps": 500, "mcmc.chains": 2, "methods": ["vbayes", "mcmc"]}
PLAN |= {"output.check_gaussians": False}
pytestmark = pytest.mark.filterwarnings("ignore:This result is not to be trusted")


@pytest.fixture
def eager(monkeypatch):
    """Commit at every step, store runs often, and begin with little room, so that everything must grow."""
    monkeypatch.setattr(checkpointer, "COMMIT_INTERVAL", 0.0)
    monkeypatch.setattr(checkpointer, "COMMIT_SHARE", 1e9)
    monkeypatch.setattr(
        local, "BEAT", 1e9
    )  # so each task's first run is stored alone, and the rest at its end
    monkeypatch.setattr(writer.Room.__init__, "__defaults__", (0, 0, 64, 64))


def after_each_write(monkeypatch, inspect):
    write, rename = disk.write, disk.replace

    def torn_write(descriptor, offset, data):
        view = memoryview(data).cast("B")
        if len(view) > 8:  # the counter is one aligned word, which is written whole or not at all
            write(descriptor, offset, view[: len(view) // 2])
            inspect()
        write(descriptor, offset, view)
        inspect()

    monkeypatch.setattr(disk, "write", torn_write)
    monkeypatch.setattr(disk, "replace", lambda *paths: (rename(*paths), inspect()))


def test_committed_data_is_whole_after_every_write(tmp_path, monkeypatch, eager):
    job, out = covey.load_job(decay_job(tmp_path), PLAN), tmp_path / "out.h5"
    whole, seen, images = covey.run(job), [], {}

    stored = [point.tobytes() for block in whole.contents.runs for point in block.points]

    def inspect():
        image = out.read_bytes() if out.exists() else None
        if image is None or hash(image) in images:
            return
        result = covey.load_result(out)
        if result.count:
            assert np.array_equal(result.contents.draws, whole.contents.draws[:, :, : result.count])
        with h5py.File(out) as file:
            assert ("posterior" in file) == (result.status != "running")
        runs = [point.tobytes() for block in result.contents.runs for point in block.points]
        assert runs == stored[: len(runs)]
        seen.append((result.count, len(runs)))
        images[hash(image)] = image

    with monkeypatch.context() as patch:
        after_each_write(patch, inspect)
        covey.run(job, out)
    counts, runs = zip(*seen, strict=True)
    assert list(counts) == sorted(counts) and list(runs) == sorted(runs) and runs[-1] == whole.total_runs
    assert len(set(counts)) > 3 and len(seen) > 100
    for number, image in enumerate(list(images.values())[:: len(images) // 8]):
        (copy := tmp_path / f"{number}.h5").write_bytes(image)
        assert np.array_equal(covey.run(job, copy).contents.draws, whole.contents.draws)


def test_draws_that_are_given_up_stay_whole_until_their_successors_are_committed(
    tmp_path, monkeypatch, eager
):
    step, out, committed = sampler.step, tmp_path / "out.h5", {}

    def step_and_discard(sampling, state):
        if sampling.history.count > 150 and sampling.history.samples.discards < 2:
            sampling.history.discard()
        state = step(sampling, state)
        if samples := sampling.history.count and sampling.history.samples:
            committed[samples.discards, samples.count] = np.concatenate(sampling.history.pieces[1]).T
        return state

    def inspect():
        if out.exists() and (result := covey.load_result(out)).count:
            expected = committed[result.checkpoint.samples.discards, result.count]
            assert np.array_equal(result.contents.draws[:, 1], expected)

    monkeypatch.setattr(sampler, "step", step_and_discard)
    after_each_write(monkeypatch, inspect)
    result = covey.run(
        covey.load_job(decay_job(tmp_path), PLAN | {"mcmc.steps": 1500, "methods": ["mcmc"]}), out
    )
    assert result.checkpoint.samples.discards == 2


def test_the_counter_is_written_only_after_a_sync(tmp_path, monkeypatch, eager):
    events, write, sync = [], disk.write, disk.sync
    monkeypatch.setattr(disk, "sync", lambda descriptor: (sync(descriptor), events.append("sync")))
    monkeypatch.setattr(disk, "write", lambda *given: (write(*given), events.append(given)))
    commit, commits = writer.Writer.commit, []

    def watched(self, checksums):
        events.clear()
        commit(self, checksums)
        commits.append(
            [event if event == "sync" else event[1] == self._offsets["checkpoint/commit"] for event in events]
        )

    monkeypatch.setattr(writer.Writer, "commit", watched)
    covey.run(covey.load_job(decay_job(tmp_path), PLAN))
    assert commits and all(order == [False, "sync", True, "sync"] for order in commits)


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_full_disk_is_a_clear_error_and_keeps_what_was_committed(tmp_path, ranks):
    top = "import resource, covey.runner.checkpointer as checkpointer, os\n"
    top += "checkpointer.COMMIT_INTERVAL, checkpointer.COMMIT_SHARE = 0.0, 1e9\n"  # a commit at every step
    top += 'if "LIMIT" in os.environ: resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000,) * 2)\n'
    job, out = decay_job(tmp_path, top=top), tmp_path / "out.h5"
    keys = settings(mcmc__sampler="metropolis", mcmc__steps=12_000, mcmc__burn_in=500, mcmc__tune_in=500)
    done = cli("run", job, "-o", out, *keys, ranks=ranks, env=os.environ | {"LIMIT": "1"}, expect=1)
    assert done.stderr.count("Free some space") == 1 and "Traceback" not in done.stderr
    assert not list(tmp_path.glob("*.partial"))
    kept = draws_of(out)
    cli("run", job, "-o", out, *keys)
    assert kept.shape[2] > 0 and np.array_equal(draws_of(out)[:, :, : kept.shape[2]], kept)
