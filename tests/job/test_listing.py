"""Listings in the manner of real programs; all are synthetic."""

import tracemalloc

import numpy as np
import pytest

from covey.errors import InputError
from covey.job.tables import listing
from covey.job.tables.listing import Section, read_block, read_values

PAGED = """\
Circuit: 1n4148
No. of Data Rows : 3
Index   v-sweep   i
--------------------
0\t3.0e-01\t1.5D-06\t
\f
   1n4148 forward curve
Index   v-sweep   i
--------------------
1\t.31\t0.150-102\t
2\t3.2e-01\t-2.5e+00\t
TOTAL 1 2

Total analysis time = 0
7 8
"""
ROWS = [[0, 0.3, 1.5e-6], [1, 0.31, 0.15e-102], [2, 0.32, -2.5]]
PAGES = Section("Index", "Total analysis")


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "out.txt").write_bytes(text.encode("latin-1"))
        return tmp_path / "out.txt", "out.txt"

    return save


def rows(table):
    return np.column_stack(list(table.columns.values())).tolist()


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("piece", [32, 45, 2**20])
def test_headings_rules_and_page_breaks_are_passed_over(saved, monkeypatch, piece, ending):
    monkeypatch.setattr(listing, "PIECE", piece)
    table = read_block(*saved(PAGED.replace("\n", ending).replace("curve", "\xb0C")), PAGES, None)
    assert (table.names, rows(table), table.lines.tolist()) == (("Index", "v-sweep", "i"), ROWS, [5, 10, 11])


@pytest.mark.parametrize(("occurrence", "expected"), [(1, 10), (2, 20), ("last", 30)])
def test_occurrence_picks_a_block(saved, occurrence, expected):
    log = "".join(f"  Step    Temp\n0 {t}\nLoop time\n108 atoms\n" for t in (10, 20, 30))
    assert rows(read_block(*saved(log), Section("Step Temp", "Loop", occurrence), None)) == [[0, expected]]
    with pytest.raises(InputError, match=r"line 14: .* cut off"):
        read_block(*saved(log + "Step Temp\n0 40\n"), Section("Step", "Loop", "last"), None)
    with pytest.raises(InputError, match="after 3 of the 4"):
        read_block(*saved(log), Section("Step", "Loop", 4), None)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("2 ***** 1.0", "overflowed"),
        ("*** 0.3 1.0", "overflowed"),
        ("2******** 1.0", "overflowed"),
        ("2 3.2e-01-2.5e+00", "touch"),
        ("2-3.2e-01 2.5e+00", "touch"),
        ("21.32000.500", "touch"),
        ("2 0.320-250", "has 2"),
        ("2 0.3", "has 2"),
        ("2 0.3 1.0 4", "has 4"),
        ("2 0.3 1.0e", "not a number"),
        ("2 0.3 1_0", "not a number"),
        ("2x 0.3 1.0", "not a number"),
        ("1.#INF 0.3 1.0", "not a number"),
        ("\0\0\0 0.3 1.0", "NUL"),
        ("2 0.3 1.0Total analysis", "cut off"),
    ],
)
def test_a_damaged_row_is_refused_with_its_line(saved, row, expected):
    with pytest.raises(InputError, match=f"^out.txt, line 11: .*{expected}"):
        read_block(*saved(PAGED.replace("2\t3.2e-01\t-2.5e+00\t", row)), PAGES, ["n", "V", "I"])


def test_no_cut_is_read_as_a_shorter_table(saved):
    for length in range(PAGED.index("Total analysis") + len("Total analysis")):
        with pytest.raises(InputError, match=r"^out\.txt, line \d+: "):
            read_block(*saved(PAGED[:length]), PAGES, ["n", "V", "I"])
    with pytest.raises(InputError, match=r"line 2: .* cut off"):
        read_block(*saved("1 2.5e-3\n2 2.5"), Section(), ["n", "V"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dvf = 1\nvf2 = 2\nvf           =   6.09e-01 at= 3\n", 0.609),
        ("vf=-1.5D+02V\n", -150),
        ("vf = (m**2 s^-1, 1/s) 4.\n", 4),
        ("vf = ......15, or so\n", 15),
        ("vf =\n\n  2.5\n", 2.5),
        ("vf = failed\nvr = 2\n", "line 1: no number"),
        ("vf =\nvr = 2\n", "line 2: no number"),
        ("\nvf = ***** at 3\n", "line 2: .*overflowed"),
        ("vf = 1.0e+00-2.0e+00\n", "touch"),
        ("vf = 1,234.5\n", "not a number"),
        ("vf = 1.5e-", "not a number"),
        ("vf = 1.5", "cut off"),
        ("vr = 1\n", 'without "vf ="'),
    ],
)
def test_a_value_is_the_first_number_after_its_text(saved, text, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_values(*saved(text), Section(), [("vf", "vf =")])
    else:
        assert rows(read_values(*saved(text), Section(), [("vf", "vf =")])) == [[expected]]


def test_values_come_from_their_block(saved):
    file = saved("E = 1\ncase B\nE = 2\nend\nF = 5\nE = 3\n")
    assert rows(read_values(*file, Section("case B", "end"), [("E", "E =")])) == [[2]]
    assert rows(read_values(*file, Section(occurrence="last"), [("E", "E ="), ("F", "F")])) == [[3, 5]]
    with pytest.raises(InputError, match="block ends"):
        read_values(*file, Section("case B", "end"), [("F", "F =")])


def test_memory_does_not_grow_with_the_file(saved):
    file = saved("iteration 1, residual 0.5\n" * 1_000_000 + PAGED)
    tracemalloc.start()
    table = read_block(*file, PAGES, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows(table) == ROWS and table.lines[0] == 1_000_005
    assert peak < 5 * listing.PIECE
