"""A spell in which every run fails leaves no mark, and a real region of failure stays cheap."""

import numpy as np
import pytest
from support import cli, decay_job, ensemble_of, settings

import covey

T = np.linspace(0, 4, 9)
PARAMETERS = {
    "a": {"prior": "normal", "mean": 1, "sd": 1},
    "k": {"prior": "lognormal", "mu": 0, "sigma": 0.5},
}
PLAN = {"sampler": "metropolis", "steps": 120, "chains": 2}
pytestmark = pytest.mark.filterwarnings("ignore:This result is not to be trusted")


class Simulator:
    """Down for the calls in `outage`, and always failing where `a` is above `edge`."""

    def __init__(self, outage=(), edge=np.inf, nan=False):
        self.outage, self.edge, self.nan, self.calls = outage, edge, nan, 0

    def __call__(self, theta, x):
        self.calls += 1
        if self.calls in self.outage and not self.nan:
            raise OSError(f"licence server does not answer (try {self.calls})")
        if np.any(theta["a"] > self.edge):
            raise ValueError(f"diverged at {theta['a']}")
        return theta["a"] * np.exp(-theta["k"] * x["t"]) * (np.nan if self.calls in self.outage else 1)


def job_of(model, vectorized=False, **keys):
    data = {"t": T, "y": 1.5 * np.exp(-0.8 * T)}
    experiment = {"data": data, "model": model, "vectorized": vectorized, "observe": {"y": {"sd": 0.1}}}
    keys = {"methods": ["vbayes", "sqp", "mcmc"], "mcmc": PLAN} | keys
    return covey.Job(seed=1, parameters=PARAMETERS, experiments={"e": experiment}, **keys)


def all_of(result):
    """The answers, the counts and the stored runs."""
    checkpoint = result.checkpoint
    runs = [
        (b.method, b.points[i].tobytes(), b.status[i])
        for b in result.contents.runs
        for i in range(len(b.points))
    ]
    return (
        result.contents.draws.tobytes(),
        {name: (g.mode.tobytes(), g.covariance.tobytes()) for name, g in result.gaussians.items()},
        {name: (cost.account.counts, cost.account.probes) for name, cost in checkpoint.costs.items()},
        {name: check.reason for name, check in checkpoint.checks.items()},
        checkpoint.check_evaluations,
        sorted(run for run in runs if run[0] != "recheck"),
    )


@pytest.mark.parametrize(("edge", "nan"), [(np.inf, False), (np.inf, True), (1.55, False)])
def test_an_outage_at_any_phase_leaves_no_mark(edge, nan):
    clean = Simulator(edge=edge)
    expected = covey.run(job_of(clean))
    assert clean.calls == expected.checkpoint.evaluations
    assert (expected.checkpoint.costs["mcmc"].account.failed > 0) == (edge < np.inf)
    starts = [1, 2, 5, 12, 33, 200, clean.calls - 5]
    for start, length in zip(starts, [3, 1, 20, 1, 2, 30, 9], strict=True):
        model = Simulator(range(start, start + length), edge, nan)
        assert all_of(covey.run(job_of(model))) == all_of(expected), (start, length)
        assert model.calls >= clean.calls + length


@pytest.mark.parametrize("methods", [["prior", "emulator"], ["mcmc"]])
def test_an_outage_in_every_phase_of_the_other_methods_leaves_no_mark(methods):
    keys, clean = {"methods": methods, "prior": {"runs": 16}, "mcmc": {"target_ess": 100}}, Simulator()
    expected = covey.run(job_of(clean, **keys))
    model = Simulator({call for call in range(5, 10**4) if call % 17 < 4})
    assert all_of(covey.run(job_of(model, **keys))) == all_of(expected) and model.calls > clean.calls + 4


def test_an_outage_of_a_vectorized_model_leaves_no_mark():
    expected = covey.run(job_of(Simulator(), vectorized=True))
    found = covey.run(job_of(Simulator(range(60, 90)), vectorized=True))
    assert all_of(found)[:-1] == all_of(expected)[:-1]


def test_an_outage_that_looks_like_the_region_is_told_by_its_streak():
    calls = []

    def model(theta, x):
        calls.append(0)
        assert theta["a"] < 2 and not 250 <= len(calls) < 290
        return theta["a"] * x["t"]

    points = np.column_stack([np.random.default_rng(1).normal(1, 1, 400), np.ones(400)])
    ensemble = ensemble_of(job_of(model))
    for batch in np.split(points, 4):
        assert (ensemble.once(lambda evaluate, batch=batch: evaluate(batch)).ok == (batch[:, 0] < 2)).all()


@pytest.mark.parametrize("edge", [0.5, 1.0, 2.5])
@pytest.mark.parametrize("batch", [1, 50])
def test_a_real_region_costs_few_probes(edge, batch):
    model, points = Simulator(edge=edge), np.random.default_rng(2).normal(1, 1, (1000, 2)) ** [1, 2]
    ensemble = ensemble_of(job_of(model))
    ensemble.outages.good = np.array([0.0, 1.0])
    ensemble.once(lambda evaluate: [evaluate(each) for each in np.split(points, 1000 // batch)])
    assert 1000 < model.calls == ensemble.evaluations < 1060


@pytest.mark.parametrize("cap", [15, 40, 41, 90])
def test_probes_stay_within_the_cap(cap):
    model = Simulator(edge=1.45)
    result = covey.run(job_of(model, max_evaluations=cap, methods=["mcmc"]))
    assert model.calls == result.checkpoint.evaluations <= cap


def test_a_long_outage_stops_the_job_and_the_same_command_goes_on(tmp_path):
    expected, path = covey.run(job_of(Simulator())), tmp_path / "result.h5"
    with pytest.warns(RuntimeWarning, match="stopped by an outage.*licence server"):
        assert covey.run(job_of(Simulator(range(150, 10**9)), max_outage=0.05), path).status == "stopped"
    with pytest.raises(covey.CoveyError, match="Stopped by an outage"):
        covey.run(job_of(Simulator(range(10**9)), max_outage=0.05), path)
    found = all_of(covey.run(job_of(Simulator(range(1, 6))), path))
    assert found[:4] == all_of(expected)[:4] and found[5] == all_of(expected)[5]


DOWN = """
with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
    calls.write(".")
    calls.flush()
    count = calls.tell()
if os.environ.get("OUTAGE") and (8 <= count < 14 or 70 <= count < 110):
    raise OSError("licence server does not answer")
assert theta["rate"] < 0.45
"""


@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize("where", ["ranks", "dask"])
def test_an_outage_on_ranks_or_workers_leaves_no_mark(tmp_path, monkeypatch, where):
    job = decay_job(tmp_path, DOWN)
    keys = {"methods": ["vbayes", "mcmc"], "mcmc.sampler": "metropolis", "mcmc.steps": 40}
    keys |= {"output.check_gaussians": False}
    expected = covey.run(covey.load_job(job, keys))
    (tmp_path / "calls").unlink()
    monkeypatch.setenv("OUTAGE", "1")
    keys |= {"dask.workers": 2} if where == "dask" else {}
    cli(
        "run",
        job,
        "-o",
        tmp_path / "r.h5",
        *settings(**keys),
        ranks=2 if where == "ranks" else None,
        expect=3,
    )
    assert (tmp_path / "calls").stat().st_size > 110
    assert all_of(covey.load_result(tmp_path / "r.h5")) == all_of(expected)
