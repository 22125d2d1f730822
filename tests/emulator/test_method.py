"""The emulator method: right when it says so, and too wide when it does not."""

from dataclasses import replace

import numpy as np
import pytest
import support
from mcmc import large, posteriors, trials
from mcmc.answers import faults
from mcmc.posteriors import job_of, normal, skewed_job, skewed_mass

import covey
from covey.methods.emulator.process import fit_process

TIMES = np.linspace(0.1, 2, 300)


@pytest.mark.parametrize(("name", "most"), [("trinity", 110), ("two_modes", 100), ("davis_synthetic", 100)])
def test_few_runs_give_the_posterior(name, most):
    outcome = trials.on_case(name, "emulator", 1)
    assert not outcome.doubts and not outcome.faults and outcome.runs <= most and outcome.rounds <= 20


def test_the_evidence_is_that_of_quadrature():
    state, _ = support.emulate(skewed_job(False))
    assert state.draws.shape == (4, 1000, 3) and "approximate" in state.notes[0]
    assert abs(state.log_evidence - skewed_mass()[2]) < min(0.1, 3 * state.log_evidence_error)


def test_a_short_budget_gives_a_wider_answer_and_says_what_more_would_cost():
    job, answer = posteriors.build("arma", vectorized=False)
    state, runs = support.emulate(job, max_evaluations=24)
    assert runs <= 24 and "may need about" in state.doubts[0]
    assert (
        state.draws[..., 0].std() > answer["phi"]["sd"] and state.draws[..., 1].std() > answer["theta"]["sd"]
    )


def test_a_model_that_cannot_match_long_data_still_settles():
    """Its misfit is 30 noise sds, which no unexplored region may be credited with removing."""
    y = 2 * np.exp(-0.8 * TIMES) + 0.05 * np.sin(5 * TIMES)
    parameters = {"a": {"prior": "uniform", "lower": 0.1, "upper": 9}, "k": normal(1.0, 1.0, lower=0)}
    job = job_of(
        parameters, lambda p, x: p["a"] * np.exp(-p["k"] * x["t"]), {"t": TIMES, "y": y}, {"sd": 0.02}, False
    )
    grids = {"a": np.linspace(2, 2.12, 121), "k": np.linspace(0.8, 0.89, 121)}
    answer = posteriors.on_grid(
        lambda a, k: posteriors.total(-0.5 * ((y - a * np.exp(-k * TIMES)) / 0.02) ** 2) - 0.5 * (k - 1) ** 2,
        **grids,
    )
    state, runs = support.emulate(job)
    assert not state.doubts and runs < 150 and not faults(state.draws, ["a", "k"], answer)


def test_a_region_that_fails_is_named():
    def model(theta, x):
        return theta["p"] * (np.nan if theta["p"][0] > 0.5 else 1)

    state, _ = support.emulate(
        job_of({"p": normal(0.0, 2.0, size=2)}, model, {"y": np.zeros(2)}, {"sd": 1}, False)
    )
    assert any("p[0] > 0." in doubt for doubt in state.doubts)


def test_mcmc_goes_on_from_it(tmp_path):
    job = support.decay_job(tmp_path)
    first = covey.run(covey.load_job(job, {"methods": ["emulator"]}), tmp_path / "r.h5")
    assert first.status == "finished" and first.to_datatree()["posterior"].attrs["method"] == "emulator"
    both = covey.run(covey.load_job(job, {"methods": ["emulator", "mcmc"]}), tmp_path / "r.h5")
    assert both.evaluations["emulator"] == first.evaluations["emulator"]
    assert both.to_datatree()["posterior"].attrs["method"] == "mcmc"
    state = both.checkpoint.mcmc
    assert both.evaluations["mcmc"] - both.draws["rate"].size < 120
    assert state.log_evidence == pytest.approx(both.checkpoint.states["emulator"].log_evidence, abs=0.1)


def test_too_many_parameters_are_refused_at_once():
    with pytest.raises(covey.InputError, match="limited to 100 parameters"):
        support.emulate(large.sheet(102, 60))


def test_a_process_knows_its_errors_and_its_slopes():
    def truth(x):
        return 30 * np.column_stack([np.sin(x[:, 0] + x[:, 1]), np.tanh(x[:, 0]) * np.cos(x[:, 1])])

    rng = np.random.default_rng(0)
    inputs, new, weights = (
        rng.normal(size=(60, 2)),
        0.7 * rng.normal(size=(200, 2)),
        rng.normal(size=(200, 2)),
    )
    process = fit_process(inputs, truth(inputs), 1e-4)
    mean, variance = process.predict(new)
    assert np.std(mean - truth(new)) < 0.3 and np.mean(abs(mean - truth(new)) > 3 * np.sqrt(variance)) < 0.05
    step = np.array([1e-4, 0])
    slope = ((process.predict(new + step)[0] - process.predict(new - step)[0]) * weights).sum(axis=1) / 2e-4
    assert process.linearised(new).pull_back(weights)[:, 0] == pytest.approx(slope, abs=0.02)
    assert np.array_equal(replace(process).predict(new)[1], variance)  # as after a checkpoint
