"""The normal and marginal scales, and the likelihood on a subspace."""

import numpy as np
import pytest

import covey

PRIORS = [
    {"prior": "normal", "mean": 1, "sd": 2},
    {"prior": "normal", "mean": 1, "sd": 2, "lower": 0},
    {"prior": "normal", "mean": 0, "sd": 1, "lower": 9},
    {"prior": "lognormal", "mu": 1, "sigma": 2, "upper": 30},
    {"prior": "uniform", "lower": 0, "upper": 5},
    {"prior": "loguniform", "lower": 1e-5, "upper": 1e5},
    {"prior": "cauchy", "loc": 0, "scale": 2, "lower": 0},
    {"prior": "student_t", "df": 3, "loc": 4, "scale": 2},
    {"prior": "gamma", "shape": 0.3, "scale": 2},
    {"prior": "inverse_gamma", "shape": 2, "scale": 2},
    {"prior": "beta", "a": 2, "b": 3},
    {"prior": "flat", "start": 3.0},
    {"prior": "flat", "start": 3.0, "lower": 0},
    {"prior": "flat", "start": 3.0, "upper": 4},
]


def job_of(parameters, noise=None, **keys):
    experiment = {
        "data": {"y": [1.0, 2.0, 2.5]},
        "model": lambda p, x: x["y"],
        "observe": {"y": noise or {"sd": 1}},
    }
    return covey.Job(parameters=parameters, experiments={"e": experiment}, **keys)


def check_density(parameters, u):
    points, step = parameters.from_normal(u), 1e-5
    assert parameters.to_normal(points) == pytest.approx(u, abs=1e-6)
    moves = step * np.eye(parameters.size)
    slopes = (parameters.from_normal(u[:, None] + moves) - parameters.from_normal(u[:, None] - moves)) / (
        2 * step
    )
    expected = parameters.log_prior(points) + np.linalg.slogdet(slopes)[1]
    assert parameters.log_prior_normal(u, points) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("prior", PRIORS, ids=str)
def test_each_scale_is_inverted_and_keeps_the_density(prior):
    parameters, u = job_of({"a": prior}).parameters, np.linspace(-4, 4, 17)[:, None]
    check_density(parameters, u)
    points = parameters.from_normal(u)
    v = parameters.to_marginal(points)
    assert parameters.from_marginal(v) == pytest.approx(points, rel=1e-7, abs=1e-12)
    slopes = (parameters.from_marginal(v + 1e-6) - parameters.from_marginal(v - 1e-6)) / 2e-6
    assert parameters.slope_marginal(points) == pytest.approx(slopes, rel=1e-5)


def test_correlated_normals_with_a_bound():
    tied = [{"parameters": ["a", "b"], "matrix": [[1, 0.8], [0.8, 1]]}]
    parameters = job_of({"a": PRIORS[0], "b": PRIORS[1], "c": PRIORS[5]}, correlations=tied).parameters
    check_density(parameters, np.random.default_rng(0).normal(size=(9, 3)))


def test_a_truncated_normal_reaches_far_into_its_tail():
    check_density(job_of({"a": PRIORS[1]}).parameters, np.array([[29.0], [31.0], [200.0]]))


@pytest.mark.parametrize(
    "more", [{}, {"scale": "log"}, {"df": 3}, {"gain": "s", "scale": "log"}, {"offset": "s"}]
)
def test_the_likelihood_on_a_subspace_is_the_likelihood(more):
    problem = job_of({"a": PRIORS[0], "s": PRIORS[4]}, {"sd": "s", **more}).problem
    rng = np.random.default_rng(0)
    centre, basis, points, c = rng.normal(size=3), rng.normal(size=(2, 3)), *rng.uniform(1, 2, (2, 5, 2))
    subspace = problem.on_subspace(centre, basis)
    assert subspace(points, c) == pytest.approx(
        problem.log_likelihood(points, problem.unlink(centre + c @ basis))
    )
    slope = (subspace(points, c + np.array([1e-6, 0])) - subspace(points, c - np.array([1e-6, 0]))) / 2e-6
    assert subspace.gradient(points, c)[:, 0] == pytest.approx(slope, rel=1e-5)
