"""Writing tables: numbers to every digit, and text as text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

ROWS_AT_ONCE = 10_000
# What a spreadsheet would calculate (OWASP, "CSV Injection"). A signed number or a lone sign is harmless.
FORMULA = re.compile(r"[\t\r]|\s*(?![-+]+$|[-+](?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$)[-+=@]")


def csv_text(columns: Mapping[str, Any] | Any, *, for_program: bool = False) -> str:
    """Named columns of equal length, or a DataFrame without its index, as CSV.

    Floats read back exactly, and NaN and None are empty cells. Text that a spreadsheet would take for a
    formula gets an apostrophe in front, in names too, unless the table is `for_program`.
    """
    names = [str(name) for name, _ in columns.items()]
    arrays = [
        np.asarray(values, dtype=object if isinstance(values, list) else None)
        for _, values in columns.items()
    ]

    def rows() -> Iterator[Iterable[str]]:
        yield _cells(names, for_program)
        for start in range(0, max(map(len, arrays), default=0), ROWS_AT_ONCE):
            block = [_cells(array[start : start + ROWS_AT_ONCE].tolist(), for_program) for array in arrays]
            yield from zip(*block, strict=True)

    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")
    quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows():  # before Python 3.13, a carriage return alone does not cause quotes
        (quoted if any("\r" in cell for cell in row) else plain).writerow(row)
    return text.getvalue()


def _cells(values: Iterable[Any], for_program: bool) -> list[str]:
    return [
        ("'" * bool(not for_program and FORMULA.match(value)) + value)
        if isinstance(value, str)
        else ("" if value is None or value != value else str(value))
        for value in values
    ]
