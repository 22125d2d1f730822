import csv
import io

import numpy as np
import pandas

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
