"""Tables as people save them read as clean ones do, and damaged ones are refused with their place."""

import pickle
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import cases

from covey.errors import InputError
from covey.job.tables import source as table_source
from covey.job.tables.table import read_matrix, read_table, table_from

pytestmark = pytest.mark.filterwarnings("error")

T, R = [0.1, 0.24, 62.0], [11.1, -19.9, 185.0]
ROWS = "0.1,11.1\n0.24,-19.9\n62,185\n"
CLEAN = "t,R\n" + ROWS
SPACED = ROWS.replace(",", " ")


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "a.csv"

    return write


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return workbook


def refusal(path, columns=None):
    with pytest.raises(InputError) as caught:
        table = read_table(path, columns)
        table.numbers("R"), table.numbers("t")
    return str(caught.value)


SAME = {
    "clean": CLEAN,
    "no last newline": CLEAN.strip(),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "runs of tabs": "t\t\tR\n0.1\t\t11.1\n0.24\t-19.9\n62\t\t185\n",
    "comma and space": CLEAN.replace(",", ", "),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "aligned": "    t      R\n 0.10   11.1\n 0.24  -19.9\n62.00  185.0\n",
    "markdown": "| t | R |\n|---|---|\n| 0.1 | 11.1 |\n| 0.24 | -19.9 |\n| 62 | 185 |\n",
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": 't,R\n"0,1","11,1"\n"0,24","-19,9"\n62,185\n',
    "all quoted": '"t","R"\n"0.1","11.1"\n"0.24","-19.9"\n"62","185"\n',
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters in rows": "t,R\n" + ROWS.replace("\n", ",\n"),
    "comments": "# a, b\nt,R\n# c, d\n0.1,11.1 # first\n% 1,2\n0.24,-19.9\n  ! x\n62,185\n# end\n",
    "title": "Trinity, 16 July 1945\n\n" + CLEAN,
    "title as wide as the table": "Trinity, Taylor\n" + CLEAN,
    "padded title": "Trinity,\n,\n" + CLEAN,
    "settings above": "Gain: 5\nFrames: 25\n" * 40 + "rho0,1.25\n" + CLEAN,
    "header in a comment": "# Trinity\n# t R\n" + SPACED,
    "header in a comment, then a remark": "# t,R\n# made today\n" + ROWS,
    "spaced header in a comment": "# t R\n" + ROWS,
    "title, then header in a comment": "The Trinity test\n# t R\n" + SPACED,
    "units": "t,R\nms,m\n" + ROWS,
    "units in brackets": "Trinity\nt R\n(ms) [m]\n---- ----\n" + SPACED,
    "units in words": "t,R\nmilliseconds,metres\n" + ROWS,
    "units that begin with digits": "t,R\n1/s,10^3 m\n" + ROWS,
    "no units": "t,R\n-,-\n" + ROWS,
    "a citation": CLEAN + "Read by Taylor, 1950\n",
    "one unit": "t,R\n,m\n" + ROWS,
    "units in a comment": "# t R\n# ms m\n" + SPACED,
    "units below a comment": "# t R\nms m\n" + SPACED,
    "notes": CLEAN + "Source: Taylor, 1950\n\n1. Read from film, by eye\n25 frames in all\n",
    "spaced notes": "t R\n" + SPACED + "Read from 25 frames of film\n\nPage one\n",
    "empty rows": "\nt,R\n\n0.1,11.1\n,\n0.24,-19.9\n \n62,185\n,\n\n",
    "index": ",t,R\n0,0.1,11.1\n1,0.24,-19.9\n2,62,185\n",
    "index from R": '"t" "R"\n"1" 0.1 11.1\n"2" 0.24 -19.9\n"3" 62 185\n',
    "printed frame": pd.DataFrame({"t": T, "R": R}).to_string(),
    "fortran": "t R\n1.0D-01 1.11d+01\n.24 -0.199D2\n62. 0.1850+003\n",
    "typeset minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("form", SAME)
def test_untidy_tables_read_as_the_clean_one(write, form):
    table = read_table(write(SAME[form]))
    assert {name: table.numbers(name).tolist() for name in table.names} == {"t": T, "R": R}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t,R\n0.1,1l.1\n1,2\n3,4\n", 'a.csv, line 2, column "R": "1l.1" is not a number.'),
        ("t,R\nO.1,1l.1\n1,2\n3,4\n", 'line 2, column "R"'),
        ("t,R\nms,m\n0.1 ms,11 m\n1,2\n3,4\n", 'line 3, column "R"'),
        ("t,R\n1,2\n3,4\n\nabc,6\n", 'line 5, column "t"'),
        ("t,R\n1,2\n3,4\nnot measured,6\n", 'line 4, column "t"'),
        ("t R\n1 2\n3 4\nnot measured 6\n", "line 4: the table has 2 columns"),
        ("t R\n1 2\n3 4\nO.5 see log\n", "line 4: the table has 2 columns"),
        ("lab t R\nAWE 1 2\nSNL 3 4\nLos Alamos National Lab 5 6\n", "line 4: the table has 3 columns"),
        ("t,R\n1,2\n!3,4\n5,6\n", 'line 3, column "t"'),
        ("t,R\n1,2\n3,4\nERR,ERR\n", 'line 4, column "R"'),
        ("t,R\n1,2\n3,4\nabc,\n", 'line 4, column "t": "abc" is not a number'),
        ("t;R;e\n1;2;3\n3;4;5\nabc;def;\n", 'line 4, column "R"'),
        ("e,t,R\n1,2,3\n3,4,5\n,,abc\n", 'line 4, column "R"'),
        ("t,R\n1,2\n3,4\nnot sure, 6\n", 'line 4, column "t"'),
        ("shot,t,R\n#1,1,2\nB,3,4\nC,5,6\n", 'line 2: "#1" could be a label or begin a comment'),
        ("R\n0,5\n1,5\n", "A table of one column needs decimal points"),
        ("t R\n1\n3\n", 'has no column "R". Its columns are "t R"'),
        ("t R\n1 2\n3 4\n***** *****\n", 'line 4, column "R"'),
        ("t,R\n1,2\n#DIV/0!,4\n5,6\n", 'line 3, column "t"'),
        ("t,R\n1,2\n1_0,4\n5,6\n", 'line 3, column "t"'),
        ("t,R\n1,2\nt,R\n3,4\n", 'line 3, column "R"'),
        ("shot,t,R\nA,1,2\nB,3,4\nMean,2,3\nC,5,6\nTotal,9,12\n", 'line 6: "Total" looks like a summary'),
        (
            "t,R\n0,1,11.1\n1,2\n3,4\n",
            'line 2: the table has 2 columns, but this line has 3: column 3 ("11.1")',
        ),
        ("t,R\n1,2\n3,4\n5\n", "line 4: the table has 2 columns, but this line has 1"),
        ("t,R\n1,2\n3,4\n5;6\n", "line 4: the table has 2 columns"),
        ("t,R\n1,2,5\n2,4,5\n3,4,5\n", "line 2: the table has 2 columns"),
        ("t,R,\n1,2,\n0,1,11.1\n", 'line 3, column 3: "11.1" is in a column with no name'),
        ("t,R,note\n1,2,\n0,1,11.1,\n3,4,\n", "line 3: the table has 3 columns"),
        ("t R e\n1 2 3\n4 5\n", "line 3: the table has 3 columns, but this line has 2"),
        ("t    R\n1    2\n  3\n4    5\n", "line 3: the table has 2 columns"),
        ('t,R,note\n1,2,"\n3,4,"\n5,6,\n', "line 2: a quotation mark is not closed"),
        ("t,R\n1,2\nSecond series\n3,4\n", "line 3: the table has 2 columns"),
        ("t\tR\n1\t1,234\n2\t987\n", 'line 2, column "R": "1,234" could be 1.234 or 1234'),
        ("t;R\n0,5;987\n1,5;1.234\n", 'line 3, column "R": "1.234" could be 1.234 or 1234'),
        ('t,R\n1,2.5\n2,3.5\n3,"1,234"\n', 'line 4, column "R"'),
        ("t,R,R\n1,2,3\n", 'column "R": more than one column has this name'),
        ("t,R\n1,big\n2,small\n", 'line 2, column "R": "big" is not a number'),
        ("1,2\n3,4\n", "line 1: the rows begin with no line of column names"),
        ("t,R\n", "a.csv has no rows"),
        ("", "a.csv has no rows"),
        ("t,radius\n1,2\n", 'a.csv has no column "R". Its columns are "t" and "radius".'),
        ("t,r\n1,2\n", 'Did you mean "r"?'),
        ("t (ms)  R (m)\n1 2\n", 'Did you mean "R (m)"?'),
        ("t,R\nabc,def\n1,2\n", "Its columns, from line 2, are"),
        ("t (µs),R\n1,2\n".encode("cp1252"), "a.csv is not UTF-8"),
        (CLEAN.encode("utf-16"), "a.csv is not UTF-8"),
        (CLEAN.encode("utf-16-le"), "a.csv is not UTF-8"),
    ],
)
def test_damaged_or_ambiguous_tables_are_refused_with_their_place(write, text, expected):
    assert expected in refusal(write(text))


