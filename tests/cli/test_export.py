"""`covey export`, and what `covey check` shows."""

import io
import subprocess

import numpy as np
import pandas
import pytest
from support import cli

import covey
from covey.cli import parser
from covey.cli.export import main

JOB = """
seed = 1
methods = ["vbayes"]
parameters.a = { prior = "normal", mean = 1, sd = 1 }
[experiments.e]
data = "data.csv"
command = ["sh", "deck"]
templates = { deck = "deck.in" }
constants = { load = 2 }
result = { file = "stdout.txt", after = "node", until = "End" }
observe.y = { sd = 0.1 }
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "job.toml").write_text(JOB)
    (folder / "data.csv").write_text("node,y\n2,3.1\n1,1.4\n")
    (folder / "deck.in").write_text("printf 'Title\\nnode y\\n1 {{ a }}\\n2 {{ a * load }}\\nEnd\\n'\n")
    return folder, covey.run(folder / "job.toml", folder / "job.h5").gaussians["vbayes"]


@pytest.fixture
def export(capfd, monkeypatch):
    """The command in this process, which is quicker; gives what it printed."""

    def export(*words, cwd):
        monkeypatch.chdir(cwd)
        capfd.readouterr()
        assert main(parser().parse_args(["export", *map(str, words)])) == 0
        return capfd.readouterr().out

    return export


def test_check_shows_the_lines_that_it_read_beside_the_data(study, tmp_path):
    shown = cli("check", "job.toml", "--keep", tmp_path, cwd=study[0]).stdout
    rows = [line.split() for line in shown[shown.index("e: read 2 rows from stdout.txt") :].splitlines()]
    assert rows[1] == ["line", "node", "y"] and rows[3][:2] == ["4", "2"] and rows[4][-1] == "node:"
    assert rows[6] == ["2", "3.1", rows[3][2]]
    assert all((kept / "stdout.txt").is_file() for kept in tmp_path.iterdir()) and any(tmp_path.iterdir())


def test_a_gaussian_s_draws(study, export):
    folder, gaussian = study
    draws = pandas.read_csv(io.StringIO(export("job.h5", cwd=folder)))
    assert len(draws) == 4000 and draws.a.mean() == pytest.approx(7.61 / 5.01, abs=1e-3)
    assert draws.a.var() == pytest.approx(gaussian.covariance[0, 0], rel=0.01)
    with pytest.raises(covey.InputError, match="left alone"):
        export("job.h5", "-o", "data.csv", cwd=folder)


def test_a_chain_s_draws_are_its_own(study, export, tmp_path):
    job = covey.Job(
        parameters={"k": {"prior": "normal", "mean": 0, "sd": 1, "size": 2}},
        experiments={"e": {"data": {"y": [1, 2]}, "model": lambda p, x: p["k"], "observe": {"y": {"sd": 1}}}},
        mcmc={"sampler": "metropolis", "steps": 4000, "chains": 2},
        seed=1,
    )
    kept = covey.run(job, tmp_path / "k.h5").draws["k"]
    export("k.h5", "--draws", 50, "-o", "k.csv", cwd=tmp_path)
    table = pandas.read_csv(tmp_path / "k.csv", dtype={"k[0]": str, "k[1]": str})
    np.testing.assert_array_equal(table[["k[0]", "k[1]"]].map(float), kept[table.chain, table.draw])
    arguments = ["--job", study[0] / "job.toml", "--best", "--decks", "decks"]
    with pytest.raises(covey.InputError, match="Use the job that made it"):
        export("k.h5", *arguments, cwd=tmp_path)


def test_decks_are_ready_to_run_and_replace_nothing(study, tmp_path):
    folder, gaussian = study
    arguments = [
        "export",
        "job.h5",
        "--job",
        "job.toml",
        "--best",
        "--constant",
        "load=10",
        "--decks",
        tmp_path,
    ]
    cli(*arguments, cwd=folder)
    command = (tmp_path / "best/covey-run.txt").read_text().splitlines()[0]
    printed = subprocess.check_output(command, shell=True, cwd=tmp_path / "best", text=True).split()
    assert [float(printed[4]), float(printed[6])] == [gaussian.mode[0], 10 * gaussian.mode[0]]
    assert "left alone" in cli(*arguments, cwd=folder, expect=2).stderr
    assert (tmp_path / "best/deck").exists()


def test_a_prior_ensemble_has_points_and_a_best_run_too(study, export, tmp_path):
    job = covey.load_job(study[0] / "job.toml", {"methods": ["prior"], "prior.runs": 32})
    covey.run(job, tmp_path / "prior.h5")
    draws, best = (
        pandas.read_csv(io.StringIO(export("prior.h5", *more, cwd=tmp_path))).a for more in ([], ["--best"])
    )
    assert len(draws) == 32 and best[0] == draws[abs(draws - 7.6 / 5).argmin()]
