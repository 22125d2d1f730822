"""Every error model against scipy.stats, and through all three methods against quadrature."""

import numpy as np
import pytest
from scipy import stats
from support import mcse

import covey

T = np.arange(1.0, 7.0)
Y = np.array([2.3, 3.7, 6.4, 7.7, 12.0, 11.6])  # synthetic
ERRORS = np.array([0.2, 0.3, 0.3, 0.5, 0.4, 0.6])
COVARIANCE = np.outer(ERRORS, ERRORS) * 0.6 ** abs(T[:, None] - T)
# Each noise table, with the density of the data given the model's outputs f and the parameter k.
FORMS = {
    "number": ({"sd": 0.5}, lambda f, k: stats.norm.logpdf(Y, f, 0.5).sum(-1)),
    "column": ({"sd": "error"}, lambda f, k: stats.norm.logpdf(Y, f, ERRORS).sum(-1)),
    "inferred": ({"sd": "k"}, lambda f, k: stats.norm.logpdf(Y, f, k).sum(-1)),
    "relative": ({"relative": 0.1}, lambda f, k: stats.norm.logpdf(Y, f, 0.1 * Y).sum(-1)),
    "inferred relative": ({"relative": "k"}, lambda f, k: stats.norm.logpdf(Y, f, k * Y).sum(-1)),
    "log": ({"sd": "k", "scale": "log"}, lambda f, k: stats.lognorm.logpdf(Y, k, scale=f).sum(-1)),
    "factor": ({"sd": "error", "factor": "k"}, lambda f, k: stats.norm.logpdf(Y, f, k * ERRORS).sum(-1)),
    "covariance": (
        {"covariance": COVARIANCE},
        lambda f, k: stats.multivariate_normal(Y, COVARIANCE).logpdf(f),
    ),
    "offset": ({"sd": 0.5, "offset": "k"}, lambda f, k: stats.norm.logpdf(Y, f + k, 0.5).sum(-1)),
    "gain": ({"sd": 0.5, "gain": "k"}, lambda f, k: stats.norm.logpdf(Y, f * k, 0.5).sum(-1)),
    "student": ({"sd": "k", "df": 3}, lambda f, k: stats.t.logpdf(Y, 3, f, k).sum(-1)),
    "inferred df": ({"sd": 0.3, "df": "k"}, lambda f, k: stats.t.logpdf(Y, k, f, 0.3).sum(-1)),
}


def job_with(noise, y=Y, **keys):
    experiment = {
        "data": {"t": T, "y": y, "error": ERRORS},
        "model": lambda theta, x: theta["slope"] * x["t"],
    }
    parameters = {
        "slope": {"prior": "normal", "mean": 2, "sd": 0.3, "lower": 0},
        "k": {"prior": "lognormal", "mu": 0, "sigma": 0.3},
    }
    experiments = {"line": experiment | {"observe": {"y": noise}, "vectorized": True}}
    return covey.Job(seed=1, parameters=parameters, experiments=experiments, **keys)


@pytest.mark.parametrize("form", FORMS)
def test_density_and_gradients(form):
    noise, exact = FORMS[form]
    problem, points = job_with(noise).problem, np.array([[2.1, 0.7], [1.7, 1.4]])
    outputs = points[:, :1] * T
    expected = exact(outputs, points[:, 1:])
    assert problem.log_likelihood(points, outputs) == pytest.approx(expected)
    assert problem.log_likelihood_at(points[0], outputs[0]) == pytest.approx(expected[0])
    assert problem.terms[0].pointwise(points, outputs).sum(axis=1) == pytest.approx(expected)
    by_outputs, by_point = problem.gradients(points[0], outputs[0])
    nudges = 1e-6 * np.eye(8)
    sides = [
        problem.log_posterior(points[0] + s * nudges[:, :2], outputs[0] + s * nudges[:, 2:]) for s in (1, -1)
    ]
    assert np.append(by_point, by_outputs) == pytest.approx((sides[0] - sides[1]) / 2e-6, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_simulated_data_has_standard_residuals(form):
    term, point = job_with(FORMS[form][0]).problem.terms[0], np.array([2.0, 1.3])
    outputs = np.tile(2 * T, (4000, 1))
    made = term.simulate(np.tile(point, (4000, 1)), outputs, np.random.default_rng(0))
    centre, scale = term.centre(point, outputs), np.log if term.log_scale else np.asarray
    residuals = (term.whiten(scale(made) - scale(centre)) / term.level(point)).ravel()
    standard = stats.norm() if term.normal else stats.t(term.degrees(point))
    assert stats.kstest(residuals, standard.cdf).pvalue > 0.001
    assert stats.kstest(1.1 * residuals, standard.cdf).pvalue < 0.001


@pytest.mark.parametrize("form", FORMS)
def test_all_three_methods_agree_with_quadrature(form):
    noise, exact = FORMS[form]
    slope, k = np.meshgrid(np.linspace(0.5, 3.5, 401), np.linspace(0.05, 4.5, 446), indexing="ij")
    lp = (
        exact(slope[..., None] * T, k[..., None])
        + stats.norm.logpdf(slope, 2, 0.3)
        + stats.lognorm.logpdf(k, 0.3)
    )
    weights = np.exp(lp - lp.max()) / np.exp(lp - lp.max()).sum()
    result = covey.run(job_with(noise, methods=["vbayes", "sqp", "mcmc"], mcmc={"target_ess": 4000}))
    for index, (name, grid) in enumerate({"slope": slope, "k": k}.items()):
        draws, mean = result.draws[name], (weights * grid).sum()
        squares, variance = (draws - mean) ** 2, (weights * (grid - mean) ** 2).sum()
        assert abs(draws.mean() - mean) < 4 * mcse(draws)
        assert abs(squares.mean() - variance) < 4 * mcse(squares) < abs(squares.mean() - 1.5 * variance)
        for gaussian in result.gaussians.values():
            assert gaussian.mode[index] == pytest.approx(
                grid.flat[lp.argmax()], abs=0.015 + 0.05 * variance**0.5
            )


def test_an_empty_cell_is_not_observed():
    holed, kept = np.where(T == 3, np.nan, Y), T != 3
    problem = job_with({"covariance": COVARIANCE}, holed).problem
    exact = stats.multivariate_normal(Y[kept], COVARIANCE[np.ix_(kept, kept)]).logpdf(2 * T[kept])
    assert problem.log_likelihood(np.array([2.0, 1.0]), 2 * T[kept]) == pytest.approx(exact)
