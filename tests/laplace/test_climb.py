import subprocess
import sys

import numpy as np
import pytest

from covey.methods.laplace.climb import Stop, climb
from covey.methods.laplace.nuisance import Nuisance
from covey.methods.laplace.site import Site

T = np.linspace(0.1, 2, 25)
Y = 3 * np.exp(-T) + 0.1 * np.random.default_rng(0).standard_normal(len(T))
START = np.array([40.0, 6.0, 1.0])


def decay(theta, t):
    return theta["a"] * np.exp(-theta["b"] * t) / (theta["b"] < 100)


@pytest.fixture
def job(job_of):
    flat, level = {"prior": "flat", "start": 1.0}, {"prior": "normal", "mean": 5.0, "sd": 0.5, "lower": 0}
    return job_of({"a": flat, "b": flat, "s": level}, decay, T, Y, {"sd": "s"})


@pytest.fixture
def go(run, job):
    def go(start=START, **options):
        options = {"tolerance": 0.01, "max_evaluations": 500} | options
        return run(job, lambda evaluate: climb(job.problem, evaluate, start, **options))

    return go


def test_a_summit_describes_its_point(go, job):
    summit, _ = go()
    a, b, s = summit.point
    assert summit.converged
    assert (a, b, s) == pytest.approx((3, 1, 0.1), rel=0.2)
    assert summit.lp == pytest.approx(job.problem.log_posterior(summit.point, summit.outputs))
    assert summit.jacobian[:, 0] == pytest.approx(np.exp(-b * T))
    assert not summit.jacobian[:, 2].any()
    assert summit.precision[2, 2] == pytest.approx(2 * len(T) / s**2, rel=0.2)
    assert np.array_equal(summit.path[[0, -1]], [START, summit.point])


def test_a_scout_can_be_dropped_after_one_jacobian(go):
    summit, runs = go(abandon=lambda so_far, ahead: not np.array_equal(so_far.point, ahead))
    assert (summit.reason, runs) == (Stop.ABANDONED, 3)


def test_the_budget_ends_a_climb(go):
    summit, runs = go(max_evaluations=8)
    assert summit.reason == Stop.BUDGET
    assert runs < 15


def test_a_failed_start_costs_one_run(go):
    summit, runs = go(np.array([1.0, 200.0, 1.0]))
    assert (summit.reason, summit.lp, runs) == (Stop.NO_START, -np.inf, 1)


@pytest.mark.parametrize("misfit", [1e-6, 0.1, 0.3, 0.5, 30])
def test_the_noise_search_is_global(job, misfit):
    points = np.tile(START, (20000, 1))
    points[:, 2] = np.geomspace(1e-7, 100, len(points))
    best = job.problem.log_posterior(points, Y + misfit).max()
    for level in (1e-3, 5.0):
        site = Site(job.problem, np.array([1.0, 1.0, level]), Y + misfit)
        assert Nuisance(job.problem).search(site, [2]).lp > best - 1e-3


def test_slow_libraries_are_not_imported():
    code = "import sys, covey.methods.laplace.sqp, covey.methods.laplace.check; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"scipy.optimize", "scipy.stats", "arviz_stats"} & set(modules.split())
