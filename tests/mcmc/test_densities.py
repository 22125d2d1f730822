"""Every proposal's density must be that of its own draws, and every gradient that of its density."""

from dataclasses import replace

import numpy as np
import pytest
from mcmc import posteriors
from mcmc.posteriors import job_of, normal
from support import sample

from covey.methods.mcmc.coordinates import Coordinates
from covey.methods.mcmc.transport import bend, linear

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def differences(function, points, steps):
    return np.column_stack(
        [(function(points + s) - function(points - s)) / (2 * s.sum()) for s in np.diag(steps)]
    )


@pytest.mark.parametrize("softness", [0.1, 3.0, 1e6])
def test_coordinates_invert_and_know_their_slopes(softness):
    lower, upper = np.array([-np.inf, 0.0, -np.inf, 1.0]), np.array([np.inf, np.inf, 2.0, 3.0])
    coordinates = Coordinates(lower, upper, np.array([softness] * 3 + [min(softness, 20)]))
    points = np.random.default_rng(0).uniform([-5, 0.01, -3, 1.01], [5, 4, 1.99, 2.99], (50, 4))
    assert coordinates.to_user(coordinates.to_free(points)) == pytest.approx(points, rel=1e-7)
    slopes = differences(lambda x: coordinates.to_free(x).sum(axis=1), points, np.full(4, 1e-5))
    assert coordinates.slopes(points) == pytest.approx(slopes, rel=1e-3)
    bends = differences(coordinates.log_jacobian, points, np.full(4, 1e-6))
    assert coordinates.pull_back(points, 0 * points) * slopes == pytest.approx(-bends, rel=1e-3, abs=1e-6)


def test_coordinates_keep_their_digits_next_to_a_bound():
    coordinates = Coordinates(np.zeros(1), np.full(1, 1e9), np.ones(1))
    assert coordinates.to_user(coordinates.to_free(np.array([1e-200]))) == pytest.approx(
        [1e-200], rel=1e-9, abs=0
    )


def test_a_map_learns_a_banana_and_a_funnel_but_leaves_a_gaussian_linear():
    rng, equal = np.random.default_rng(0), np.full(4000, 1 / 4000)
    z = rng.standard_normal((4000, 3))
    free = np.column_stack([z[:, 0], z[:, 0] ** 2 + 0.1 * z[:, 1], np.exp(0.5 * z[:, 0]) * z[:, 2]])
    truth = -0.5 * (z**2).sum(axis=1) - 0.5 * z[:, 0]
    base = linear(free, equal, np.eye(3))
    base = replace(base, root=np.linalg.cholesky(base.root @ base.root.T))
    assert (
        np.std(bend(base, free, equal).log_density(free) - truth)
        < 0.3
        < 1
        < np.std(base.log_density(free) - truth)
    )
    assert bend(linear(z, equal, np.eye(3)), z, equal).coefficients < 14


@pytest.mark.parametrize("name", ["few_points", "aliases", "against_bounds", "ring", "two_noise_levels"])
def test_a_mixture_draws_from_its_own_density(name):
    """Draws with much defence, weighted to stand for those with little, must have a mean weight of 1."""
    job, _ = posteriors.build(name, sampler="transport", target_ess=100)
    mixture, rng = sample(job).state.inner.proposal.mixture, np.random.default_rng(0)
    for drawn, wanted in [(0.9, 0.05), (0.1, 0.9)]:
        densities = mixture.densities(mixture.sample(rng, 30_000, drawn))
        weights = np.exp(densities.mixed(wanted) - densities.mixed(drawn))
        weights = weights[np.isfinite(weights)]
        assert abs(weights.mean() - 1) < 4 * weights.std() / len(weights) ** 0.5 < 0.05


@pytest.mark.parametrize(
    "noise", [{"sd": "s", "offset": "c"}, {"sd": "s", "df": 4.0, "scale": "log", "gain": "g"}]
)
@pytest.mark.parametrize("rows", [30, 700], ids=["whole", "folded"])
def test_a_surrogate_follows_the_posterior_and_knows_its_gradient(noise, rows):
    t = np.linspace(0, 2, rows)
    y = 3 * np.exp(-t) * np.exp(0.05 * np.random.default_rng(0).normal(size=rows))
    parameters = {"a": normal(3.0, 0.3), "k": normal(1.0, 0.5, lower=0), "s": normal(0.0, 1.0, lower=0)}
    parameters |= {"c": normal(0.0, 0.2)} if "offset" in noise else {"g": normal(1.0, 0.05)}
    job = job_of(
        parameters, lambda p, x: p["a"] * np.exp(-p["k"] * x["t"]), {"t": t, "y": y}, noise, False,
        sampler="surrogate", target_ess=200,
    )  # fmt: skip
    run = sample(job)
    surrogate, points = run.state.inner.proposal.guides[0].surrogate, run.draws[0]
    assert np.std(surrogate.log_density(job.parameters, points) - run.lp[0]) < 0.1
    sd = points.std(axis=0)
    expected = differences(lambda x: surrogate.log_density(job.parameters, x), points, 1e-5 * sd)
    assert surrogate.gradient(job.parameters, points) * sd == pytest.approx(expected * sd, abs=1e-3)
