"""Another result's runs are used where they hold, and only there."""

import gzip
import shlex

import numpy as np
import pytest
from support import ROOT, cli, decay_job

import covey
from covey.runner import bookkeeping

T = np.arange(1.0, 6.0)
NORMAL = {"prior": "normal", "mean": 1.0, "sd": 1.0}
SHORT = {"sampler": "metropolis", "steps": 200, "chains": 2}
pytestmark = pytest.mark.filterwarnings("ignore:This result is not to be trusted")
calls, hidden = [], {"kink": np.inf}


def curve(theta, x):
    calls.append((theta["a"], theta["b"]))
    return theta["a"] * x["t"] + theta["b"] ** 3 * theta["c"] + (theta["a"] > hidden["kink"])


def other_curve(theta, x):
    return curve(theta, x) + 0.0


def job_of(parameters=(), first=(), second=(), **keys):
    """Two synthetic experiments. `None` drops one."""
    experiments = {
        name: {"model": curve, "data": {"t": t, "y": 2 * t + 1}, "observe": {"y": {"sd": "s"}}} | dict(own)
        for name, t, own in [("first", T, first), ("second", -T, second)]
        if own is not None
    }
    parameters = {"a": NORMAL, "b": NORMAL, "c": {"value": 1.0}, "s": {"value": 0.3}} | dict(parameters)
    keys = {
        "seed": 1,
        "methods": ["vbayes", "mcmc"],
        "mcmc": SHORT,
        "output": {"check_gaussians": False},
    } | keys
    return covey.Job(parameters=parameters, experiments=experiments, **keys)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    path = tmp_path_factory.mktemp("reuse") / "old.h5"
    covey.run(job_of(), path)
    return path


@pytest.fixture
def known(monkeypatch):
    """What each method would have been told."""
    told, begin = [], bookkeeping.Books.begin

    def begin_and_ask(self, *given, **keys):
        begin(self, *given, **keys)
        told.append(self.known())

    monkeypatch.setattr(bookkeeping.Books, "begin", begin_and_ask)
    return told


@pytest.mark.parametrize(
    "change",
    [
        {"parameters": {"s": {"value": 0.39}}},
        {"parameters": {"s": {"prior": "gamma", "shape": 2.0, "scale": 0.2}}},
        {"parameters": {"a": NORMAL | {"sd": 0.5, "lower": 0.9}}},
        {"parameters": {"c": NORMAL | {"sd": 0.1}}},
        {"first": {"data": {"t": T, "y": [3.1, np.nan, 6.8, 9.3, 11.0]}}},
        {"first": None},
    ],
)
def test_runs_outlive_a_change_of_noise_prior_data_or_experiments(old, known, change):
    job = job_of(methods=["vbayes"], **change)
    result, (points, runs) = covey.run(job, reuse=old), known[0]
    before = covey.load_result(old).runs
    assert set(zip(before.a, before.b, strict=True)) <= set(map(tuple, points[:, :2].tolist()))
    theta = dict(zip(result.parameters, points.T[..., None], strict=True))
    for term in result.problem.terms:
        t = (T if term.experiment == "first" else -T)[term.rows]
        assert np.allclose(runs.outputs[:, term.span], curve({"c": 1.0} | theta, {"t": t}), rtol=1e-13)
    assert np.array_equal(result.gaussians["vbayes"].mode, covey.run(job).gaussians["vbayes"].mode)
    assert set(result.runs.method) >= {"reused", "recheck"}


def test_the_same_job_costs_only_its_checks_and_the_command_can_be_repeated(old, tmp_path):
    first, path = covey.load_result(old), tmp_path / "new.h5"
    calls.clear()
    result = covey.run(job_of(max_evaluations=500), path, reuse=[old, old])
    assert result.evaluations == {"vbayes": 0, "mcmc": 0} and len(calls) == 2 * result.total_runs < 50
    assert np.array_equal(result.contents.draws, first.contents.draws)
    calls.clear()
    again = covey.run(job_of(max_evaluations=500), path, reuse=old)
    assert not calls and len(again.runs) == len(first.runs) + result.total_runs


def test_a_result_can_be_overwritten_by_one_that_reuses_it(old, tmp_path):
    (path := tmp_path / "out.h5").write_bytes(old.read_bytes())
    job = job_of({"s": {"value": 0.2}})
    result = covey.run(job, path, overwrite=True, reuse=path)
    assert (result.runs.method == "reused").sum() == len(covey.load_result(old).runs)
    assert len(covey.run(job, path, reuse=path).runs) == len(result.runs)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"first": {"model": other_curve}, "second": None}, "differs in its source"),
        ({"parameters": {"c": {"value": 1.1}}}, 'the value of "c"'),
        ({"first": {"data": {"t": T + 1, "y": T}}, "second": None}, 'its column "t"'),
        ({"parameters": {"d": NORMAL}}, 'its parameter "d"'),
    ],
)
def test_another_simulator_is_refused(old, tmp_path, change, cause):
    with pytest.raises(covey.InputError, match=f"no simulator in common.*{cause}"):
        covey.run(job_of(**change), tmp_path / "new.h5", reuse=old)
    assert not list(tmp_path.iterdir())


