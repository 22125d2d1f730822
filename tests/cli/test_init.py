"""`covey init`."""

import os

import numpy as np
from support import cli

import covey


def test_the_starter_runs_by_the_command_that_init_prints(tmp_path):
    printed = cli("init", "my study", cwd=tmp_path).stdout
    assert "covey run 'my study/job.toml' -n 2" in printed
    cli("run", "my study/job.toml", "-n", 2, cwd=tmp_path)
    result = covey.load_result(tmp_path / "job.h5")
    assert result.status == "finished"
    assert np.std(result.draws["start_temperature"]) < 2  # the prior's is 10


def test_nothing_is_written_beside_a_file_of_the_same_name(tmp_path):
    (tmp_path / "data.csv").write_text("mine")
    assert "data.csv: exists already" in cli("init", tmp_path, expect=2).stderr
    assert os.listdir(tmp_path) == ["data.csv"] and (tmp_path / "data.csv").read_text() == "mine"


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "study").touch()
    assert "study: cannot be written" in cli("init", tmp_path / "study", expect=2).stderr
