"""The discrepancy's algebra, against dense normal densities. The data is synthetic."""

import numpy as np
import pytest
from problem.forms import KERNELS, line, lognormal, normal
from scipy import stats

import covey
from covey.problem.likelihoods.kalman import KalmanFilter

PARAMETERS = {"a": normal(2, 1), "s": lognormal(0.1, 1), "tau": lognormal(0.3, 1), "length": lognormal(1, 1)}
POINTS = np.array([[2.0, 0.1, 0.3, 0.7], [1.5, 0.02, 2.0, 30.0], [2.5, 1.0, 0.01, 0.001]])


class Case:
    """Members are interleaved and of unequal size, places are unsorted and repeat, and a cell is empty."""

    def __init__(self, seed, kernel="exponential", rows=23, members=4, **noise):
        rng = np.random.default_rng(seed)
        t, group, error = (
            rng.integers(0, 9, rows) / 4,
            rng.integers(0, members, rows),
            rng.uniform(1, 2, rows),
        )
        y = np.exp(rng.normal(size=rows))
        y[3] = np.nan
        kept = np.isfinite(y)
        self.t, self.group, self.y, self.kernel = t[kept], group[kept], y[kept], KERNELS[kernel]
        self.noise, stated = np.diag(error[kept] ** 2), {"sd": "error"}
        if noise.pop("correlated", False):
            self.noise = self.noise + 0.5
            stated = {"covariance": self.noise}
        process = {"along": "t", "sd": "tau", "length": "length", "kernel": kernel}
        experiment = {
            "data": {"t": t, "y": y, "g": group, "error": error},
            "group": "g",
            "model": line,
            "observe": {"y": stated | {"factor": "s", "discrepancy": process} | noise},
        }
        self.problem = covey.Job(parameters=PARAMETERS, experiments={"e": experiment}).problem
        self.term, self.outputs = self.problem.terms[0], POINTS[:, :1] * self.t + 0.5

    def process(self, point, t, group):
        return (
            point[2] ** 2 * self.kernel(abs(t[:, None] - self.t) / point[3]) * (group[:, None] == self.group)
        )

    def covariance(self, point):
        return self.process(point, self.t, self.group) + point[1] ** 2 * self.noise


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_densities_and_predictions(kernel, correlated):
    case = Case(len(kernel), kernel, correlated=correlated)
    term, new = case.term, np.array([0.1, 1.0, 5.0])
    together, left_out = (
        case.problem.log_likelihood(POINTS, case.outputs),
        term.left_out(POINTS, case.outputs),
    )
    means, sds = term.conditional(POINTS, case.outputs, new, 1)
    for i, (point, outputs) in enumerate(zip(POINTS, case.outputs, strict=True)):
        covariance, gap = case.covariance(point), case.y - outputs
        precision = np.linalg.inv(covariance)
        assert together[i] == pytest.approx(stats.multivariate_normal(outputs, covariance).logpdf(case.y))
        assert case.problem.log_likelihood_at(point, outputs) == pytest.approx(together[i])
        assert term.pull(point, outputs) == pytest.approx(precision @ gap, rel=1e-5)
        sd = precision.diagonal() ** -0.5
        assert left_out[i] == pytest.approx(stats.norm.logpdf(precision @ gap * sd**2, 0, sd), rel=1e-5)
        across = case.process(point, new, np.full(3, float(term.member_names[1])))
        assert means[i] == pytest.approx(across @ precision @ gap, rel=1e-5, abs=1e-9)
        assert sds[i] ** 2 == pytest.approx(point[2] ** 2 - np.diag(across @ precision @ across.T), rel=1e-4)


@pytest.mark.parametrize("kernel", ["exponential", "matern52"])
def test_simulated_data_has_the_covariance(kernel):
    case, point = Case(0, kernel), POINTS[0]
    made = case.term.simulate(point, np.zeros((20_000, len(case.y))), np.random.default_rng(0))
    assert abs(np.cov(made.T) - case.covariance(point)).max() < 0.006
    residuals = case.term.standardise(point, case.outputs[0], made)
    assert abs(np.cov(residuals.T) - np.eye(len(case.y))).max() < 0.05


@pytest.mark.parametrize("kernel", ["exponential", "gaussian"])
def test_a_bad_point_does_not_spoil_its_batch(kernel):
    case = Case(1, kernel)
    alone = case.problem.log_likelihood(POINTS[0], case.outputs[0])
    points, outputs = np.tile(POINTS[0], (9, 1)), np.tile(case.outputs[0], (9, 1))
    outputs[1, 5], points[3, 1], points[5, 3], points[7, 2] = np.nan, 0, -1, np.inf
    found = case.problem.log_likelihood(points, outputs)
    assert found[::2] == pytest.approx(float(alone)) and (found[1::2] == -np.inf).all()


@pytest.mark.parametrize(
    "noise",
    [
        {},
        {"scale": "log"},
        {"gain": "a"},
        {"correlated": True},
        *({"kernel": name} for name in list(KERNELS)[1:]),
    ],
    ids=str,
)
def test_on_a_subspace(noise):
    case, rng = Case(2, **noise), np.random.default_rng(0)
    centre, basis, weights = rng.normal(size=22), rng.normal(size=(4, 22)), rng.normal(size=(3, 4))
    assert isinstance(case.term.restricted(centre, basis), KalmanFilter) == (noise in ({}, {"scale": "log"}))
    subspace, problem = case.problem.on_subspace(centre, basis), case.problem
    expected = problem.log_likelihood(POINTS, problem.unlink(centre + weights @ basis))
    assert subspace(POINTS, weights) == pytest.approx(expected, rel=2e-4 if noise else 1e-9)
    assert (subspace(POINTS * [1, 1, 1, -1], weights) == -np.inf).all()
    slopes = [
        (subspace(POINTS, weights + step) - subspace(POINTS, weights - step)) / 2e-4
        for step in 1e-4 * np.eye(4)
    ]
    assert subspace.gradient(POINTS, weights) == pytest.approx(np.transpose(slopes), rel=1e-5)


def test_the_work_for_many_rows_is_no_matrix():
    """Rows that are far apart are independent, which gives the answer."""
    rows = 100_000
    y, process = np.random.default_rng(0).normal(size=rows), {"along": "t", "sd": 0.6, "length": 1e-3}
    experiment = {"data": {"t": np.arange(rows), "y": y}, "model": line}
    experiment["observe"] = {"y": {"sd": 0.8, "discrepancy": process}}
    problem = covey.Job(parameters={"a": normal(0, 1)}, experiments={"e": experiment}).problem
    assert problem.log_likelihood_at(np.zeros(1), np.zeros(rows)) == pytest.approx(stats.norm.logpdf(y).sum())
