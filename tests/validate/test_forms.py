"""Every form of prior and likelihood under MCMC and the emulator: against quadrature, and by simulation."""

import json

import numpy as np
import pytest
from mcmc.answers import faults
from problem.forms import FORMS, KERNELS, line, lognormal, normal
from problem.test_forms import errors
from scipy import stats
from support import case_folder, reference

import covey

pytestmark = pytest.mark.validate
LEVEL = 0.001  # for each statistic's ranks
T, GROUP = np.tile([0.2, 0.5, 0.6, 1.1, 1.9], 4), np.repeat(np.arange(4), 5)


@pytest.mark.parametrize("method", ["mcmc", "emulator"])
@pytest.mark.parametrize("name", FORMS)
def test_against_quadrature(name, method):
    form = FORMS[name]
    result = covey.run(form.job(vectorized=False, methods=[method]))
    assert not result.doubts
    mean, sd = errors(form, result.parameters, result.statistics["mean"], result.statistics["sd"])
    assert mean < 0.15 and sd < 0.1
    attrs = result.to_datatree()[method].attrs
    assert abs(attrs["log_evidence"] - form.exact[1]) < 0.1 + 3 * attrs["log_evidence_error"]


def with_discrepancy(rng, stretch=1.0):
    truth = [rng.normal(2, 1), *rng.lognormal(np.log([0.1, 0.3, 0.6]), 0.5)]
    process = (
        truth[2] ** 2 * KERNELS["exponential"](abs(T[:, None] - T) / truth[3]) * (GROUP[:, None] == GROUP)
    )
    y = rng.multivariate_normal(truth[0] * T + 0.5, stretch * process + truth[1] ** 2 * np.eye(20))
    parameters = {
        "a": normal(2, 1),
        "s": lognormal(0.1, 0.5),
        "tau": lognormal(0.3, 0.5),
        "l": lognormal(0.6, 0.5),
    }
    return truth, y, parameters, {"sd": "s", "discrepancy": {"along": "t", "sd": "tau", "length": "l"}}


def with_hierarchy(rng, stretch=1.0):
    a, mu, tau = rng.normal(2, 1), rng.normal(0, 1), abs(rng.normal(0, 0.5))
    b = rng.normal(mu, stretch * tau, 4)
    parameters = {
        "a": normal(2, 1),
        "mu": normal(0, 1),
        "tau": normal(0, 0.5),
        "b": normal("mu", "tau", per="e"),
    }
    return [a, mu, tau, *b], rng.normal(a * T + b[GROUP], 0.5), parameters, {"sd": 0.5}


def least_p_value(simulate, count, stretch=1.0):
    """Simulation-based calibration (Talts et al. 2018), on synthetic data."""
    ranks = []
    for seed in range(count):
        truth, y, parameters, noise = simulate(np.random.default_rng(seed), stretch)
        experiment = {"data": {"t": T, "y": y, "g": GROUP}, "group": "g", "model": line, "vectorized": True}
        experiments = {"e": experiment | {"observe": {"y": noise}}}
        result = covey.run(
            covey.Job(seed=seed, parameters=parameters, experiments=experiments, mcmc={"target_ess": 100})
        )
        ranks.append((truth > result.chains.T).mean(axis=(0, 1)))
    return min(stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks))


@pytest.mark.filterwarnings("ignore:This result")
@pytest.mark.parametrize("simulate", [with_discrepancy, with_hierarchy])
def test_ranks_are_uniform(simulate):
    assert least_p_value(simulate, 100) > LEVEL


@pytest.mark.filterwarnings("ignore:This result")
@pytest.mark.parametrize("simulate", [with_discrepancy, with_hierarchy])
def test_ranks_are_not_uniform_for_data_from_another_model(simulate):
    assert least_p_value(simulate, 25, stretch=9.0) < LEVEL


def test_eight_schools_in_its_centred_form():
    effect = {"prior": "normal", "mean": "mu", "sd": "tau", "size": 8}
    parameters = {"mu": normal(0, 5), "tau": {"prior": "cauchy", "loc": 0, "scale": 5}, "effect": effect}
    experiment = {
        "data": case_folder("eight_schools") / "data.csv",
        "model": lambda theta, x: theta["effect"],
    }
    experiments = {"schools": experiment | {"observe": {"y": {"sd": "error"}}}}
    result = covey.run(covey.Job(seed=1, parameters=parameters, experiments=experiments))
    assert not faults(
        result.chains.transpose(1, 2, 0), result.parameters, reference("eight_schools")["parameters"]
    )


@pytest.mark.parametrize(
    ("job", "answer", "method", "most"),
    [
        ("job", "reference", "mcmc", 5000),
        ("specimens", "specimens.reference", "mcmc", 10_000),
        ("job", "reference", "emulator", 500),
    ],
)
def test_titanium(job, answer, method, most):
    folder = case_folder("ti64")
    result = covey.run(
        covey.load_job(folder / f"{job}.toml", {"methods": [method], "max_evaluations": most + 120})
    )
    exact = json.loads((folder / f"{answer}.json").read_text())["parameters"]
    assert not result.doubts and result.evaluations[method] <= most
    assert not faults(result.chains.transpose(1, 2, 0), result.parameters, exact)


def test_titanium_under_constraints():
    result = covey.run(covey.load_job(case_folder("ti64") / "ptw.toml"))
    assert not result.doubts
    assert len(result.runs.query("yInf < y0 < s0 and yInf < sInf < s0")) == len(result.runs)
