"""The page, its figures, and how they are written."""

import json
import os
import re
import resource
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from report import kinds
from support import cli

import covey
from covey.report.figures import KINDS, Figures, available, encoded
from covey.report.page import page

pytestmark = pytest.mark.filterwarnings("error")
USUAL = set(KINDS) - {"holdout", "sensitivity", "emulator"}
OF_CHAINS = {"traces", "convergence"}
OF_PAIRS = {"pairs", "correlations", "eigenvalues", "eigenvectors"}
FIGURES = {
    "one parameter": USUAL - OF_PAIRS,
    "one row": USUAL - OF_PAIRS,
    "stuck": USUAL,
    "members": USUAL - OF_CHAINS | {"holdout", "sensitivity"},
    "prior alone": {"sensitivity"},
    "emulator": USUAL - OF_CHAINS | {"emulator"},
    "starting": set(),
    "warming up": OF_CHAINS,
    "one draw": USUAL - {"informed", "fits"},
} | dict.fromkeys(["columns", "no variance", "long", "many experiments"], USUAL - OF_CHAINS)


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("kind", FIGURES)
def test_every_kind_of_result_has_a_page_and_a_summary(kind):
    result = kinds.result(kind)
    parsed = Parsed(page(Figures(result)))
    assert {attributes["id"] for tag, attributes in parsed.tags if tag == "figure"} == FIGURES[kind]
    assert not re.search(r"\b(nan|None)\b", parsed.text + result.details())
    assert ("Not finished" in parsed.text) == (kind in kinds.UNFINISHED)
    assert ("`covey run` continues it" in parsed.text) == (kind in kinds.UNFINISHED)
    assert ("No: not to be trusted" in parsed.text) == (result.status == "untrusted")
    assert (json.loads(json.dumps(result.to_dict(), allow_nan=False))["fit"] is None) == (
        kind in (*kinds.UNFINISHED, "prior alone")
    )
    assert "Did the computation succeed?" in result._repr_html_()


def test_the_summary_leads_with_the_answer_and_sets_the_methods_side_by_side():
    result = kinds.result("two")
    text = result.details()
    parts = ["Status", "VBayes Gaussian is good", "Estimates, from the MCMC", "best draw", "MCMC covariance"]
    assert sorted(parts, key=text.index) == parts
    expected = [f"{c[0, 1] / (c[0, 0] * c[1, 1]) ** 0.5:.3f}" for c in result.covariances.values()]
    assert re.search(r"^a, b +(.*)", text, re.MULTILINE)[1].split() == expected


def test_a_checked_gaussian_on_a_bound_shows_its_reweighted_mean_and_sd():
    half = {"a": {"prior": "flat", "lower": 0, "start": 1}}
    main = kinds.experiment(lambda theta, x: theta["a"], {"y": [0.0]}, {"sd": 1.0})
    result = kinds.quietly(kinds.job(half, ["vbayes"], {"main": main}, output={"check_gaussians": True}))
    cells = re.search(r"reweighted mean +sd\n(.*)", result.details())[1].split()
    assert [float(cell) for cell in cells[-2:]] == pytest.approx([0.798, 0.603], abs=0.12)  # a half-normal's


def test_every_experiment_has_its_fit():
    text = Parsed(page(Figures(kinds.result("many experiments")))).text
    assert text.count("residual/ sd") == 7


def test_a_notebook_gets_a_table_in_which_names_stay_text():
    parsed = Parsed(kinds.result("hostile")._repr_html_())
    assert f"a ({kinds.HOSTILE})" in parsed.text
    tags = {tag for tag, _ in parsed.tags}
    assert "table" in tags and not tags & {"script", "img", "u"}


def labelled(axes, label):
    return next(each for each in (*axes.lines, *axes.collections) if each.get_label() == label)


