"""Exit 0 must mean right: on random problems, on the hard cases, and in the stated errors."""

import numpy as np
import pytest
import support
from mcmc import trials
from mcmc.error_bars import POSTERIORS, scaled_errors
from mcmc.posteriors import job_of

pytestmark = pytest.mark.validate


@pytest.mark.parametrize(("method", "finished", "median"), [("mcmc", 0.95, 3000), ("emulator", 0.7, 1000)])
def test_random_curves(method, finished, median):
    outcomes = {seed: found[0] for seed in range(100, 300) if (found := trials.on_curve(seed, [method]))}
    assert not {seed: outcome.wrong for seed, outcome in outcomes.items() if outcome.wrong}
    assert np.mean([not outcome.doubts for outcome in outcomes.values()]) >= finished
    assert np.median([outcome.runs for outcome in outcomes.values()]) <= median


@pytest.mark.parametrize("vectorized", [False, True], ids=["plain", "vectorized"])
@pytest.mark.parametrize("name", trials.HARD)
def test_hard_cases(name, vectorized):
    support.cases()
    for seed in range(1, 11):
        outcome = trials.on_case(name, "mcmc", seed, vectorized, target_ess=1000)
        assert not outcome.doubts and not outcome.faults, seed
        assert outcome.runs <= (15_000 if name == "darcy16" else 10_000), seed


@pytest.mark.parametrize("name", ["michaelis", "michaelis_mild", "hill", "plastic_plateau", "transfection"])
def test_hard_cases_by_transport(name):
    support.cases()
    for seed in range(1, 4):
        outcome = trials.on_case(name, "mcmc", seed, True, sampler="transport", target_ess=1000)
        assert not outcome.doubts and not outcome.faults, seed


@pytest.mark.parametrize("name", [*trials.HARD, "two_modes_faint"])
def test_the_emulator_is_never_confidently_wrong(name):
    assert not [wrong for seed in range(1, 4) for wrong in trials.on_case(name, "emulator", seed).wrong]


@pytest.mark.parametrize("name", POSTERIORS)
def test_error_bars_are_honest(name):
    assert np.sqrt(np.mean(scaled_errors(name, range(100)) ** 2, axis=0)).max() < 1.3


@pytest.mark.parametrize(("periods", "seed"), [(7, 1), (7, 2), (7, 3), (19, 1)])
def test_aliases_are_weighed(periods, seed):
    """Every alias fits equally well, so each holds mass in proportion to its prior density.

    Fifteen must be weighed. Thirty-nine may be refused.
    """
    t, frequency, period = np.arange(1, 17) / 12, 6.0, 24 * np.pi
    y = 2.5 * np.exp(-t) * np.cos(frequency * t) + 0.02 * np.random.default_rng(seed).normal(size=len(t))
    parameters = {
        name: {"prior": "loguniform", "lower": lower, "upper": upper}
        for name, lower, upper in [("a", 0.1, 50), ("k", 0.05, 20), ("w", 0.5, (periods + 0.5) * period)]
    }

    def model(p, x):
        return p["a"] * np.exp(-p["k"] * x["t"]) * np.cos(p["w"] * x["t"])

    run = support.sample(job_of(parameters, model, {"t": t, "y": y}, {"sd": 0.02}, vectorized=False), seed)
    aliases = np.append(frequency, np.arange(1, periods + 1)[:, None] * period + [-frequency, frequency])
    share = (1 / frequency) / (1 / aliases).sum()
    if periods == 7 or not run.state.doubts:
        assert not run.state.doubts
        assert np.mean(run.draws[..., 2] < period / 2) == pytest.approx(share, abs=0.06)
