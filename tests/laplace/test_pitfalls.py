"""Bounds, flat directions, failures and awkward scales."""

import zlib

import numpy as np
import pytest

from covey.errors import CoveyError

T = np.linspace(0.1, 2, 12)
NOISE = 0.1 * np.random.default_rng(0).standard_normal(len(T))
LINE, DECAY = 1 + 2 * T + NOISE, 3 * np.exp(-T) + NOISE
DESIGN = np.column_stack([np.ones_like(T), T])
LINE_COVARIANCE = 0.01 * np.linalg.inv(DESIGN.T @ DESIGN)


def flat(start=1.0, **keys):
    return {"prior": "flat", "start": start, **keys}


def line(theta, t):
    return theta["a"] + theta["b"] * t


def decay(theta, t):
    return theta["a"] * np.exp(-theta["b"] * t)


def assert_alike(found, expected):
    assert not found.doubts
    assert abs((found.mode - expected.mode) / np.sqrt(expected.covariance.diagonal())).max() < 0.02
    assert found.covariance == pytest.approx(expected.covariance, rel=0.01)


@pytest.mark.parametrize("scatter", [0.0, 1.0, 30.0])
def test_known_noise_is_not_rescaled_by_the_residuals(scatter, fit, job_of):
    y = 1 + 2 * T + scatter * NOISE
    gaussian = fit(job_of({"a": flat(0.0), "b": flat(0.0)}, line, T, y))
    assert gaussian.mode == pytest.approx(np.linalg.lstsq(DESIGN, y)[0], abs=1e-4)
    assert gaussian.covariance == pytest.approx(LINE_COVARIANCE, rel=1e-4)
    assert gaussian.jacobian == pytest.approx(DESIGN, rel=1e-6)
    assert gaussian.outputs == pytest.approx(DESIGN @ gaussian.mode)


def test_tiny_and_huge_parameters_give_the_rescaled_answer(fit, job_of):
    def scaled(theta, t):
        return theta["a"] * 1e9 * np.exp(-theta["b"] * 1e-9 * t)

    plain = fit(job_of({"a": flat(), "b": flat(2.0)}, decay, T, DECAY))
    found, units = fit(job_of({"a": flat(1e-9), "b": flat(2e9)}, scaled, T, DECAY)), np.array([1e-9, 1e9])
    assert found.mode / units == pytest.approx(plain.mode, rel=1e-4)
    assert found.covariance / np.outer(units, units) == pytest.approx(plain.covariance, rel=1e-3)


def test_a_narrow_feature_far_from_zero(fit, job_of):
    def job(origin):
        def peak(theta, t):
            return theta["a"] * np.exp(-((t * 3 + origin - theta["b"]) ** 2))

        y = 2 * np.exp(-((T * 3 - 3) ** 2)) + NOISE
        return job_of({"a": flat(), "b": flat(origin + 2.5)}, peak, T, y)

    near, far = fit(job(0.0)), fit(job(1e7))
    assert far.mode[1] - 1e7 == pytest.approx(near.mode[1], abs=1e-3)
    assert far.covariance.diagonal() == pytest.approx(near.covariance.diagonal(), rel=0.02)


@pytest.mark.parametrize("bounds", [{"lower": -1, "upper": 1.7}, {"lower": 2.3, "upper": 9}])
def test_a_mode_on_a_bound_is_named_and_never_overstepped(bounds, fit, job_of):
    seen = []

    def model(theta, t):
        seen.append(theta["b"])
        return line(theta, t)

    gaussian = fit(job_of({"a": flat(), "b": {"prior": "uniform", **bounds}}, model, T, LINE))
    bound = np.clip(2, bounds["lower"], bounds["upper"])
    assert gaussian.mode[1] == bound
    assert gaussian.mode[0] == pytest.approx(np.mean(LINE - bound * T), abs=1e-3)
    assert gaussian.covariance == pytest.approx(LINE_COVARIANCE, rel=1e-3)
    assert any('on a bound of "b"' in note for note in gaussian.notes)
    assert not gaussian.doubts
    assert bounds["lower"] <= min(seen) <= max(seen) <= bounds["upper"]


def test_a_mode_in_a_corner(fit, job_of):
    gaussian = fit(job_of({"a": flat(0.0, upper=0.5), "b": flat(upper=1.0)}, line, T, LINE))
    assert gaussian.mode.tolist() == [0.5, 1.0]
    assert gaussian.covariance == pytest.approx(LINE_COVARIANCE, rel=1e-3)


