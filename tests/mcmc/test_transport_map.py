"""The triangular map, on synthetic curved ridges and funnels."""

import numpy as np
import pytest
from mcmc.posteriors import job_of, normal
from support import mcse, sample

from covey.methods.population.transport import fit_map


def bent(rng, size, count=20_000):
    """The last coordinate is a narrow parabola in the first, and the second sets its width."""
    z = rng.standard_normal((count, size)) * np.geomspace(3, 1, size)
    z[:, -1] = 0.02 * z[:, 0] ** 2 + 0.01 * np.exp(0.3 * z[:, 1] / z[:, 1].std()) * z[:, -1]
    return z


@pytest.mark.parametrize("size", [1, 3, 16])
def test_it_is_inverted_with_the_right_jacobian(size):
    rng = np.random.default_rng(size)
    z = rng.gamma(3, size=(3000, size)) @ rng.normal(size=(size, size))
    fitted = fit_map(z, rng.random(len(z)), np.arange(size) == 1)
    y = np.vstack([fitted.forward(z[:5]), 4 * rng.standard_normal((5, size))])
    back, logs = fitted.backward(y)
    assert back[:5] == pytest.approx(z[:5]) and fitted.forward(back) == pytest.approx(y)
    slopes = np.stack([(fitted.backward(y + step)[0] - back) / 1e-7 for step in 1e-7 * np.eye(size)], axis=1)
    assert np.linalg.slogdet(slopes)[1] == pytest.approx(logs, abs=1e-4)


@pytest.mark.parametrize("size", [3, 8])
def test_it_makes_a_curved_funnel_a_standard_normal(size):
    rng = np.random.default_rng(1)
    z, fresh = bent(rng, size), bent(rng, size)
    last = fit_map(z, np.ones(len(z)), np.arange(size) == 1).forward(fresh)[:, -1]
    assert np.quantile(last, [0.001, 0.025, 0.5, 0.975, 0.999]) == pytest.approx(
        [-3.09, -1.96, 0, 1.96, 3.09], abs=0.25
    )


def test_transport_uses_it_on_a_curved_sheet_and_is_exact():
    """Each of four outputs is k + 0.3 j², and is measured closely. The js keep almost their prior."""

    def model(theta, x):
        return theta["k"] + 0.3 * theta["j"] ** 2

    parameters = {"j": normal(0.0, 1.0, size=4), "k": normal(0.0, 3.0, size=4)}
    run = sample(job_of(parameters, model, {"y": np.zeros(4)}, {"sd": 0.2}, target_ess=10_000))
    grid = np.linspace(-6, 6, 2001)
    mass = np.exp(-(grid**2) / 2 - (0.3 * grid**2) ** 2 / (2 * 9.04))
    squares = (run.draws[..., :4] ** 2).mean(axis=-1)
    assert run.state.inner.proposal.population.kernels[0].map and not run.state.doubts
    assert abs(squares.mean() - np.average(grid**2, weights=mass)) < 4 * mcse(squares)
