"""Metropolis against an exact posterior, in standard errors."""

import numpy as np
import pytest
from support import mcse, sample

import covey
from covey.methods.mcmc import metropolis

T = np.linspace(1, 3, 8)
Y = 1 + 2 * T + np.random.default_rng(0).normal(0, 0.3, 8)  # synthetic
DESIGN = np.column_stack([np.ones(8), T])
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN / 0.09 + np.eye(2) / 4)
MEAN = COVARIANCE @ (DESIGN.T @ Y / 0.09 + 1 / 4)


def line(scales=(1.0, 1.0), model=None, **mcmc):
    def predict(theta, x):
        return theta["a"] / scales[0] + theta["b"] / scales[1] * x["t"]

    return covey.Job(
        seed=1,
        parameters={
            name: {"prior": "normal", "mean": s, "sd": 2 * s} for name, s in zip("ab", scales, strict=True)
        },
        experiments={
            "e": {"data": {"t": T, "y": Y}, "model": model or predict, "observe": {"y": {"sd": 0.3}}}
        },
        mcmc={"sampler": "metropolis", "target_ess": 3000} | mcmc,
    )


def standard_errors(draws):
    """How far the means, and the whitened second moments, are from the exact ones."""
    z = (draws - MEAN) @ np.linalg.cholesky(np.linalg.inv(COVARIANCE))
    statistics = [z[..., 0], z[..., 1], z[..., 0] ** 2 - 1, z[..., 1] ** 2 - 1, z[..., 0] * z[..., 1]]
    return max(abs(values.mean()) / mcse(values) for values in statistics)


@pytest.mark.parametrize(
    "mcmc",
    [
        {},
        {"proposal_sd": {"a": 1e6, "b": 1e-7}},
        {"steps": 12_000, "proposal_sd": {"a": 1e-6, "b": 1e4}},
        {"steps": 30_000, "burn_in": 3000, "tune_in": 0, "thin": 3, "proposal_scale": 0.01},
    ],
)
def test_the_exact_posterior_is_recovered_from_any_first_proposal(mcmc):
    sampled = sample(line(**mcmc))
    assert standard_errors(sampled.draws) < 4 and not sampled.state.doubts


def test_a_kernel_that_accepts_too_readily_is_caught(monkeypatch):
    walk = metropolis.walk
    monkeypatch.setattr(
        metropolis, "walk", lambda p, e, c, moves, luck, w: walk(p, e, c, moves, 1.25 * luck, w)
    )
    assert standard_errors(sample(line()).draws) > 4


def test_scales_of_1e_minus_9_and_1e9_give_the_same_draws_rescaled():
    scales = (2.0**-30, 2.0**30)
    assert sample(line(scales)).draws / scales == pytest.approx(sample(line()).draws)


def test_no_tune_in_never_adapts():
    sampled = sample(line(steps=3000, burn_in=500, tune_in=0, proposal_sd={"a": 1e-4, "b": 1e-4}))
    assert sampled.draws.shape == (4, 2500, 2) and sampled.state.pooled_covariance is None
    assert abs(np.diff(sampled.draws, axis=1)).max() < 1e-3 and "R-hat" in sampled.state.doubts[0]


@pytest.mark.parametrize(
    "mcmc", [{"max_evaluations": 3}, {"max_evaluations": 900}, {"max_evaluations": 900, "steps": 10_000}]
)
def test_a_spent_budget_ends_with_advice(mcmc):
    sampled = sample(line(**mcmc))
    assert (
        sampled.evaluations <= max(4, mcmc["max_evaluations"])
        and "max_evaluations" in sampled.state.doubts[0]
    )


def test_kept_outputs_belong_to_their_draws():
    sampled = sample(line(steps=9000, thin=2))
    samples = sampled.sampling.history.samples
    assert np.array_equal(samples.marked[..., :2], sampled.draws[:, :: samples.stride])
    assert samples.marked[..., 2:] == pytest.approx(samples.marked[..., :2] @ DESIGN.T)
    assert 400 <= samples.marked[..., 0].size <= 800
    assert [name for name, _ in samples.phases] == ["burn-in", "tune-in", "delay"]


def test_an_infeasible_start_is_drawn_again():
    job = line(
        model=lambda theta, x: np.where(theta["b"] > 1.4, theta["a"] + theta["b"] * x["t"], np.nan), steps=100
    )
    assert (sample(job).state.starts[:, 1] > 1.4).all()