@pytest.mark.parametrize("kind", ["two", "long"])
def test_the_bands_drawn_are_those_of_the_closed_form(kind):
    result = kinds.result(kind)
    x, y = result.contents.tables["main"].values()
    design = np.column_stack([x**0, x])
    covariance = np.linalg.inv(np.eye(2) + design.T @ design / 0.01)
    mean, variance = (covariance @ (1 + design.T @ y / 0.01))[0], covariance[0, 0]
    upper = result.figure("fits").axes[0]
    for label, sd in (("90% credible", variance**0.5), ("90% predictive", (variance + 0.01) ** 0.5)):
        corners = labelled(upper, label).get_paths()[0].vertices
        at_zero = corners[corners[:, 0] == 0, 1]
        assert [at_zero.min(), at_zero.max()] == pytest.approx(
            mean + np.array([-1.645, 1.645]) * sd, abs=0.3 * sd
        )


def test_each_methods_ellipse_holds_nine_tenths_of_the_draws():
    result = kinds.result("two")
    draws = result.contents.draws[:2].reshape(2, -1).T
    ellipses = result.figure("pairs").axes[1].lines[1:]
    assert [line.get_path().contains_points(draws).mean() for line in ellipses] == pytest.approx(
        [0.9] * 3, abs=0.04
    )


def test_traces_mark_the_phases_and_convergence_begins_at_the_starts():
    result = kinds.result("hostile")
    axes = result.figure("traces", "b").axes[0]
    assert {p.get_label(): (p.get_x(), p.get_width()) for p in axes.patches} == {
        "burn-in": (0, 150),
        "tune-in": (150, 150),
    }
    paths = result.figure("convergence", "b").axes[0].collections[0].get_segments()
    assert [path[0, 1] for path in paths] == list(result.checkpoint.mcmc.starts[:, 1])
    assert [tuple(path[-1]) for path in paths] == [(600, last) for last in result.draws["b"][:, -1]]


def test_figures_are_chosen_by_name():
    result = kinds.result("hundred")
    assert [a.get_title("center") for a in result.figure("marginals", ["k[70]", "k[3]"]).axes] == [
        "k[70]",
        "k[3]",
    ]
    assert len(kinds.result("columns").figure("fits", "main").axes) == 4
    for arguments, message in [
        (["marginal"], 'Did you mean "marginals"'),
        (["traces"], "needs chains"),
        (["pairs", ["q"]], 'no parameter "q"'),
        (["fits", "mian"], 'no experiment "mian"'),
    ]:
        with pytest.raises(covey.InputError, match=message):
            result.figure(*arguments)


def test_the_users_matplotlib_settings_are_neither_used_nor_changed():
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert encoded(kinds.result("hostile").figure("marginals", "b"), "pdf").startswith(b"%PDF")
        assert matplotlib.rcParams["font.size"] == 30


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "one.h5"
    kinds.quietly(kinds.JOBS["one parameter"](), output=path)
    return path


def test_the_command_writes_the_page_and_the_figures(saved, tmp_path):
    cli("report", saved, "--figures", "out/figures", "--format", "pdf", cwd=tmp_path)
    assert "What did the data inform?" in (tmp_path / "one.html").read_text()
    figures = {path.stem: path.read_bytes()[:4] for path in (tmp_path / "out/figures").iterdir()}
    assert figures == dict.fromkeys(FIGURES["one parameter"], b"%PDF")


def test_figures_are_saved_from_python(tmp_path):
    result = kinds.result("warming up")
    paths = result.save_figures(tmp_path)
    assert [path.stem for path in paths] == available(result)
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths)


def test_a_result_file_is_never_overwritten(saved, tmp_path):
    before, link, twin = saved.read_bytes(), tmp_path / "link.html", tmp_path / "twin.html"
    link.symlink_to(saved)
    os.link(saved, twin)
    assert "was left alone" in cli("report", saved, "-o", saved, expect=2).stderr
    for path in (link, twin, tmp_path, tmp_path / "missing/page.html"):
        with pytest.raises(covey.InputError, match=re.escape(str(path))):
            kinds.result("starting").report(path)
    assert saved.read_bytes() == before


def test_a_failed_write_leaves_the_old_page_and_nothing_else(tmp_path):
    path, result, limits = (
        tmp_path / "page.html",
        kinds.result("starting"),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    path.write_text("old")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(covey.CoveyError, match="cannot be written"):
            result.report(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
