"""The emulator on models that scatter, and on a table of runs with no model."""

import shutil

import numpy as np
import pandas as pd
import pytest
from support import case, cases, reference, require

import covey

pytestmark = [pytest.mark.validate, pytest.mark.filterwarnings("ignore:This result is not to be trusted")]


@pytest.mark.parametrize("seed", range(1, 11))
@pytest.mark.parametrize(("name", "kind"), [("hard/jitter", "jitter"), ("hard/stochastic", "random")])
def test_a_model_that_scatters(name, kind, seed):
    keys = {"methods": ["emulator"], "max_evaluations": 600, "seed": seed}
    result, expected = covey.run(case(name, keys)), reference(name)["parameters"]
    shifts = [(result.draws[key].mean() - each["mean"]) / each["sd"] for key, each in expected.items()]
    widths = [result.draws[key].std() / each["sd"] for key, each in expected.items()]
    assert result.study.scatter.kind == kind and not result.doubts
    assert np.abs(shifts).max() < 0.3 and np.abs(np.subtract(widths, 1)).max() < 0.25


def test_argon_keeps_both_of_its_modes():
    """The reference has one mode. The mean of 30 runs also meets the data near sig = 3.51."""
    require("lmp", shutil.which("lmp"), "lmp is not on the PATH")
    result = covey.run(case("programs/argon", {"max_evaluations": 200}))
    low, high = np.quantile(result.draws["sig"], [0.025, 0.975])
    assert result.study.scatter.kind == "stochastic"
    assert low < reference("programs/argon")["parameters"]["sig"]["mean"] < 3.505 < high


def test_flyer_s_intervals_hold_the_truth():
    """Each of 50 runs that the table lacks, with noise added, is the data."""
    folder, rng = cases() / "flyer", np.random.default_rng(1)
    data, others = pd.read_csv(folder / "data.csv"), pd.read_csv(folder / "other_runs.csv")
    held, widths = [], []
    for _, run in others[:50].iterrows():
        made = data.assign(velocity=rng.normal(run[data.feature].to_numpy(), data.error))
        draws = covey.run(covey.load_job(folder / "job.toml", {"experiments.plates.data": made})).draws
        ends = {name: np.quantile(values, [0.05, 0.95]) for name, values in draws.items()}
        held.append([low < run[name] < high for name, (low, high) in ends.items()])
        widths.append(draws["vel1"].std() / (0.0024 / 12**0.5))
    assert 0.85 <= np.mean(held) <= 0.95 and np.mean(widths) < 0.7
