"""The auto, transport and surrogate samplers, from starts to verdict."""

from dataclasses import replace

import numpy as np
import pytest
import support
from mcmc import large, posteriors
from mcmc.answers import faults
from mcmc.posteriors import FLAT, job_of, line, normal
from scipy import special
from support import sample

from covey.methods.emulator.likelihood import EmulatedLikelihood
from covey.methods.mcmc import sampler, tuning, verdict
from covey.methods.mcmc.history import History
from covey.methods.mcmc.state import Sampling
from covey.store.codec import decode, encode

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:covey")
TIMES = np.linspace(0, 2, 9)
LINE = {"t": TIMES, "y": 1 + 2 * TIMES + 0.3 * np.sin(7 * TIMES)}


def begun(job, seed=1):
    settings, ensemble = job.settings(seed, 4), support.ensemble_of(job)
    history = History(ensemble, 4, job.parameters.size, job.problem.observations)
    return Sampling(job.problem, settings, ensemble, history)


def finish(sampling, state=None, between=lambda state: state):
    state = state and replace(state, done=False, doubts=())
    while state is None or not state.done:
        state = between(sampler.step(sampling, state))
    return state, np.array([np.concatenate(pieces) for pieces in sampling.history.pieces.values() if pieces])


def raised(sampling, **limits):
    return replace(sampling, settings=replace(sampling.settings, **limits))


PLAIN = ("underdetermined", "constrained", "ring", "two_noise_levels", "funnel")
SLOW = ("hierarchy", "hidden_mode", "bananas", "aliases")  # in `make validate`


@pytest.mark.parametrize("name", sorted(set(posteriors.POSTERIORS) - set(SLOW)))
def test_awkward_posteriors(name):
    job, answer = posteriors.build(name, vectorized=name not in PLAIN, target_ess=2000)
    run = sample(job)
    assert not run.state.doubts
    assert not faults(run.draws, job.parameters.labels, answer)


@pytest.mark.parametrize("name", ["trinity_printed", "two_modes_faint", "boxbod_plateau"])
@pytest.mark.parametrize("kind", ["transport", "surrogate"])
def test_cases_that_fool_other_samplers(name, kind):
    job = support.case(name, {"mcmc.target_ess": 2000, "mcmc.sampler": kind}, vectorized=kind == "transport")
    run = sample(job)
    assert run.state.sampler == kind and not run.state.doubts
    assert not faults(run.draws, job.parameters.labels, support.reference(name)["parameters"])


@pytest.mark.parametrize(("name", "most"), [("trinity", 1200), ("boxbod", 900), ("conduction20", 2000)])
def test_few_runs_reach_the_target(name, most):
    run = sample(support.case(name, {"mcmc.target_ess": 400}, vectorized=False))
    assert run.evaluations < most and run.state.diagnostics.least_ess >= 400 and not run.state.doubts


def test_the_state_says_what_was_done():
    job, _ = posteriors.build("two_noise_levels", vectorized=False)
    run = sample(job)
    state, samples = run.state, run.sampling.history.samples
    assert "auto picked surrogate" in state.notes[0] and "climbs" in state.notes[-1]
    assert (samples.trace[:, 0] == state.starts).all()
    assert [phase for phase, _ in samples.phases] == ["climb", "tune-in"]
    assert state.pooled_covariance == pytest.approx(state.tune_in_covariance.mean(axis=0))
    points, outputs = np.split(samples.marked, [3], axis=-1)
    assert job.problem.log_posterior(points, outputs) == pytest.approx(run.lp[:, :: samples.stride])


