import numpy as np
import pytest
from support import ensemble_of

import covey
from covey.methods.laplace.sqp import sqp
from covey.methods.laplace.vbayes import vbayes


@pytest.fixture
def run():
    """Run a task against a job's real evaluator; gives its value and the model runs it made."""

    def run(job, task):
        ensemble = ensemble_of(job)
        value = ensemble.once(task)
        ensemble.close()
        return value, ensemble.evaluations

    return run


@pytest.fixture
def solve(run):
    def solve(job, method, seed=1):
        if method == "vbayes":
            return run(job, lambda evaluate: vbayes(job.problem, evaluate, seed))
        warm = solve(job, "vbayes", seed)[0] if method == "warm sqp" else None
        return run(job, lambda evaluate: sqp(job.problem, evaluate, seed, warm))

    return solve


@pytest.fixture(params=["vbayes", "warm sqp", "sqp"])
def method(request):
    return request.param


@pytest.fixture
def fit(solve, method):
    """Each method in turn."""
    return lambda job: solve(job, method)[0]


@pytest.fixture
def job_of():
    """A job of one experiment, whose model is a function of `theta` and the column t."""

    def job_of(parameters, model, t, y, noise=None, experiment=None, **keys):
        main = {
            "data": {"t": np.asarray(t, float), "y": np.asarray(y, float)},
            "model": lambda theta, x: model(theta, x["t"]),
            "observe": {"y": noise or {"sd": 0.1}},
        }
        return covey.Job(parameters=parameters, experiments={"main": main | (experiment or {})}, **keys)

    return job_of
