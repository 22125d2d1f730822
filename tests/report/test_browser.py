"""The page as headless Chromium lays it out, prints it and saves from it."""

import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from matplotlib.image import imread
from report import kinds
from report.browser import chromium
from support import wait_for

from covey.report import tables

PAGES = {
    "two": 10,
    "hundred": 8,
    "hostile": 10,
    "long names": 8,
    "members": 10,
}  # with how many kinds of figure each has
INSPECTOR = """(() => {
  const all = query => [...document.querySelectorAll(query)], root = document.documentElement;
  all(".fold").forEach(each => each.checked = true);
  const outside = text => {
    const a = text.getBoundingClientRect(), b = text.closest("svg").getBoundingClientRect();
    return a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
  };
  const size = text => {
    const matrix = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(matrix.a, matrix.b);
  };
  const keepsItsNames = box => {
    box.scrollLeft = box.scrollWidth;
    const name = box.querySelector("tbody th").getBoundingClientRect(), whole = box.getBoundingClientRect();
    return name.left >= whole.left - 1 && name.width < 0.5 * innerWidth;
  };
  const links = all("*").flatMap(each => [...each.attributes]).filter(a => /^(src|href)$/.test(a.localName));
  const target = link => document.getElementById(link.slice(1));
  const ids = all("[id]:not(image)").map(each => each.id);  // equal images share one
  return {
    title: document.title,
    text: document.body.innerText,
    labels: all("svg text").map(each => each.textContent),
    figures: all("figure").length,
    smallestText: Math.min(...all("svg text").map(size)),
    verdictEnds: document.querySelector("#verdict").getBoundingClientRect().bottom + scrollY,
    width: root.scrollWidth,
    clipped: all("svg text").filter(outside).map(each => each.textContent),
    scrolling: all(".scroll").filter(box => box.scrollWidth > box.clientWidth).map(keepsItsNames),
    foreign: all("script, img, iframe, u, i").length,
    dangling: links.map(a => a.value).filter(v => !v.startsWith("data:") && !target(v)),
    repeatedIds: ids.length - new Set(ids).size,
  };
})()"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or pytest.skip("there is no chromium on the PATH")
    with chromium(program, tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")

    def page(kind):
        if not (path := folder / f"{kind}.html").exists():
            kinds.result(kind).report(path)
        return path

    return page


def inspected(browser, path, width=1100):
    browser.open(path, width)
    return browser.evaluate(INSPECTOR)


@pytest.mark.parametrize("kind", PAGES)
def test_the_page_opens_with_its_verdict_loads_nothing_and_nothing_is_cut_off(browser, pages, kind):
    page = inspected(browser, pages(kind))
    assert "Did the computation succeed?" in page["text"][:400] and page["verdictEnds"] < 900
    assert page["figures"] == PAGES[kind] and page["width"] <= 1100
    assert (page["clipped"], page["repeatedIds"], page["dangling"], page["foreign"]) == ([], 0, [], 0)
    assert [url for url in browser.requests if not url.startswith("data:")] == [pages(kind).as_uri()]
    if kind == "hundred":
        assert {f"k[{i}]" for i in range(100)} <= set(page["labels"])


@pytest.mark.parametrize("kind", ["two", "long names"])
def test_on_a_phone_figures_are_legible_and_tables_keep_their_names(browser, pages, kind):
    page = inspected(browser, pages(kind), 390)
    assert page["width"] == 390 and page["smallestText"] >= 9
    assert page["scrolling"] and all(page["scrolling"])


def test_names_units_titles_and_messages_stay_text(browser, pages):
    page = inspected(browser, pages("hostile"))
    assert page["title"] == kinds.HOSTILE
    assert f"a ({kinds.HOSTILE})" in page["text"] and f"ValueError: {kinds.HOSTILE}" in page["text"]
    assert {"b ($^$<u>)", "$x<i>", "$y^$<b>"} <= set(page["labels"])


def test_in_dark_mode_the_figures_are_dark_too(browser, pages):
    for scheme, darkest, lightest in (("light", 0.85, 1.0), ("dark", 0.0, 0.2)):
        browser.open(pages("two"), scheme=scheme)
        browser.evaluate('document.querySelector("#fits").scrollIntoView()')
        pixels = imread(io.BytesIO(browser.screenshot()))[..., :3]
        assert darkest < pixels[50:400, 100:500].mean() < lightest


def test_a_click_saves_a_clean_figure(browser, pages, tmp_path):
    browser.open(pages("long names"))
    browser.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    browser.click("#fits .save")
    wait_for((tmp_path / "fits.svg").exists, 60)
    labels = [each.text for each in ElementTree.parse(tmp_path / "fits.svg").iterfind(".//{*}text")]
    assert labels.count("x (mm)") == 6 and "90% credible" in labels
    assert any(fit.flags for fit in kinds.result("long names").fits)
    assert not {"outlier", "near the start"} & set(labels)
    browser.open(tmp_path / "fits.svg")
    boxes = browser.evaluate(
        '[...document.querySelectorAll("svg svg")].map(s => [s.x.baseVal.value, s.y.baseVal.value])'
    )
    assert len({tuple(box) for box in boxes}) == 7  # the legend and six panels, each in its own place


def test_every_experiment_and_column_and_the_job_are_printed(browser, pages):
    pdftotext = shutil.which("pdftotext") or pytest.skip("there is no pdftotext on the PATH")
    result = kinds.result("long names")
    browser.open(pages("long names"))
    done = subprocess.run(
        [pdftotext, "-raw", "-", "-"], input=browser.printed(), capture_output=True, check=True
    )
    text = re.sub(r"\s", "", done.stdout.decode())
    assert text.count("residual/sd") == len(result.fits) == 8
    assert all(fit.experiment in text for fit in result.fits)
    assert re.sub(r"\s", "", result.study.job_text.splitlines()[-1]) in text
    for row in tables.comparison_rows(result)[1:]:
        assert "".join(row[1:]) in text
