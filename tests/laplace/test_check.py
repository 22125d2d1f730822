from dataclasses import replace

import numpy as np
import pytest
from support import case

from covey.methods.laplace.check import check, smoothed_weights

T = np.linspace(0, 1, 8)
SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.validate) for seed in range(2, 30))]


@pytest.fixture
def judge(run):
    def judge(job, gaussian, seed=0, **mcmc):
        return run(job, lambda evaluate: check(job.problem, evaluate, gaussian, seed, **mcmc))

    return judge


@pytest.fixture
def linear(job_of, solve):
    """A job whose posterior is exactly Gaussian, and that Gaussian."""
    priors = {name: {"prior": "normal", "mean": 1, "sd": 2} for name in "ab"}
    job = job_of(priors, lambda theta, t: theta["a"] + theta["b"] * t, T, 1 + 2 * T)
    return job, solve(job, "vbayes")[0]


@pytest.mark.parametrize("k", [0.2, 0.5, 0.9])
def test_k_is_the_shape_of_the_weights_upper_tail(k):
    ratios = np.random.default_rng(0).uniform(size=40000) ** -k
    weights, found = smoothed_weights(np.log(ratios))
    assert found == pytest.approx(k, abs=0.12)
    assert weights.sum() == pytest.approx(1)
    assert weights[ratios.argmax()] == weights.max()


def test_an_exact_gaussian_is_good(linear, judge):
    result, runs = judge(*linear)
    assert (result.verdict, result.pareto_k) == ("good", 0)
    assert runs < 600


def test_the_weights_correct_a_wrong_gaussian(linear, judge):
    job, exact = linear
    sd = np.sqrt(exact.covariance.diagonal())
    wrong = replace(exact, mode=exact.mode + sd * [0.5, -0.5], covariance=4 * exact.covariance)
    result, _ = judge(job, wrong)
    assert result.verdict == "poor"
    assert abs((result.mean - exact.mode) / sd).max() < 0.25
    assert result.sd == pytest.approx(sd, rel=0.15)


def test_a_narrow_gaussian_is_poor(linear, judge):
    job, exact = linear
    assert judge(job, replace(exact, covariance=exact.covariance / 9))[0].verdict == "poor"


def test_a_missing_variance_is_poor_and_costs_nothing(linear, judge):
    job, exact = linear
    result, runs = judge(job, replace(exact, covariance=exact.covariance * np.nan))
    assert (result.verdict, runs) == ("poor", 0)


def test_draws_can_overrule_a_low_k(linear, judge):
    job, exact = linear
    draws = np.random.default_rng(0).multivariate_normal(exact.mode, exact.covariance, 2000)
    assert judge(job, exact, draws=draws, ess=2000)[0].verdict == "good"
    draws[:200, 1] *= -1
    result, _ = judge(job, exact, draws=draws, ess=2000)
    assert result.verdict == "poor"
    assert 'By MCMC, the sd of "b"' in result.reason


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("vectorized", [True, False])
@pytest.mark.parametrize(("name", "verdict"), [("davis_synthetic", "good"), ("two_modes", "poor")])
def test_verdicts(name, verdict, vectorized, seed, solve, judge):
    job = case(name, vectorized=vectorized)
    result, _ = judge(job, solve(job, "sqp" if seed % 2 else "vbayes")[0], seed)
    assert result.verdict == verdict, result.reason
