"""What models are handed, what they may return, and which runs are made."""

import numpy as np
import pytest
from support import ensemble_of

import covey
from covey.problem.seams import Status

DATA = {"t": [1.0, 2.0, 3.0], "u": [1.0, np.nan, 3.0], "v": [1.0, 2.0, 3.0]}
PARAMETERS = {
    "a": {"prior": "uniform", "lower": -5, "upper": 5},
    "k": {"prior": "normal", "mean": 1, "sd": 1, "size": 2},
    "s": {"prior": "lognormal", "mu": 0, "sigma": 1},
    "fixed": {"value": 7},
}
POINTS = np.array([[1.0, 2, 3, 1], [-1.0, 2, 3, 1], [2.0, 0, 1, 1], [9.0, 0, 0, 1]])


def job_of(*experiments, **keys):
    tables = {f"e{i}": {"data": DATA, "observe": {"v": {"sd": "s"}}} | e for i, e in enumerate(experiments)}
    return covey.Job(parameters=PARAMETERS, experiments=tables, seed=1, **keys)


def runs_of(model, **keys):
    ensemble = ensemble_of(job_of({"model": model, **keys}))
    return ensemble.once(lambda evaluate: evaluate(POINTS)), ensemble.account


@pytest.mark.parametrize("vectorized", [False, True])
def test_what_a_model_is_handed(vectorized):
    seen = []

    def model(theta, x):
        seen.append({name: np.shape(value) for name, value in theta.items()})
        assert vectorized or type(theta["a"]) is float
        return {"u": theta["a"] / (x["t"] - 2), "v": theta["fixed"] * theta["own"] + 0 * theta["a"] * x["t"]}

    observe = {"u": {"sd": 1}, "v": {"sd": "s"}}
    runs, account = runs_of(model, vectorized=vectorized, observe=observe, constants={"own": 2})
    scalar, vector = ((3, 1), (3, 2)) if vectorized else ((), (2,))
    assert seen[0] == {"a": scalar, "k": vector, "s": scalar, "fixed": (), "own": ()}
    assert runs.outputs[0].tolist() == [
        -1,
        1,
        14,
        14,
        14,
    ]  # infinity in a row that is not observed is harmless
    assert runs.status.tolist() == [0, 0, 0, Status.INFEASIBLE] and account.evaluations == 3


def raises(theta, x):
    assert np.all(theta["a"] > 0), "negative"
    return theta["a"] * x["t"]


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    ("model", "nan", "status"),
    [
        (raises, "failure", Status.ERROR),
        (raises, "infeasible", Status.ERROR),
        (lambda theta, x: theta["a"] ** 0.5 * x["t"], "failure", Status.NAN),
        (lambda theta, x: theta["a"] ** 0.5 * x["t"], "infeasible", Status.INFEASIBLE),
        (lambda theta, x: np.ma.masked_less(theta["a"] * x["t"], 0), "failure", Status.NAN),
    ],
)
def test_one_bad_point_fails_alone(model, nan, status, vectorized):
    runs, account = runs_of(model, nan=nan, vectorized=vectorized)
    assert runs.status[:3].tolist() == [0, status, 0] and runs.outputs[0].tolist() == [1, 2, 3]
    assert np.isnan(runs.outputs[1]).all() and account.counts[status] == 1
    assert [failure.point[0] for failure in account.failures] == ([] if status == Status.INFEASIBLE else [-1])


def test_a_model_cannot_spoil_later_runs():
    buffer = np.empty(3)

    def model(theta, x):
        x["t"], theta["k"][:] = x["t"] * 2, 0
        return np.multiply(x["t"], theta["a"], out=buffer)

    assert runs_of(model)[0].outputs[:3, 0].tolist() == [2, -2, 4] and POINTS[0, 1] == 2


@pytest.mark.parametrize("vectorized", [False, True])
def test_an_experiment_is_not_run_again_when_only_other_parameters_change(vectorized):
    seen = {"a": [], "k": []}

    def using(name):
        def model(theta, x):
            assert list(theta) == [name]
            rows = np.reshape(theta[name], (len(theta[name]) if vectorized else 1, -1))
            seen[name] += map(tuple, rows)
            outputs = rows[:, :1] * x["t"] + rows[:, -1:] ** 2
            return outputs if vectorized else outputs[0]

        return {"model": model, "uses": [name], "vectorized": vectorized}

    def stencil(evaluate):
        memory = evaluate.remembering()
        return memory(POINTS[:1]), memory(POINTS[0] + 0.5 * np.eye(4))

    ensemble = ensemble_of(job_of(using("a"), using("k")))
    base, moved = ensemble.once(stencil)
    assert seen == {"a": [(1,), (1.5,)], "k": [(2, 3), (2.5, 3), (2, 3.5)]} and ensemble.evaluations == 4
    assert np.array_equal(moved.outputs[3], base.outputs[0]) and np.array_equal(
        moved.outputs[0, 3:], base.outputs[0, 3:]
    )


def test_a_model_that_reads_its_noise_parameter_is_noticed():
    for weight in (0, 1):
        job = job_of(
            {"model": lambda theta, x, w=weight: (theta["a"] + w * theta["s"]) * x["t"]}, methods=["vbayes"]
        )
        assert covey.run(job).problem.modelled.tolist() == [True, True, True, bool(weight)]
