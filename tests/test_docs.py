"""The manual's examples run, its job keys exist, and its links lead somewhere.

A page's `sh` and `python` blocks run in order, in one folder. A block with `title=NAME` is saved as that
file instead, and one after `<!-- not run: why -->` is left out. `<!-- needs: PROGRAM -->` skips the page
without that program.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from pydantic import ValidationError
from support import ROOT, require

from covey.job.schema import ExperimentKeys, JobKeys, NoiseKeys

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*? -->\n+)?^```(\w+)(?: title=(\S+))?\n((?s:.*?))^```$", re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    blocks = BLOCK.findall(page.read_text())
    return [block[1:] for block in blocks if not block[0] and (block[2] or block[1] in ("sh", "python"))]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    for program in re.findall(r"<!-- needs: (\S+) -->", page.read_text()):
        require(program, shutil.which(program), f"{program} is not on the PATH")
    for folder in ("jobs", "data"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, title, text in examples(page):
        (tmp_path / (title or "example")).write_text(text)
        if not title:
            words = ["bash", "-e", "example"] if language == "sh" else [sys.executable, "example"]
            done = subprocess.run(
                words,
                cwd=tmp_path,
                env=environment,
                capture_output=True,
                text=True,
                stdin=subprocess.DEVNULL,
                timeout=600,
            )
            assert done.returncode == 0, f"{text}\n{done.stderr}"


@each_page
def test_job_fragments_have_only_known_keys_with_sound_values(page):
    for _, language, _, text in BLOCK.findall(page.read_text()):
        if language == "toml":
            keys = tomllib.loads(text)
            try:
                (
                    ExperimentKeys if keys.keys() <= ExperimentKeys.model_fields.keys() else JobKeys
                ).model_validate(keys)
            except ValidationError as error:
                assert {fault["type"] for fault in error.errors()} == {"missing"}, error


def test_every_key_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    tables = JobKeys.model_json_schema()["$defs"].values()
    keys = {
        *JobKeys.model_fields,
        *NoiseKeys.model_fields,
        *(key for table in tables for key in table["properties"]),
    }
    assert [key for key in keys if not re.search(rf"[`\[.]{key}[`\]. ]", manual)] == []


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
