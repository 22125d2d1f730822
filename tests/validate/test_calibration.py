"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018).

With data simulated from the prior, the truth's rank among the draws is uniform. The log posterior's rank
is tested too, since it sees faults that no single parameter does (Modrák et al. 2023).
"""

import numpy as np
import pytest
from mcmc.posteriors import job_of, normal
from scipy import stats
from support import sample

from covey.methods.population.mixture import StudentMixture

pytestmark = pytest.mark.validate
TIMES = np.array([0.3, 0.7, 1.2, 2.0, 3.0, 4.5, 7.0])
PARAMETERS = {
    "size": normal(2.0, 1.0),
    "rate": {"prior": "lognormal", "mu": -0.5, "sigma": 0.8},
    "noise": {"prior": "gamma", "shape": 4.0, "scale": 0.05},
}
LEVEL = 0.001  # for each of the four statistics


def model(theta, x):
    return theta["size"] * -np.expm1(-theta["rate"] * x["t"])


def least_p_value(sampler, vectorized, simulations):
    ranks = []
    for seed in range(simulations):
        rng = np.random.default_rng(seed)
        truth = np.array([rng.normal(2, 1), rng.lognormal(-0.5, 0.8), rng.gamma(4, 0.05)])
        outputs = model(dict(zip(PARAMETERS, truth, strict=True)), {"t": TIMES})
        data = {"t": TIMES, "y": outputs + truth[2] * rng.normal(size=len(TIMES))}
        limits = {"sampler": sampler, "target_ess": 100, "max_evaluations": 400_000 if vectorized else 8000}
        job = job_of(PARAMETERS, model, data, {"sd": "noise"}, vectorized, **limits)
        run = sample(job, seed)
        ranks.append(
            [
                *(run.draws < truth).mean(axis=(0, 1)),
                (run.lp < job.problem.log_posterior(truth, outputs)).mean(),
            ]
        )
    return min(stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks))


@pytest.mark.parametrize(
    ("sampler", "vectorized"), [("transport", True), ("surrogate", False), ("metropolis", False)]
)
def test_ranks_are_uniform(sampler, vectorized):
    assert least_p_value(sampler, vectorized, 150) > LEVEL


@pytest.mark.parametrize(("sampler", "vectorized"), [("transport", True), ("surrogate", False)])
def test_a_broken_sampler_fails(sampler, vectorized, monkeypatch):
    log_terms = StudentMixture.log_terms
    monkeypatch.setattr(StudentMixture, "log_terms", lambda *arguments: 0.3 * log_terms(*arguments))
    assert least_p_value(sampler, vectorized, 80) < LEVEL
