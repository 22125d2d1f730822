"""Models that end Covey's process, start processes of their own, or give outputs under other names."""

import pytest
from support import cli, decay_job, settings

import covey
from covey.simulators.guard import build_model

PLAN = settings(mcmc__sampler="metropolis", mcmc__steps=60)


@pytest.mark.parametrize(("ending", "ranks"), [("ctypes.CDLL(None).exit(0)", None), ("os._exit(0)", 2)])
def test_a_model_that_ends_the_process_is_moved_to_a_child(tmp_path, ending, ranks):
    job = decay_job(tmp_path, f"if theta['size'] > 6.4: {ending}", "import ctypes")
    run = ("run", job, "-o", tmp_path / "r.h5", *PLAN)
    assert "the model ended the process" in cli(*run, ranks=ranks, expect=75).stderr
    assert "exited with code 0" in cli(*run, expect=3).stdout


def test_an_import_that_ends_the_process_is_refused(tmp_path):
    job = decay_job(tmp_path, top="import ctypes; ctypes.CDLL(None).exit(0)")
    assert "importing model.py ended the process" in cli("check", job, expect=2).stderr


SPAWN = """
with multiprocessing.get_context("spawn").Pool(1) as pool:
    assert pool.apply_async(double, [2]).get(60) == 4
"""


@pytest.mark.parametrize("isolated", [False, True])
def test_a_model_s_spawn_pool_can_import_its_file(tmp_path, isolated):
    job = covey.load_job(decay_job(tmp_path, SPAWN, "import multiprocessing\ndef double(x): return 2 * x"))
    model = build_model(job.simulators[0], None, isolated)
    try:
        assert model(job.parameters.start[None]).ok[0]
    finally:
        model.close()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "height"}, 'returned "height", but not "y"'),
        ({"result": "out.csv"}, 'has no column "y"'),
        ({"result": "uot.csv"}, 'wrote no "uot.csv". Did you mean "out.csv"'),
    ],
)
def test_a_mistyped_name_costs_one_run(tmp_path, keys, message):
    def model(theta, x):
        with (tmp_path / "calls").open("a") as calls:
            calls.write("\n")
        return {"height": [theta["a"]]}

    script = f"echo >> {tmp_path}/calls; printf 'height\\n{{{{ a }}}}\\n' > out.csv"
    how = {"model": model} if "model" in keys else {"command": ["sh", "-c", script], **keys}
    experiment = {"data": {"y": [1.0]}, "observe": {"y": {"sd": 1}}, **how}
    job = covey.Job(parameters={"a": {"prior": "normal", "mean": 1, "sd": 1}}, experiments={"e": experiment})
    with pytest.raises(covey.InputError, match=message):
        covey.run(job)
    assert (tmp_path / "calls").read_text() == "\n"