@pytest.mark.parametrize(
    ("name", "vectorized"),
    [("few_points", True), ("few_points", False), ("constrained", False)],
)
def test_a_checkpoint_after_every_step_changes_no_bit(name, vectorized):
    job, _ = posteriors.build(name, vectorized, target_ess=500)
    _, draws = finish(begun(job))
    _, again = finish(begun(job), between=lambda state: decode(encode(state)))
    assert draws.tobytes() == again.tobytes()


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_finished_run_adds_to_its_draws_only_for_a_higher_target(vectorized):
    sampling = begun(posteriors.build("far_scales", vectorized, target_ess=400)[0])
    state, first = finish(sampling)
    runs = sampling.ensemble.evaluations
    state, same = finish(sampling, state)
    assert sampling.ensemble.evaluations == runs and same.shape == first.shape
    more, draws = finish(raised(sampling, target_ess=5000), state)
    assert more.diagnostics.least_ess >= 5000 and not more.doubts
    assert (draws[:, : first.shape[1]] == first).all()
    assert more.inner.exploration.search.starts > state.inner.exploration.search.starts


@pytest.mark.parametrize("most", [4, 30, 200, 1500])
def test_the_limit_on_runs_holds_and_can_be_raised(most):
    job, answer = posteriors.build("outliers", False, target_ess=2000, max_evaluations=most)
    sampling = begun(job)
    state, _ = finish(sampling)
    assert sampling.ensemble.evaluations <= most and "max_evaluations" in state.doubts[0]
    state, draws = finish(raised(sampling, max_evaluations=100_000), state)
    assert not state.doubts and not faults(draws, job.parameters.labels, answer)


IMPROPER = {
    "sum": ({"a": FLAT, "b": FLAT}, lambda p, x: (p["a"] + p["b"]) * x["t"], LINE, 0.3),
    "ignored": ({"a": normal(0.0, 5.0), "b": FLAT}, lambda p, x: p["a"] * x["t"] + 0 * p["b"], LINE, 0.3),
    "plateau": (
        {"a": normal(3.0, 3.0), "b": {"prior": "flat", "start": 1.0, "lower": 0}},
        lambda p, x: p["a"] * np.tanh(p["b"] * x["t"]),
        LINE,
        0.8,
    ),
    "distant plateau": (
        {"a": {"prior": "flat", "start": 3.0}, "b": {"prior": "flat", "start": 1.0}},
        lambda p, x: -p["a"] * np.expm1(-p["b"] * x["t"]),
        {"t": TIMES[1:], "y": -3 * np.expm1(-1.5 * TIMES[1:])},
        0.36,
    ),
    "noise": (
        {"a": FLAT, "b": FLAT, "s": {"prior": "flat", "start": 1.0, "lower": 0}},
        line,
        {"t": [0.0, 1.0, 2.0], "y": [0.1, 1.3, 1.9]},
        "s",
    ),
}


@pytest.mark.parametrize("name", IMPROPER)
@pytest.mark.parametrize("vectorized", [False, True])
def test_an_improper_posterior_is_named_soon(name, vectorized):
    parameters, model, data, sd = IMPROPER[name]
    run = sample(job_of(parameters, model, data, {"sd": sd}, vectorized))
    assert "improper" in run.state.doubts[0] and run.evaluations < (250_000 if vectorized else 5000)


def test_a_perfect_fit_with_unknown_noise_is_not_trusted():
    parameters = {"a": normal(0.0, 5.0), "b": normal(0.0, 5.0), "s": normal(0.0, 1.0, lower=0)}
    run = sample(job_of(parameters, line, {"t": TIMES, "y": 1 + 2 * TIMES}, {"sd": "s"}))
    assert "exactly" in run.state.doubts[0] and run.evaluations < 100_000


def test_too_many_modes_are_not_trusted():
    parameters = {"k": {"prior": "uniform", "lower": 0.0, "upper": 40.0, "size": 3}}
    job = job_of(
        parameters, lambda p, x: np.cos(p["k"]), {"y": np.zeros(3)}, {"sd": 0.02}, max_evaluations=1500
    )
    assert "modes" in sample(job).state.doubts[-1]


