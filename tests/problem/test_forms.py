"""Every form of prior and likelihood, under every method, against quadrature."""

import numpy as np
import pytest
from problem.forms import FORMS

import covey


def errors(form, labels, mean, sd):
    """The worst mean, in sds; and the worst sd, as a share."""
    pairs = [(labels.index(label), *moments) for label, moments in form.exact[0].items()]
    return max(abs(mean[i] - m) / s for i, m, s in pairs), max(abs(sd[i] / s - 1) for i, _, s in pairs)


@pytest.mark.parametrize("name", FORMS)
def test_the_gaussians(name):
    form = FORMS[name]
    result = covey.run(form.job(methods=["vbayes", "sqp"]))
    assert not result.doubts
    for gaussian in result.gaussians.values():
        mean, sd = errors(form, result.parameters, gaussian.mode, np.sqrt(gaussian.covariance.diagonal()))
        # A skewed posterior's mode is not its mean, and a Gaussian knows nothing of a constraint.
        assert (mean < 0.6 and sd < 0.17) if form.gaussian else mean < 1.2


@pytest.mark.parametrize(
    "name", ["exponential discrepancy", "matern discrepancy", "copula", "counts", "censored"]
)
def test_the_mode_and_the_hessian(name):
    form = FORMS[name]
    gaussian = covey.run(form.job(methods=["sqp"])).gaussians["sqp"]
    root = np.linalg.cholesky(gaussian.covariance)

    def at(z):
        return form.log_density(*map(np.array, gaussian.mode + 0.01 * root @ z))

    axes = np.eye(len(root))
    assert gaussian.lp == pytest.approx(at(0 * axes[0]))
    assert [(at(z) - at(-z)) / 0.02 for z in axes] == pytest.approx(0 * axes[0], abs=0.01)
    bends = [[(at(y - z) + at(z - y) - at(y + z) - at(-y - z)) / 4e-4 for y in axes] for z in axes]
    assert np.array(bends) == pytest.approx(axes, abs=0.01)


def test_a_lognormal_field_of_500_elements():
    """The model is linear in the logarithms, so their posterior is normal."""
    rng, places = np.random.default_rng(0), np.arange(500.0)
    weights, y = rng.dirichlet(np.full(500, 0.02), 10), rng.normal(2, 0.3, 10)
    experiment = {
        "data": {"y": y},
        "model": lambda theta, x: np.log(theta["k"]) @ weights.T,
        "vectorized": True,
    }
    field = {"prior": "lognormal", "mu": 2, "sigma": 0.7, "field": {"points": places, "length": 50}}
    job = covey.Job(
        parameters={"k": field},
        experiments={"e": experiment | {"observe": {"y": {"sd": 0.1}}}},
        methods=["vbayes"],
    )
    result, prior = covey.run(job), 0.49 * np.exp(-abs(places[:, None] - places) / 50)
    gain = np.linalg.solve(weights @ prior @ weights.T + 0.01 * np.eye(10), weights @ prior).T
    logs = np.log(result.view.sample(2000))
    assert logs.mean(axis=0) == pytest.approx(2 + gain @ (y - 2), abs=1e-3)
    assert logs.std(axis=0) == pytest.approx(np.sqrt(np.diag(prior - gain @ weights @ prior)), rel=1e-3)


def test_members_are_differenced_together():
    """A Jacobian of the twenty members' values takes one run."""
    assert covey.run(FORMS["hierarchy"].job(methods=["vbayes"])).evaluations["vbayes"] < 20
