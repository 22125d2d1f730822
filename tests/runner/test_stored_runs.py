"""The store of runs: what it keeps, what methods are told of it, and its table."""

import csv
import io
import pickle
from dataclasses import replace
from types import SimpleNamespace
from typing import Annotated

import numpy as np
import pytest
import xarray
from annotated_types import Ge
from support import cli, decay_job

import covey
from covey.assess import view
from covey.methods.protocol import Labelled, Method, MethodState
from covey.methods.registry import METHODS
from covey.problem.arrays import record
from covey.problem.seams import stream
from covey.store import reader, writer

T = np.arange(5.0)
SHORT = {"sampler": "metropolis", "steps": 100, "chains": 2}
pytestmark = pytest.mark.filterwarnings("ignore:This result is not to be trusted")


def job_of(calls, **keys):
    """Synthetic. One row is not observed, nor is the output "twice", and the model fails above a = 3."""

    def model(theta, x):
        calls.append((theta["a"], theta["b"]))
        if theta["a"] > 3:
            raise ValueError("too steep")
        y = theta["a"] * x["t"] + theta["b"]
        return {"y": y, "twice": 2 * y[:2]}

    normal = {"prior": "normal", "mean": 1.0, "sd": 1.0}
    data = {"t": T, "y": [1.3, 2.6, np.nan, 7.4, 8.7]}
    return covey.Job(
        seed=1,
        parameters={"a": normal, "b": normal, "s": {"prior": "gamma", "shape": 20.0, "scale": 0.02}},
        experiments={"line": {"data": data, "model": model, "observe": {"y": {"sd": "s"}}}},
        **keys,
    )


def test_every_run_is_kept_with_all_its_outputs():
    calls, mcmc = [], SHORT | {"proposal_sd": {"a": 2.0, "b": 0.1, "s": 0.1}}
    result = covey.run(
        job_of(calls, methods=["vbayes", "mcmc"], mcmc=mcmc, output={"check_gaussians": False})
    )
    runs = pickle.loads(pickle.dumps(result)).runs  # the temporary file is gone
    probes = {name: cost.account.probes for name, cost in result.checkpoint.costs.items()}  # for an outage
    assert len(runs) == result.total_runs - sum(probes.values()) and set(
        zip(runs.a, runs.b, strict=True)
    ) == set(calls)
    assert all((runs.method == name).sum() == n - probes[name] for name, n in result.evaluations.items())
    good, bad = runs[runs.status == "ok"], runs[runs.status != "ok"]
    assert np.array_equal(good["line.y[2]"], 2 * good.a + good.b)
    assert np.array_equal(good["line.twice[1]"], 2 * (good.a + good.b))
    assert set(bad.status) == {"error"} and bad.a.min() > 3 and bad.message.str.contains("too steep").all()
    assert bad["line.y[0]"].isna().all() and (runs.seconds > 0).all()


def test_a_vectorized_model_s_runs_are_kept_but_for_those_of_mcmc(tmp_path):
    keys = {"methods": ["vbayes"], "experiments.decay.vectorized": True}
    first = covey.run(covey.load_job(decay_job(tmp_path), keys), tmp_path / "out.h5")
    runs = first.runs[first.runs.method == "vbayes"]
    assert len(runs) == first.evaluations["vbayes"] and "vectorized" in first.runs.attrs["caveats"][0]
    assert np.allclose(runs["decay.y[2]"], runs["size"] * np.exp(-runs.rate))
    again = covey.run(covey.load_job(tmp_path / "job.toml", keys), reuse=tmp_path / "out.h5")
    assert again.evaluations == {"vbayes": 0}


def test_covey_runs_writes_the_table_but_never_over_the_job(tmp_path):
    result = covey.run(covey.load_job(decay_job(tmp_path), {"methods": ["vbayes"]}), tmp_path / "out.h5")
    rows = list(csv.DictReader(io.StringIO(cli("runs", tmp_path / "out.h5").stdout)))
    assert [float(row["decay.y[3]"]) for row in rows] == result.runs["decay.y[3]"].tolist()
    assert list(rows[0])[:6] == ["size", "rate", "noise", "status", "method", "seconds"]
    assert "left alone" in cli("runs", tmp_path / "out.h5", "-o", tmp_path / "data.csv", expect=2).stderr


def test_a_large_store_is_mapped_and_outlives_its_file(monkeypatch):
    job = job_of([], methods=["vbayes"])
    small = covey.run(job)
    monkeypatch.setattr(reader, "MOST_READ_AT_ONCE", 0)
    assert np.array_equal(covey.run(job).runs["line.y[1]"], small.runs["line.y[1]"])


@pytest.mark.parametrize("limit", ["MOST_STORED", "ALWAYS_STORED"])
def test_a_full_store_says_so_and_the_answer_is_the_same(monkeypatch, caplog, limit):
    whole = covey.run(job_of([], mcmc=SHORT))
    monkeypatch.setattr(writer, limit, 8000)
    if limit == "ALWAYS_STORED":
        monkeypatch.setattr(writer.Room.__init__, "__defaults__", (0, 0, 64, 64))
        monkeypatch.setattr(writer.shutil, "disk_usage", lambda path: SimpleNamespace(free=9000))
    result = covey.run(job_of([], mcmc=SHORT))
    assert "No more will be kept" in caplog.text and "was full" in result.runs.attrs["caveats"][0]
    assert f"{result.contents.runs.dropped:,} were not kept" in str(result)
    assert len(result.runs) + result.contents.runs.dropped == result.total_runs
    assert np.array_equal(result.contents.draws, whole.contents.draws)