def test_a_spoilt_column_does_no_harm_until_it_is_asked_for(write):
    table = read_table(write('# c\nt,ref,shot\n1,12,A 1\n\n2,13a,"B,\n""2"""\n3,14,NA\n'))
    assert (table.rows, table.names, list(table.columns)) == (3, ("t", "ref", "shot"), ["t", "shot"])
    assert table.column("shot").tolist() == ["A 1", 'B, "2"', "NA"]
    assert table.place(2) == "a.csv, line 7"
    with pytest.raises(InputError, match='line 5, column "ref"'):
        table.column("ref")


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_empty_and_infinite_cells_are_numbers(write, delimiter):
    table = read_table(write("t,R\nnan,-nan\n1,\n,2\nNA,inf\n-Infinity,NaN\n".replace(",", delimiter)))
    assert_array_equal(table.numbers("t"), [np.nan, 1, np.nan, np.nan, -np.inf])
    assert_array_equal(table.numbers("R"), [np.nan, np.nan, 2, np.inf, np.nan])


def test_gaps_and_phrases_in_an_aligned_table_stay_in_their_columns(write):
    table = read_table(
        write("  t     R  lab\n1.0   2.0  Los Alamos\n      3.0  LLNL\n4.0        SNL\n5.0   6.0  AWE\n")
    )
    assert_array_equal([table.numbers("t"), table.numbers("R")], [[1, np.nan, 4, 5], [2, 3, np.nan, 6]])
    assert table.column("lab").tolist() == ["Los Alamos", "LLNL", "SNL", "AWE"]


