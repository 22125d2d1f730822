"""The short summary: what it leads with, what it calls good, and whether its advice works."""

import re
import textwrap
from dataclasses import replace

import numpy as np
import pytest
from report import kinds
from report.kinds import NORMAL, experiment, job, line_data, quietly
from support import cli

import covey
from covey.report.verdict import answers


def tones(result):
    return {answer.question.split()[-1].rstrip("?"): answer.tone for answer in answers(result)}


def test_six_parameters_fit_a_screen_and_the_rest_is_in_the_details():
    result = kinds.result("six")
    assert sum(len(textwrap.wrap(line, 80)) or 1 for line in str(result).splitlines()) <= 24
    assert re.search(r"^parameter +mean +sd +5% +95% +by the data$", str(result), re.MULTILINE)
    for words in ("best draw", "sampling error of the mean", "MCMC covariance", "strongest correlations"):
        assert words in result.details() and words not in str(result)
    assert not re.search("MAP|MC error", result.details())


def test_many_parameters_are_cut_short_only_in_the_short_summary():
    result = kinds.result("hundred")
    assert len(str(result).splitlines()) < 40 and "and 80 more" in str(result)
    assert re.search(r"^k\[99\] ", result.details(), re.MULTILINE)


def test_the_count_of_runs_is_every_call_of_the_model():
    calls = []

    def model(theta, x):
        calls.append(theta)
        return kinds.line(theta, x)

    main = experiment(model, vectorized=False)
    result = quietly(job(methods=["vbayes"], experiments={"main": main}, output={"check_gaussians": True}))
    assert f"Model runs: {len(calls):,}, of which checks made" in str(result)
    assert result.to_dict()["total_evaluations"] == len(calls) > 10 * result.evaluations["vbayes"]


def test_two_modes_come_first_and_no_mean_or_ellipse_spans_them():
    main = experiment(lambda t, x: t["a"] ** 2 + t["b"] * x["x"])
    result = quietly(job({"a": NORMAL | {"mean": 0.5}, "b": NORMAL}, experiments={"main": main}))
    weight, text = np.mean(result.draws["a"] > 0), str(result)
    assert [mode.weight for mode in result.modes] == pytest.approx([weight, 1 - weight])
    assert text.index("No: 2 modes") < text.index("Mode 1") and tones(result)["answer"] == "mixed"
    means = [float(mean) for mean in re.findall(r"^a +(\S+)", text, re.MULTILINE)]
    assert means == pytest.approx([1, -1], abs=0.1)
    ellipses = [line.get_xdata() for line in result.figure("pairs").axes[1].lines[1:]]
    assert len(ellipses) == 2 and max(map(np.ptp, ellipses)) < 0.3


def test_unmixed_draws_are_not_the_estimates_of_a_summary_that_rests_on_a_gaussian():
    stuck = kinds.plan(80, tune_in=0, proposal_sd={"a": 1e6, "b": 1e6})
    result = quietly(job(methods=["vbayes", "mcmc"], mcmc=stuck))
    mode = float(re.search(r"Estimates, from the VBayes Gaussian:\n.*\na +(\S+)", str(result))[1])
    assert mode == pytest.approx(result.gaussians["vbayes"].mode[0], abs=1e-3)
    assert "All of the MCMC draws, which have not mixed" in result.details()


def test_nothing_is_green_that_rests_on_something_poor_or_unknown():
    checked = kinds.result("two")
    assert set(tones(checked).values()) == {"good"}
    unchecked = quietly(job(methods=["vbayes"]))
    poor = replace(checked.checkpoint.checks["vbayes"], verdict="poor")
    checkpoint = replace(unchecked.checkpoint, checks={"vbayes": poor})
    for result in (
        unchecked,
        covey.Result(replace(unchecked.contents, checkpoint=checkpoint)),
        kinds.result("stuck"),
    ):
        assert "good" not in tones(result).values()
    assert tones(kinds.result("one row"))["data"] == "mixed"
    assert "What did the data inform? Unknown" in str(kinds.result("stuck"))


JOB = """seed = 1
methods = ["vbayes"]
[parameters]
a = { prior = "normal", mean = 1, sd = 3 }
b = { prior = "normal", mean = 1, sd = 3 }
s = { prior = "lognormal", mu = -2, sigma = 1.5 }
"""
EXPERIMENT = '[experiments.c{0}]\ndata = "c{0}.csv"\nmodel = "model.py:f"\nobserve.y = {{ sd = {1} }}\n'


def written(folder, curves, sd):
    (folder / "model.py").write_text('def f(theta, x):\n    return theta["a"] + theta["b"] * x["x"]\n')
    for index, curve in enumerate(curves):
        np.savetxt(
            folder / f"c{index}.csv", np.column_stack(list(curve.values())), delimiter=",", header="x,y"
        )
    top = JOB if sd == '"s"' else JOB[: JOB.index("s = { prior")]
    (folder / "job.toml").write_text(top + "".join(EXPERIMENT.format(i, sd) for i in range(len(curves))))
    return folder / "job.toml"


def mended(path, result):
    """The job, with the lines that the summary gives."""
    text = path.read_text()
    for line in re.findall(r"^    (\S+ = .*)", str(result), re.MULTILINE):
        if line.startswith("observe"):
            text = re.sub(r"observe.*", line, text)
        else:
            text = text.replace("[parameters]", f"[parameters]\n{line}")
    path.write_text(text)
    return quietly(path)


def test_curves_that_disagree_are_too_narrow_by_what_their_scatter_shows_and_the_advice_mends_it(tmp_path):
    shifts, curves = np.random.default_rng(3).normal(0, 0.5, 10), [line_data(40, i, 0.02) for i in range(10)]
    path = written(tmp_path, [c | {"y": c["y"] + d} for c, d in zip(curves, shifts, strict=True)], '"s"')
    result, right = quietly(path), shifts.std(ddof=1) / 10**0.5
    stated = float(re.search(r'too narrow: by about ([\d.]+) times for "a"', str(result))[1])
    assert stated * result.covariances["vbayes"][0, 0] ** 0.5 == pytest.approx(right, rel=0.25)
    assert not re.search("too large|wider", result.details()) and tones(result)["data"] != "good"
    after = mended(path, result)
    assert not any(fit.flags for fit in after.fits)
    assert after.summary().vbayes_sd["a"] == pytest.approx(right, rel=0.4)


@pytest.mark.parametrize(
    ("sd", "outlier", "flag"),
    [(0.03, 0, "noise too small"), (0.4, 0, "noise too large"), (0.1, 1, "outlier")],
)
def test_the_other_advice_mends_what_it_is_for(tmp_path, sd, outlier, flag):
    data = line_data(40, seed=4)
    data["y"][7] += outlier
    result = quietly(path := written(tmp_path, [data], sd))
    assert result.fits[0].flags == (flag,)
    assert mended(path, result).fits[0].flags == ()


def test_the_command_has_details(tmp_path):
    result = quietly(job(methods=["vbayes"]), output=tmp_path / "line.h5")
    assert cli("summary", tmp_path / "line.h5", "--details").stdout == result.details() + "\n"
