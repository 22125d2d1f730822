"""Tables of past runs, in each of their shapes, with and without a model."""

import numpy as np
import pandas as pd
import pytest

import covey
from covey.simulators.past_runs import past_runs

NORMAL = {"prior": "normal", "mean": 0, "sd": 1}
PARAMETERS = {"a": NORMAL, "s": {"prior": "lognormal", "mu": 0, "sigma": 1}, "b": NORMAL, "c": {"value": 2}}
DATA = {"gauge": ["near", "mid", "far"], "t": [1.0, 2.0, 3.0], "y": [1.0, np.nan, 3.0]}
A, B = np.random.default_rng(0).normal(size=(2, 40))
Y = A[:, None] + B[:, None] * DATA["t"]
SHAPES = {
    "numbered": (pd.DataFrame({"b": B, "a": A, "y[0]": Y[:, 0], "y[2]": Y[:, 2]}), {}),
    "reversed": (
        pd.DataFrame({"a": A, "b": B} | {f"e.y[{i}]": Y[:, 2 - i] for i in range(3)}).assign(
            **{f"e.t[{i}]": 3 - i for i in range(3)}
        ),
        {},
    ),
    "labelled": (pd.DataFrame({"a": A, "b": B, "far": Y[:, 2], "near": Y[:, 0]}), {"match": "gauge"}),
    "long": (
        pd.DataFrame({"a": A.repeat(3), "b": B.repeat(3), "t": [3, 2, 1] * 40, "y": Y[:, ::-1].ravel()}),
        {},
    ),
}


def line(theta, x):
    return theta["a"] + theta["b"] * x["t"]


def job_of(runs, folder=".", methods=("prior",), **keys):
    experiment = {"data": DATA, "runs": runs, "observe": {"y": {"sd": "s"}}, **keys}
    return covey.Job(
        "job",
        folder,
        seed=1,
        methods=methods,
        prior={"runs": 8},
        parameters=PARAMETERS,
        experiments={"e": experiment},
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_runs(shape, tmp_path):
    table, keys = SHAPES[shape]
    table.to_csv(tmp_path / "runs.csv", index=False)
    points, runs = past_runs(job_of("runs.csv", tmp_path, **keys))
    np.testing.assert_array_equal(points, np.column_stack([A, A * np.nan, B]))
    np.testing.assert_array_equal(runs.outputs, Y[:, [0, 2]])


def test_failed_runs_are_marked_and_those_of_other_fixed_values_are_left_out():
    table = SHAPES["numbered"][0].assign(status="ok", c=2.0)
    table.loc[0, "y[0]"], table.loc[1, "status"], table.loc[2, "c"] = np.nan, "timeout", 3.0
    points, runs = past_runs(job_of(table))
    assert points[:, 0].tolist() == np.delete(A, 2).tolist() and np.flatnonzero(runs.failed).tolist() == [
        0,
        1,
    ]


def test_two_tables_are_joined_on_their_points():
    table = SHAPES["numbered"][0]
    experiments = {
        name: {"data": DATA, "runs": runs, "observe": {"y": {"sd": "s"}}}
        for name, runs in {"p": table[:30], "q": table[:9:-1]}.items()
    }
    points, runs = past_runs(covey.Job(methods=["prior"], parameters=PARAMETERS, experiments=experiments))
    assert points[:, 0].tolist() == A[10:30].tolist() and (runs.outputs == Y[10:30, [0, 2, 0, 2]]).all()


def test_a_table_alone_gives_sobol_indices_with_no_run(tmp_path):
    for _ in range(2):
        result = covey.run(job_of(SHAPES["long"][0]), tmp_path / "result.h5")
    assert result.status == "finished" and result.checkpoint.evaluations == 0 and not result.problem.runnable
    total = result.checkpoint.states["prior"].arrays["sobol_total"].values
    np.testing.assert_allclose(total, [[0.5, 0, 0.5], [0.1, 0, 0.9]], atol=0.01)
    with pytest.raises(covey.InputError, match=r"changed in experiments\.e\.runs"):
        covey.run(job_of(SHAPES["long"][0][3:]), tmp_path / "result.h5")


def test_a_table_beside_a_model_must_be_that_model_s():
    table = SHAPES["numbered"][0]
    assert covey.run(job_of(table.round(4), model=line)).status == "finished"
    with pytest.raises(covey.InputError, match="the table of past runs is not this model's"):
        covey.run(job_of(table.assign(a=table.a + 0.5), model=line))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.rename(columns={"a": "A"}), 'no column for the parameter "a". Did you mean "A"'),
        (lambda t: t.drop(columns="y[2]"), r'no column "y\[2\]"'),
        (lambda t: t[["a", "b"]], 'no outputs for "y"'),
        (lambda t: t.assign(c=1.0), 'fixes "c" at 2, but no run'),
        (lambda t: t.assign(b=np.nan), 'the parameter "b" has no value'),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(covey.InputError, match=f"job: experiments.e.runs: .*{message}"):
        covey.run(job_of(change(SHAPES["numbered"][0])))


def test_a_method_that_must_run_the_model_is_refused():
    with pytest.raises(covey.InputError, match='"mcmc" must run the model'):
        job_of(SHAPES["long"][0], methods=["mcmc"])