def test_sparse_first_and_last_rows_are_rows(write):
    table = read_table(write("shot,t,R,lab,note\nZ1,,,,\nZ2,1,,LANL,misfire\nZ3,2,3,,\nZ4,4,5,,\nZ5,,,,\n"))
    assert table.column("shot").tolist() == ["Z1", "Z2", "Z3", "Z4", "Z5"]
    assert_array_equal(table.numbers("t"), [np.nan, 1, 2, 4, np.nan])


@pytest.mark.parametrize(
    "top", ["# Diode data\nV,A", "Diode data\nV A", "Results 2020\nV A", "Diode, hot\nV,A"]
)
def test_names_that_are_also_units(write, top):
    assert read_table(write(f"{top}\n1{top[-2]}2\n")).names == ("V", "A")


def test_first_and_last_rows_may_have_long_labels(write):
    lab = "Los Alamos National Lab"
    table = read_table(write(f"lab  t  R\n{lab}  1  2\nAWE  3  4\nSNL  5  6\n{lab}  7  8\n"))
    assert table.column("lab").tolist() == [lab, "AWE", "SNL", lab]


def test_rows_may_be_commented_out(write):
    assert read_table(write("t,R\n1,2\n#3,4\n5,6\n")).rows == 2
    assert read_table(write("shot,R\nA,2\n#B,4\n# 7,4\nC,6\n")).rows == 2


def test_one_column_and_text_alone(write):
    assert read_table(write("shot name\nA\nB\n")).column("shot name").tolist() == ["A", "B"]
    assert read_table(write("Run 5\nR\n1.5\n2\n")).numbers("R").tolist() == [1.5, 2]
    assert read_table(write("deck,mesh\na.in,fine\n")).column("mesh").tolist() == ["fine"]


