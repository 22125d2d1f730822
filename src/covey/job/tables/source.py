"""A text file or a worksheet as numbered lines, within the limits on size."""

import re
import warnings
import zipfile
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from covey.errors import InputError, listing, suggest

MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000
MAX_LINE = 100 * MAX_COLUMNS  # characters

_WORKBOOK = re.compile(r"(.*\.xls[xm])(?:#(.+))?", re.IGNORECASE)
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t])"(?:[^"]|"")+$')
_LIKE_A_ROW = re.compile(r'[^"]*\d\s*[,;\t]')


class Source(NamedTuple):
    name: str
    lines: list[str]
    sheet: bool = False  # the cells are separated by tabs


def check_size(name: str, rows: int, columns: int) -> None:
    limits = (rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns"), (rows * columns, MAX_CELLS, "cells")
    for count, most, what in limits:
        if count > most:
            raise InputError(f"{name} has more than {most:,} {what}, which is the limit.")


def read_source(path: Path) -> Source:
    try:
        if workbook := _WORKBOOK.fullmatch(path.name):
            return _read_workbook(path.with_name(workbook[1]), workbook[2])
        _check_bytes(path, path.stat().st_size)
        return Source(path.name, _read_lines(path))
    except OSError as error:
        near = isinstance(error, FileNotFoundError) and suggest(
            path.name, (p.name for p in path.parent.glob("*"))
        )
        raise InputError(f"{path} cannot be read: {error.strerror}.{near or ''}") from None


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path.name} holds {size:,} bytes. The limit is {MAX_BYTES:,}.")


def _read_lines(path: Path) -> list[str]:
    refusal = InputError(f"{path.name} is not UTF-8 text. Save it again as UTF-8, or as .xlsx.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise refusal from None
    if "\0" in text:
        raise refusal
    check_size(path.name, text.count("\n") - 1, 1)
    lines = text.split("\n")
    if max(map(len, lines)) > MAX_LINE:
        raise InputError(f"{path.name} has a line of more than {MAX_LINE:,} characters, which is the limit.")
    if '"' in text:
        _join_quoted(lines)
    return lines


def _join_quoted(lines: list[str]) -> None:
    """Put a quoted cell that has line breaks on one line, unless that would swallow what may be a row."""
    for first, line in enumerate(lines):
        if line.count('"') % 2 and _OPEN_QUOTE.search(line):
            for last in range(first + 1, min(first + 50, len(lines))):
                if _LIKE_A_ROW.match(lines[last]):
                    break
                if lines[last].count('"') % 2:
                    lines[first : last + 1] = [" ".join(lines[first : last + 1]), *[""] * (last - first)]
                    break


def _read_workbook(path: Path, title: str | None) -> Source:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(path, sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # about styles, which do not matter here
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as values,
            closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
        ):
            title = _choose_sheet(path.name, values, title)
            return Source(path.name, _sheet_lines(path.name, values[title], formulas[title]), sheet=True)
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # a damaged workbook raises whatever its zip or XML parser does
        raise InputError(f"{path.name} is not a readable .xlsx workbook: {error}") from None


def _choose_sheet(name: str, book: Any, title: str | None) -> str:
    def has_numbers(sheet: Any) -> bool:
        rows = islice(sheet.iter_rows(values_only=True), 1000)
        return any(isinstance(value, int | float) for row in rows for value in row)

    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state too few rows, and the rest would be left out
    titles: list[str] = [sheet.title for sheet in book.worksheets]
    if title is not None:
        if title not in titles:
            raise InputError(f'{name} has no sheet "{title}". Its sheets are {listing(titles)}.')
        return title
    filled = [title for title in titles if has_numbers(book[title])] or titles
    if len(filled) > 1:
        raise InputError(f'{name} has the sheets {listing(filled)}. Choose one, as in "{name}#{filled[0]}".')
    return filled[0]


def _sheet_lines(name: str, values: Any, formulas: Any) -> list[str]:
    """A formula that was never calculated stays as its text, so that it is not taken for an empty cell."""
    rows: list[list[str]] = []
    width, unsure = 0, []
    for row in values.iter_rows():
        for column, cell in enumerate(row):
            if cell.value is None and cell.data_type == "n" and hasattr(cell, "row"):
                unsure.append((len(rows), column))
        rows.append([_cell_text(cell.value) for cell in row])
        width = max(width, len(row))
        check_size(name, len(rows), width)
    if unsure:  # only then is the sheet parsed a second time
        formulas.reset_dimensions()
        written = list(formulas.iter_rows(values_only=True))
        for line, column in unsure:
            rows[line][column] = _cell_text(written[line][column])
    return ["\t".join(row + [""] * (width - len(row))) for row in rows]


def _cell_text(value: object) -> str:
    if isinstance(value, float) and repr(value)[-4:-3] == ".":
        return f"{value!r}0"  # unlike the text 1.234, this cannot be 1234
    text = "" if value is None else " ".join(str(value).split())
    return '"' + text.replace('"', '""') + '"' if '"' in text else text
