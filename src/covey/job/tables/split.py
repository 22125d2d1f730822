"""Cutting lines into cells. A cell's column is never guessed: a row that does not fit is refused."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from covey.errors import InputError
from covey.job.tables.cells import SPREADSHEET_ERROR
from covey.problem.arrays import Matrix

SPACES = " "
DELIMITERS = ("\t", ";", ",", "|", SPACES)  # in order of preference

_TOKEN = re.compile(r'"[^"]*"(?!\S)|\S+')
_PHRASE = re.compile(r'"[^"]*"(?!\S)|\S+(?: \S+)*')  # text with single spaces, in an aligned table
_REMARK = re.compile(rf"(?<=[\d.]) +(?!{SPREADSHEET_ERROR})#(?![\d#]).*")


def split(line: str, delimiter: str) -> list[str]:
    """One line's cells, without spaces or quotes around them."""
    line = _without_remark(line)
    if delimiter == SPACES:
        return [token.strip('"') for token in _TOKEN.findall(line)] if '"' in line else line.split()
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def phrases(line: str) -> list[str]:
    """The cells of a line that has at least two spaces between them."""
    return [phrase.strip('"') for phrase in _PHRASE.findall(_without_remark(line))]


def _without_remark(line: str) -> str:
    return _REMARK.sub("", line) if "#" in line and '"' not in line else line


class Rows:
    """The lines that hold a table's rows."""

    def __init__(self, name: str, lines: list[str], numbers: Sequence[int], delimiter: str) -> None:
        self.name, self.lines, self.numbers, self.delimiter = name, lines, numbers, delimiter

    def plain_numbers(self, width: int) -> Matrix | None:
        """(column, row), by NumPy's exact C parser, if there is nothing else in the rows."""
        if self.delimiter == ";":  # a point may separate thousands there
            return None
        try:
            delimiter = None if self.delimiter == SPACES else self.delimiter
            values = np.loadtxt(self.lines, delimiter=delimiter, comments=None, ndmin=2)
        except ValueError:
            return None
        return values.T.copy() if values.shape == (len(self.lines), width) else None

    def columns(self, width: int, header: str) -> list[list[str]]:
        """`header` is the line of names, whose positions help to place the cells of an aligned table."""
        flat: list[str] = []
        for cells in self._spaced(width, header) if self.delimiter == SPACES else self._delimited(width):
            flat += cells
        return [list(map(str.strip, flat[column::width])) for column in range(width)]

    def _refusal(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {self.numbers[row]}: {cause}.")

    def _misfit(self, row: int, cells: list[str], width: int) -> InputError:
        where = (
            f'column {width + 1} ("{cells[width]:.60}") is extra'
            if len(cells) > width
            else "some are missing"
        )
        if width == 1 and self.delimiter == ",":
            where += ". A table of one column needs decimal points, and no thousands separators"
        return self._refusal(
            row,
            f"the table has {width} column{'s' * (width != 1)}, but this line has {len(cells)}: {where}. "
            f'It reads "{self.lines[row].strip():.80}". Mend it, or begin it with # if it is not data',
        )

    def _delimited(self, width: int) -> Iterator[list[str]]:
        lines = [*map(_without_remark, self.lines), ""]  # an unclosed quote on the last row runs into the ""
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        padded, gaps, row = None, False, 0
        try:
            for row, cells in zip(range(len(self.lines)), reader, strict=False):
                if reader.line_num != row + 1:
                    raise self._refusal(row, "a quotation mark is not closed")
                if len(cells) != width:
                    if len(cells) < width or "".join(cells[width:]).strip():
                        raise self._misfit(row, cells, width)
                    padded = padded or self._misfit(row, cells, width)
                    del cells[width:]
                elif not cells[-1]:
                    gaps = True
                yield cells
        except csv.Error as error:
            raise self._refusal(min(reader.line_num, len(self.lines)) - 1, str(error)) from None
        if padded and gaps:  # a stray delimiter may have pushed a cell into an empty last column
            raise padded

    def _spaced(self, width: int, header: str) -> Iterator[list[str]]:
        extents = None
        for row, line in enumerate(self.lines):
            cells = split(line, SPACES)
            if len(cells) > width and len(phrases(line)) == width:
                cells = phrases(line)
            elif len(cells) != width:
                extents = self._extents(width, header) if extents is None else extents
                cells = _by_position(line, extents) or cells
                if len(cells) != width:
                    raise self._misfit(row, cells, width)
            yield cells

    def _extents(self, width: int, header: str) -> list[tuple[int, int]]:
        """Where each column lies, from the header and the full rows. Empty unless they line up."""
        full = [line for line in self.lines if len(split(line, SPACES)) == width]
        shapes = {tuple(match.span() for match in _TOKEN.finditer(line))[:width] for line in full}
        for pattern in (_TOKEN, _PHRASE):
            if len(spans := tuple(match.span() for match in pattern.finditer(header))) == width:
                shapes.add(spans)
        extents = [
            (min(s[0] for s in spans), max(s[1] for s in spans)) for spans in zip(*shapes, strict=True)
        ]
        padded = any("  " in line for line in (header, *self.lines))
        apart = all(left[1] <= right[0] for left, right in pairwise(extents))
        return extents if padded and apart and not any("\t" in line for line in self.lines) else []


def _by_position(line: str, extents: list[tuple[int, int]]) -> list[str] | None:
    """The cells of a row with gaps, if each token lies under one column, and no two under the same."""
    cells = [""] * len(extents)
    for token in _TOKEN.finditer(_without_remark(line)):
        under = [i for i, (start, end) in enumerate(extents) if token.start() < end and start < token.end()]
        if len(under) != 1 or cells[under[0]]:
            return None
        cells[under[0]] = token[0].strip('"')
    return cells
