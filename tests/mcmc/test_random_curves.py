"""A slice of the sweep over random problems in `make validate`, and its control."""

import numpy as np
import pytest
from mcmc import random_curves, trials
from support import sample


@pytest.mark.parametrize("seed", [3, 6, 7])
def test_both_methods_are_right(seed):
    for outcome in trials.on_curve(seed, ["mcmc", "emulator"]):
        assert not outcome.doubts and not outcome.faults


def test_draws_that_lack_a_tail_are_caught():
    curve = random_curves.curve_of(6)
    quantiles, draws = random_curves.reference_of(curve, 6), sample(curve.job(vectorized=True)).draws
    assert not random_curves.misses(draws, quantiles)
    assert random_curves.misses(draws[draws[..., 0] < np.quantile(draws[..., 0], 0.96)], quantiles)
