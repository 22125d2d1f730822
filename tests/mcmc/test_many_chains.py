"""What every rank is sent, and holds, stays small however many chains there are."""

import pickle

import numpy as np
from support import decay_job, sample

import covey
from covey.methods.mcmc import history
from covey.parallel.ensemble import RankEnsemble

ROWS = 5000


def test_further_chains_send_neither_outputs_nor_draws(tmp_path, monkeypatch):
    path = decay_job(tmp_path)
    times = np.linspace(0, 9, ROWS)
    (tmp_path / "data.csv").write_text("t,y\n" + "".join(f"{t},{6 * np.exp(-t / 3)}\n" for t in times))
    keys = {"sampler": "metropolis", "chains": 24, "steps": 100, "burn_in": 20, "tune_in": 20, "delay": 0}
    job = covey.load_job(path, {f"mcmc.{key}": value for key, value in keys.items()})
    unlimited, sizes, usual = sample(job), [], RankEnsemble.map

    def measured(self, task, items):
        values = usual(self, task, items)
        sizes.extend(len(pickle.dumps(value)) for value in values[history.TRACED_CHAINS :])
        return values

    monkeypatch.setattr(history, "OUTPUT_VALUES", 10 * ROWS)
    monkeypatch.setattr(RankEnsemble, "map", measured)
    limited = sample(job)
    assert sizes and max(sizes) < 1200  # a block's draws are 1,600 bytes, and one run's outputs 40,000
    np.testing.assert_array_equal(limited.draws, unlimited.draws)
    marked = limited.sampling.history.samples.marked
    assert len(marked) == 5
    np.testing.assert_allclose(marked[..., 3:], marked[..., :1] * np.exp(-marked[..., 1:2] * times))
