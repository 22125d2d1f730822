"""Finding a table's delimiter, and where its rows begin and end.

A line is set aside as a title or a note only if it could not be a damaged row. Any other line stays
among the rows, where it is refused with its number.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from covey.errors import InputError
from covey.job.tables.cells import SPREADSHEET_ERROR, Kind, kind
from covey.job.tables.header import Header, find_header
from covey.job.tables.source import Source, check_size
from covey.job.tables.split import DELIMITERS, SPACES, Rows, phrases, split

SAMPLE = 9  # lines that decide the delimiter and what a row looks like
LONGEST_TITLE = 1000  # lines, comments apart

_COMMENT = re.compile(rf"\s*(?!{SPREADSHEET_ERROR}|#{{3,}}[,;\t]\s*[-+.\d])(?:#+|[%!]+(?!-?[\d.])|//)")
_EMPTY = r'[-=_+|:,;\s\u2013\u2014\x1a]*$|(?:""[,;\t])+""$'  # or a ruled line
_SKIPPED = re.compile(rf"{_COMMENT.pattern}|{_EMPTY}")
_DIGITS = dict.fromkeys(map(ord, "0123456789"))
_SEPARATORS = re.compile(r"[\s,;|]+")
_LABEL = re.compile(
    r"\W*[^\W\d][^,;\t\d]*:(?!\d)|\W*\d{1,2}[.)\]] +[^\W\d]+\.? +[^\W\d]"
)  # "Source:", "1. A note"
_NUMBERED = re.compile(r"\s*(#\d+)")
_PHRASE = re.compile(r"[^\W\d]{2} [^\W\d]")
_SUMMARY = re.compile(r"(?:grand |sub)?totals?|sum|mean|average|avg|median|std\.? ?dev", re.IGNORECASE)


class Line(NamedTuple):
    """A line's cells, and how many there are of each kind."""

    text: str
    cells: list[str]
    kinds: list[Kind]
    numbers: int
    garbled: int
    words: int

    @classmethod
    def of(cls, text: str, cells: list[str]) -> "Line":
        kinds = [kind(cell) for cell in cells]
        return cls(text, cells, kinds, *map(kinds.count, (Kind.NUMBER, Kind.GARBLED, Kind.WORD)))


class Layout(NamedTuple):
    header: Header | None
    rows: Rows
    typical: Line
    titled: bool  # lines above the header were set aside


