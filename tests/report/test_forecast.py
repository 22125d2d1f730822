"""Forecasts of what was never observed, and what they cost."""

import csv
import io
import shutil
from contextlib import closing

import numpy as np
import pytest
from report.kinds import experiment, job, line, quietly
from support import cases, cli, ensemble_of, require

import covey
from covey.runner.forecast import forecast_of

pytestmark = pytest.mark.filterwarnings("ignore:The analysis rests on", "ignore:.*has no predictive band")
NEW = {"x": np.array([0.5, 3.0])}
CALLS = []


def model(theta, x):
    CALLS.append(theta["a"])
    y = line(theta, x)
    return {"y": y, "z": theta["k"] * np.exp(y), "step": 0 * y + np.sign(np.sin(400 * theta["a"]))}


def calibrated(methods=("vbayes",), **keys):
    main = experiment(model) | {"constants": {"k": 2.0}, "vectorized": False}
    calibration = job(None, list(methods), {"main": main}, **keys)
    result = quietly(calibration)
    CALLS.clear()
    return result, calibration


def test_an_unobserved_output_under_a_new_constant():
    result, calibration = calibrated()
    bands = covey.predict(result, calibration, inputs=NEW, columns=["z", "y"], constants={"k": 5})
    np.testing.assert_allclose(np.log(bands.z_credible_high / 5), bands.y_credible_high, atol=1e-3)
    assert bands.z_predictive_low.isna().all() and bands.y_predictive_low.notna().all()
    for keys, message in [
        ({"columns": ["Z"]}, 'Did you mean "z"'),
        ({"constants": {"K": 1}}, 'Did you mean "k"'),
        ({"constants": {"a": 1}}, "inferred"),
        ({"constants": {"k": [1, 2]}}, "must be a number"),
    ]:
        CALLS.clear()
        with pytest.raises(covey.InputError, match=message):
            covey.predict(result, calibration, **keys)
        assert len(CALLS) <= 3


def test_draws_that_have_stored_runs_cost_none():
    result, calibration = calibrated(["mcmc"], mcmc={"sampler": "metropolis", "steps": 400, "chains": 2})
    free = covey.predict(result, calibration, columns=["z"])
    assert not CALLS and free.attrs["runs"] == 0
    paid = covey.predict(result, calibration, inputs={"x": free.x}, columns=["z"], exact=True)
    assert CALLS and list(paid.z_mean) == list(free.z_mean)
    doubled = covey.predict(result, calibration, columns=["z"], constants={"k": 4}, exact=True)
    assert list(doubled.z_mean) == list(2 * free.z_mean)


@pytest.mark.parametrize(("column", "emulated"), [("z", True), ("step", False)])
def test_an_emulator_stands_in_for_a_dear_model_only_if_it_passes_its_test(column, emulated):
    result, calibration = calibrated(max_evaluations=100)
    bands = covey.predict(result, calibration, inputs=NEW, columns=[column], draws=100)
    assert 1 <= len(CALLS) - bands.attrs["runs"] <= 3  # stored points, run again
    assert bands.attrs["runs"] <= 30 if emulated else bands.attrs["runs"] == 100
    exact = covey.predict(result, calibration, inputs=NEW, columns=[column], draws=100, exact=True)
    for name in ("mean", "posterior_sd", "credible_low", "credible_high"):
        gap = (bands - exact)[f"{column}_{name}"] / exact[f"{column}_posterior_sd"]
        assert abs(gap).max() < 0.05


@pytest.mark.parametrize("kind", ["stochastic", "table"])
def test_a_noisy_model_s_mean_and_a_table_of_runs_are_emulated(kind):
    """From one Gaussian, so that the forecast alone is tested."""
    result, calibration = calibrated()
    exact = covey.predict(result, calibration, draws=200)

    def noisy(theta, x):
        return line(theta, x) + 0.05 * np.random.default_rng(theta["run_seed"]).normal(size=len(x["x"]))

    rng, data = np.random.default_rng(1), calibration.experiments[0].table.columns
    runs = {"a": rng.normal(1, 1, 40), "b": rng.normal(1, 1, 40)}
    runs |= {f"y[{i}]": runs["a"] + runs["b"] * x for i, x in enumerate(data["x"])}
    keys = {"model": noisy, "stochastic": True} if kind == "stochastic" else {"runs": runs}
    other = job(None, ["prior"], {"main": {"data": data, "observe": {"y": {"sd": 0.1}}, **keys}}).seeded(1)
    (old,) = other.simulators
    forecast = forecast_of(other, old, other, result.study, result.view.sample(200), [], exact=False)
    with closing(ensemble_of(other)) as ensemble:
        found = ensemble.once(forecast.outputs) if forecast.budget.most else forecast.outputs(None)
    assert found.made == (40 if kind == "stochastic" else 0)
    outputs, sd = found.runs.outputs, exact.y_posterior_sd
    assert (abs(outputs.mean(axis=0) - exact.y_mean) / sd).max() < (1 if found.made else 0.05)
    assert np.median(outputs.std(axis=0) / sd) == pytest.approx(1, abs=0.3 if found.made else 0.05)
    assert np.median(np.hypot(sd, 0.05) / sd) > 1.6  # what the noisy runs themselves would give


def test_the_command_copies_text_as_it_was_typed(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n0,1\n1,3\n")
    (tmp_path / "new.csv").write_text("x,label,id,mixed\n1,=2+2,007,12\n2.50,a,12345678901234567891,A7\n")
    (tmp_path / "model.py").write_text("def f(p, x):\n    return p['a'] * x['x']\n")
    (tmp_path / "job.toml").write_text(
        'methods = ["vbayes"]\nparameters.a = { prior = "normal", mean = 1, sd = 1 }\n'
        '[experiments.e]\ndata = "data.csv"\nmodel = "model.py:f"\nobserve.y = { sd = 1 }\n'
    )
    result = covey.run(tmp_path / "job.toml", tmp_path / "job.h5")
    done = cli("predict", "job.h5", "--job", "job.toml", "--inputs", "new.csv", cwd=tmp_path)
    assert [row[:4] for row in csv.reader(io.StringIO(done.stdout))][1:] == [
        ["1", "'=2+2", "007", "12"],
        ["2.50", "a", "12345678901234567891", "A7"],
    ]
    assert "needs up to 400 model runs" in done.stderr
    assert covey.predict(result, tmp_path / "job.toml", inputs=tmp_path / "new.csv").id[0] == "007"


@pytest.mark.validate
def test_the_pumping_test_s_head_at_215_m():
    from scipy.special import exp1

    require("mf6", shutil.which("mf6"), "mf6 is not on the PATH")
    pumping = covey.load_job(cases() / "programs/pumping_test/job.toml")
    minutes = np.array([100.0, 800.0])
    bands = covey.predict(covey.run(pumping), pumping, inputs={"time": minutes}, columns=["H215"])
    transmissivity, storativity = 7 * 66.09, 7 * 2.54e-5
    theis = (
        -788
        / (4 * np.pi * transmissivity)
        * exp1(215**2 * storativity * 1440 / (4 * transmissivity * minutes))
    )
    np.testing.assert_allclose(bands.H215_mean, theis, rtol=0.1)
    assert (bands.H215_posterior_sd > 0.002).all() and (bands.H215_posterior_sd < 0.02).all()
