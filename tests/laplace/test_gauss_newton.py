import subprocess
import sys

import numpy as np
import pytest

from covey.methods.laplace.evaluated import EvaluatedPoint
from covey.methods.laplace.gauss_newton import Termination, maximise
from covey.methods.laplace.nuisance import Nuisance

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
        return run(job, lambda evaluate: maximise(job.problem, evaluate, start, **options))

    return go


def test_an_optimum_describes_its_point(go, job):
    optimum, _ = go()
    a, b, s = optimum.point
    assert optimum.converged
    assert (a, b, s) == pytest.approx((3, 1, 0.1), rel=0.2)
    assert optimum.lp == pytest.approx(job.problem.log_posterior(optimum.point, optimum.outputs))
    assert optimum.jacobian[:, 0] == pytest.approx(np.exp(-b * T))
    assert not optimum.jacobian[:, 2].any()
    assert optimum.precision[2, 2] == pytest.approx(2 * len(T) / s**2, rel=0.2)


def test_a_search_can_be_dropped_after_one_jacobian(go):
    optimum, runs = go(abandon=lambda so_far, ahead: not np.array_equal(so_far.point, ahead))
    assert (optimum.reason, runs) == (Termination.ABANDONED, 3)


def test_the_budget_ends_a_search(go):
    optimum, runs = go(max_evaluations=8)
    assert optimum.reason == Termination.BUDGET
    assert runs < 15


def test_a_failed_start_costs_one_run(go):
    optimum, runs = go(np.array([1.0, 200.0, 1.0]))
    assert (optimum.reason, optimum.lp, runs) == (Termination.NO_START, -np.inf, 1)


@pytest.mark.parametrize("misfit", [1e-6, 0.1, 0.3, 0.5, 30])
def test_the_noise_search_is_global(job, misfit):
    points = np.tile(START, (20000, 1))
    points[:, 2] = np.geomspace(1e-7, 100, len(points))
    best = job.problem.log_posterior(points, Y + misfit).max()
    for level in (1e-3, 5.0):
        iterate = EvaluatedPoint(job.problem, np.array([1.0, 1.0, level]), Y + misfit)
        assert Nuisance(job.problem).search(iterate, [2]).lp > best - 1e-3


def test_slow_libraries_are_not_imported():
    code = "import sys, covey.methods.laplace.sqp, covey.methods.laplace.check; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"scipy.optimize", "scipy.stats", "arviz_stats"} & set(modules.split())