def find_layout(source: Source, names: Sequence[str] | None = None, delimiter: str | None = None) -> Layout:
    """`names` are given for a file that need not have a header, and are empty if it need not have names."""
    numbers = [n for n, text in enumerate(source.lines, 1) if not _SKIPPED.match(text)]
    lines = [source.lines[n - 1] for n in numbers]
    if not lines:
        raise InputError(f"{source.name} has no rows.")
    sample = sorted(lines[:: len(lines) // 300 + 1], key=lambda s: len(s.translate(_DIGITS)) / len(s))[
        :SAMPLE
    ]
    delimiter, typical = _typical_row(
        sample, ["\t"] if source.sheet else [delimiter] if delimiter else DELIMITERS
    )
    width = len(typical.cells)
    check_size(source.name, len(lines) - 1, width)
    judge = Judge(lines, numbers, delimiter, typical)
    if typical.numbers:
        first, end = judge.first_row(names), judge.end_of_rows()
    else:
        first, end = int(names is None), len(lines)
    if first >= end:
        raise InputError(f"{source.name} has no rows below its header.")
    if _SUMMARY.fullmatch(label := judge.line(end - 1).cells[0].rstrip(":")) and end - first > 2:
        raise InputError(
            f'{source.name}, line {numbers[end - 1]}: "{label}" looks like a summary, not a row. '
            "Remove the line or begin it with #; if it is data, rename it."
        )
    if typical.kinds[0] is Kind.WORD:
        _refuse_numbered_labels(source, numbers[max(first - 1, 0)], delimiter, width)
    above = list(zip(numbers[:first], lines[:first], strict=True))
    header = find_header(above, _comments(source.lines[: numbers[first] - 1]), delimiter, width)
    top = judge.line(first)
    if header is None and names is None and top.words > typical.words and first + 1 < end:
        header, first = Header(numbers[first], lines[first], top.cells), first + 1  # some names are numbers
    rows = Rows(source.name, lines[first:end], numbers[first:end], delimiter)
    return Layout(header, rows, typical, header is not None and header.number > numbers[0])


def _refuse_numbered_labels(source: Source, below: int, delimiter: str, width: int) -> None:
    """In a column of labels, #12 is as likely a label as a row that was commented out."""
    for number, text in enumerate(source.lines[below:], below + 1):
        if (label := _NUMBERED.match(text)) and len(split(text.lstrip(), delimiter)) == width:
            raise InputError(
                f'{source.name}, line {number}: "{label[1]}" could be a label or begin a comment. '
                "For a label, remove the #; for a comment, put a space after it."
            )


def _comments(lines: list[str]) -> list[tuple[int, str]]:
    marks = ((n, text, _COMMENT.match(text)) for n, text in enumerate(lines, 1))
    found = [(n, " " * mark.end() + text[mark.end() :]) for n, text, mark in marks if mark]
    return [(n, text) for n, text in found if any(map(str.isalpha, text))]


def _typical_row(sample: list[str], delimiters: Sequence[str]) -> tuple[str, Line]:
    """The first delimiter that finds nearly as many numbers as the best, and a row as it cuts it."""
    cut = {
        d: [Line.of(text, split(text, d)) for text in sample if d in text or d == delimiters[-1]]
        for d in delimiters
    }
    votes = {d: [_vote(line, d) for line in lines] for d, lines in cut.items()}
    best = max(map(sum, votes.values()))
    if not best:
        delimiter = next(d for d in delimiters if len(cut[d]) == len(sample))
        lines = cut[delimiter]  # spaces may lie within a cell of text
        return delimiter, min(lines, key=lambda s: len(s.cells)) if delimiter == SPACES else lines[0]
    delimiter = next(d for d in delimiters if sum(votes[d]) >= 0.6 * best)
    widths: defaultdict[int, float] = defaultdict(float)
    for line in cut[delimiter]:
        widths[len(line.cells)] += line.numbers**2 / (line.words + 1)
    width = max(widths, key=widths.__getitem__)
    return delimiter, max(
        (line for line in cut[delimiter] if len(line.cells) == width), key=lambda s: s.numbers
    )


def _vote(line: Line, delimiter: str) -> float:
    """The share of cells that are numbers; much less if another delimiter would find more in the rest."""
    if not line.numbers:
        return 0.0
    share = line.numbers / (line.numbers + line.garbled + line.words)
    for cell, found in zip(line.cells, line.kinds, strict=True):
        if found in (Kind.GARBLED, Kind.WORD) and _SEPARATORS.search(cell):
            parts = _SEPARATORS.split(cell)
            if delimiter == SPACES or all(kind(part) in (Kind.NUMBER, Kind.EMPTY) for part in parts):
                return 0.3 * share
    return share


class Judge:
    """Tells rows from the lines around them, by comparison with a typical row."""

    def __init__(self, lines: list[str], numbers: list[int], delimiter: str, typical: Line) -> None:
        self.lines, self.numbers, self.delimiter, self.typical = lines, numbers, delimiter, typical
        self.width = len(typical.cells)
        self.margin = next(
            (i for i, cell in enumerate(typical.cells) if cell), 0
        )  # empty columns at the left

    def line(self, index: int) -> Line:
        text = self.lines[index]
        line = Line.of(text, split(text, self.delimiter))
        if self.delimiter == SPACES and len(line.cells) > self.width:
            aligned = Line.of(text, phrases(text))
            return aligned if aligned.numbers and self._slips(aligned) <= 1 else line
        return line

    def first_row(self, names: Sequence[str] | None) -> int:
        """The first sure row, and then upwards for as long as lines could be damaged rows."""
        first = 0
        while first < len(self.lines):
            line = self.line(first)
            across = names is not None and len(line.cells) == self.width
            if self._is_row(line) or (line.numbers and (across or first > LONGEST_TITLE)):
                break
            first += 1
        while first and not self._is_heading(first - 1, names):
            first -= 1
        return first

    def end_of_rows(self) -> int:
        """Just past the last line that is a row, or could be a damaged one."""
        end = len(self.lines)
        while end and self._could_be_among_notes(self.line(end - 1)):
            end -= 1
        while end < len(self.lines) and not self._could_begin_notes(end):
            end += 1
        return end

    def _is_row(self, line: Line) -> bool:
        typical = self.typical
        enough = line.numbers + line.garbled >= max(min(2, typical.numbers), typical.numbers / 2)
        return line.numbers > 0 and enough and line.words <= typical.words

    def _is_heading(self, index: int, names: Sequence[str] | None) -> bool:
        """Whether a line just above the rows is a header, units or a title."""
        line = self.line(index)
        if self._slips(line) <= bool(line.numbers) and not self._is_prose(line):
            return False
        if names is None:  # a header must follow, so a wrong choice is noticed
            named = line.words > self.typical.words + line.numbers
            return named or (not line.numbers and line.words > 0 and line.words >= line.garbled)
        if line.numbers or line.garbled:
            return self._is_prose(line)
        named = line.cells == list(names) or self._is_prose(line)
        return line.words > 0 and (named or self._slips(line) > 1)

    def _slips(self, line: Line) -> float:
        """How many words stand where numbers belong; infinite if the line has not a row's shape."""
        if len(line.cells) != self.width:
            return inf
        return list(zip(line.kinds, self.typical.kinds, strict=True)).count((Kind.WORD, Kind.NUMBER))

    def _is_prose(self, line: Line) -> bool:
        """Whether a line begins as a sentence does, in a way that no row of this table could."""
        typical, full = self.typical, len(line.cells) == self.width
        ends_as_a_row = line.kinds[1 - self.width :] == typical.kinds[1:]
        if typical.kinds[0] is Kind.WORD and (ends_as_a_row or (full and any(line.cells[1:]))):
            return False  # its label may be a phrase
        if self.delimiter == SPACES:
            wordy = 2 * line.words >= line.numbers
            sentence = line.kinds[0] is Kind.WORD and line.words + min(line.garbled, 1) >= typical.words + 3
        else:
            wordy = line.numbers < max(2, typical.numbers / 2)
            punctuated = ", " in line.text and ", " not in typical.text and not line.text[0].islower()
            opening = "".join(line.cells[: self.margin + 1])
            sentence = bool(_PHRASE.search(opening)) and (punctuated or not (full and line.numbers))
        return wordy and (sentence or bool(_LABEL.match(line.text)))

    def _could_be_among_notes(self, line: Line) -> bool:
        if self._is_row(line):
            return False
        like_a_row = self._slips(line) <= 1 or line.numbers > 2 * line.words
        return not (line.numbers and like_a_row) or self._is_prose(line)

    def _could_begin_notes(self, index: int) -> bool:
        """The line after a row is held to a higher standard."""
        line = self.line(index)
        full = len(line.cells) == self.width
        if self._is_prose(line):
            return True
        if line.numbers or line.kinds[0] is Kind.GARBLED or (line.garbled and (full or not line.words)):
            return False
        touching = self.numbers[index] == self.numbers[index - 1] + 1
        return not ((full and touching) or (all(line.cells[1:]) and self._slips(line) <= 1))