def test_no_method_pays_for_a_run_that_another_has_made():
    calls = []
    keys = {"mcmc": SHORT, "output": {"check_gaussians": False, "log_likelihood": True}}
    result = covey.run(job_of(calls, methods=["vbayes", "sqp", "mcmc"], **keys))
    tries = covey.run(job_of([], methods=["vbayes"])).checkpoint.check_evaluations
    assert len(set(calls[tries:])) == len(calls[tries:])
    assert result.checkpoint.check_evaluations == tries and result.contents.pointwise


def test_gaussians_are_checked_beside_mcmc_unless_that_is_turned_off():
    for output, checked in [({}, ["vbayes"]), ({"check_gaussians": False}, [])]:
        result = covey.run(job_of([], methods=["vbayes", "mcmc"], mcmc=SHORT, output=output))
        assert list(result.checkpoint.checks) == checked
        assert (result.checkpoint.check_evaluations > 20) == bool(checked)


def test_no_overwrite_destroys_an_earlier_result(tmp_path):
    path, images = tmp_path / "out.h5", []
    for _ in range(4):
        covey.run(job_of([], methods=["vbayes"]), path, overwrite=True)
        images.append(path.read_bytes())
    assert [(tmp_path / f"out.h5{end}").read_bytes() for end in (".bak.1", ".bak.2", ".bak", "")] == images


@record
class ToyOptions:
    rounds: Annotated[int, Ge(1)] = 3


@record
class ToyProgress:
    known: np.ndarray


def toy_step(context, state):
    """Draws from the prior, five to a step, and remembers what it was told when it began."""
    state = state or MethodState(inner=ToyProgress(context.known()[0]))
    points = context.problem.parameters.sample(stream(context.seed, "toy", state.rounds), 5)
    context.ensemble.once(lambda evaluate: evaluate(points))
    draws = context.problem.parameters.sample(stream(context.seed, "toy"), 400).reshape(4, 100, -1)
    points, runs = context.known()
    assert np.array_equal(points, state.inner.known, equal_nan=True)
    assert np.allclose(runs.outputs[:, 1], points[:, 0] + points[:, 1]) and np.isnan(points[:, 2]).all()
    arrays = {"extra/count": Labelled(("parameter",), np.full(3, float(len(points))))}
    done = state.rounds + 1 >= context.options.rounds
    return replace(state, rounds=state.rounds + 1, done=done, draws=draws, lp=draws[..., 0], arrays=arrays)


def toy_job(monkeypatch, calls, methods, **keys):
    monkeypatch.setitem(view.METHODS, "toy", "toy")
    monkeypatch.setitem(METHODS, "toy", Method("toy", "The toy", toy_step, None, ToyOptions))
    job = job_of(calls, methods=["vbayes"], **keys)
    job.methods = methods
    return job


def test_a_new_method_is_stopped_continued_and_published(tmp_path, monkeypatch):
    class Stopping(list):
        def append(self, call):
            if len(self) == self.last:
                self.last = None
                raise KeyboardInterrupt
            super().append(call)

    whole = covey.run(toy_job(monkeypatch, everything := [], ["vbayes", "toy"]))
    calls, path = Stopping(), tmp_path / "out.h5"
    calls.last = len(everything) - 7
    job = toy_job(monkeypatch, calls, ["vbayes", "toy"])
    with pytest.raises(KeyboardInterrupt):
        covey.run(job, path)
    result = covey.run(job, path)
    toy, others = (whole.runs[(whole.runs.method == "toy") == own] for own in (True, False))
    assert result.evaluations == whole.evaluations and len(toy) == 15
    assert all(calls.count((run.a, run.b)) == 1 for run in toy.itertuples() if run.status == "ok")
    with xarray.open_datatree(path) as tree:
        assert tree["posterior"].attrs["method"] == "toy" and tree["toy"].attrs["rounds"] == 3
        assert np.array_equal(tree["posterior/a"], whole.draws["a"])
        assert tree["extra/count"][0] == len(others.drop_duplicates(["a", "b"]))


def test_chains_that_have_not_mixed_give_way_and_are_kept(tmp_path, monkeypatch):
    def run(steps, path, methods=("toy", "mcmc")):
        keys = {"mcmc": SHORT | {"steps": steps, "burn_in": 60, "tune_in": 200, "delay": 0}}
        job = toy_job(monkeypatch, [], list(methods), **keys)
        return covey.run(job, path)

    assert run(280, tmp_path / "out.h5").drawn_by == "toy"
    longer = run(3000, tmp_path / "out.h5")
    assert longer.drawn_by == "mcmc" and longer.count == 3000 - 260
    assert np.array_equal(longer.draws["a"][:, :20], run(280, None, ["mcmc"]).draws["a"])
