"""Which runs each of the emulator's processes learns from. All data are synthetic."""

import numpy as np
import pytest
from mcmc.posteriors import job_of, normal

from covey.methods.emulator import experts
from covey.methods.emulator.likelihood import EmulatedLikelihood
from covey.methods.emulator.training import empty_set, extended
from covey.problem.likelihoods.restricted import LONG, shortened
from covey.problem.seams import Runs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def learnt(model, points):
    outputs = model(points)
    job = job_of(
        {"k": normal(0.0, 1.0, size=points.shape[1])},
        lambda theta, x: model(theta["k"]),
        {"y": np.zeros(outputs.shape[1])},
        {"sd": 1},
    )
    runs = Runs(outputs, np.zeros(len(points), np.int8))
    return job.problem, extended(job.problem, empty_set(job.problem), points, runs, 1.0)


def test_a_cell_is_split_where_wild_runs_swamp_those_that_fit(monkeypatch):
    def model(k):
        return 2 * k + 300 * (k[:, :1] > 0) * np.sin(40 * k[:, ::-1])

    rng = np.random.default_rng(1)
    points = np.vstack([rng.uniform([0, -1], 1, (400, 2)), rng.uniform([-0.3, -1], [0, 1], (16, 2))])
    fresh = rng.uniform([-0.3, -0.8], [-0.1, 0.8], (200, 2))
    problem, training = learnt(model, points)
    first = experts.fit_emulator(problem, training, None)
    second = experts.fit_emulator(problem, training, first)
    monkeypatch.setattr(experts, "FEWEST_SPLIT", np.inf)
    control = experts.fit_emulator(problem, training, first)
    errors = [
        np.median(abs(EmulatedLikelihood(problem, training, each).outputs(fresh) - model(fresh)))
        for each in (second, control)
    ]
    assert len(second.experts) > len(control.experts) and errors[0] < errors[1]


def test_finite_differences_do_not_displace_the_runs_of_a_full_process(monkeypatch):
    monkeypatch.setattr(experts, "capacity", lambda *_: 120)
    spread = np.random.default_rng(1).normal(size=(100, 30))
    stencils = [point + 1e-4 * np.eye(30) for point in spread[:3] / 2]
    problem, training = learnt(lambda k: k[:, :5] + 0.1 * k[:, 5:10] ** 2, np.vstack([spread, *stencils]))
    (expert,) = experts.fit_emulator(problem, training, None).experts
    assert len(expert.rows) == 120 and set(range(100)) <= set(expert.rows)


@pytest.mark.parametrize("length", [2, 50, LONG + 1])
def test_shortened_rows_keep_their_inner_products(length):
    rows = np.random.default_rng(1).normal(size=(2, 4, length)) * np.array([[1e-9], [1], [0], [1e9]])
    short, sizes = shortened(rows), np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-30
    assert short.shape[-1] <= 4
    short, rows = short / sizes, rows / sizes
    assert short @ short.mT == pytest.approx(rows @ rows.mT, abs=1e-10)
