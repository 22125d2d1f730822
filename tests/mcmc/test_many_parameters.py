"""Many parameters that many observations each inform, with a linear model whose posterior is known."""

import numpy as np
from support import mcse, sample

import covey

SIZE, ROWS = 60, 700
DESIGN = np.random.default_rng(0).standard_normal((ROWS, SIZE))


def sampled():
    experiment = {"data": {"y": np.zeros(ROWS)}, "model": lambda theta, x: DESIGN @ theta["k"]}
    parameters = {"k": {"prior": "flat", "start": 0.1, "size": SIZE}}
    experiments = {"e": experiment | {"observe": {"y": {"sd": 1}}}}
    run = sample(covey.Job(seed=1, parameters=parameters, experiments=experiments, mcmc={"target_ess": 400}))
    squares = ((run.draws @ DESIGN.T) ** 2).sum(axis=-1)  # chi-squared
    assert not run.state.doubts
    assert abs(squares.mean() - SIZE) < 4 * mcse(squares) < abs(squares.mean() - 1.1 * SIZE)
    return run


def test_outputs_are_compressed_without_losing_a_direction():
    run = sampled()
    assert run.state.sampler == "surrogate" and run.evaluations < 5000
