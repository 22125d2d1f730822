import numpy as np
import pytest
from support import case, reference

from covey.methods.laplace.analysis import analyse


@pytest.mark.parametrize("key", ["vbayes_covariance", "sqp_covariance"])
def test_the_papers_findings(key):
    parameters = case("davis_synthetic").parameters
    analysis = analyse(parameters, np.array(reference("davis_synthetic")[key]))
    leaders = [parameters.labels[i] for i in abs(analysis.eigenvectors).argmax(axis=0)]
    assert leaders[:4] == ["C", "Gamma0", "alpha", "B"]
    assert max(analysis.correlation[0, 1], analysis.correlation[4, 5]) < -0.7


@pytest.fixture
def parameters(job_of):
    priors = {
        "negative": {"prior": "normal", "mean": -4, "sd": 1, "start": 9},
        "zero": {"prior": "normal", "mean": 0, "sd": 10},
        "flat": {"prior": "flat", "start": 0.0},
    }
    return job_of(priors, lambda theta, t: t, [1], [1]).parameters


def test_a_prior_value_of_zero_gives_way_to_an_sd(parameters):
    analysis = analyse(parameters, np.diag([4.0, 9.0, 25.0]))
    assert analysis.relative_sd == pytest.approx([0.5, 0.3, 1])
    assert analysis.eigenvalues == pytest.approx([1, 0.25, 0.09])
    assert analysis.eigenvectors == pytest.approx(np.eye(3)[:, [2, 0, 1]])


def test_a_missing_variance_spoils_nothing_else(parameters):
    covariance = np.full((3, 3), np.nan)
    assert np.isnan(analyse(parameters, covariance).eigenvalues).all()
    covariance[:2, :2] = [[16, 20], [20, 100]]
    analysis = analyse(parameters, covariance)
    assert analysis.correlation[0, 1] == pytest.approx(0.5)
    assert analysis.eigenvalues == pytest.approx([1.5, 0.5, np.nan], nan_ok=True)
    assert np.isnan(analysis.eigenvectors[2]).all()