def test_only_the_simulators_in_common_are_reused(old, known, caplog):
    result = covey.run(job_of(second={"model": other_curve}, methods=["vbayes"]), reuse=old)
    reused = result.runs[result.runs.method == "reused"]
    assert reused["first.y[0]"].notna().all() and reused["second.y[0]"].isna().all()
    assert (
        len(known[0][0]) == (result.runs.method == "checks").sum()
        and "experiments.second differs in its source" in caplog.text
    )
    excused = covey.run(job_of(second={"model": other_curve}, methods=["vbayes"]), reuse=old, same_model=True)
    assert excused.evaluations["vbayes"] == 0


def test_a_model_that_has_changed_only_away_from_the_best_point_is_refused(old, tmp_path, monkeypatch):
    draws = covey.load_result(old).draws["a"]
    monkeypatch.setitem(hidden, "kink", np.quantile(draws, 0.8))
    (path := tmp_path / "out.h5").write_bytes(old.read_bytes())
    for keys in ({"reuse": old}, {"output": path}):
        with pytest.raises(covey.InputError, match="the model has changed"):
            covey.run(job_of(), **keys)


@pytest.mark.parametrize("when", ["top", "body"])
def test_an_edit_to_a_file_that_the_model_reads_is_noticed(tmp_path, when):
    reads = "import pathlib\nhere = pathlib.Path(__file__).parent\n(here / 'eos.txt').read_text()\n"
    reads += "with open(here / 'log.txt', 'a') as log: log.write('x')\n(here / 'log.txt').read_text()\n"
    path, keys = decay_job(tmp_path, **{when: reads}), {"methods": ["vbayes"]}
    (tmp_path / "eos.txt").write_text("1")
    assert list(covey.run(covey.load_job(path, keys), tmp_path / "out.h5").study.data_files) == ["eos.txt"]
    (tmp_path / "eos.txt").write_text("2")
    for how in ("reuse", "output"):
        with pytest.raises(covey.InputError, match=r"eos\.txt.*--same-model"):
            covey.run(covey.load_job(path, keys), **{how: tmp_path / "out.h5"})
    covey.run(covey.load_job(path, keys), tmp_path / "out.h5", same_model=True)
    assert covey.run(covey.load_job(path, keys), tmp_path / "out.h5").status == "finished"


def test_so_is_one_that_a_program_reads_from_outside_its_run(tmp_path):
    (tmp_path / "eos.txt").write_text("unused here\n")
    (tmp_path / "log.txt").write_text("")
    script = 'here=$(dirname "$0"); cat "$here/eos.txt" >> "$here/log.txt"; printf "y\\n$1\\n" > out.csv'
    (tmp_path / "run.sh").write_text(script)
    program = {"command": ["sh", "{job_dir}/run.sh", "{{ a }}"], "result": "out.csv"}
    line = program | {"data": {"y": [1.2]}, "observe": {"y": {"sd": 0.1}}}
    job = covey.Job("job", tmp_path, methods=["vbayes"], parameters={"a": NORMAL}, experiments={"line": line})
    assert set(covey.run(job, tmp_path / "out.h5").study.data_files) - {"run.sh"} == {"eos.txt"}
    (tmp_path / "eos.txt").write_text("unused there\n")
    with pytest.raises(covey.InputError, match=r"eos\.txt.*--same-model"):
        covey.run(job, reuse=tmp_path / "out.h5")


def test_the_refusal_of_a_changed_job_gives_a_command_that_works_on_ranks(tmp_path):
    job, keys = decay_job(tmp_path / "a b"), ["--set", 'methods=["vbayes"]']
    covey.run(covey.load_job(job, {"methods": ["vbayes"]}), tmp_path / "job.h5")
    refused = cli("run", job, *keys, "--set", "parameters.size.sd=2", cwd=tmp_path, expect=2)
    words = shlex.split(refused.stderr.splitlines()[-1])
    assert words[0] == "covey" and "Reusing" in cli(*words[1:], cwd=tmp_path, ranks=2).stderr


def test_the_runs_of_format_1_are_reused(tmp_path, known):
    folder = ROOT / "tests/store/format_1/slow"
    (path := tmp_path / "old.h5").write_bytes(gzip.decompress((folder / "killed.h5.gz").read_bytes()))
    job = covey.load_job(
        folder / "job.toml", {"methods": ["vbayes"], "experiments.left.observe.left.sd": 0.2}
    )
    covey.run(job, reuse=path)
    (size, rate), outputs = known[0][0].T, known[0][1].outputs
    assert len(size) > 400 and np.allclose(outputs[:, 2] + outputs[:, 8], size)
    assert np.allclose(outputs[:, 2], size * np.exp(-rate))
