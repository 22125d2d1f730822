"""A column's unit comes from a row of units, from its heading, or from the job."""

import pytest

from covey.job.tables.table import read_table, table_from

ROWS = "0.1,11.1\n0.24,19.9\n0.38,25.4\n"
BOTH = {"t": "ms", "R": "m"}


@pytest.mark.parametrize(
    ("top", "columns", "units"),
    [
        ("t,R\nms,m", None, BOTH),
        ("A title\nt,R\n(ms),[m]", None, BOTH),
        ("# t,R\n# ms,m", None, BOTH),
        ("t,R\n(ms),-", None, {"t": "ms"}),
        ("time,R\nms,m", {"t": "time"}, BOTH),
        ("time (ms),radius [m]", {"t": "time (ms)", "R": "radius [m]"}, BOTH),
        ("time / ms,radius(m)", ["t", "R"], BOTH),
        ("t (ms),c (J/(kg K))", None, {"t (ms)": "ms", "c (J/(kg K))": "J/(kg K)"}),
        ("k[0],log(x)", None, {}),
        ("a / b,v(out)", None, {}),
        ("t,R", None, {}),
    ],
)
def test_units_in_a_file(tmp_path, top, columns, units):
    (tmp_path / "data.csv").write_text(f"{top}\n{ROWS}")
    assert read_table(tmp_path / "data.csv", columns).units == units


def test_a_row_of_units_with_a_gap_among_spaces_is_not_guessed_at(tmp_path):
    (tmp_path / "data.txt").write_text("n t R\n(ms) (m)\n1 0.1 11.1\n2 0.24 19.9\n")
    assert read_table(tmp_path / "data.txt").units == {}


def test_units_in_the_headings_of_a_table_in_memory():
    assert table_from({"time (ms)": [1.0], "radius [m]": [2.0]}, "data", ["t", "R"]).units == BOTH
