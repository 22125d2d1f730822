"""What a figure is drawn against, on which scale, and how its axes are labelled."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report import kinds
from report.kinds import NORMAL, experiment, job, quietly

import covey
from covey.report.figures.labels import distinct, ticks


def stacked(curves, **columns):
    """Curves at several temperatures in one table, each with strains of its own."""
    rng = np.random.default_rng(0)
    data = {"T": np.repeat(np.linspace(300, 900, curves), 15), **columns}
    data["strain"] = np.sort(rng.random((curves, 15))).ravel()

    def model(theta, x):
        return (theta["a"] + 0.2 * theta["b"] * x["strain"]) * 900 / x["T"]

    data["y"] = model({"a": 1.0, "b": 1.0}, data) + 0.01 * rng.standard_normal(15 * curves)
    return quietly(job(methods=["vbayes"], experiments={"main": experiment(model, data, {"sd": 0.01})}))


@pytest.mark.parametrize("columns", [{}, {"row": np.arange(45.0)}])
def test_stacked_curves_are_drawn_apart_against_what_varies_within_them(columns):
    upper, lower = stacked(3, **columns).figure("fits").axes
    assert lower.get_xlabel() == "strain"
    assert [text.get_text() for text in upper.get_legend().texts] == ["T = 300", "T = 600", "T = 900"]
    curves = [line.get_ydata() for line in upper.lines if line.get_label() == "VBayes mode"]
    assert len(curves) == 3 and all((np.diff(curve) > 0).all() for curve in curves)


def test_many_stacked_curves_get_a_panel_each():
    names = np.repeat(list("abcdefg"), 15)
    assert [axes.get_title("right") for axes in stacked(7, shot=names).figure("fits").axes[::2]] == list(
        "abcdefg"
    )


def test_the_axis_can_be_chosen():
    result = stacked(3)
    assert result.figure("fits", against="T").axes[1].get_xlabel() == "T"
    with pytest.raises(covey.InputError, match=r'no table has an input "strian".*Did you mean "strain"'):
        result.figure("fits", against="strian")


def test_a_logarithmic_prior_or_noise_gets_a_logarithmic_axis():
    result = kinds.result("columns")
    assert [axes.get_xscale() for axes in result.figure("marginals").axes] == ["linear", "linear", "log"]
    assert [axes.get_yscale() for axes in result.figure("fits").axes[::2]] == ["linear", "log"]


def test_on_a_logarithmic_axis_an_untouched_posterior_follows_its_prior():
    idle = {"prior": "lognormal", "mu": 0, "sigma": 2}
    (axes,) = quietly(job({"a": NORMAL, "b": NORMAL, "c": idle})).figure("marginals", "c").axes
    density, edges, _ = axes.patches[0].get_data()
    x, prior = axes.lines[0].get_data()
    assert density == pytest.approx(np.interp(np.sqrt(edges[1:] * edges[:-1]), x, prior), abs=0.07)
    assert prior.max() == pytest.approx(0.399 / 2, rel=0.02)


def test_figures_are_clean_unless_they_are_annotated():
    result = kinds.result("long names")
    for annotate in (False, True):
        upper = result.figure("fits", result.fits[-1].experiment, annotate=annotate).axes[0]
        assert [text.get_text() for text in upper.texts] == ["outlier"] * annotate
        assert ("near the start" in upper.get_legend_handles_labels()[1]) == annotate


@given(st.lists(st.text("ab_", max_size=4), unique=True, min_size=2, max_size=12), st.integers(7, 30))
def test_long_names_stay_distinct(middles, most):
    names = tuple(f"{'x' * 20}{middle}{'y' * 20}{middle[::-1]}{'z' * 20}" for middle in middles)
    shown = distinct(names, most)
    assert len(set(shown)) == len(names) and max(map(len, shown)) <= most


@given(st.floats(-12, 12), st.floats(-11, 1), st.sampled_from([-1, 1]), st.booleans())
def test_ticks_differ_and_say_where_they_are(size, spread, sign, log):
    low = (1 if log else sign) * 10**size
    high = low + abs(low) * 10**spread
    marks = ticks(low, high, 2.6, log)
    assert len(marks) >= 2 and list(map(float, marks.values())) == pytest.approx(
        list(marks), abs=(high - low) / 100, rel=0
    )


def test_a_narrow_prior_is_written_with_the_digits_that_place_it():
    result = quietly(
        job(
            {"a": NORMAL, "b": NORMAL, "c": {"prior": "uniform", "lower": 299792457.5, "upper": 299792458.5}},
            ["vbayes"],
        )
    )
    assert "uniform(299792457.5, 299792458.5)" in result.details()


def test_the_prior_drawn_under_a_constraint_is_the_marginal_one():
    even = {"prior": "uniform", "lower": 0, "upper": 4}
    main = experiment(noise={"sd": 30.0})
    result = quietly(job({"a": even, "b": even}, ["vbayes"], {"main": main}, constraints=["a < b"]))
    x, density = result.figure("marginals", "b").axes[0].lines[-1].get_data()
    known = np.isfinite(density)
    assert known.sum() > 50 and density[known] == pytest.approx(x[known] / 8, abs=0.05)
