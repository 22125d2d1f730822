"""A program's keys and templates are checked before anything runs."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seeded import seeded
from simulators.outside import NORMAL, experiment

from covey.errors import InputError
from covey.job.formats import NumberFormat
from covey.job.template import parse_template

SIZES = {"E": None, "k": 3, "n": None}
VALUES = {"E": 0.1 + 0.2, "k": np.array([1.0, 2.5, 1e-300]), "n": 40.0}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("E={{ E }};{{E}}", "E=0.30000000000000004;0.30000000000000004"),
        ("{{ E:14.7e }}|", " 3.0000000e-01|"),
        ("{{ k[1] }} {{ k[2]:.1e }}", "2.5 1.0e-300"),
        ("{{ k }}", "1.0 2.5 1.0e-300"),
        ("{{ n:4d }}", "  40"),
        ("{{1, 2}, {3, 4}} {{{ n }}}", "{{1, 2}, {3, 4}} {40.0}"),
        ("{{ n / 1440:.3e }} {{ -k[-1] }} {{ (n + 2) * k[:2]:d }}", "2.778e-02 -1.0e-300 42 105"),
        ("{{0}} {{1e5}} {{1, E}}", "{{0}} {{1e5}} {{1, E}}"),
        ('k\r\n  {{ k:4.1f | per_line=2, sep="," }}', "k\r\n   1.0, 2.5\r\n   0.0"),
        ("{{ n * 1e5:8.3f }}|{{ E / 7:8 }}|{{ -E * 1e-100:9.3e }}", "4000000.|0.042857|-3.0e-101"),
        ('{{ "{{" }} E }}', "{{ E }}"),
    ],
)
def test_placeholders_are_filled(text, expected):
    assert parse_template(text, "deck", SIZES).render(VALUES) == expected


@seeded(100)
@given(st.floats(-1e300, 1e300), st.sampled_from(["", "10", "12.5e", "9.3f", "+10.4G"]))
def test_a_value_keeps_to_its_width_and_is_known_as_written(value, text):
    form = NumberFormat(text)
    cell = form.write(value)
    assert len(cell) <= (form.width or 20) and ("." in cell or text.endswith("G"))
    assert float(cell) == form.written(value) == form.written(float(cell))
    if not text:
        assert float(cell) == pytest.approx(value, rel=1e-12, abs=0)
        assert float(cell) == value or len(repr(value)) > 20


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{ e }}", 'Did you mean "E"'),
        ("{{ 2 * Ee }}", 'no "Ee"'),
        ("{{ E:1.5e }}", "outgrows the width"),
        ("{{ E | per_line=2 }}", "not a vector"),
        ("{{ k | perline=2 }}", "neither"),
        ("{{ k[3] }}", "from 0 to 2"),
        ("{{ E[0] }}", "not a vector"),
        ("{{ E:E14.7 }}", "not a format"),
        ("{{ E }", "not closed"),
    ],
)
def test_a_bad_placeholder_is_named_with_its_line(text, expected):
    with pytest.raises(InputError, match=r"^deck, line 3: ") as caught:
        parse_template(f"{{{{ E }}}}\n\n{text}\n", "deck", SIZES)
    assert expected in str(caught.value)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "job"
    (folder / "tables").mkdir(parents=True)
    for name in ("deck.in", "sim.sh", "mesh.dat", "tables/eos.dat"):
        (folder / name).write_text("{{ a }}\n")
    return folder


def program(folder, **keys):
    usual = {"command": ["sh", "{job_dir}/sim.sh"], "templates": {"deck": "deck.in"}, "result": "out.csv"}
    return experiment(folder, **{**usual, "files": ["mesh.dat", "tables"], **keys}).model


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"command": []}, "as a list"),
        ({"command": ["no-such-simulator"]}, "on the PATH"),
        ({"command": ["sh sim.sh"]}, "no shell"),
        ({"command": ["sim.sh"]}, '"{job_dir}/sim.sh"'),
        ({"command": ["./sim.sh"]}, "not executable"),
        ({"command": ["sh", "{jobdir}/sim.sh"]}, 'Did you mean "job_dir"'),
        ({"command": ["sh", "{job_dir}/sin.sh"]}, 'Did you mean "sim.sh"'),
        ({"command": ["sh", "a\0"]}, "NUL"),
        ({"steps": [["sh"]]}, "either"),
        ({"command": None, "steps": [["sh"], ["no-such-step"]]}, "steps[1]"),
        ({"result": {"file": "out", "aftr": "x"}}, 'Did you mean "after"'),
        ({"result": {"after": "x"}}, '"file" is missing'),
        ({"result": {"file": "out", "occurrence": 2}}, "not given"),
        ({"result": {"file": "out", "after": "x", "occurrence": 0}}, "result.occurrence"),
        ({"result": {"file": "out", "until": " "}}, "some text"),
        ({"result": {"file": "out", "columns": ["x", "Y"]}}, 'but not "y"'),
        ({"match": "X"}, 'Did you mean "x"'),
        ({"keep": "tables/runs"}, "copied into every run"),
        ({"result": None}, '"result" is missing'),
        ({"result": "../out.csv"}, "inside the folder"),
        ({"result": "deck"}, "already taken"),
        ({"stdin": "deck.in"}, "none of the templates"),
        ({"inputs": "/x.csv"}, "inside the folder"),
        ({"inputs": "deck/x.csv"}, "is a file"),
        ({"templates": {"deck": "dek.in"}}, 'Did you mean "deck.in"'),
        ({"templates": {"deck": "tables"}}, "cannot read"),
        ({"files": ["mesh.dat", "./mesh.dat"]}, "already taken"),
        ({"files": [], "links": ["tables"], "result": "tables/out.csv"}, "all runs share"),
        ({"interpolate": "X"}, 'Did you mean "x"'),
        ({"interpolate": "x", "data": {"x": [1.0, np.nan], "y": [1.0, 2.0]}}, "row 2"),
        ({"environment": {"A=B": "1"}}, "name of a variable"),
        ({"command": ["sh", "{{ x }}"]}, "per_row"),
        ({"command": ["sh", "{{ x }}"], "per_row": True, "constants": {"x": 1.0}}, "both a column"),
        ({"command": ["sh", "{{ x:d }}"], "per_row": True, "data": {"x": [1.5], "y": [1.0]}}, "whole"),
        ({"parameters": {"a": NORMAL, "b": NORMAL}}, "parameters.b"),
    ],
)
def test_bad_keys_are_refused(folder, keys, expected):
    with pytest.raises(InputError, match=r"^job\.toml: ") as caught:
        program(folder, **keys)
    assert expected in str(caught.value)


@pytest.mark.parametrize("name", ["deck.in", "sim.sh", "mesh.dat", "tables/eos.dat"])
def test_the_source_follows_contents_and_not_the_folder(folder, tmp_path, name):
    moved = shutil.copytree(folder, tmp_path / "moved")
    assert program(moved).source == program(folder).source
    (moved / name).write_text("{{ a }} \n")
    assert program(moved).source != program(folder).source


def test_a_log_in_the_job_s_folder_is_not_source(folder):
    command = ["sh", "{job_dir}/sim.sh", "{job_dir}/runs.log"]
    before = program(folder, command=command).source
    (folder / "runs.log").write_text("one run")
    assert program(folder, command=command).source == before


def test_notes_tell_of_rounding_and_of_a_file_left_behind(folder):
    assert program(folder, command=["sh", "{{ a:.17e }}", "mesh.dat"]).notes == ()
    rounding, stray = program(folder, command=["sh", "sim.sh", "{{ a:.7e }}"]).notes
    assert 'rounds "a"' in rounding
    assert "{job_dir}/sim.sh" in stray
