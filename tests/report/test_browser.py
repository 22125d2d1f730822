"""The page as headless Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from report import kinds

PAGES = {"two": 10, "six": 10, "hundred": 8, "hostile": 10}  # with how many kinds of figure each has
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)
# The pages allow no script, so one beside them looks in through frames.
INSPECTOR = """<script>
function inspect(frame) {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  all("details").forEach(each => each.open = true);
  const outside = text => {
    const a = text.getBoundingClientRect(), b = text.closest("svg").getBoundingClientRect();
    return a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
  };
  const links = all("*").flatMap(each => [...each.attributes]).filter(a => /^(src|href)$/.test(a.localName));
  const ids = all("[id]:not(image)").map(each => each.id);  // equal images share one
  return {
    title: page.title,
    text: page.body.innerText,
    labels: all("svg text").map(each => each.textContent),
    figures: all("figure").length,
    smallest: Math.min(...all("svg").map(each => each.getBoundingClientRect().height)),
    verdictEnds: page.querySelector("#verdict").getBoundingClientRect().bottom,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    clipped: all("svg text").filter(outside).map(each => each.textContent),
    foreign: all("script, img, iframe, u, i").length,
    dangling: links.map(a => a.value).filter(v => !v.startsWith("data:") && !page.getElementById(v.slice(1))),
    repeatedIds: ids.length - new Set(ids).size,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").map(each => each.name),
  };
}
onload = () => {
  const found = [...document.querySelectorAll("iframe")].map(frame => [frame.name, inspect(frame)]);
  document.body.innerHTML = "<pre></pre>";
  document.querySelector("pre").textContent = JSON.stringify(Object.fromEntries(found));
};
</script><link rel="icon" href="data:,">"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    chromium = shutil.which("chromium") or pytest.skip("there is no chromium on the PATH")
    folder, requests = tmp_path_factory.mktemp("pages"), []
    for kind in PAGES:
        kinds.result(kind).report(folder / f"{kind}.html")
    frames = "".join(f'<iframe name="{kind}" src="{kind}.html" width="1100"></iframe>' for kind in PAGES)
    (folder / "index.html").write_text(f'<!DOCTYPE html><meta charset="utf-8">{INSPECTOR}{frames}')

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        words = [chromium, *FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
        words += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        words += ["--no-sandbox"] * (os.geteuid() == 0) + [f"http://127.0.0.1:{server.server_port}/"]
        done = subprocess.run(words, capture_output=True, text=True, timeout=240)
        server.shutdown()
    found = re.search(r"<pre>(\{.*)</pre>", done.stdout, re.DOTALL)
    assert found, done.stderr
    return json.loads(html.unescape(found[1])) | {"requests": requests}


@pytest.mark.parametrize("kind", PAGES)
def test_the_page_opens_with_its_verdict_and_nothing_is_cut_off(seen, kind):
    page = seen[kind]
    assert "Did the computation succeed?" in page["text"][:400] and page["verdictEnds"] < 900
    assert page["figures"] == PAGES[kind] and page["smallest"] > 150
    assert (page["overflow"], page["clipped"], page["repeatedIds"]) == (0, [], 0)


def test_nothing_is_loaded(seen):
    assert sorted(seen["requests"]) == sorted(["/", *(f"/{kind}.html" for kind in PAGES)])
    for kind in PAGES:
        assert seen[kind]["fetched"] == seen[kind]["dangling"] == []


def test_each_of_a_hundred_parameters_is_drawn(seen):
    assert {f"k[{i}]" for i in range(100)} <= set(seen["hundred"]["labels"])


def test_names_units_titles_and_messages_stay_text(seen):
    page = seen["hostile"]
    assert (page["title"], page["foreign"]) == (kinds.HOSTILE, 0)
    assert f"a ({kinds.HOSTILE})" in page["text"] and f"ValueError: {kinds.HOSTILE}" in page["text"]
    assert {"b ($^$<u>)", "$x<i>", "$y^$<b>"} <= set(page["labels"])
