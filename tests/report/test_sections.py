"""What the summary says of held-out members, derived quantities, the prior ensemble and the evidence."""

import re

import numpy as np
import pytest
from report import kinds
from report.kinds import NORMAL, experiment, job, quietly
from scipy.stats import multivariate_normal


def row(name, text):
    return re.search(rf"^{name} +(.*)", text, re.MULTILINE)[1].split()


def test_held_out_members_are_judged_by_their_bands():
    result = kinds.result("members")
    assert "Does it predict the held-out data? Within its bands." in str(result)
    error = float(re.search(r"the rms error is (\S+) kg", str(result))[1])
    assert error == pytest.approx(result.to_dict()["holdout"][0]["rmse"], rel=0.01)
    assert [axes.get_title("right") for axes in result.figure("holdout").axes] == [
        f"held {i}" for i in range(8, 12)
    ]
    assert "held-out data? No: the bands are too narrow" in str(quietly(kinds.members(2.0, ["vbayes"])))


def test_a_derived_quantity_stands_among_the_estimates():
    text = str(kinds.result("members"))
    assert list(map(float, row("twice", text)[:2])) == pytest.approx(
        [2 * float(v) for v in row("b", text)[:2]], rel=0.05
    )


def test_a_derived_quantity_has_a_value_in_each_mode():
    main = experiment(lambda t, x: t["a"] ** 2 + 2 * x["x"])
    result = quietly(
        job({"a": NORMAL | {"mean": 0.5}}, experiments={"main": main}, derived={"ten": "10 * a"})
    )
    assert list(map(float, re.findall(r"^ten +(\S+)", str(result), re.MULTILINE))) == pytest.approx(
        [10, -10], abs=0.5
    )


def test_the_prior_ensemble_gives_each_parameters_share_of_the_variance():
    text, x = str(kinds.result("prior alone")), kinds.line_data()["x"]
    assert "Can the model reach the data? Yes." in text and 'The outputs hardly move with "c".' in text
    assert list(map(float, row("b", text)[1:3])) == pytest.approx([np.mean(x**2 / (1 + x**2)), 0.5], abs=0.02)
    assert row("b", text)[-1] == "20"


def test_a_model_that_cannot_reach_the_data_is_told_so():
    far = job(dict.fromkeys("ab", NORMAL | {"mean": 100.0}), ["prior"], prior={"runs": 16})
    assert "Can the model reach the data? Not in the prior's runs." in str(quietly(far))


@pytest.mark.parametrize("method", ["vbayes", "emulator", "mcmc"])
def test_the_evidence_is_that_of_the_closed_form(method):
    x, y = kinds.line_data().values()
    exact = multivariate_normal(1 + x, 1 + np.outer(x, x) + 0.01 * np.eye(len(x))).logpdf(y)
    stated = re.search(r"Log evidence, by .*: (\S+), with", quietly(job(methods=[method])).details())
    assert float(stated[1]) == pytest.approx(exact, abs=0.2)


def test_an_emulators_answer_is_called_approximate_and_comes_with_its_check():
    result = kinds.result("emulator")
    assert "Yes, approximately." in str(result)
    assert "Estimates, from the emulator's approximate draws" in str(result)
    assert not re.search("MCMC|R-hat", result.details())
    errors = result.figure("emulator").axes[0].lines[0].get_ydata()
    assert len(errors) >= 2 and list(errors) == result.to_dict()["emulator"]["wave_error"]