@pytest.mark.parametrize("vectorized", [False, True])
def test_scattered_failures_and_six_digits_bias_nothing(vectorized):
    parameters, model, data, noise, answer = posteriors.far_scales(np.random.default_rng(5))

    def rough(theta, x):
        outputs = model(theta, x)
        digit = 10 ** (np.floor(np.log10(abs(outputs) + 1e-200)) - 5)
        return np.where(abs(theta["a"]) * 1e3 % 1 < 0.1, np.nan, np.round(outputs / digit) * digit)

    job = job_of(parameters, rough, data, noise, vectorized, target_ess=2000)
    run = sample(job)
    assert run.sampling.ensemble.account.failed > 100 and run.evaluations < (
        300_000 if vectorized else 30_000
    )
    assert not run.state.doubts and not faults(run.draws, job.parameters.labels, answer)


def test_auto_gives_up_an_emulator_that_does_not_pay(monkeypatch):
    monkeypatch.setattr(tuning, "gives_up", lambda *_: True)
    job, answer = posteriors.build("far_scales", False, target_ess=2000)
    monkeypatch.setattr(tuning, "LONGEST_BLOCK", 400)
    state, draws = finish(begun(job), between=lambda state: decode(encode(state)))
    assert state.sampler == "transport" and "auto picked transport" in state.notes[0] and not state.doubts
    assert not faults(draws, job.parameters.labels, answer)


@pytest.mark.parametrize(
    ("vectorized", "target", "kind"),
    [(True, 1000, "surrogate"), (True, 5000, "transport"), (False, 5000, "surrogate")],
)
def test_auto_spends_many_runs_only_on_a_vectorized_model_with_a_high_target(vectorized, target, kind):
    run = sample(posteriors.build("far_scales", vectorized, sampler="auto", target_ess=target)[0])
    assert run.state.sampler == kind and (run.evaluations < 3 * target) == (kind == "surrogate")


@pytest.mark.parametrize(("module", "limit", "value"), [(tuning, "EMULATED_RUNS", 50), (verdict, "FIND", -1)])
def test_a_vectorized_model_falls_back_from_a_dear_or_doubtful_emulator(module, limit, value, monkeypatch):
    monkeypatch.setattr(module, limit, value)
    job, answer = posteriors.build("far_scales", True, sampler="auto", target_ess=2000)
    run = sample(job)
    assert run.state.sampler == "transport" and not run.state.doubts
    assert not faults(run.draws, job.parameters.labels, answer)


def test_an_emulator_that_cannot_improve_is_not_restarted_for_ever(monkeypatch):
    """Every weight is off by a lognormal factor, which no lesson removes."""
    usual = EmulatedLikelihood._logs

    def blurred(self, points, inputs):
        scores = special.ndtri((np.sin(inputs.sum(axis=1) * 1e4) * 1e5 % 1).clip(1e-4, 1 - 1e-4))
        return usual(self, points, inputs) + np.array([[0.8], [0.8], [0.8], [0]]) * scores

    sampling = begun(posteriors.build("far_scales", False, target_ess=400, max_evaluations=12_000)[0])
    monkeypatch.setattr(EmulatedLikelihood, "_logs", blurred)
    monkeypatch.setattr(tuning, "HEAVY", 2.0)
    monkeypatch.setattr(verdict, "_ess", lambda *arguments, usual=verdict._ess: usual(*arguments) / 3)
    state, _ = finish(sampling)
    assert not state.doubts and 0 < sampling.history.samples.discards < 5


def test_climbs_take_few_rounds_where_the_emulator_foretells_their_starts():
    rounds = [sample(support.case("trinity", vectorized=False), seed).state.rounds for seed in (1, 2, 3)]
    assert np.median(rounds) <= 11


@pytest.mark.parametrize("chains", [1, 3, 40])
def test_any_number_of_chains(chains):
    job, answer = posteriors.build("far_scales", False, chains=chains, target_ess=2000)
    run = sample(job)
    assert len(run.draws) == chains and not run.state.doubts
    assert not faults(run.draws, job.parameters.labels, answer)


def test_many_observations_leave_a_small_state():
    run = sample(large.conduction(5, 30_000, target_ess=400))
    assert run.state.sampler == "surrogate" and not run.state.doubts and run.evaluations < 2500
    assert len(encode(run.state)) < 6e6
