"""Bad jobs are refused with the place and the cause, and nothing is written."""

import os
import re

import numpy as np
import pandas
import pytest
from support import cli, decay_job

import covey

FAULTS = [
    ("job.toml", "seed = 3", "sede = 3", 'job.toml: sede: unknown key. Did you mean "seed"?'),
    ("job.toml", "target_ess", "target_es", 'mcmc.target_es: unknown key. Did you mean "target_ess"?'),
    ("job.toml", "mean = 5.0", "maen = 5.0", 'parameters.size.maen: unknown key. Did you mean "mean"?'),
    ("job.toml", "{ sd = ", "{ sdd = ", 'experiments.decay.observe.y.sdd: unknown key. Did you mean "sd"?'),
    ("job.toml", "[mcmc]", "[dask]\nworker = 2\n[mcmc]", 'dask.worker: unknown key. Did you mean "workers"?'),
    ("job.toml", "sd = 3.0", "sd = -3.0", "parameters.size.sd: must be greater than 0, not -3"),
    (
        "job.toml",
        "sd = 3.0",
        'sd = "3.0"',
        "parameters.size.sd: must be a valid number or a valid list, not '3.0'",
    ),
    ("job.toml", "sd = 3.0", "sd = nan", "parameters.size.sd: must be a finite number"),
    ("job.toml", "sd = 3.0", "sd = 3.O", "job.toml: is not valid TOML: Unclosed inline table (at line 5"),
    ("job.toml", ", sd = 3.0", "", 'parameters.size: the key "sd" is missing'),
    ("job.toml", "sd = 3.0", "sigma = 3.0", "parameters.size.sigma: not a key of a normal prior"),
    ("job.toml", "sd = 3.0", "sd = 3.0, lower = 2, upper = 1", "lower (2) must be less than upper (1)"),
    ("job.toml", "sd = 3.0", "sd = 3.0, lower = 2, start = 1", "parameters.size.start: the prior"),
    ("job.toml", "sd = 3.0", "sd = 3.0, value = 1", 'a parameter with a "value" is fixed'),
    ("job.toml", "sd = 3.0", "sd = [1, 2], size = 3", "parameters.size.sd: has 2 values"),
    (
        "job.toml",
        "sd = 3.0",
        "sd = 3.0, size = 100000",
        "parameters.size.size: must be less than or equal to 1000",
    ),
    ("job.toml", '"normal"', '"normall"', 'unknown prior "normall". Did you mean "normal"?'),
    ("job.toml", '"normal", mean = 5.0, sd = 3.0', '"flat"', 'parameters.size: a flat prior needs a "start"'),
    ("job.toml", "size =", "draw =", 'parameters.draw: "draw" names an axis'),
    ("job.toml", 'sd = "noise"', "sd = -1", "observe.y.sd: must be greater than 0, not -1"),
    (
        "job.toml",
        'sd = "noise"',
        'sd = "nois"',
        'neither a parameter nor a column of data.csv. Did you mean "noise"?',
    ),
    ("job.toml", 'sd = "noise"', 'sd = "t"', 'data.csv, line 2, column "t": an error must be above 0'),
    ("job.toml", 'sd = "noise"', 'sd = "noise", relative = 0.1', "observe.y: give exactly one of"),
    ("job.toml", 'sd = "noise"', "covariance = [[1.0]]", "observe.y: covariance: has shape (1, 1)"),
    ("job.toml", "observe.y", "observe.Y", 'experiments.decay.observe.Y: data.csv has no column "Y"'),
    ("job.toml", "data.csv", "dta.csv", "experiments.decay.data: "),
    ("job.toml", "model.py", "modle.py", "experiments.decay.model: there is no file"),
    ("job.toml", ":predict", ":predct", 'model.py has no function "predct". Did you mean "predict"?'),
    ("job.toml", "observe.y", 'uses = ["size"]\nobserve.y', "parameters.rate: is not used by any model"),
    ("job.toml", "observe.y", 'uses = ["sise"]\nobserve.y', 'uses: there is no parameter "sise"'),
    ("job.toml", "chains = 4", "steps = 100", 'mcmc.steps: applies only with sampler = "metropolis"'),
    ("job.toml", "chains = 4", 'sampler = "metropolis"\nsteps = 10\nburn_in = 20', "fewer than 4 draws"),
    (
        "job.toml",
        "chains = 4",
        'sampler = "metropolis"\nproposal_sd = { size = 1 }',
        'no value for "rate" and "noise"',
    ),
    ("job.toml", "chains = 4", "chains = 0", "mcmc.chains: must be greater than or equal to 1, not 0"),
    (
        "job.toml",
        "seed = 3",
        'methods = ["mcmc", "nuts"]',
        "methods[1]: must be 'prior', 'vbayes', 'sqp', 'emulator' or 'mcmc', not 'nuts'",
    ),
    ("job.toml", "seed = 3", 'max_time = "soon"', "max_time: must be a number of seconds"),
    ("data.csv", "3.8", "3.8x", 'data.csv, line 4, column "y"'),
    ("data.csv", "\n2,", "\n2o,", 'data.csv, line 5, column "t"'),
    ("model.py", 'x["t"]', 'x["T"]', 'experiments.decay.model: data.csv has no column "T"'),
    ("model.py", 'x["t"]', 'x["t"][1:]', 'the model returned shape (8,) for "y". It must be (9,)'),
    ("model.py", "    return", "    _ =", 'the model returned None for "y"'),
    (
        "model.py",
        'theta["size"]',
        'theta["mass"]',
        "the model raised KeyError: 'mass' (model.py, line 7). That was at the start, size = 5",
    ),
    ("model.py", 'theta["size"]', "np.nan", 'the model gave nan for "y" at data.csv, line 2'),
    ("model.py", "import os", "import os os", "importing model.py raised SyntaxError"),
]


