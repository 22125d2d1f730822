"""The diagnostics equal ArviZ's."""

import tracemalloc

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from covey.methods.mcmc.diagnostics import diagnose, tabulate


@pytest.mark.parametrize("shape", [(4, 1000), (3, 501), (2, 40), (8, 5000)])
@pytest.mark.parametrize("memory", [-0.5, 0.0, 0.7, 0.99])
@pytest.mark.parametrize("kind", ["plain", "ties", "apart", "heavy"])
def test_against_arviz(shape, memory, kind):
    rng = np.random.default_rng(shape)
    draws = lfilter([1], [1, -memory], rng.standard_t(1.5 if kind == "heavy" else 50, shape))
    if kind == "ties":  # as a Metropolis chain has
        draws = np.take_along_axis(
            draws, np.maximum.accumulate(np.arange(shape[1]) * (rng.random(shape) < 0.3), 1), 1
        )
    draws[0] += draws.std() * (kind == "apart")
    expected = [
        array_stats.rhat(draws, method="identity"),
        array_stats.rhat(draws, method="rank"),
        array_stats.ess(draws, method="bulk"),
        array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
        array_stats.mcse(draws, method="mean"),
    ]
    assert diagnose(draws) == pytest.approx(np.array(expected), rel=1e-6)


@pytest.mark.parametrize(
    "draws", [np.ones((4, 100)), np.arange(4.0)[:, None] * np.ones(100), np.zeros((4, 0))]
)
def test_chains_that_never_moved_do_not_pass(draws):
    diagnostics = tabulate([diagnose(draws)])
    assert diagnostics.worst_rhat > 1.01 and diagnostics.least_ess < 10


@pytest.mark.parametrize("count", [200_000, 200_001])
def test_the_work_takes_few_copies_of_one_parameter(count):
    draws = np.random.default_rng(count).standard_normal((4, count // 2 + 1)).repeat(2, axis=1)[:, :count]
    tracemalloc.start()
    diagnose(draws)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * draws.nbytes
