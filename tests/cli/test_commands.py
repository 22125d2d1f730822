"""`check`, `summary` and the progress bar, as a user sees them."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from support import ROOT, cli, command, decay_job, settings

import covey


def test_check_says_what_it_read_and_what_it_will_cost_and_writes_nothing(tmp_path):
    job = decay_job(tmp_path / "job", 'print("ran")\nimport time\ntime.sleep(0.05)')
    done = cli("check", job, cwd=tmp_path)
    for words in (
        "9 rows of data.csv",
        "columns t, y",
        "gamma(2, 0.2)",
        " ms.",
        "max_evaluations = 1,000,000",
    ):
        assert words in done.stdout
    # The start, two runs for the scatter, and one for whether it reads the noise parameter.
    assert done.stderr.split() == ["ran"] * 4 and os.listdir(tmp_path) == ["job"]


def test_summary_prints_what_run_printed_and_the_same_as_json(tmp_path):
    job, unit = decay_job(tmp_path, 'print("chatter")'), "[bold]$\\mu$m<b>"
    ran = cli(
        "run", job, *settings(parameters__size__unit=unit), "--set", "mcmc.sampler=metropolis", cwd=tmp_path
    )
    assert ran.stdout == cli("summary", "job.h5", cwd=tmp_path).stdout
    assert f"size ({unit})" in ran.stdout and "chatter" not in ran.stdout
    found = json.loads(cli("summary", "job.h5", "--json", cwd=tmp_path).stdout)
    result = covey.load_result(tmp_path / "job.h5")
    rate = result.draws["rate"]
    assert (
        found["parameters"]["rate"]["mean"]
        == pytest.approx(rate.mean())
        == result.summary().loc["rate", "mean"]
    )
    assert found["parameters"]["rate"]["q95"] == pytest.approx(np.quantile(rate, 0.95))
    assert found["mcmc"]["covariance"][0][1] == pytest.approx(
        np.cov(result.draws["size"].ravel(), rate.ravel())[0, 1]
    )


def test_a_run_that_cannot_converge_exits_3_with_the_reason_and_goes_on_when_allowed(tmp_path):
    job = decay_job(tmp_path)
    done = cli("run", job, *settings(mcmc__max_evaluations=500), cwd=tmp_path, expect=3)
    assert "max_evaluations" in done.stderr and "untrusted" in cli("summary", "job.h5", cwd=tmp_path).stdout
    cli("run", job, cwd=tmp_path)


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_terminal_gets_a_progress_bar(tmp_path, ranks):
    ours, theirs = pty.openpty()
    words, shown = command("run", ROOT / "jobs/trinity.toml", ranks=ranks), b""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": theirs}
    with subprocess.Popen(words, cwd=tmp_path, env=os.environ | {"TERM": "xterm"}, **streams) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    for words in ("\r", "━", "burn-in", "collection", "acceptance", "R-hat", "ESS", "left"):
        assert words in shown.decode()
    assert "…" not in shown.decode()
