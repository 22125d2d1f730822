"""Stating members, hierarchies, fields, constraints and a user's likelihood. The data is synthetic."""

import re

import numpy as np
import pytest
from problem.forms import COUNTS, GROUP, T, Y, line, lognormal, normal, poisson
from scipy import stats

import covey
from covey.job.fingerprint import changes, fingerprint

UNIFORM = {"prior": "uniform", "lower": 0, "upper": 1}
PER = {"b": normal(0, 1, per="e")}
HELD = {"group": "g", "holdout": ["r"]}


def job_of(parameters=None, experiment=None, folder=".", **keys):
    own = {"data": {"t": T, "y": Y, "g": GROUP}, "model": line, "observe": {"y": {"sd": 0.1}}} | (
        experiment or {}
    )
    parameters = {"a": normal(2, 1)} | (parameters or {})
    own = {key: value for key, value in own.items() if value is not None}
    return covey.Job("job", folder, parameters=parameters, experiments={"e": own}, **{"seed": 1} | keys)


def noise(**keys):
    return {"observe": {"y": keys}}


FAULTS = {
    'cycle among the priors: "b" needs "c", which needs "b"': ({"b": normal("c", 1), "c": normal("b", 1)},),
    'cycle among the priors: "b" needs "b"': ({"b": normal("b", 1)},),
    'parameters.b.sd: there is no parameter "tua". Did you mean "tau"?': (
        {"b": normal(0, "tua"), "tau": UNIFORM},
    ),
    'the elements of "k" do not pair with those of "b"': ({"k": normal(0, 1, size=2), "b": normal("k", 1)},),
    'Give both per = "e"': (PER | {"c": normal("b", 1, size=3)}, {"group": "g"}),
    "parameters.s: is used as a noise level or a scale": ({"s": normal(0, 1, upper=0), "b": normal(0, "s")},),
    'parameters.b.per: "e" has no members': (PER,),
    'parameters.b.per: there is no experiment "f"': ({"b": normal(0, 1, per="f")},),
    'parameters.b.mean: with "per"': ({"b": normal([1, 2, 3], 1, per="e")}, {"group": "g"}),
    "a flat prior cannot": ({"b": {"prior": "flat", "start": 1, "per": "e"}}, {"group": "g"}),
    'experiments.e.group: the data of "e" has no column "h"': ({}, {"group": "h"}),
    'row 2, column "g": is empty': ({}, {"group": "g", "data": {"t": [1, 2], "y": [1, 2], "g": ["p", ""]}}),
    'holdout: "s*" matches no member. They are "p", "q" and "r"': ({}, HELD | {"holdout": ["s*"]}),
    "holdout: leaves out every member": ({}, HELD | {"holdout": ["*"]}),
    'holdout: leaves out members, so it needs "group" or "each"': ({}, {"holdout": ["r"]}),
    'experiments.e: the key "data" is missing': ({}, {"data": None}),
    'discrepancy.along: the data of "e" has no column "x"': ({}, noise(sd=1, discrepancy={"along": "x"})),
    "discrepancy.lenght: unknown key": ({}, noise(sd=1, discrepancy={"along": "t", "lenght": 1})),
    'discrepancy.sd = "tau" is not a free': ({}, noise(sd=1, discrepancy={"along": "t", "sd": "tau"})),
    'cannot have "df"': ({}, noise(sd=1, df=3, discrepancy={"along": "t"})),
    "size: is 3, but the field has 2 points": (
        {"k": normal(0, 1, size=3, field={"points": [0, 1], "length": 1})},
    ),
    'takes no "sd"': ({}, noise(sd=1, log_likelihood=poisson)),
    "and not their sum": ({}, noise(log_likelihood=lambda theta, y, outputs: -((y - outputs) ** 2).sum())),
    "raised KeyError: 'aa'": ({}, noise(log_likelihood=lambda theta, y, outputs: theta["aa"] * y)),
    "gave no finite density": ({}, noise(log_likelihood=lambda theta, y, outputs: y[:2] - outputs)),
}
TOP_FAULTS = {
    'constraints[1]: in "c < 1", there is no "c"': {"constraints": ["a > 0", "c < 1"]},
    'to satisfy "b > 2"': {"constraints": ["a > 0", "b > 2"]},
    'to satisfy "a < b" and "b < a" together': {"constraints": ["a < b", "b < a"]},
    'to satisfy "a == b"': {"constraints": ["a == b"]},
    'the start of "b" breaks "b < 0.1"': {"constraints": ["b < 0.1"]},
    "it must be a comparison": {"constraints": ["a + b"]},
    'cycle among the quantities: "x" needs "z", which needs "x"': {"derived": {"x": "z", "z": "2 * x"}},
    'derived.a: "a" already names a parameter': {"derived": {"a": "2 * b"}},
    "derived.x: at the start, it raised KeyError": {"derived": {"x": lambda theta: theta["c"]}},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    with pytest.raises(covey.InputError, match=re.escape(message)):
        job_of(*FAULTS[message])


@pytest.mark.parametrize("message", TOP_FAULTS)
def test_a_fault_in_a_formula_is_named(message):
    with pytest.raises(covey.InputError, match=re.escape(message)):
        job_of({"b": UNIFORM | {"start": 0.5}}, **TOP_FAULTS[message])


def test_the_model_gets_each_member_and_its_own_value():
    calls, order = [], np.random.default_rng(0).permutation(36)

    def model(theta, x):
        calls.append((set(x["g"]), type(theta["b"])))
        return {"y": line(theta, x), "z": theta["b"] + 0 * x["t"]}

    z = np.where(GROUP == "q", np.nan, np.where(GROUP == "p", 0.4, 0.6))
    data = {"t": T[order], "y": Y[order], "z": z[order], "g": GROUP[order]}
    experiment = {"data": data, "group": "g", "model": model, "observe": {"y": {"sd": 0.1}, "z": {"sd": 0.2}}}
    result = covey.run(job_of(PER, experiment, methods=["vbayes"]))
    assert all(len(members) == 1 and kind is float for members, kind in calls)
    own = np.array([label[2] for label in result.parameters[1:]]) == GROUP[:, None]
    design = np.vstack(
        [np.column_stack([T, own]) / 0.1, np.column_stack([0 * T, own])[GROUP != "q"] / 0.2, np.eye(4)]
    )
    exact = np.linalg.lstsq(design, np.concatenate([Y / 0.1, z[GROUP != "q"] / 0.2, [2, 0, 0, 0]]))[0]
    assert result.gaussians["vbayes"].mode == pytest.approx(exact, abs=1e-5)


def test_a_list_of_files_is_the_same_as_a_group(tmp_path):
    (tmp_path / "runs").mkdir()
    for name in "pqr":
        rows = zip(T[name == GROUP], Y[name == GROUP], strict=True)
        (tmp_path / f"runs/{name}.csv").write_text("t,y\n" + "".join(f"{t},{y}\n" for t, y in rows))
    (tmp_path / "runs/list.csv").write_text(
        "data,b,error,lab\np.csv,0.4,0.1,x\nq.csv,0.6,0.2,y\nr.csv,0,1,x\n"
    )

    def model(theta, x):
        assert set(x["lab"]) == {"y" if theta["b"] == 0.6 else "x"}
        return line(theta, x)

    listed = {"data": None, "each": "runs/list.csv", "holdout": ["r.csv"], "model": model} | noise(sd="error")
    mode = covey.run(job_of({}, listed, tmp_path, methods=["vbayes"])).gaussians["vbayes"].mode
    b, weight = np.repeat([0.4, 0.6, 0], 12), np.repeat([100, 25, 0], 12)
    assert mode[0] == pytest.approx(((weight * T) @ (Y - b) + 2) / (weight @ T**2 + 1))


def test_a_discrepancy_needs_only_its_column():
    parameters = job_of({}, {"group": "g"} | noise(sd=0.1, discrepancy={"along": "t"})).parameters
    assert parameters.labels == ["a", "y_discrepancy_sd", "y_discrepancy_length"]
    assert parameters.start[1:] == pytest.approx([0.1 * Y.std(), 0.5 * 1.9], rel=0.01)


def test_like_experiments_share_a_default_discrepancy():
    def labels(factor):
        own = {"model": line} | noise(sd=0.1, discrepancy={"along": "t", "length": 1})
        experiments = {
            name: own | {"data": {"t": T, "y": each * Y}} for name, each in (("e", 1), ("f", factor))
        }
        return covey.Job(parameters={"a": normal(2, 1)}, experiments=experiments).parameters.labels[1:]

    assert labels(2) == ["y_discrepancy_sd"] and labels(100) == ["e_y_discrepancy_sd", "f_y_discrepancy_sd"]


def test_what_only_a_prior_or_a_likelihood_reads_costs_no_runs():
    parameters = {"mu": normal(0, 1), "b": normal("mu", 1), "s": lognormal(1, 1)}
    job = job_of(
        parameters, noise(log_likelihood=lambda theta, y, outputs: stats.norm.logpdf(y, outputs, theta["s"]))
    )
    assert job.problem.modelled.tolist() == [True, False, True, False]


def test_a_likelihood_is_never_handed_less_than_it_reads():
    def density(theta, y, outputs):
        return -((y - outputs) ** 2) * (theta.get("b", 1.0) if theta["a"] > 50 else 1.0)

    point = np.array([51.0, 2.0])
    with pytest.raises(covey.InputError, match='asked for "b"'):
        job_of({"b": normal(0, 1)}, noise(log_likelihood=density)).problem.log_likelihood(point, Y + 1)
    problem = job_of({"b": normal(0, 1)}, noise(log_likelihood=density, uses=["a", "b"])).problem
    assert problem.log_likelihood(point, Y + 1) == pytest.approx(-72)


def test_a_likelihood_that_mixes_a_batch_is_caught():
    with pytest.raises(covey.InputError, match="differs between a batch and a single call"):
        job_of({}, noise(log_likelihood=lambda theta, y, o: -((y - o / o.mean()) ** 2), vectorized=True))


def test_a_likelihood_whose_rows_are_coupled():
    def autoregressive(theta, y, outputs):
        errors = y - outputs
        return stats.norm.logpdf(errors - 0.7 * np.append(0, errors[:-1]), 0, 0.1)

    gaussian = covey.run(job_of({}, noise(log_likelihood=autoregressive), methods=["vbayes"])).gaussians[
        "vbayes"
    ]
    x, y = ((v - 0.7 * np.append(0, v[:-1])) / 0.1 for v in (T, Y - 0.5))
    assert (gaussian.mode[0], gaussian.covariance[0, 0]) == pytest.approx(
        ((x @ y + 2) / (x @ x + 1), 1 / (x @ x + 1)), rel=1e-4
    )


@pytest.mark.parametrize("seed", range(3))
def test_zero_counts_and_probabilities(seed):
    """The best output of a row may lie on the edge of the density's domain."""
    rng = np.random.default_rng(seed)
    y = rng.binomial(1, 1 / (1 + np.exp(-T))).astype(float)
    experiment = {"data": {"t": T, "y": y}, "model": lambda theta, x: 1 / (1 + np.exp(-theta["a"] * x["t"]))}
    experiment |= noise(log_likelihood=lambda theta, y, p: stats.bernoulli.logpmf(y, p))
    gaussian = covey.run(job_of({}, experiment, methods=["sqp"])).gaussians["sqp"]
    p = 1 / (1 + np.exp(-gaussian.mode * T))
    assert T @ (y - p) == pytest.approx(gaussian.mode[0] - 2, abs=0.02)
    assert gaussian.covariance[0, 0] == pytest.approx(1 / (1 + T**2 @ (p * (1 - p))), rel=0.01)


def test_a_matrix_from_a_file_goes_by_its_headings(tmp_path):
    (tmp_path / "m.csv").write_text(",c,a,b\nc,1,0.1,0.2\na,0.1,1,0.3\nb,0.2,0.3,1\n")
    tied = [{"parameters": ["a", "b", "c"], "matrix": "m.csv"}]
    found = job_of({"b": UNIFORM, "c": UNIFORM}, folder=tmp_path, correlations=tied).parameters.correlation
    assert found.tolist() == [[1, 0.3, 0.1], [0.3, 1, 0.2], [0.1, 0.2, 1]]


def test_the_coordinates_of_a_field(tmp_path):
    def places(text, **keys):
        (tmp_path / "cells.csv").write_text(text)
        field = {"k": normal(0, 1, field={"points": "cells.csv", "length": 1, **keys})}
        return job_of(field, folder=tmp_path).parameters.blocks[1].field.places.tolist()

    assert places("cell,X,Y,area\n1,0,5,9\n2,3,7,9\n") == places("east,north\n0,5\n3,7\n") == [[0, 5], [3, 7]]
    with pytest.raises(covey.InputError, match="unclear which columns"):
        places("cell,depth\n1,5\n2,7\n")
    assert places("cell,depth\n1,5\n2,7\n", columns=["depth"]) == [[5], [7]]


def test_no_run_is_made_outside_the_constraints():
    def model(theta, x):
        assert 0.1 < theta["b"] < theta["a"] / 5
        return line(theta, x)

    keys = {
        "constraints": ["floor < b < fifth"],
        "derived": {"fifth": "a / 5"},
        "methods": ["vbayes", "sqp", "mcmc"],
    }
    keys["mcmc"] = {"sampler": "metropolis", "steps": 300}
    with pytest.warns(RuntimeWarning):
        result = covey.run(job_of({"b": UNIFORM, "floor": {"value": 0.1}}, {"model": model}, **keys))
    assert result.count and not any(cost.account.failed for cost in result.checkpoint.costs.values())


def test_what_changes_the_posterior_is_named():
    def changed(*parts, **keys):
        base = ({"b": normal("a", 1, per="e")}, HELD | {"data": {"t": T, "y": COUNTS, "g": GROUP}})
        new = [old | part for old, part in zip(base, (*parts, {}, {}), strict=False)]
        return changes(fingerprint(job_of(*base)), fingerprint(job_of(*new, **keys)))

    assert changed({"a": normal(2, 1, start=3)}, derived={"x": "2 * a"}) == []
    assert changed({"b": normal(2, 1, per="e")}) == ["parameters.b (its prior)"]
    assert changed(constraints=["a > 0"]) == ["constraints"]
    assert "experiments.e (its fitted members)" in changed({}, {"holdout": ["q"]})
    assert changed({}, noise(log_likelihood=poisson)) == ["experiments.e.observe.y (its noise)"]
