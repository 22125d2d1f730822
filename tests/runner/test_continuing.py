"""What a second run may and may not do to a result file."""

import os
import shutil

import arviz
import h5py
import numpy as np
import pytest
from support import decay_job

import covey
from covey.store import lock


@pytest.fixture
def done(tmp_path):
    """A finished job whose model imports a neighbour and reads a file."""
    top = "from helper import bend\n"
    body = """
    factor = float(open(os.path.join(os.path.dirname(__file__), "table")).read())
    theta = theta | {"rate": bend(theta["rate"]) * factor}
    """
    job = decay_job(tmp_path / "study", body, top)
    (job.parent / "helper.py").write_text("def bend(rate):\n    return rate\n")
    (job.parent / "table").write_text("1.0")
    return job, tmp_path / "out.h5", covey.run(job, tmp_path / "out.h5")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_finished_job_is_left_as_it_is_even_after_its_folder_moves(done, tmp_path):
    job, out, _ = done
    before = out.read_bytes()
    moved = shutil.move(job.parent, tmp_path / "elsewhere")
    (moved / "data.csv").write_text("# resaved\n" + (moved / "data.csv").read_text().replace(",", "\t"))
    assert covey.run(moved / "job.toml", out).status == "finished"
    assert out.read_bytes() == before
    assert sorted(os.listdir(tmp_path)) == ["elsewhere", "out.h5"]


@pytest.mark.parametrize("sampler", ["auto", "metropolis"])
def test_a_higher_target_adds_draws_with_the_stored_seed_and_chains(tmp_path, sampler):
    job, out = decay_job(tmp_path), tmp_path / "out.h5"
    first = covey.run(covey.load_job(job, {"mcmc.sampler": sampler}), out)
    more = covey.run(
        covey.load_job(job, {"mcmc.sampler": sampler, "mcmc.target_ess": 1200, "seed": 9, "mcmc.chains": 2}),
        out,
    )
    assert more.diagnostics.least_ess >= 1200 and more.study.seed == 3
    assert np.array_equal(more.contents.draws[:, :, : first.count], first.contents.draws)


def test_a_longer_plan_equals_one_that_was_long_from_the_start(tmp_path):
    plan = {
        "mcmc.sampler": "metropolis",
        "mcmc.burn_in": 500,
        "mcmc.tune_in": 500,
        "mcmc.delay": 10,
        "mcmc.thin": 3,
    }
    job, out = decay_job(tmp_path), tmp_path / "out.h5"
    with pytest.warns(RuntimeWarning, match="R-hat"):
        short = covey.run(covey.load_job(job, plan | {"mcmc.steps": 1100}), out)
    longer = covey.run(covey.load_job(job, plan | {"mcmc.steps": 13010}), out)
    assert (short.status, short.count, longer.status, longer.count) == ("untrusted", 30, "finished", 4000)
    assert np.array_equal(longer.contents.draws[:, :, :30], short.contents.draws)


def test_one_more_method_is_added_and_changes_no_draw(done):
    job, out, first = done
    more = covey.run(covey.load_job(job, {"methods": ["vbayes", "mcmc"]}), out)
    assert np.array_equal(more.contents.draws, first.contents.draws)
    assert more.evaluations["mcmc"] == first.evaluations["mcmc"]
    with h5py.File(out) as file:
        assert file["vbayes"].attrs["verdict"] in ("good", "poor")
        assert file.attrs["check_evaluations"] > 100 > file["vbayes"].attrs["evaluations"]


