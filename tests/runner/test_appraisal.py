"""Held-out members and derived quantities, from a run to its file. The data is synthetic."""

import arviz
import numpy as np
import pytest
import xarray
from problem.forms import GROUP, WAVY, T, line, normal
from report.test_members import JOBS, check, exact, job_of
from support import cli

import covey

HELD = {"holdout": ["r"]}
CHAINS = {"methods": ["mcmc"], "mcmc": {"sampler": "metropolis", "steps": 3000}}


@pytest.mark.parametrize("name", JOBS)
def test_held_out_members_are_predicted_as_new_ones(name):
    kernel, parameters, noise = JOBS[name]
    result = covey.run(job_of(parameters, noise, HELD))
    (held,), observed = result.holdout, WAVY[GROUP == "r"]
    mean, sd = exact(kernel, T[:12], 0, fitted=GROUP != "r")
    check(held.low, held.high, mean, sd)
    assert held.rmse == pytest.approx(np.sqrt(np.mean((observed - mean) ** 2)), abs=0.02)
    assert held.coverage == pytest.approx(np.mean(abs(observed - mean) < 1.645 * sd), abs=0.09)
    assert list(held.by_member) == ["r"] and result.problem.observations == 24


def counting(calls, stop=None):
    def model(theta, x):
        calls.append(x["g"][0])
        if calls.count("r") == stop:
            raise KeyboardInterrupt
        return line(theta, x)

    return HELD | {"model": model, "vectorized": False}


@pytest.mark.parametrize(("cap", "tested"), [(60, True), (20, False)])
def test_held_out_runs_keep_to_the_cap(cap, tested, tmp_path):
    calls, path = [], tmp_path / "out.h5"
    result = covey.run(job_of({}, {"sd": 0.3}, counting(calls), max_evaluations=cap), path)
    assert calls.count("p") + calls.count("r") == result.total_runs <= cap
    assert bool(result.holdout) == tested != bool(result.appraisal_notes)
    before = len(calls)
    covey.run(job_of({}, {"sd": 0.3}, counting(calls), max_evaluations=cap), path)
    assert len(calls) == before
    assert covey.run(job_of({}, {"sd": 0.3}, counting(calls)), path).holdout


def test_held_out_runs_go_on_after_a_stop(tmp_path):
    calls, path = [], tmp_path / "out.h5"
    with pytest.raises(KeyboardInterrupt):
        covey.run(job_of({}, {"sd": 0.3}, counting(calls, stop=60)), path)
    (held,) = covey.run(job_of({}, {"sd": 0.3}, counting(calls)), path).holdout
    assert calls.count("r") == 110
    assert (held.low == covey.run(job_of({}, {"sd": 0.3}, counting([]))).holdout[0].low).all()


JOB = """seed = 1
methods = ["vbayes"]
[parameters]
a = { prior = "normal", mean = 2, sd = 1 }
b = { prior = "normal", mean = 0.5, sd = 0.3, per = "e" }
[experiments.e]
data = "data.csv"
group = "g"
holdout = ["r"]
model = "model.py:line"
observe.y = { log_likelihood = "model.py:normal" }
"""
MODEL = """def line(theta, x):
    return theta["a"] * x["t"] + theta["b"]
def normal(theta, y, outputs):
    return -50 * (y - outputs) ** 2
"""


def test_ranks_and_dask_give_the_same(tmp_path):
    rows = "".join(f"{g},{t},{y}\n" for g, t, y in zip(GROUP, T, WAVY, strict=True))
    for name, text in (("job.toml", JOB), ("model.py", MODEL), ("data.csv", f"g,t,y\n{rows}")):
        (tmp_path / name).write_text(text)
    alone = covey.run(covey.load_job(tmp_path / "job.toml")).holdout[0]
    cli("run", tmp_path / "job.toml", "-o", tmp_path / "ranks.h5", ranks=2)
    cli("run", tmp_path / "job.toml", "-o", tmp_path / "dask.h5", "--set", "dask.workers=1")
    for name in ("ranks.h5", "dask.h5"):
        held = covey.load_result(tmp_path / name).holdout[0]
        assert (held.mean == alone.mean).all() and np.isnan(held.coverage) and np.isfinite(held.log_score)


@pytest.mark.filterwarnings("ignore:This result")
def test_derived_quantities_are_in_the_posterior_and_can_be_added_later(tmp_path):
    path, per = tmp_path / "out.h5", {"b": normal(0.5, 0.3, per="e"), "k": {"value": 7}}
    first = covey.run(job_of(per, {"sd": 0.3}, derived={"old": "a"}, **CHAINS), path)
    derived = {
        "twice": "2 * T",
        "T": "k * a",
        "gaps": "b - mean(b)",
        "own": lambda theta: theta["T"] + theta["b"][0],
    }
    result = covey.run(job_of(per, {"sd": 0.3}, derived=derived, **CHAINS), path)
    assert result.evaluations == first.evaluations
    for posterior in (xarray.open_datatree(path).posterior, result.to_datatree().posterior):
        a, b = posterior.a.values, posterior.b.values
        assert "old" not in posterior and posterior.twice.values == pytest.approx(14 * a)
        assert posterior.gaps.values == pytest.approx(b - b.mean(axis=2, keepdims=True))
        assert posterior.own.values == pytest.approx(7 * a + posterior.b.sel(b_dim_0="p").values)
    frame = result.summary()
    assert list(frame.loc["T", ["mean", "sd", "q95"]]) == pytest.approx(
        list(7 * frame.loc["a", ["mean", "sd", "q95"]])
    )
    assert "gaps[2]" in frame.index


def test_derived_quantities_of_a_gaussian():
    frame = covey.run(job_of({}, {"sd": 0.3}, derived={"T": "7 * a"})).summary()
    assert list(frame.loc["T"][1:]) == pytest.approx(list(7 * frame.loc["a"][1:]), rel=1e-3)


@pytest.mark.filterwarnings("ignore:This result")
def test_arviz_leaves_out_rows_of_several_experiments(tmp_path):
    experiments = {
        name: {"data": {"t": T[name == GROUP], "y z": WAVY[name == GROUP]}, "model": line, "vectorized": True}
        | {"observe": {"y z": JOBS["discrepancy"][2]}}
        for name in "pqr"
    }
    job = covey.Job(
        seed=1,
        parameters={"a": normal(2, 1)},
        experiments=experiments,
        output={"log_likelihood": True},
        **CHAINS,
    )
    result = covey.run(job, tmp_path / "out.h5")
    precision = np.linalg.inv(
        np.outer(T, T) + JOBS["discrepancy"][0](T, T) * (GROUP[:, None] == GROUP) + 0.01 * np.eye(36)
    )
    each = -0.5 * (precision @ (WAVY - 2 * T - 0.5)) ** 2 / precision.diagonal() + 0.5 * np.log(
        precision.diagonal() / (2 * np.pi)
    )
    for tree in (xarray.open_datatree(tmp_path / "out.h5"), result.to_datatree()):
        assert arviz.loo(tree).elpd == pytest.approx(each.sum(), abs=0.1)
        assert arviz.loo(tree, var_name="q.y%20z").elpd == pytest.approx(each[12:24].sum(), abs=0.1)
    assert len(covey.load_result(tmp_path / "out.h5").contents.pointwise["log_likelihood"]) == 3
