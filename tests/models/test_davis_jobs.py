"""The shipped jobs and the reference cases, solved here by SciPy so that only the model is on trial."""

import tomllib

import numpy as np
import pytest
from scipy import optimize, stats
from support import ROOT, case, reference

import covey
from covey.simulators.function import FunctionModel

JOB = ROOT / "jobs" / "davis_pbx9501.toml"
PLAN = ROOT / "jobs" / "davis_pbx9501_paper_plan.toml"


def outputs(job, points):
    return np.hstack([FunctionModel(simulator)(points).outputs for simulator in job.simulators])


@pytest.fixture(scope="module")
def fit():
    """The prior means, the mode, and the Gauss-Newton covariance."""
    job = covey.load_job(JOB)
    priors = [p for p in tomllib.loads(JOB.read_text())["parameters"].values() if "prior" in p]
    mean, sd = np.array([(p["mean"], p["sd"]) for p in priors]).T

    def residuals(z):
        point = mean + sd * z
        values = outputs(job, point[None])[0]
        return np.concatenate([z, *(term.residuals(point, values[term.span]) for term in job.problem.terms)])

    best = optimize.least_squares(residuals, np.zeros(6), jac="3-point", ftol=1e-14)
    return mean, mean + sd * best.x, np.linalg.inv(best.jac.T @ best.jac) * np.outer(sd, sd)


def test_the_papers_findings_hold_on_the_synthetic_data(fit):
    mean, _, covariance = fit
    sd = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(sd, sd)
    assert correlation[0, 1] < -0.75  # A and B
    assert correlation[4, 5] < -0.75  # Cv and alpha
    vectors = np.linalg.eigh(covariance / np.outer(mean, mean))[1][:, ::-1]
    leading = np.array(["A", "B", "C", "Gamma0", "Cv", "alpha"])[abs(vectors).argmax(axis=0)]
    assert list(leading[:4]) == ["C", "Gamma0", "alpha", "B"]


def test_the_mode_and_covariance_match_the_reference(fit):
    _, mode, covariance = fit
    expected = reference("davis_synthetic")
    sd = np.sqrt(np.diag(expected["vbayes_covariance"]))
    assert abs((mode - expected["mode"]) / sd).max() < 1e-3
    assert abs((covariance - expected["vbayes_covariance"]) / np.outer(sd, sd)).max() < 1e-3


def test_copper_matches_its_reference_by_importance_sampling():
    job, expected = case("davis_copper"), reference("davis_copper")["parameters"]
    mean, sd = np.array([(p["mean"], p["sd"]) for p in expected.values()]).T
    rng, centre, shape = np.random.default_rng(1), np.zeros(7), np.eye(7)
    for count in (3000, 2000, 4000):
        proposal = stats.multivariate_t(centre, shape, df=8)
        z = proposal.rvs(count, random_state=rng)
        log = job.problem.log_posterior(mean + sd * z, outputs(job, mean + sd * z)) - proposal.logpdf(z)
        weights = np.exp(log - log.max())
        centre, shape = np.average(z, 0, weights), np.cov(z.T, aweights=weights)
    error = np.sqrt((weights**2).sum()) / weights.sum()
    assert error < 0.025
    assert abs(centre).max() < 4 * error
    assert abs(np.sqrt(np.diag(shape)) - 1).max() < 4 * error


def test_the_paper_plan_is_the_same_posterior_with_7500_draws():
    plain, planned = (tomllib.loads(path.read_text()) for path in (JOB, PLAN))
    assert all(plain[key] == planned[key] for key in ("parameters", "experiments", "methods"))
    plan = covey.load_job(PLAN).settings(seed=1, chains=planned["mcmc"]["chains"]).plan
    assert (plan.steps * planned["mcmc"]["chains"], plan.kept * planned["mcmc"]["chains"]) == (150_000, 7500)


@pytest.mark.parametrize("path", [JOB, PLAN])
def test_the_jobs_say_synthetic_and_declare_nan_infeasible(path):
    job = covey.load_job(path)
    assert "synthetic" in job.keys.title
    for experiment in job.experiments:
        assert "synthetic" in experiment.name
        assert "synthetic" in experiment.table.name
        assert job.simulator_of(experiment).nan_is_infeasible
