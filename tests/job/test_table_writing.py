import csv
import io

import numpy as np
import pandas

from covey.job.tables.table import read_table, table_from
from covey.job.tables.write import csv_text


def cells(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_text_stays_text():
    labels = ["=2+2", "+A1", "-x", "@a", " =1", "007", "-5", "-", 'a,"b"\nc', "a\r=1"]
    guarded = ["'=2+2", "'+A1", "'-x", "'@a", "' =1", *labels[5:]]
    assert cells(csv_text({"=name": labels})) == [[cell] for cell in ["'=name", *guarded]]
    assert cells(csv_text({"=name": labels}, for_program=True)) == [[cell] for cell in ["=name", *labels]]


def test_numbers_read_back_exactly():
    rng = np.random.default_rng(1)
    values = rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500)
    rows = cells(csv_text(pandas.DataFrame({"x": values, "n": np.arange(500), "gap": np.nan})))
    assert [float(row[0]) for row in rows[1:]] == values.tolist()
    assert rows[8][1:] == ["7", ""]


def test_labels_are_kept_as_typed(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("id;x;mixed\n007;0,5;12\n\n12345678901234567891;;A7\n1E5;1,5D0;013\n")
    table = read_table(path, {"label": "id"})
    assert table.text("label").tolist() == ["007", "12345678901234567891", "1E5"]
    assert table.text("x").tolist() == ["0.5", "", "1.5"]
    assert table.take(np.array([2, 1])).text("mixed").tolist() == ["013", "A7"]
    held = table_from({"id": ["007", "1.10"], "n": [2**60 + 1, 3], "x": [2.0, 0.1]}, "held").take(
        np.array([0])
    )
    assert [held.text(name)[0] for name in held.names] == ["007", str(2**60 + 1), "2"]
