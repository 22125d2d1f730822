"""What the data informed."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from report import kinds
from report.kinds import NORMAL, experiment, job, quietly
from scipy.stats import truncnorm
from support import ROOT, case

import covey
from covey.assess.informed import informed

BOTH = pytest.mark.parametrize("method", ["vbayes", "mcmc"])


def told(job):
    return quietly(job).to_dict()["informed"]


def measured(found):
    return sorted("".join(sorted(each["parameters"])) for each in found["measured"])


def trinity(name, **overrides):
    if name == "case":
        return case("trinity", overrides)
    if name == "trinity":
        overrides |= {"mcmc": {"target_ess": 1000}}
    return covey.load_job(ROOT / f"jobs/{name}.toml", overrides)


def assert_only_a_and_one_combination(found):
    assert measured(found) == ["ESb", "a"]
    assert found["parameters"]["E"]["verdict"] == found["parameters"]["c"]["verdict"] == "prior"
    assert found["statements"][0].startswith(
        'The data measure only "a" and one combination of "S", "b" and "E"'
    )
    assert any('"E" are only their priors' in line for line in found["statements"])


@BOTH
@pytest.mark.parametrize("name", ["trinity", "trinity_printed", "case"])
def test_trinity(name, method):
    found = told(trinity(name, methods=[method]))
    assert found["method"] == method
    assert_only_a_and_one_combination(found)
    weights = next(each["weights"] for each in found["measured"] if len(each["parameters"]) == 3)
    # The slopes of S E^b, at S = 21, b = 0.2 and E = 16.8.
    assert weights["E"] / weights["S"] == pytest.approx(0.2 * 21 / 16.8, rel=0.15)
    assert weights["b"] / weights["S"] == pytest.approx(21 * np.log(16.8), rel=0.15)
    assert any('"eps" conflicts' in line for line in found["statements"]) == (name == "trinity_printed")


@pytest.mark.validate
@pytest.mark.parametrize("name", ["trinity", "trinity_printed", "case"])
def test_trinity_on_every_seed(name):
    for seed in range(20):
        assert_only_a_and_one_combination(told(trinity(name, seed=seed)))


@pytest.mark.validate
def test_trinity_on_the_papers_plan():
    assert_only_a_and_one_combination(told(covey.load_job(ROOT / "jobs/trinity.toml")))


@pytest.mark.parametrize(("method", "tolerance"), [("vbayes", 1e-3), ("mcmc", 0.08)])
def test_widths_and_shifts_of_a_linear_model_with_correlated_priors(method, tolerance):
    x, y = kinds.line_data(sd=2.0).values()
    design, prior = np.column_stack([x**0, x, 0 * x]), np.array([[1, 0, 0.9], [0, 1, 0], [0.9, 0, 1]])
    covariance = np.linalg.inv(np.linalg.inv(prior) + design.T @ design / 4)
    result = quietly(
        job(
            dict.fromkeys("abc", NORMAL),
            [method],
            {"main": experiment(data={"x": x, "y": y}, noise={"sd": 2.0})},
            correlations=[{"parameters": ["a", "c"], "matrix": [[1, 0.9], [0.9, 1]]}],
            mcmc={"target_ess": 3000},
        )
    )
    assert result.informed.width == pytest.approx(np.sqrt(covariance.diagonal()), rel=tolerance)
    assert result.informed.shift == pytest.approx(covariance @ design.T @ (y - 1 - x) / 4, abs=tolerance)
    assert measured(result.to_dict()["informed"]) == ["ab"]
    assert '"c" is also narrowed somewhat, perhaps only through correlated priors' in result.details()


IDLE = {
    "cauchy": {"prior": "cauchy", "loc": 0, "scale": 1},
    "half_cauchy": {"prior": "cauchy", "loc": 0, "scale": 1, "lower": 0},
    "lognormal": {"prior": "lognormal", "mu": 0, "sigma": 2},
    "uniform": {"prior": "uniform", "lower": 0, "upper": 1e9},
    "flat_between": {"prior": "flat", "lower": 1, "upper": 3, "start": 2},
    "far_tail": {"prior": "normal", "mean": 0, "sd": 1e-9, "lower": 7e-9},
}


@BOTH
@pytest.mark.parametrize("name", IDLE)
def test_a_parameter_that_the_model_ignores_is_its_prior_whatever_that_is(name, method):
    used = {"a": {"prior": "flat", "start": 1.0}, "b": IDLE["cauchy"]}
    found = told(job(used | {"idle": IDLE[name]}, [method]))
    assert [each["verdict"] for each in found["parameters"].values()] == ["narrowed", "narrowed", "prior"]
    assert found["parameters"]["idle"]["width"] == pytest.approx(1, abs=0.15)
    assert measured(found) == ["a", "b"]


def test_a_bound_on_one_correlated_prior_is_not_taken_for_data():
    parameters = {"a": NORMAL, "b": NORMAL, "c": NORMAL | {"lower": 1.0, "start": 1.5}, "d": NORMAL}
    tie = [{"parameters": ["c", "d"], "matrix": [[1, 0.95], [0.95, 1]]}]
    result = quietly(job(parameters, correlations=tie))
    assert result.draws["d"].std() < 0.75
    assert result.informed.verdicts[2:] == ["prior", "prior"]


@BOTH
def test_a_flat_parameter_that_leans_on_anothers_prior(method):
    main = experiment(lambda t, x: t["a"] + t["c"] + t["b"] * x["x"])
    found = told(
        job({"a": {"prior": "flat", "start": 0}, "b": NORMAL, "c": NORMAL}, [method], {"main": main})
    )
    assert measured(found) == ["ac", "b"]
    assert found["parameters"]["c"]["verdict"] == "prior"


@BOTH
def test_a_product_of_vague_parameters_is_one_combination(method):
    vague = {"prior": "lognormal", "mu": 0, "sigma": 1}
    main = experiment(lambda t, x: t["a"] * t["c"] + t["b"] * x["x"])
    found = told(job({"a": vague, "b": NORMAL, "c": vague}, [method], {"main": main}))
    assert measured(found) == ["ac", "b"]
    assert max(each["width"] for each in found["measured"]) < 0.15


@BOTH
def test_a_posterior_pressed_against_its_bounds_gives_only_limits(method):
    parameters = {
        "a": NORMAL | {"upper": 0.8, "start": 0.5},
        "b": {"prior": "uniform", "lower": 0, "upper": 1.9},
    }
    result = quietly(job(parameters, [method]))
    assert [(pile.side, pile.bound) for pile in result.piles.values()] == [("upper", 0.8), ("upper", 1.9)]
    assert '"b" is piled against its upper bound, 1.9: the data give only a lower limit' in str(result)
    assert "The data measure" not in result.details()


@BOTH
@pytest.mark.parametrize(("bound", "piled"), [(0.0, True), (-0.3, True), (-2.0, False)])
def test_a_bound_near_the_peak_is_named_with_the_limit_that_the_data_give(method, bound, piled):
    main = experiment(lambda theta, x: theta["a"], {"y": [0.0]}, {"sd": 1.0})
    result = quietly(job({"a": {"prior": "uniform", "lower": bound, "upper": 50}}, [method], {"main": main}))
    limits = [pile.limit for pile in result.piles.values()]
    assert limits == pytest.approx([truncnorm(bound, 50).ppf(0.95)] * piled, abs=0.3)


def test_two_narrow_modes_are_informed_though_their_sd_is_the_priors():
    main = experiment(lambda t, x: t["a"] ** 2 + 2 * x["x"])
    result = quietly(job({"a": NORMAL | {"mean": 0.0}}, experiments={"main": main}))
    assert result.draws["a"].std() > 0.9
    assert result.informed.verdicts == ["narrowed"]


def test_with_few_stored_outputs_the_draws_alone_give_the_combinations():
    main = experiment(lambda t, x: t["a"] + t["c"] + t["b"] * x["x"])
    view = quietly(job(dict.fromkeys("abcd", NORMAL), experiments={"main": main})).view
    found = informed(replace(view, marked=view.marked[:8]))
    assert sorted(each.members for each in found.combinations) == [(0, 2), (1,)]


@BOTH
def test_units_change_nothing(method):
    def scaled(unit):
        wide = {"prior": "normal", "mean": unit, "sd": unit}
        main = experiment(lambda t, x: t["a"] / unit + t["c"] + t["b"] * x["x"])
        return told(job({"a": wide, "b": NORMAL, "c": NORMAL}, [method], {"main": main}))

    assert measured(scaled(1e-9)) == measured(scaled(1e9)) == ["ac", "b"]


def test_unmixed_chains_give_way_to_a_gaussian_and_are_otherwise_provisional():
    stuck = kinds.plan(80, tune_in=0, proposal_sd={"a": 1e6, "b": 1e6})
    assert told(job(methods=["vbayes", "mcmc"], mcmc=stuck))["method"] == "vbayes"
    found = kinds.result("stuck").to_dict()["informed"]
    assert "provisional" in found["caveats"][0]
    assert {each["verdict"] for each in found["parameters"].values()} == {"unknown"}


def test_a_summary_imports_nothing_slow(tmp_path):
    quietly(job(methods=["vbayes", "mcmc"]), output=tmp_path / "line.h5")
    script = (
        "import covey, json, sys; r = covey.load_result(sys.argv[1]); r.to_dict(); "
        "print(json.dumps([r.details(), list(sys.modules)]))"
    )
    text, modules = json.loads(subprocess.check_output([sys.executable, "-c", script, tmp_path / "line.h5"]))
    assert 'The data measure "a" and "b".' in text and "no misfit" in text
    assert not {"scipy.stats", "pandas", "matplotlib", "jinja2"} & set(modules)