def test_pointwise_groups_are_added_on_request_and_loo_works(done):
    job, out, first = done
    covey.run(covey.load_job(job, {"output.log_likelihood": True, "output.posterior_predictive": True}), out)
    tree = arviz.from_netcdf(out)
    prior = first.problem.parameters.log_prior(np.moveaxis(first.contents.draws[:-1], 0, -1))
    assert np.allclose(tree.log_likelihood["decay.y"].sum("row_of_decay.y") + prior, first.lp)
    assert (
        abs(
            tree.posterior_predictive["decay.y"].mean(["chain", "draw"]) - tree.observed_data["decay.y"]
        ).max()
        < 0.5
    )
    assert len(arviz.loo(tree, pointwise=True).pareto_k) == 9
    later = covey.run(covey.load_job(job, {"methods": ["vbayes"]}), out).to_datatree()
    assert np.array_equal(later.log_likelihood["decay.y"], tree.log_likelihood["decay.y"])


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("data.csv", "5.1", "5.2", r'experiments.decay.data \(column "y"\)'),
        ("job.toml", "sd = 3.0", "sd = 3.1", r"parameters.size \(its prior\)"),
        ("job.toml", 'sd = "noise"', 'sd = "noise", df = 4', r"observe.y \(its noise\)"),
        ("job.toml", "chains = 4", 'sampler = "metropolis"', "mcmc.sampler"),
        (
            "model.py",
            "import os",
            "import os  # edited",
            r"experiments.decay.model \(its source\).*--same-model",
        ),
        ("helper.py", "return rate", "return 2 * rate", r"experiments.decay.model \(its source\)"),
        ("table", "1.0", "1.001", "the model has changed"),
    ],
)
def test_a_change_is_refused_by_name_and_the_file_left_alone(done, file, old, new, named):
    job, out, _ = done
    before = out.read_bytes()
    edit(job.parent / file, old, new)
    with pytest.raises(covey.InputError, match=named):
        covey.run(job, out)
    assert out.read_bytes() == before


def test_same_model_accepts_an_edit_only_if_stored_points_reproduce(done):
    job, out, first = done
    edit(job.parent / "helper.py", "return rate", "return rate + 0.0")
    assert np.array_equal(covey.run(job, out, same_model=True).lp, first.lp)
    assert covey.run(job, out).status == "finished"  # the new source is now the stored one
    edit(job.parent / "helper.py", "0.0", "0.01")
    with pytest.raises(covey.InputError, match="the model has changed"):
        covey.run(job, out, same_model=True)


def test_a_model_with_noise_of_its_own_can_be_continued(tmp_path):
    body = 'theta = theta | {"size": theta["size"] + 0.002 * rng.standard_normal()}'
    job = covey.load_job(decay_job(tmp_path, body, "import numpy\nrng = numpy.random.default_rng(0)\n"))
    covey.run(job, tmp_path / "out.h5")
    assert covey.run(job, tmp_path / "out.h5").status == "finished"


def test_overwrite_validates_first_and_keeps_one_backup(done):
    job, out, _ = done
    before = out.read_bytes()
    (job.parent / "table").write_text("broken")
    with pytest.raises(covey.InputError, match="ValueError"):
        covey.run(job, out, overwrite=True)
    assert out.read_bytes() == before
    (job.parent / "table").write_text("2.0")
    covey.run(job, out, overwrite=True)
    assert out.with_name("out.h5.bak").read_bytes() == before != out.read_bytes()


@pytest.mark.parametrize("kind", ["text", "empty", "hdf5", "truncated"])
def test_a_file_that_cannot_be_continued_is_never_overwritten_unasked(done, kind):
    job, out, _ = done
    if kind == "hdf5":
        with h5py.File(out, "w") as file:
            file["precious"] = [1, 2, 3]
    else:
        out.write_bytes({"text": b"my thesis", "empty": b"", "truncated": out.read_bytes()[:5000]}[kind])
    before = out.read_bytes()
    with pytest.raises(covey.InputError, match="--overwrite"):
        covey.run(job, out)
    assert out.read_bytes() == before


def test_a_second_writer_is_refused(done, monkeypatch):
    job, out, _ = done
    with lock.owned(out), pytest.raises(covey.InputError, match="another run"):
        covey.run(job, out, overwrite=True)


def test_a_seed_is_drawn_once_and_stored(tmp_path):
    job = decay_job(tmp_path)
    edit(job, "seed = 3", "")
    first, second = covey.run(job), covey.run(job)
    assert first.study.seed != second.study.seed
    assert np.array_equal(covey.run(covey.load_job(job, {"seed": first.study.seed})).lp, first.lp)
