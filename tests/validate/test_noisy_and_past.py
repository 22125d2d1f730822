"""The emulator on models that scatter, and on a table of runs with no model."""

import shutil

import numpy as np
import pandas as pd
import pytest
from support import cases, reference, require

import covey

pytestmark = [pytest.mark.validate, pytest.mark.filterwarnings("ignore:This result is not to be trusted")]
SOLID = (
    "the draws have a second mode, at sig = 3.51, where real runs meet the data but the reference has none"
)


@pytest.mark.parametrize(
    ("name", "kind", "runs", "within"),
    [
        ("hard/jitter", "jitter", 600, 0.3),
        ("hard/stochastic", "random", 600, 0.3),
        pytest.param("programs/argon", "stochastic", 200, 1, marks=pytest.mark.xfail(reason=SOLID)),
    ],
)
def test_a_model_that_scatters(name, kind, runs, within):
    require("lmp", name != "programs/argon" or shutil.which("lmp"), "lmp is not on the PATH")
    result = covey.run(
        covey.load_job(cases() / name / "job.toml", {"methods": ["emulator"], "max_evaluations": runs})
    )
    expected = reference(name)["parameters"]
    shifts = [(result.draws[key].mean() - each["mean"]) / each["sd"] for key, each in expected.items()]
    widths = [result.draws[key].std() / each["sd"] for key, each in expected.items()]
    assert result.study.scatter.kind == kind and np.abs(shifts).max() < within
    assert np.abs(np.subtract(widths, 1)).max() < 0.25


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
