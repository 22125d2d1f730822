"""Stochastic models, and measuring a model's own scatter."""

import numpy as np
import pytest
from support import cli, decay_job, ensemble_of, settings

import covey
from covey.runner.trying import first_trial
from covey.simulators.guard import build_model

T = np.linspace(0, 4, 30)
PARAMETERS = {
    "a": {"prior": "normal", "mean": 1, "sd": 1},
    "k": {"prior": "lognormal", "mu": 0, "sigma": 0.5},
}
LEVEL = {"s": {"prior": "lognormal", "mu": -2, "sigma": 1}}


def smooth(theta, x):
    return theta["a"] * np.exp(-theta["k"] * x["t"])


def seeded(theta, x):
    noise = [np.random.default_rng(seed).normal(size=len(T)) for seed in np.ravel(theta["run_seed"])]
    return smooth(theta, x) + 0.05 * np.squeeze(noise)


def job_of(model, sd=0.1, seed=1, top=None, **keys):
    experiment = {
        "data": {"t": T, "y": 1.5 * np.exp(-T)},
        "model": model,
        "observe": {"y": {"sd": sd}},
        **keys,
    }
    parameters = PARAMETERS | (LEVEL if sd == "s" else {})
    return covey.Job(seed=seed, parameters=parameters, experiments={"e": experiment}, **(top or {}))


def trial_of(job):
    ensemble = ensemble_of(job)
    return first_trial(job, ensemble), ensemble.evaluations


@pytest.mark.parametrize(
    ("model", "sd"),
    [
        (smooth, 0.1),
        (smooth, 1e-9),  # whose curvature is far above the noise
        (lambda theta, x: np.round(smooth(theta, x), 6), 0.1),
        (lambda theta, x: smooth(theta, x) * (1 + 1e-12 * np.random.default_rng().normal()), 0.1),
    ],
)
def test_a_smooth_model_has_none(model, sd):
    trial, runs = trial_of(job_of(model, sd))
    assert trial.scatter is None and runs == (3 if sd == 0.1 else 7)


@pytest.mark.parametrize("sd", [0.1, "s"])
@pytest.mark.parametrize("kind", ["jitter", "random", "stochastic"])
def test_scatter_is_measured_and_named(kind, sd, caplog):
    rng = np.random.default_rng(4)
    models = {
        "jitter": lambda theta, x: seeded(theta | {"run_seed": int(1e9 * (theta["a"] + theta["k"]))}, x),
        "random": lambda theta, x: smooth(theta, x) + rng.normal(0, 0.05, len(T)),
        "stochastic": seeded,
    }
    trial, runs = trial_of(job_of(models[kind], sd, stochastic=kind == "stochastic"))
    assert trial.scatter.kind == kind and runs == 7 + (sd == "s")
    assert np.sqrt(np.mean(trial.scatter.sd**2)) == pytest.approx(0.05, rel=0.25)
    assert trial.modelled.tolist()[:3] == [True, True, False][: len(trial.modelled)]
    assert ("does not repeat" in caplog.text) == (kind == "random")


def test_the_parameters_of_the_noise_that_a_model_reads_are_told_apart():
    parameters = PARAMETERS | dict.fromkeys("sfg", LEVEL["s"])
    experiment = {
        "data": {"t": T, "y": T},
        "model": lambda theta, x: theta["g"] * smooth(theta, x),
        "observe": {"y": {"sd": "s", "factor": "f", "gain": "g"}},
    }
    trial, _ = trial_of(covey.Job(parameters=parameters, experiments={"e": experiment}))
    assert trial.modelled.tolist() == [True, True, False, False, True]


def test_a_run_s_seed_follows_from_the_job_s_seed_and_what_the_model_reads():
    points = np.array([[1.0, 1, 0.1], [1.0, 1, 0.2], [1.0, 2, 0.1]])

    def seeds(**keys):
        job = job_of(lambda theta, x: theta["run_seed"] + 0 * x["t"], "s", stochastic=True, **keys)
        return build_model(job.simulators[0], None)(points).outputs[:, 0].tolist()

    first, same, other = seeds()
    assert first == same != other and 0 < first < 900_000_000
    assert seeds(vectorized=True) == seeds(timeout=60) == seeds() and not set(seeds(seed=2)) & set(seeds())


def test_a_program_gets_a_whole_number_for_each_start():
    keys = {"command": ["sh", "-c", "echo y; echo $(( {{ run_seed }} + 0 )) # {{ a }} {{ k }}"]}
    job = job_of(None, stochastic=True, result="stdout.txt", per_row=True, **keys)
    outputs = build_model(job.simulators[0], None)(np.ones((1, 2))).outputs[0]
    assert len(set(outputs)) == len(T) and outputs.min() > 0


def test_the_scatter_and_the_seeds_last_through_continuing_and_reuse(tmp_path):
    def run(name, runs, seed=None, **options):
        top = {"methods": ["prior"], "prior": {"runs": runs}}
        return covey.run(job_of(seeded, seed=seed, top=top, stochastic=True), tmp_path / name, **options)

    first, second = run("a.h5", 8), run("a.h5", 16)
    assert (first.problem.scatter == second.problem.scatter).all()
    whole = run("b.h5", 16, seed=first.study.seed)
    medians = [each.checkpoint.states["prior"].arrays["q50"].values for each in (second, whole)]
    assert (medians[0] == medians[1]).all()
    assert sum(run("c.h5", 8, seed=5, reuse=[tmp_path / "a.h5"]).checkpoint.reused.values()) >= 16


SHARED_DECK = """
with open(deck + str(os.getpid()), "w") as file:
    file.write(repr(theta))
os.replace(deck + str(os.getpid()), deck)
time.sleep(0.3)
theta = eval(open(deck).read())
"""


@pytest.mark.xdist_group("ranks")
def test_runs_that_share_a_file_are_refused(tmp_path):
    job = decay_job(tmp_path, SHARED_DECK, f"import time\ndeck = {str(tmp_path / 'deck')!r}")
    done = cli("run", job, "-o", tmp_path / "r.h5", *settings(methods=["vbayes"]), ranks=2, expect=2)
    assert "does not repeat when two of its runs are made at once" in done.stderr


@pytest.mark.xdist_group("ranks")
def test_runs_that_begin_to_share_a_file_later_are_noticed(tmp_path):
    job = decay_job(
        tmp_path, SHARED_DECK.replace("0.3", "0.05"), f"import time\ndeck = {str(tmp_path / 'd')!r}"
    )
    run = ("run", job, "-o", tmp_path / "r.h5")
    cli(*run, *settings(methods=["prior"], prior__runs=2))
    assert "made at once" in cli(*run, *settings(methods=["prior"], prior__runs=40), ranks=2, expect=1).stderr
