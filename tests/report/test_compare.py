"""Comparing results, against closed forms. The data is synthetic."""

import json

import numpy as np
import pytest
from problem.forms import line, normal
from scipy import stats
from support import cli

import covey
from covey.assess.ranking import standard_error

T, GROUP = np.tile(np.linspace(0.1, 2, 6), 12), np.repeat(np.arange(12), 6)
SAME = GROUP[:, None] == GROUP
DISCREPANCY = {"sd": 0.1, "discrepancy": {"along": "t", "sd": 0.2, "length": 2.0}}
MODELS = {  # the other parameters, the noise, and the covariance beside the slope's
    "plain": ({}, {"sd": 0.2}, 0.04 * np.eye(72)),
    "discrepancy": ({}, DISCREPANCY, 0.04 * np.exp(-abs(T[:, None] - T) / 2) * SAME + 0.01 * np.eye(72)),
    "per": ({"b": normal(0.5, 0.3, per="e")}, {"sd": 0.1}, 0.09 * SAME + 0.01 * np.eye(72)),
}


def data(name, seed=0):
    return 2 * T + 0.5 + np.linalg.cholesky(MODELS[name][2]) @ np.random.default_rng(seed).normal(size=72)


def fit(y, parameters, noise, output=None, **experiment):
    own = {"data": {"t": T, "y": y, "g": GROUP}, "group": "g", "model": line, "vectorized": True} | experiment
    parameters = {"a": normal(2, 1)} | parameters
    job = covey.Job(
        seed=1, methods=["vbayes"], parameters=parameters, experiments={"e": own | {"observe": {"y": noise}}}
    )
    return covey.run(job, output)


def exact(y, name, units):
    """The log evidence, and each unit's log density given the others."""
    covariance, gaps = MODELS[name][2] + np.outer(T, T), y - 2 * T - 0.5

    def density(rows):
        return stats.multivariate_normal(cov=covariance[rows][:, rows]).logpdf(gaps[rows])

    whole = density(units >= 0)
    return whole, np.array([whole - density(units != unit) for unit in np.unique(units)])


@pytest.mark.parametrize("true", MODELS)
def test_the_true_model_is_picked_and_its_figures_are_right(true):
    y = data(true)
    results = {name: fit(y, *MODELS[name][:2]) for name in MODELS}
    assert covey.compare(results).best == true
    for by, units in (("member", GROUP), ("row", np.arange(72))):
        entry = next(each for each in covey.compare(results, by).entries if each.name == true)
        evidence, scores = exact(y, true, units)
        assert entry.log_evidence == pytest.approx(evidence, abs=0.01)
        assert entry.score == pytest.approx(scores.sum(), abs=1) and abs(entry.scores - scores).max() < 0.4
        assert by == "row" or not entry.unreliable


def test_it_cannot_tell_like_models_apart():
    y = data("plain")
    found = covey.compare([fit(y, {}, {"sd": 0.2}), fit(y, {"b": normal(0.5, 0.05)}, {"sd": 0.2})])
    assert found.best is None and "Cannot tell" in str(found)


def test_a_flat_prior_has_no_evidence_but_can_still_win():
    y = data("per")
    flat = fit(y, MODELS["per"][0] | {"a": {"prior": "flat", "start": 1}}, {"sd": 0.1})
    found = covey.compare({"flat": flat, "plain": fit(y, {}, {"sd": 0.1})})
    assert found.verdict == "flat is best, by its left-out predictions."
    assert np.isnan(found.frame().log_evidence["flat"]) and '"a" has a flat prior' in str(found)


def test_errors_respect_the_grouping():
    values = np.repeat(np.random.default_rng(0).normal(size=12), 6)
    assert standard_error(values, GROUP) == pytest.approx(6 * values[::6].std(ddof=1) * 12**0.5)
    assert standard_error(values, np.arange(72)) == pytest.approx(values.std(ddof=1) * 72**0.5)


def test_members_are_left_out_of_a_result_that_has_none():
    y = data("discrepancy")
    across = fit(y, {}, DISCREPANCY, group=None)
    entry = next(
        e for e in covey.compare({"x": across, "y": fit(y, {}, {"sd": 0.2})}).entries if e.name == "x"
    )
    covariance = 0.04 * np.exp(-abs(T[:, None] - T) / 2) + 0.01 * np.eye(72) + np.outer(T, T)
    gaps, rest = y - 2 * T - 0.5, GROUP > 0
    densities = [
        stats.multivariate_normal(cov=covariance[r][:, r]).logpdf(gaps[r]) for r in (GROUP >= 0, rest)
    ]
    assert entry.scores[0] == pytest.approx(densities[0] - densities[1], abs=0.1)


def test_a_likelihood_of_the_users_is_compared_from_its_file(tmp_path):
    y, paths = data("plain"), [tmp_path / "own.h5", tmp_path / "normal.h5"]
    fit(y, {}, {"log_likelihood": lambda theta, y, outputs: stats.norm.logpdf(y, outputs, 0.2)}, paths[0])
    fit(y, {}, {"sd": 0.2}, paths[1])
    found = json.loads(cli("compare", *paths, "--json").stdout)
    assert found["best"] is None and found["results"][1]["elpd_difference"] == pytest.approx(0, abs=0.01)


def test_other_data_is_refused():
    with pytest.raises(covey.InputError, match="not fitted to the same data"):
        covey.compare([fit(data("plain"), {}, {"sd": 0.2}), fit(data("plain"), {}, {"sd": 0.2}, holdout=[3])])
