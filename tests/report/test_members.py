"""What follows from a fit with members or a discrepancy, against closed forms. The data is synthetic."""

import numpy as np
import pytest
from problem.forms import GROUP, SAME, WAVY, T, line, normal
from scipy import stats

import covey

NEW, Z = np.array([0.33, 1.0, 2.5]), stats.norm.ppf(0.95)


def job_of(parameters, noise, experiment=None, **keys):
    own = {"data": {"t": T, "y": WAVY, "g": GROUP}, "group": "g", "model": line, "vectorized": True}
    own = {k: v for k, v in (own | {"observe": {"y": noise}} | (experiment or {})).items() if v is not None}
    keys = {"seed": 1, "methods": ["vbayes"]} | keys
    return covey.Job(parameters={"a": normal(2, 1)} | parameters, experiments={"e": own}, **keys)


def process(t, u):
    return 0.09 * np.exp(-abs(t[:, None] - u) / 0.6)


def constant(t, u):
    return np.full((len(t), len(u)), 0.09)


def exact(kernel, t, own, same=SAME, fitted=slice(None)):
    """The predictive mean and sd at `t`, in a member that has the rows `own`."""
    covariance = (np.outer(T, T) + kernel(T, T) * same + 0.01 * np.eye(36))[fitted][:, fitted]
    across = (np.outer(t, T) + kernel(t, T) * own)[:, fitted]
    weights = np.linalg.solve(covariance, across.T).T
    return 2 * t + 0.5 + weights @ (WAVY - 2 * T - 0.5)[fitted], np.sqrt(
        t * t + 0.1 - (weights * across).sum(axis=1)
    )


DISCREPANCY = {"sd": 0.1, "discrepancy": {"along": "t", "sd": 0.3, "length": 0.6}}
JOBS = {
    "discrepancy": (process, {}, DISCREPANCY),
    "per": (constant, {"b": normal(0.5, 0.3, per="e")}, {"sd": 0.1}),
    "per in the noise": (constant, {"c": normal(0, 0.3, per="e")}, {"sd": 0.1, "offset": "c"}),
}


def check(low, high, mean, sd):
    assert np.asarray((low + high) / 2 - mean) / sd == pytest.approx(0 * sd, abs=0.1)
    assert np.asarray(high - low) / (2 * Z) == pytest.approx(sd, rel=0.06)


@pytest.mark.filterwarnings("ignore:The analysis rests")
@pytest.mark.parametrize("name", JOBS)
def test_predictions_for_fitted_and_new_members(name):
    kernel, parameters, noise = JOBS[name]
    job = job_of(parameters, noise)
    result = covey.run(job)
    both = covey.predict(result, job, inputs={"t": np.repeat(NEW, 2), "g": ["q", "another"] * 3})
    unnamed, own = covey.predict(result, job, inputs={"t": NEW}), covey.predict(result, job)[GROUP == "r"]
    for bands, t, rows in (
        (both[::2], NEW, GROUP == "q"),
        (both[1::2], NEW, 0),
        (unnamed, NEW, 0),
        (own, T[:12], GROUP == "r"),
    ):
        check(bands.y_predictive_low, bands.y_predictive_high, *exact(kernel, t, rows))


@pytest.mark.filterwarnings("ignore:The analysis rests")
def test_a_prediction_learns_the_discrepancy_of_a_lone_experiment():
    job = job_of({}, DISCREPANCY, {"group": None, "constants": {"b": 0.5}})
    result = covey.run(job)
    bands, (mean, sd) = covey.predict(result, job, inputs={"t": NEW}), exact(process, NEW, 1, same=1)
    check(bands.y_predictive_low, bands.y_predictive_high, mean, sd)
    assert list(bands.y_predictive_mean) == pytest.approx(mean, abs=1e-3)
    other = covey.predict(result, job, inputs={"t": NEW}, constants={"b": 1.5})
    mean, sd = exact(process, NEW, 0, same=1)
    check(other.y_predictive_low, other.y_predictive_high, mean + 1, sd)


@pytest.mark.filterwarnings("ignore:The analysis rests")
def test_a_new_member_of_a_list_takes_its_constants_from_the_inputs(tmp_path):
    for name in "pq":
        (tmp_path / f"{name}.csv").write_text("t,y\n1,2\n2,4\n")
    listed = {"data": [str(tmp_path / "p.csv"), str(tmp_path / "q.csv")], "b": [0.1, -0.1]}
    job = job_of({}, {"sd": 0.001}, {"data": None, "group": None, "each": listed})
    result = covey.run(job)
    for inputs, expected in (
        ({"t": [1, 1, 2], "b": [5, 7, 5]}, [7, 9, 9]),
        ({"t": [1, 1], "member": ["q", "p"]}, [1.9, 2.1]),
        (None, [2.1, 4.1, 1.9, 3.9]),
    ):
        assert list(covey.predict(result, job, inputs=inputs).y_mean) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(covey.InputError, match='lacks "b", which a new member needs'):
        covey.predict(result, job, inputs={"t": [1]})
