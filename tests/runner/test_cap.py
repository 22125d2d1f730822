"""`max_evaluations` is never passed, and what it cuts short says so."""

import itertools
import os

import numpy as np
import pytest
from support import cli, decay_job, settings

import covey
from covey.methods.registry import METHODS

COUNTED = """
log = os.path.join(os.path.dirname(__file__), "runs")
if os.path.exists(log) and os.path.getsize(log) == int(os.environ.get("STOP_AT", -1)):
    raise KeyboardInterrupt
with open(log, "a") as file:
    file.write("x")
"""
LISTS = [list(some) for n in (1, 2) for some in itertools.combinations(METHODS, n)] + [list(METHODS)]
pytestmark = pytest.mark.filterwarnings("ignore:This result is not to be trusted")


def run(folder, cap, **keys):
    """The result, and all the calls that the model in this folder has ever had."""
    job = folder / "job.toml" if (folder / "job.toml").exists() else decay_job(folder, COUNTED)
    result = covey.run(covey.load_job(job, {"max_evaluations": cap} | keys), folder / "out.h5")
    return result, (folder / "runs").stat().st_size


@pytest.mark.parametrize("methods", LISTS, ids="+".join)
def test_no_list_of_methods_passes_it_however_often_it_is_run(tmp_path, methods):
    keys = {"methods": methods, "output": {"check_gaussians": True, "log_likelihood": True}}
    first, calls = run(tmp_path, 40, **keys)
    assert first.total_runs == calls <= 40
    image = (tmp_path / "out.h5").read_bytes()
    again, later = run(tmp_path, 40, **keys)
    assert (later, again.status, (tmp_path / "out.h5").read_bytes()) == (calls, first.status, image)
    assert "mcmc" not in methods or "max_evaluations" in " ".join(first.doubts)
    assert str(first) and first.details()


@pytest.mark.parametrize("method", ["vbayes", "sqp"])
def test_a_search_gives_its_best_so_far_and_goes_on_when_the_cap_is_raised(tmp_path, method):
    whole, cost = run(tmp_path / "whole", 1000, methods=[method])
    short, _ = run(tmp_path, cost - 3, methods=[method])
    rough, exact = short.gaussians[method], whole.gaussians[method]
    assert short.status == "untrusted" and "only the best point so far" in short.doubts[0]
    sd = np.sqrt(exact.covariance.diagonal())
    assert (abs(rough.mode - exact.mode) < 0.3 * sd).all()
    assert np.sqrt(rough.covariance.diagonal())[:2] == pytest.approx(sd[:2], rel=0.3)
    raised, calls = run(tmp_path, 1000, methods=[method])
    assert raised.status == "finished" and np.array_equal(raised.gaussians[method].mode, exact.mode)
    assert raised.total_runs == calls == cost + 1  # which shows that the model is the same


@pytest.mark.parametrize("sampler", ["auto", "metropolis"])
def test_ranks_and_an_interruption_change_nothing_under_it(tmp_path, sampler):
    keys = {"methods": ["vbayes", "mcmc"], "mcmc.sampler": sampler}
    whole, calls = run(tmp_path / "whole", 150, **keys)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_AT", "50")
        run(tmp_path, 150, **keys)
    words = settings(max_evaluations=150, methods=keys["methods"], mcmc__sampler=sampler)
    cli("run", tmp_path / "job.toml", "-o", tmp_path / "out.h5", *words, ranks=3, expect=3)
    cut = covey.load_result(tmp_path / "out.h5")
    assert np.array_equal(cut.contents.draws, whole.contents.draws) and cut.evaluations == whole.evaluations
    assert os.path.getsize(tmp_path / "runs") == cut.total_runs == calls + 1 <= 150


def test_the_runs_of_a_method_that_was_given_up_still_count(tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_AT", "10")
        run(tmp_path, 40, methods=["sqp"])
    result, calls = run(tmp_path, 40, **{"mcmc.sampler": "metropolis"})
    assert result.evaluations["sqp"] > 2 and result.total_runs == calls <= 40


def test_a_cap_too_small_for_anything_is_said_to_be_so(tmp_path):
    with pytest.raises(covey.InputError, match="too few runs even to try"):
        run(tmp_path / "none", 1)
    result, calls = run(tmp_path, 4, methods=["vbayes", "mcmc"])
    assert calls <= 4 and result.status == "untrusted" and len(result.doubts) == 2 and str(result)


def test_check_counts_the_checks_and_recommends_a_method_for_the_budget(tmp_path):
    job, keys = decay_job(tmp_path), settings(methods=["vbayes", "mcmc"], max_evaluations=25)
    said = cli("check", job, *keys).stdout
    (checks,) = [line.split() for line in said.splitlines() if line.startswith("checks")]
    assert checks[1:4] == ["300", "to", "1,200"] and 'use methods = ["vbayes"]' in said