@pytest.mark.parametrize(("file", "old", "new", "message"), FAULTS)
def test_a_fault_is_named(tmp_path, file, old, new, message):
    job = decay_job(tmp_path / "job")
    text = (job.parent / file).read_text()
    assert old in text
    (job.parent / file).write_text(text.replace(old, new, 1))
    with pytest.raises(covey.InputError, match=re.escape(message)):
        covey.run(job, tmp_path / "out.h5")
    assert os.listdir(tmp_path) == ["job"]


@pytest.mark.parametrize(
    "words",
    [
        ("run", "none.toml"),
        ("run", "job.toml", "--set", "x"),
        ("run", "job.toml", "-o", "no/such.h5"),
        ("check", "data.csv"),
        ("summary", "job.toml"),
    ],
)
def test_the_command_exits_2_with_one_line(tmp_path, words):
    decay_job(tmp_path)
    done = cli(*words, cwd=tmp_path, expect=2)
    assert len(done.stderr.splitlines()) == 1 and not done.stdout
    assert sorted(os.listdir(tmp_path)) == ["data.csv", "job.toml", "model.py"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('theta = theta | {"rate": 0 * theta["rate"] + theta["rate"].mean()}', "differs by"),
        ('theta = theta if theta["rate"] > 0 else None', "whose points all run one at a time"),
        ('theta = theta | {"rate": theta["rate"][0], "size": theta["size"][0]}', "It must be (1, 9)"),
    ],
)
def test_a_model_that_is_not_really_vectorized_is_refused(tmp_path, body, message):
    job = covey.load_job(decay_job(tmp_path, body), {"experiments.decay.vectorized": True})
    with pytest.raises(covey.InputError, match=re.escape(message)):
        covey.run(job)


def test_a_job_file_from_windows_reads_the_same(tmp_path):
    job = decay_job(tmp_path)
    clean = covey.load_job(job).keys
    job.write_bytes(b"\xef\xbb\xbf" + job.read_bytes().replace(b"\n", b"\r\n"))
    assert covey.load_job(job).keys == clean
    job.write_bytes(b"# \xb5m\n" + job.read_bytes()[3:])
    with pytest.raises(covey.InputError, match="UTF-8"):
        covey.load_job(job)


def test_a_job_made_in_python_takes_frames_arrays_and_closures():
    frame, power = (
        pandas.DataFrame({"x": [1.0, 2.0, 3.0], "y (m/s)": [2.0, 8.0, 18.0], "who": list("abc")}),
        2,
    )

    def model(theta, x):
        return theta["k"][0] * x["x"] ** power + theta["k"][1] + theta["shift"].sum()

    job = covey.Job(
        seed=np.int64(1),
        methods=("vbayes",),
        parameters={"k": {"prior": "flat", "start": np.ones(2)}},
        experiments={
            "e": {
                "data": frame,
                "model": model,
                "constants": {"shift": (1, 2)},
                "observe": {"y (m/s)": {"sd": 0.1}},
            }
        },
    )
    result = covey.run(job)
    assert result.gaussians["vbayes"].mode == pytest.approx([2, -3], abs=1e-3)
    assert {name: list(column) for name, column in result.contents.tables["e"].items()} == frame.to_dict(
        "list"
    )
