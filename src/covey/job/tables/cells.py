"""What one cell holds, and what a column of cells holds."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_TEXT = 250_000_000  # characters in a text column, once every cell is padded to the longest
MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "-", "--", "---", "\u2013", "\u2014"]
)
SPREADSHEET_ERROR = r"\#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"

_MINUS = "\u2212"
_SIGN = rf"[-+{_MINUS}]?"
_EXPONENT = rf"(?:[eEdD]{_SIGN}\d+)?"
_BARE_EXPONENT = r"(?<=\.\d{3})(\d*)([-+]\d{3})$"  # Fortran drops the letter when there are three digits
_NUMBER = re.compile(
    rf"{_SIGN}(?:(?:\d+(?:\.\d*|,\d+)?|[.,]\d+){_EXPONENT}|\d?\.\d{{3,}}[-+]\d{{3}}|(?i:nan|inf|infinity))",
    re.ASCII,
)
_GARBLED = re.compile(
    rf"""(?!.*[^\W\d]{{2}}\s+[^\W\d]{{2}})   # not a phrase
    (?!\W*(?:1\s*/\s*[^\W\d]|10\s*(?:\^|\*\*)|1[eE][-+]?\d+\s+[^\W\d]))   # nor a unit: 1/s, 10^3 m
    (?: \W*\d | \W*[^\W\d]{{1,2}}\d*[.,][\dOl] | [Ol]\d\d
      | \*{{2,}}$ | \#{{2,}}$ | {SPREADSHEET_ERROR} | =)""",
    re.VERBOSE,
)
_MARKED = {mark: re.compile(rf"^{_SIGN}\d*[{mark}]\d+{_EXPONENT}$", re.MULTILINE) for mark in ".,"}
_DECIMAL = {  # a mark that cannot be separating thousands
    mark: re.compile(rf"^{_SIGN}(?![1-9]\d{{0,2}}[{mark}]\d{{3}}$)\d*[{mark}]\d+{_EXPONENT}$", re.MULTILINE)
    for mark in ".,"
}


class Kind(Enum):
    EMPTY = auto()
    NUMBER = auto()
    GARBLED = auto()  # may have been meant as a number
    WORD = auto()


class Fault(NamedTuple):
    """Why a column cannot be used. `row` is None if no one cell is to blame."""

    row: int | None
    cause: str


def kind(cell: str) -> Kind:
    if cell in MISSING:
        return Kind.EMPTY
    if _NUMBER.fullmatch(cell):
        return Kind.NUMBER
    return Kind.GARBLED if _GARBLED.match(cell) else Kind.WORD


def decimal_mark(columns: Sequence[Sequence[str]], usual: str) -> str:
    """The mark that the table's numbers prove, or else the usual one. Empty if they prove both.

    It decides what 1,234 and 1.234 are.
    """
    proved: set[str] = set()
    for cells in columns:
        text = "\n".join(cells)
        proved.update(mark for mark in ".," if mark in text and _DECIMAL[mark].search(text))
    return "" if len(proved) == 2 else proved.pop() if proved else usual


def read_column(cells: Sequence[str], table_mark: str = ".") -> NDArray[Any] | Fault:
    """Floats, text, or the first cell that spoils a column of numbers."""
    text = "\n".join(cells)
    mark = _column_mark(text, table_mark)
    values = _floats(text, mark) if text.count("\n") == len(cells) - 1 else None
    if values is not None:
        if mark != table_mark and not _DECIMAL[mark].search(text) and (doubt := _MARKED[mark].search(text)):
            either = f"{doubt[0].replace(mark, '.')} or {doubt[0].replace(mark, '')}"
            advice = "Write the table with commas between cells, decimal points and no thousands separators"
            return Fault(text.count("\n", 0, doubt.start()), f'"{doubt[0]}" could be {either}. {advice}')
        return values
    kinds = {cell: kind(cell) for cell in dict.fromkeys(cells)}
    found = list(map(kinds.__getitem__, cells))
    numbers = found.count(Kind.NUMBER)
    if numbers and numbers + found.count(Kind.GARBLED) >= found.count(Kind.WORD):
        return first_fault(cells, mark)
    if len(cells) * max(map(len, kinds)) > MAX_TEXT:
        return Fault(None, f"its text needs more than {MAX_TEXT:,} characters, which is the limit")
    return np.array(cells, dtype=str)


def first_fault(cells: Sequence[str], mark: str = ".") -> Fault:
    """The first cell that is neither empty nor a number."""
    other = "," if mark == "." else "."
    for row, cell in enumerate(cells):
        found = kind(cell)
        if found is Kind.NUMBER and other in cell:
            return Fault(row, f'"{cell}" has "{other}" where the column\'s decimal mark is "{mark}"')
        if found in (Kind.GARBLED, Kind.WORD):
            formula = ". Calculate and save the workbook in a spreadsheet program" * cell.startswith("=")
            return Fault(row, f'"{cell:.60}" is not a number{formula}')
    return Fault(None, "it does not hold numbers")


def _column_mark(text: str, table_mark: str) -> str:
    if "," not in text or "." not in text:
        return "," if "," in text else "."
    return max(".,", key=lambda mark: (text.count(mark), mark == table_mark))


def _floats(text: str, mark: str) -> NDArray[np.float64] | None:
    """Python's exact conversion, on a column's text with every spelling turned into Python's."""
    text = text.replace(_MINUS, "-")
    if "_" in text or (mark == "," and ("." in text or ",\n" in text + "\n")):
        return None
    cells = text.replace(mark, ".").replace("D", "e").replace("d", "e").split("\n")
    if not MISSING.isdisjoint(cells):
        cells = ["nan" if cell in MISSING else cell for cell in cells]
    for last in (False, True):
        try:
            return np.fromiter(map(float, cells), float, len(cells))
        except ValueError:
            if not last:
                cells = re.sub(_BARE_EXPONENT, r"\1e\2", "\n".join(cells), flags=re.MULTILINE).split("\n")
    return None