@pytest.mark.parametrize(
    ("top", "name"),
    [
        ("time (s)", "time (s)"),
        ("time  [s]", "time  [s]"),
        ("time, s", "time, s"),
        ("# shock speed", "shock speed"),
        ("New times\ntime (s)", "time (s)"),
        ("shock speed\nkm/s", "shock speed"),
        ("New times\n# t", "t"),
        ("time (s)\n# checked", "time (s)"),
        ("shock speed\n# by eye", "shock speed"),
        ("# new voltages\nV", "V"),
    ],
)
def test_the_name_of_a_lone_column_may_have_spaces(write, top, name):
    assert read_table(write(f"{top}\n0.5\n3\n")).numbers(name).tolist() == [0.5, 3]


def test_names_keep_their_case_and_can_be_changed(write):
    table = read_table(write("t,T,UP(km/s)\n1,2,3\n"), {"up": "UP(km/s)", "t": "T", "T": "t"})
    assert {name: table.numbers(name)[0] for name in table.names} == {"T": 1, "t": 2, "up": 3}
    assert 'Did you mean "radius"?' in refusal(write("t,radius\n1,2\n"), {"R": "radious"})
    assert "more than one column" in refusal(write("t,R,x\n1,2,3\n"), {"R": "x"})
    assert read_table(write("t,1,2\n0.5,3,4\n")).names == ("t", "1", "2")


@pytest.mark.parametrize("top", ["", "# notes\n", "The Trinity test\n", "t,R\n", "time,radius\n"])
def test_a_list_names_the_columns(write, top):
    assert read_table(write(top + ROWS), ["t", "R"]).numbers("R").tolist() == R


@pytest.mark.parametrize("top", ["abc,1\n", "O.1,1l.1\n", "0.1;11.1\n", "1,2,3\n", "R,t\n"])
def test_a_list_of_names_does_not_hide_a_damaged_first_line(write, top):
    assert "a.csv, line 1" in refusal(write(top + ROWS), ["t", "R"])


def test_real_files():
    folder = cases() / "untidy"
    basalt = read_table(folder / "ihed_basalt_635.txt")
    assert (basalt.rows, basalt.numbers("U")[0], basalt.numbers("D")[-1]) == (25, 0.79, 6.94)
    assert_array_equal(basalt.numbers("Rem"), [1] * 7 + [np.nan] * 18)
    assert_array_equal(basalt.numbers("Ref"), [1] * 7 + [2] * 18)
    silica = read_table(folder / "root_fused_silica.csv", {"up": "UP(km/s)"})
    assert (silica.rows, silica.column("Shot")[0], silica.numbers("up")[-1]) == (125, "Z2800N", 11.53)
    copper = read_table(folder / "cu_metal_rt.xdi")
    assert (copper.rows, copper.names) == (408, ("energy", "i0", "itrans", "mutrans"))
    assert copper.numbers("mutrans")[-1] == 0.24890911


def test_a_worksheet_reads_as_text_does(workbook):
    rows = [
        [None, *row]
        for row in [["Trinity"], [], ["t", "R"], ["ms", "m"], *zip(T, R, strict=True), ["By eye"]]
    ]
    table = read_table(workbook(about=[["Read me"]], film=rows))
    assert {name: table.numbers(name).tolist() for name in table.names} == {"t": T, "R": R}
    assert table.place(0) == "a.xlsx, line 5"


def test_one_of_several_sheets_must_be_chosen(workbook):
    path = workbook(one=[["R"], [1]], two=[["R"], [2]])
    assert 'Choose one, as in "a.xlsx#one"' in refusal(path)
    assert read_table(path.with_name("a.xlsx#two")).numbers("R").tolist() == [2]
    assert 'no sheet "three"' in refusal(path.with_name("a.xlsx#three"))


def test_only_text_in_a_sheet_can_have_thousands_separators(workbook):
    table = read_table(workbook(film=[["t", "R", "n"], [1.234, "0,5", "1.200"], [2.345, "1,5", 980]]))
    assert (table.numbers("t").tolist(), table.numbers("R").tolist()) == ([1.234, 2.345], [0.5, 1.5])
    with pytest.raises(InputError, match=r"could be 1\.200 or 1200"):
        table.numbers("n")