@pytest.mark.parametrize(
    "slope", [lambda b, c: b + c, lambda b, c: b * c, lambda b, c: 3 * np.sin((b + 3 * c) / 10)]
)
def test_a_flat_direction_is_named_and_the_rest_keep_their_variance(slope, fit, job_of):
    def model(theta, t):
        return theta["a"] + slope(theta["b"], theta["c"]) * t

    gaussian = fit(job_of({"a": flat(), "b": flat(), "c": flat(1.7)}, model, T, LINE))
    [doubt] = gaussian.doubts
    assert 'flat along a combination of "b" and "c"' in doubt
    assert np.isnan(gaussian.covariance[1:]).all()
    assert np.isnan(gaussian.covariance[:, 1:]).all()
    assert gaussian.covariance[0, 0] == pytest.approx(LINE_COVARIANCE[0, 0], rel=0.01)


def test_an_ignored_parameter_has_its_priors_variance_or_none(fit, job_of):
    priors = {"c": {"prior": "normal", "mean": 4, "sd": 3}, "d": {"prior": "uniform", "lower": 0, "upper": 1}}
    gaussian = fit(job_of({"a": flat(), "b": flat(), **priors}, line, T, LINE))
    assert gaussian.covariance[2, 2] == pytest.approx(9, rel=1e-4)
    assert np.isnan(gaussian.covariance[3]).all()
    assert 'flat along "d"' in gaussian.doubts[0]


def test_sqp_names_a_saddle(solve, job_of):
    priors = {"a": flat()} | {name: {"prior": "normal", "mean": 0, "sd": 1} for name in "bc"}

    def model(theta, t):
        return theta["a"] + theta["b"] * theta["c"] * t

    gaussian, _ = solve(job_of(priors, model, T, 1 + 0.2 * T + NOISE), "sqp")
    assert "not positive definite" in gaussian.doubts[0]
    assert '"b" and "c"' in gaussian.doubts[0]
    assert np.isnan(gaussian.covariance[1:]).all()
    assert gaussian.covariance[0, 0] == pytest.approx(0.01 / len(T), rel=1e-3)


@pytest.mark.parametrize("salt", range(4))
def test_scattered_failures_change_nothing(salt, fit, job_of):
    def flaky(theta, t):
        if zlib.crc32(repr((salt, theta)).encode()) % 6 == 0:
            raise RuntimeError("the solver diverged")
        return decay(theta, t)

    priors = {"a": flat(), "b": flat(2.0)}
    assert_alike(fit(job_of(priors, flaky, T, DECAY)), fit(job_of(priors, decay, T, DECAY)))


def test_an_infeasible_start_is_drawn_again(fit, job_of):
    def model(theta, t):
        return decay(theta, t) * (np.nan if theta["b"] > 1.5 else 1)

    priors = {"a": flat(), "b": {"prior": "normal", "mean": 4, "sd": 3}}
    found = fit(job_of(priors, model, T, DECAY, experiment={"nan": "infeasible"}))
    assert_alike(found, fit(job_of(priors, decay, T, DECAY)))


def test_a_wall_before_the_mode_is_a_doubt(fit, job_of):
    def model(theta, t):
        return line(theta, t) * (np.nan if theta["b"] > 1.5 else 1)

    gaussian = fit(job_of({"a": flat(), "b": flat()}, model, T, LINE))
    assert "The mode was not found: the model fails" in gaussian.doubts[0]


def test_a_model_that_always_fails_says_why(fit, job_of):
    def model(theta, t):
        raise RuntimeError("no licence")

    with pytest.raises(CoveyError, match="no licence"):
        fit(job_of({"a": flat()}, model, T, LINE))


def test_a_posterior_with_no_top_is_a_doubt(fit, job_of):
    spike = {"prior": "gamma", "shape": 0.5, "scale": 1.0}
    assert fit(job_of({"a": flat(), "b": spike}, line, T, 1 - T + NOISE)).doubts
    perfect = {"a": flat(), "b": flat(), "s": flat(lower=0)}
    assert fit(job_of(perfect, line, T[:2], LINE[:2], {"sd": "s"})).doubts


def test_no_point_runs_twice_and_a_repeat_is_identical(solve, method, job_of):
    seen = []

    def model(theta, t):
        seen.append((theta["a"], theta["b"]))
        return decay(theta, t)

    priors = {"a": flat(), "b": flat(2.0), "s": {"prior": "lognormal", "mu": -2, "sigma": 1}}
    job = job_of(priors, model, T, DECAY, {"sd": "s"})
    first, runs = solve(job, method)
    assert len(set(seen)) == len(seen) >= runs
    second, _ = solve(job, method)
    assert np.array_equal(first.mode, second.mode)
    assert np.array_equal(first.covariance, second.covariance)
