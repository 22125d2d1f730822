"""Priors against scipy.stats, which shares no formula with them."""

import numpy as np
import pytest
from scipy import stats

import covey

FAMILIES = {
    "normal": ({"mean": 1.0, "sd": 2.0}, stats.norm(1, 2)),
    "lognormal": ({"mu": -0.5, "sigma": 0.8}, stats.lognorm(0.8, scale=np.exp(-0.5))),
    "cauchy": ({"loc": 0.5, "scale": 2.5}, stats.cauchy(0.5, 2.5)),
    "student_t": ({"df": 3.0, "loc": -1.0, "scale": 0.5}, stats.t(3, -1, 0.5)),
    "gamma": ({"shape": 2.5, "scale": 0.4}, stats.gamma(2.5, scale=0.4)),
    "inverse_gamma": ({"shape": 3.0, "scale": 2.0}, stats.invgamma(3, scale=2)),
    "beta": ({"a": 2.0, "b": 5.0}, stats.beta(2, 5)),
    "uniform": ({"lower": -1.0, "upper": 3.0}, stats.uniform(-1, 4)),
    "loguniform": ({"lower": 0.01, "upper": 10.0}, stats.loguniform(0.01, 10)),
}


def parameters_of(correlations=(), **parameters):
    experiment = {"data": {"y": [0.0]}, "model": lambda theta, x: x["y"], "observe": {"y": {"sd": 1}}}
    return covey.Job(
        parameters=parameters, correlations=correlations, experiments={"e": experiment}
    ).parameters


@pytest.mark.parametrize("window", [(0, 1), (0.1, 0.7), (0.9, 1)])
@pytest.mark.parametrize("family", FAMILIES)
def test_density_quantiles_and_derivatives(family, window):
    keys, exact = FAMILIES[family]
    lower, upper = exact.ppf(window)
    parameters = parameters_of(p={"prior": family, **keys, "lower": lower, "upper": upper})
    levels = np.array([0.05, 0.3, 0.5, 0.95])
    x = exact.ppf(window[0] + levels * np.ptp(window))

    def density(values):
        return parameters.log_prior(values[:, None])

    assert density(x) == pytest.approx(exact.logpdf(x) - np.log(np.ptp(window)))
    assert [parameters.log_prior_at(point) for point in x[:, None]] == pytest.approx(density(x))
    assert parameters.priors[0].quantile(levels) == pytest.approx(x)
    assert (density(np.array([lower - 1e-9, upper + 1e-9, np.nan])) == -np.inf).all()
    h = 1e-4 * np.minimum(x - lower, upper - x).clip(max=1)
    assert parameters.prior_gradient(x[:, None])[:, 0] == pytest.approx(
        (density(x + h) - density(x - h)) / (2 * h), abs=1e-5, rel=1e-5
    )
    slopes = [parameters.prior_gradient((x + sign * h)[:, None])[:, 0] for sign in (1, -1)]
    curvature = [parameters.prior_curvature(point).item() for point in x[:, None]]
    assert curvature == pytest.approx((slopes[1] - slopes[0]) / (2 * h), abs=1e-5, rel=1e-5)


def test_a_truncation_far_in_the_tail_keeps_its_digits():
    parameters = parameters_of(p={"prior": "normal", "mean": 0, "sd": 1, "lower": 12})
    assert parameters.start[0] == pytest.approx(stats.truncnorm(12, np.inf).median())


def test_starts_default_to_a_normal_mean_and_otherwise_to_the_median():
    parameters = parameters_of(
        inside={"prior": "normal", "mean": 1, "sd": 2, "lower": 0},
        edge={"prior": "normal", "mean": 0, "sd": 1, "lower": 0},
        half={"prior": "cauchy", "loc": 0, "scale": 2.5, "lower": 0},
        box={"prior": "flat", "lower": 2, "upper": 4},
    )
    assert parameters.start == pytest.approx([1, stats.halfnorm.median(), 2.5, 3])


def test_correlated_normals_are_a_multivariate_normal():
    matrix, sd = np.array([[1, 0.6, -0.3], [0.6, 1, 0], [-0.3, 0, 1]]), np.array([3.0, 1.0, 2.0])
    parameters = parameters_of(
        [{"parameters": ["b", "a"], "matrix": matrix}],
        a={"prior": "normal", "mean": [1, 2], "sd": [1, 2]},
        b={"prior": "normal", "mean": 5, "sd": 3},
    )
    exact, order = stats.multivariate_normal([5, 1, 2], matrix * np.outer(sd, sd)), [2, 0, 1]
    points = parameters.sample(np.random.default_rng(0), 20_000)
    assert parameters.log_prior(points[:5]) == pytest.approx(exact.logpdf(points[:5, order]))
    assert np.corrcoef(points[:, order].T) == pytest.approx(matrix, abs=0.03)
    assert np.linalg.inv(parameters.prior_curvature(points[0]))[np.ix_(order, order)] == pytest.approx(
        exact.cov, abs=1e-12
    )


def test_perturbed_starts_fill_their_range_keep_to_bounds_and_leave_zero():
    parameters = parameters_of(
        a={"prior": "normal", "mean": -4e-9, "sd": 1e-9},
        b={"prior": "normal", "mean": 10, "sd": 1, "upper": 11},
        c={"prior": "normal", "mean": 0, "sd": 6},
    )
    rng = np.random.default_rng(0)
    starts = np.array([parameters.perturb(rng, 0.5) for _ in range(2000)])
    assert starts.min(axis=0) == pytest.approx([-6e-9, 5, -3], rel=0.01, abs=0)
    assert starts.max(axis=0) == pytest.approx([-2e-9, 11, 3], rel=0.01, abs=0)
