"""Hierarchies, copulas, fields and constraints: their densities, maps and derivatives."""

from math import factorial, log

import numpy as np
import pytest
from problem.forms import lognormal, normal
from problem.test_scales import check_density, job_of
from scipy import stats

UNIFORM = {"prior": "uniform", "lower": 0, "upper": 1}
GAMMA = {"prior": "gamma", "shape": 3, "scale": 2}
PLACES = [[0, 0], [1, 0], [0, 2], [3, 1]]


def tied(names, rho=0.6):
    return {"correlations": [{"parameters": names, "matrix": rho + (1 - rho) * np.eye(len(names))}]}


JOINT = {
    "children first": ({"x": normal("m", "s", size=3), "m": normal(1, 2), "s": lognormal(1, 0.5)}, {}),
    "three levels": ({"s": GAMMA, "m": lognormal(1, 0.3) | {"mu": "s"}, "x": GAMMA | {"scale": "m"}}, {}),
    "truncated": ({"m": normal(0, 1), "x": normal("m", 1, lower=0), "y": normal(0, 2, upper="x")}, {}),
    "shapes": ({"k": GAMMA, "x": {"prior": "beta", "a": "k", "b": 2}, "y": GAMMA | {"shape": "k"}}, {}),
    "vectors": ({"m": normal(0, [1, 2]), "x": normal("m", 1, size=2), "y": normal("m[1]", 1)}, {}),
    "copula": ({"a": UNIFORM, "b": GAMMA, "c": normal(0, 1, lower=-1)}, tied(["a", "b", "c"])),
    "copula of children": ({"s": GAMMA, "a": normal(0, "s"), "b": GAMMA}, tied(["a", "b"])),
    "beside normals": (
        {"a": normal(0, 1, lower=0), "b": normal(0, 1, lower=0), "c": normal("a", 1)},
        tied(["a", "b"]),
    ),
    "field": ({"k": lognormal(2, 0.5, field={"points": PLACES, "length": 2, "kernel": "matern52"})}, {}),
    "field with parents": (
        {
            "k": normal("m", "s", field={"points": PLACES, "length": "l"}),
            "m": normal(0, 1),
            "s": GAMMA,
            "l": GAMMA,
        },
        {},
    ),
}


@pytest.mark.parametrize("name", JOINT)
def test_the_map_keeps_the_density_and_the_derivatives_are_its_own(name):
    parameters = job_of(JOINT[name][0], **JOINT[name][1]).parameters
    u = np.random.default_rng(0).normal(size=(4, parameters.size))
    check_density(parameters, u)
    points = parameters.from_normal(u)
    for point, gradient in zip(points, parameters.prior_gradient(points), strict=True):
        steps = 1e-4 * np.diag(np.minimum(abs(point), 1))
        sizes = 2 * steps.diagonal()
        slopes = (parameters.log_prior(point + steps) - parameters.log_prior(point - steps)) / sizes
        assert gradient == pytest.approx(slopes, rel=1e-3, abs=1e-6)
        bends = (
            parameters.prior_gradient(point - steps) - parameters.prior_gradient(point + steps)
        ).T / sizes
        assert parameters.prior_curvature(point) == pytest.approx(
            bends, rel=5e-3, abs=1e-4 * abs(bends).max()
        )
        assert np.linalg.eigvalsh(parameters.prior_curvature(point, working=True))[0] > -1e-9
    rng = np.random.default_rng(1)
    assert np.isfinite(
        parameters.log_prior(np.vstack([parameters.sample(rng, 50), parameters.perturb(rng, 0.5)]))
    ).all()


def test_a_field_is_a_multivariate_normal():
    parameters = job_of({"k": lognormal(2, 0.5, field={"points": PLACES, "length": 2})}).parameters
    distances = np.linalg.norm(np.array(PLACES)[:, None] - PLACES, axis=-1)
    exact, point = (
        stats.multivariate_normal([log(2)] * 4, 0.25 * np.exp(-distances / 2)),
        np.array([1, 2, 3, 4.0]),
    )
    assert parameters.log_prior(point) == pytest.approx(
        exact.logpdf(np.log(point)) - np.log(point).sum(), abs=1e-4
    )


def test_a_copula_keeps_each_marginal():
    parameters = job_of({"a": UNIFORM, "b": GAMMA}, **tied(["a", "b"], 0.9)).parameters
    a, b = parameters.sample(np.random.default_rng(0), 4000).T
    assert (
        stats.kstest(a, "uniform").pvalue > 0.001
        and stats.kstest(b, stats.gamma(3, scale=2).cdf).pvalue > 0.001
    )
    assert stats.spearmanr(a, b).statistic == pytest.approx(6 / np.pi * np.arcsin(0.45), abs=0.02)


def test_correlated_normals_are_cut_together_by_their_bounds():
    parameters = job_of(
        {"a": normal(0, 1, lower=0), "b": normal(0, 1, lower=0)}, **tied(["a", "b"])
    ).parameters
    whole = stats.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]]).logpdf([1, 2])
    orthant = 0.25 + np.arcsin(0.6) / (2 * np.pi)
    assert parameters.log_prior(np.array([1.0, 2.0])) == pytest.approx(whole - log(orthant), abs=1e-3)


@pytest.mark.parametrize("count", [3, 10])
def test_the_prior_is_renormalised_to_an_ordering(count):
    """Ten values are in order once in 3,628,800 draws."""
    parameters = job_of({"k": UNIFORM | {"size": count}}, constraints=["diff(k) > 0"]).parameters
    error = parameters.log_mass_error
    assert abs(parameters.log_prior(parameters.start) - log(factorial(count))) < 3 * error < 1
    rng = np.random.default_rng(0)
    points = np.vstack([parameters.sample(rng, 2000), *(parameters.perturb(rng, 0.5) for _ in range(5))])
    assert (np.diff(points) > 0).all()
    assert points.mean(axis=0) == pytest.approx(np.arange(1, count + 1) / (count + 1), abs=0.04)


def test_bounds_that_can_cross_renormalise_the_prior():
    parameters = job_of({"a": UNIFORM | {"upper": 4}, "x": UNIFORM | {"lower": "a", "upper": 3}}).parameters
    assert parameters.log_prior(np.array([1.0, 2.0])) == pytest.approx(log(1 / 3 / 2), abs=0.01)
