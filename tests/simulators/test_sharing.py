"""Simulators apart from experiments: which calls are shared, and what identifies one."""

import numpy as np
import pytest
from support import ensemble_of

import covey
from covey.errors import InputError
from covey.simulators.function import FunctionModel
from covey.simulators.guard import build_model
from covey.simulators.selection import select

PARAMETERS = {"a": {"prior": "normal", "mean": 0, "sd": 1}}
DATA = {"t": [1.0, 2.0, 3.0], "u": [1.0, np.nan, 3.0], "v": [1.0, 2.0, 3.0]}
POINTS = np.array([[1.0], [2.0]])


def model(theta, x):
    return {"u": theta["a"] * x["t"], "v": -theta["a"] * x["t"], "energy": 7, "note": "text"}


def job_of(simulator, folder=".", parameters=PARAMETERS, **experiments):
    experiments = {name: {"simulator": "s", "data": DATA} | keys for name, keys in experiments.items()}
    return covey.Job(
        "job", folder, parameters=parameters, simulators={"s": simulator}, experiments=experiments
    )


def seen(column, **keys):
    return {"observe": {column: {"sd": 1}}, **keys}


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_python_model_is_called_once_for_each_distinct_table(vectorized):
    tables = []

    def counted(theta, x):
        tables.extend([x["t"].tolist()] * np.size(theta["a"]))
        return model(theta, x)

    other = {"t": [5.0], "v": [0.0]}
    job = job_of(
        {"model": counted, "vectorized": vectorized}, p=seen("u"), q=seen("v", data=other), r=seen("v")
    )
    ensemble = ensemble_of(job)
    runs = ensemble.once(lambda evaluate: evaluate(POINTS))
    assert runs.outputs.tolist() == [[1, 3, -5, -1, -2, -3], [2, 6, -10, -2, -4, -6]]
    assert sorted(tables) == [[1, 2, 3], [1, 2, 3], [5], [5]] and ensemble.evaluations == 2
    assert ensemble.once(lambda evaluate: evaluate.one(POINTS[0])).tolist() == runs.outputs[0].tolist()


def test_a_program_starts_once_for_tables_that_read_different_files(tmp_path):
    script = (
        f"echo >> {tmp_path}/starts; printf 't,u\\n0,0\\n4,{{{{ a }}}}\\n' > one.csv;"
        "printf 'v,w\\n{{ a }},8\\n' > two.csv"
    )
    job = job_of(
        {"command": ["sh", "-c", script]},
        p=seen("u", result="one.csv", interpolate="t"),
        q=seen("v", result="two.csv", data={"v": [0.0]}),
    )
    runs = build_model(job.simulators[0], None)(POINTS)
    assert runs.outputs.tolist() == [[0.25, 0.75, 1], [0.5, 1.5, 2]]
    assert (tmp_path / "starts").read_text() == "\n\n"
    later = job_of({"command": ["sh", "-c", script]}, q=seen("w", result="two.csv", data={"w": [0.0]}))
    assert later.simulators[0].identity == job.simulators[0].identity
    assert select(later.simulators[0], runs.raw[0]).outputs.tolist() == [[8]]


def test_experiments_that_hold_the_same_keys_share_unless_a_constant_differs():
    def count(second):
        experiments = {
            "p": seen("u", data=DATA, model=model, constants={"c": 1}),
            "q": seen("v", data=DATA, model=model, constants={"c": second}),
        }
        return len(covey.Job(parameters=PARAMETERS, experiments=experiments).simulators)

    assert (count(1), count(2)) == (1, 2)


def test_identity_follows_the_conditions_but_not_the_observations_or_the_noise():
    def identity(data=DATA, sd=1.0, prior=1, **keys):
        parameters = {"a": {"prior": "normal", "mean": 0, "sd": prior}, "s": {"value": sd}}
        experiment = {"data": data, "observe": {"v": {"sd": "s"}}}
        return job_of({"model": model, **keys}, ".", parameters, p=experiment).simulators[0].identity

    assert identity() == identity(DATA | {"v": [4.0, np.nan, 6.0]}, sd=2.0, prior=3, timeout=5)
    assert len({identity(), identity(DATA | {"t": [1.0, 2.0, 4.0]}), identity(constants={"c": 1})}) == 3


def test_tables_that_differ_only_in_their_observations_have_their_own_calls():
    job = job_of({"model": model}, p=seen("v"), q=seen("v", data=DATA | {"v": [3.0, 2.0, 1.0]}))
    assert len({simulator.identity for simulator in job.simulators}) == 2


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_run_keeps_outputs_that_nothing_observes(vectorized):
    keys = {"model": model, "vectorized": vectorized}
    raw = FunctionModel(job_of(keys, p=seen("u")).simulators[0])(POINTS).raw[1]
    assert list(raw) == ["u", "v", "energy"]
    assert select(job_of(keys, p=seen("v")).simulators[0], raw).outputs.tolist() == [[-2, -4, -6]]
    assert select(job_of(keys, p=seen("t")).simulators[0], raw) is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"simulator": "ss"}, r'experiments.p.simulator: there is no \[simulators.ss\]. Did you mean "s"'),
        ({"timeout": 3}, r"experiments.p.timeout: .* belongs in \[simulators.s\]"),
        ({"simulator": None, "model": model}, "simulators.s: no experiment names it"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        job_of({"model": model}, p=seen("u", **keys))
