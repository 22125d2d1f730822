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
