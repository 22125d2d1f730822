"""Any mix of the ways to save a table gives the same bits, and no slip of the hand loses or moves a row."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from seeded import seeded

from covey.errors import InputError
from covey.job.tables.table import read_matrix, read_table

NAMES, UNITS = ["t", "T", "rho", "i0"], ["ms", "K", "g/cm3", "1/s"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "a.txt"


@st.composite
def tables(draw, values):
    """The names, the values, and a function that writes rows of cells in one style."""
    width = draw(st.integers(1, 4))
    rows = draw(st.lists(st.lists(values, min_size=width, max_size=width), min_size=3, max_size=12))
    delimiter = draw(st.sampled_from([",", ", ", ";", "\t", " ", "    "]))
    spell = draw(st.sampled_from([repr, lambda v: f"{v:.16E}".replace("E", "D")]))
    mark = draw(st.sampled_from(".,")) if delimiter == ";" and width > 1 else "."
    title = draw(st.sampled_from([[], ["Shots fired in 1945", ""], ["# one, two"], ["Results"]]))
    comment = draw(st.sampled_from(["", "# "])) if title != ["Results"] else ""
    units = draw(st.sampled_from([[], [delimiter.join(UNITS[:width])]]))
    notes = draw(st.sampled_from([[], ["", "Source: Taylor, 1950"], ["All read from the film"], ["# end"]]))
    gap, end, bom = (
        draw(st.booleans()),
        draw(st.sampled_from(["\n", "\r\n"])),
        draw(st.sampled_from(["", "\ufeff"])),
    )

    def text(cells):
        body = [line for row in cells for line in [delimiter.join(row), *[""] * gap]]
        return bom + end.join([*title, comment + delimiter.join(NAMES[:width]), *units, *body, *notes])

    return NAMES[:width], rows, [[spell(v).replace(".", mark) for v in row] for row in rows], text


def read(path, text, names):
    path.write_bytes(text.encode())
    table = read_table(path)
    return [list(row) for row in zip(*(table.numbers(name).tolist() for name in names), strict=True)]


@seeded(300)
@given(tables(st.floats()))
def test_every_style_gives_the_same_bits(path, table):
    names, rows, cells, text = table
    assert repr(read(path, text(cells), names)) == repr(rows)


@seeded(300)
@given(tables(st.integers(-9999, 9999).map(lambda n: n / 4)), st.data())
def test_a_slip_in_any_row_is_refused(path, table, data):
    names, _, cells, text = table
    row = cells[data.draw(st.sampled_from([0, 1, -1]))]
    column = data.draw(st.integers(0, len(names) - 1))
    cell = row[column]
    slips = [
        [cell + "x"],
        ["O" + cell.lstrip("-")],
        [cell + ".1.2"],
        ["<" + cell],
        ["oops"],
        [cell, "7"],
        ["?"],
    ]
    row[column : column + 1] = data.draw(st.sampled_from(slips))
    # In a single column, one word on top is a header as far as anyone can tell.
    with pytest.raises(InputError, match="line" if len(names) > 1 else "line|no column"):
        read(path, text(cells), names)


@seeded(300)
@given(st.text('0123456789.,;\t \n\n\n"#-|eDax', max_size=60), st.sampled_from([None, ["a", "x"]]))
def test_nonsense_is_read_or_refused_but_never_crashes(path, text, columns):
    path.write_text(text)
    with contextlib.suppress(InputError):
        table = read_table(path, columns)
        assert {len(values) for values in table.columns.values()} <= {table.rows}
    with contextlib.suppress(InputError):
        assert read_matrix(path).ndim == 2