def test_a_formula_with_no_value_is_not_an_empty_cell(workbook):
    assert 'line 3, column "R": "=A3*2"' in refusal(workbook(film=[["t", "R"], [1, 2], [2, "=A3*2"], [3, 6]]))


def test_a_sheet_that_understates_its_size_loses_no_rows(workbook, tmp_path):
    path = workbook(film=[["t", "R"], *zip(T, R, strict=True)])
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        assert b'"A1:B4"' in old.read("xl/worksheets/sheet2.xml")
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"A1:B4"', b'"A1:B2"'))
    assert read_table(tmp_path / "b.xlsx").rows == 3


def test_files_that_cannot_be_opened(write, tmp_path):
    assert 'Did you mean "a.csv"?' in refusal(write(CLEAN).with_name("A.csv"))
    assert "cannot be read" in refusal(tmp_path)
    assert "cannot be read" in refusal(tmp_path / "no" / "b.xlsx")
    assert "not a readable .xlsx" in refusal(write(CLEAN).rename(tmp_path / "a.xlsx"))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_limits(write, workbook, monkeypatch, limit):
    assert getattr(table_source, limit) >= (10_000 if limit == "MAX_COLUMNS" else 2_000_000)
    monkeypatch.setattr(table_source, limit, 1)
    assert "limit" in refusal(write(CLEAN))
    assert "limit" in refusal(workbook(film=[["t", "R"], [1, 2], [3, 4]]))


@pytest.mark.parametrize(
    "text",
    ["4,1\n1,9\n", "# cov\n4 1\n1 9\n", "a,b\n4,1\n1,9\n", ",a,b\na,4,1\nb,1,9\n", ",0,1\n0,4,1\n1,1,9\n"],
)
def test_matrices(write, text):
    assert read_matrix(write(text)).tolist() == [[4, 1], [1, 9]]


def test_a_mistyped_matrix_is_refused(write):
    with pytest.raises(InputError, match='line 1, column "1"'):
        read_matrix(write("4x,1\n1,9\n"))


def test_tables_in_memory_are_copies():
    t = np.array([1.0, 2.0])
    masked = np.ma.array([1, 2], mask=[0, 1])
    table = table_from(
        {"time": t, "R": [3, None], "m": masked, "s": ["a", "b"], "bad": [1, "2x"]}, "x", {"t": "time"}
    )
    t[0] = 9
    assert_array_equal([table.numbers(name) for name in "tRm"], [[1, 2], [3, np.nan], [1, np.nan]])
    assert table.column("s").tolist() == ["a", "b"]
    with pytest.raises(InputError, match='row 2, column "bad": "2x"'):
        table.column("bad")


def test_data_frames():
    frame = pd.DataFrame(
        {0: pd.array([1, None], "Int64"), "s": ["a", None], "b": [True, False]}, index=[7, 3]
    )
    table = table_from(frame, "frame")
    assert_array_equal([table.numbers("0"), table.numbers("b")], [[1, np.nan], [1, 0]])
    assert table.column("s").tolist() == ["a", ""]
    assert table_from(frame, "frame", ["x", "y", "z"]).names == ("x", "y", "z")


@pytest.mark.parametrize(
    "data", [{}, {"t": []}, {"t": 1.0}, {"t": [[1, 2]]}, {"t": [1, [2]]}, {"t": [1], "R": [1, 2]}]
)
def test_misshapen_data_in_memory_is_refused(data):
    with pytest.raises(InputError, match="the data"):
        table_from(data, "the data")


def test_columns_are_read_only_even_after_pickling(write):
    table = pickle.loads(pickle.dumps(read_table(write(CLEAN))))
    assert table.place(1) == "a.csv, line 3"
    with pytest.raises(ValueError, match="read-only"):
        table.numbers("t")[0] = 1


def test_reading_text_imports_no_slow_library(write):
    code = "import sys, covey.job.tables.table as t; t.read_table(t.Path(sys.argv[1])); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, write(SAME["decimal commas"])], text=True)
    assert not {"pandas", "openpyxl"} & set(modules.split())
