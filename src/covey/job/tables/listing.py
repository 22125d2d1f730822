"""A table, or single values, out of a program's listing.

Unlike a person's spreadsheet, a listing is read strictly: what looks like a row must be a whole one. The
file passes through in pieces, so memory goes only to the numbers that are kept.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from covey.errors import InputError, listing
from covey.job.tables.source import check_size
from covey.job.tables.table import Table
from covey.problem.arrays import Matrix

Occurrence = int | Literal["last"]

PIECE = 2**20  # bytes read at once, and the longest line that a block may have
SEPARATORS = bytes.maketrans(b",;|\r\f\v", b"      ")
FORTRAN = bytes.maketrans(b"dD", b"ee")
BARE_EXPONENT = re.compile(rb"(\.\d{3,})([-+]\d{3})(?!\S)")  # Fortran drops the letter before three digits

_NUMBER = rb"[-+]?(?:\d*\.\d{3,}[-+]\d{3}(?![\d.])|(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|nan|inf(?:inity)?)"
NUMBER = re.compile(_NUMBER, re.IGNORECASE)
ROW = re.compile(
    rb"""\s*+(?:
        [-+]?+(?:\.?\d|\*|nan|inf(?:inity)?)    # a number, asterisks, or several of them that touch
            (?:[-+.\d*]++|(?<=[\d.])[ed](?=[-+\d])|nan|inf(?:inity)?)*+(?!\S)
      | [-+]?(?:\d*\.\d\S*+|\d\S*+\s++%b|nan\(\w+\))(?:\s++%b)*+\s*$    # a garbled number, and only numbers
    )"""
    % (_NUMBER, _NUMBER),
    re.IGNORECASE | re.VERBOSE,
)
# Where a value begins: not within a name or a unit, such as x2, m**2, s^-1 or 1/s.
VALUE = re.compile(
    rb"""(?:^|(?<![\w*^])(?<!\w\.)(?<!\^[-+])(?<![a-z][-+])) (?!1/[a-z])
        (?:\*{2,}|[-+]?(?:\d|(?<!\.)\.\d|nan\b|inf(?:inity)?\b))""",
    re.IGNORECASE | re.VERBOSE,
)
TOUCHING = re.compile(rb"[-+.]?\d|[-+]\.\d|\*|\.?\#|[ed](?![a-z])", re.IGNORECASE)
WORDS = re.compile(rb"[\w\x80-\xff]")


@dataclass(frozen=True)
class Section:
    """The lines after the one that holds `after`, and before the next that holds `until`."""

    after: str | None = None
    until: str | None = None
    occurrence: Occurrence = 1


@dataclass(frozen=True)
class _Line:
    start: int  # in bytes
    number: int
    text: bytes  # with its ending, if it has one

    @property
    def following(self) -> "_Line":
        return _Line(self.start + len(self.text), self.number + 1, b"")


TOP = _Line(0, 1, b"")


def read_block(path: Path, name: str, block: Section, columns: Sequence[str] | None) -> Table:
    """Without `columns`, they are named by the heading nearest above the first row."""
    with path.open("rb") as file:
        reader = _Scanner(file, name)
        marker, first, stop = reader.locate(block)
        heading, names = marker, list(columns or ())
        parts, numbers, count = [], [], 0
        for _, number, piece in reader.pieces(first, stop):
            lines = piece.translate(SEPARATORS).split(b"\n")
            rows = [i for i, line in enumerate(lines) if ROW.match(line)]
            reader.require_whole(piece, number, bool(rows) and rows[-1] == len(lines) - 1)
            if not names:
                above = [i for i in range(rows[0] if rows else len(lines)) if WORDS.search(lines[i])]
                heading = _Line(0, number + above[-1], lines[above[-1]]) if above else heading
            if rows:
                numbers.append(np.add(rows, number))
                names = names or reader.names(heading, lines[rows[0]], number + rows[0])
                check_size(name, count := count + len(rows), len(names))
                parts.append(reader.numbers([lines[i] for i in rows], numbers[-1].tolist(), names))
    if not parts:
        where = "in the file" if marker is None else f'between "{block.after}" and the end of its block'
        raise reader.refusal(marker.number if marker else 1, f"there is no row of numbers {where}")
    found = {column: np.concatenate([part[:, i] for part in parts]) for i, column in enumerate(names)}
    return Table(name, count, tuple(names), found, np.concatenate(numbers))


def read_values(path: Path, name: str, block: Section, values: Sequence[tuple[str, str]]) -> Table:
    """One row, of the first number after each text. With no `after`, `occurrence` counts the texts."""
    found, lines = {}, []
    with path.open("rb") as file:
        reader = _Scanner(file, name)
        _, first, stop = reader.locate(block)
        for column, text in values:
            line = reader.find(text, 1 if block.after else block.occurrence, first, stop, whole_words=True)
            found[column] = np.array([reader.value(text, line, stop)])
            lines.append(line.number)
    return Table(name, 1, tuple(found), found, np.array([min(lines)]))


@lru_cache(maxsize=4096)
def _pattern(text: str, whole_words: bool) -> re.Pattern[bytes]:
    """Blanks match any run of blanks. Beside a sign such as "=", a value's text may have none."""
    parts = re.split(r"[ \t]+", text.strip(" \t") if whole_words else text)
    source = re.escape(parts[0].encode())
    if whole_words and WORDS.match(parts[0].encode()):  # the literal goes first, so that the search is fast
        source += rb"(?<!\w%b)" % source
    for before, part in pairwise(parts):
        optional = whole_words and not (before[-1:] + part[:1]).replace("_", "a").isalnum()
        source += (rb"[ \t]*" if optional else rb"[ \t]+") + re.escape(part.encode())
    return re.compile(source + rb"(?!\w)" * bool(whole_words and WORDS.match(parts[-1].encode()[-1:])))


def _shown(text: bytes) -> str:
    words = " ".join(text[:400].decode(errors="replace").split())[:80]
    return "".join(letter if letter.isprintable() else "?" for letter in words)


def _python_spelling(text: bytes) -> bytes:
    return BARE_EXPONENT.sub(rb"\1e\2", text.translate(FORTRAN))


class _Scanner:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name, self._size = file, name, os.fstat(file.fileno()).st_size

    def refusal(self, line: int, cause: str) -> InputError:
        return InputError(f"{self._name}, line {line}: {cause}.")

    def pieces(self, first: _Line, stop: int) -> Iterator[tuple[int, int, bytes]]:
        """Whole lines, each piece with its position and the number of its first line."""
        start, number = first.start, first.number
        while start < stop:
            self._file.seek(start)
            piece = self._file.read(min(PIECE, stop - start))
            if not piece:
                raise self.refusal(number, "the file became shorter while it was being read")
            if not piece.endswith(b"\n"):
                piece += self._file.readline(min(PIECE, stop - start - len(piece)))
            yield start, number, piece
            start, number = start + len(piece), number + piece.count(b"\n")

    def find(
        self, text: str, occurrence: Occurrence, first: _Line, stop: int, whole_words: bool = False
    ) -> _Line:
        pattern, count, last, end = _pattern(text, whole_words), 0, None, first.number - 1
        for start, number, piece in self.pieces(first, stop):
            position, span = 0, None
            while count != occurrence and (match := pattern.search(piece, position)):
                position = piece.find(b"\n", match.start()) + 1 or len(piece)
                count, span = count + 1, (piece.rfind(b"\n", 0, match.start()) + 1, position)
            if span:
                last = _Line(start + span[0], number + piece.count(b"\n", 0, span[0]), piece[slice(*span)])
            if count == occurrence:
                break
            end = number + piece.count(b"\n", 0, -1)
        if last and occurrence in (count, "last"):
            return last
        ending = f"the {'file' if stop == self._size else 'block'} ends"
        if count:
            cause = (
                f'{ending} after {count} of the {occurrence} lines with "{text}" that "occurrence" asks for'
            )
        else:
            cause = f'{ending} without "{text}"'
            if first is not TOP:
                cause += f", so the block from line {first.number} is cut off, or that text is wrong"
        raise self.refusal(max(end, 1), cause)

    def locate(self, block: Section) -> tuple[_Line | None, _Line, int]:
        """The line with `after`, the block's first line, and the position of its end."""
        marker = None if block.after is None else self.find(block.after, block.occurrence, TOP, self._size)
        first = marker.following if marker else TOP
        if block.until is None:
            return marker, first, self._size
        end = self.find(block.until, 1, first, self._size)
        before = _pattern(block.until, False).split(end.text, 1)[0].translate(SEPARATORS)
        if ROW.match(before) and before[-1:].isdigit():
            raise self.refusal(end.number, f'"{block.until}" runs into a row, which may be cut off')
        return marker, first, end.start

    def require_whole(self, piece: bytes, number: int, ends_in_numbers: bool) -> None:
        if b"\0" in piece:
            raise self.refusal(number + piece.count(b"\n", 0, piece.index(b"\0")), "there are NUL bytes")
        if piece.endswith(b"\n"):
            return
        if len(piece) - piece.rfind(b"\n") > PIECE:
            raise self.refusal(number + piece.count(b"\n"), f"the line is longer than {PIECE:,} bytes")
        if ends_in_numbers:
            cause = "the file ends in the middle of a line, so its last number may be cut off"
            raise self.refusal(number + piece.count(b"\n"), cause)

    def names(self, heading: _Line | None, row: bytes, number: int) -> list[str]:
        advice = 'Name them with "columns"'
        if heading is None:
            raise self.refusal(number, f"no heading above this row names its columns. {advice}")
        names = heading.text.translate(SEPARATORS).decode(errors="replace").lstrip("#% \t").split()
        if len(names) != len(row.split()) or len(set(names)) != len(names):
            raise self.refusal(
                number,
                f'the heading on line {heading.number}, "{_shown(heading.text)}", does not give one name to '
                f'each field of "{_shown(row)}". {advice}',
            )
        return names

    def numbers(self, rows: list[bytes], lines: list[int], names: list[str]) -> Matrix:
        """By NumPy's exact C parser. Python looks at single fields only to say what is wrong."""
        for respell in (False, True):
            with suppress(ValueError):
                text = _python_spelling(b"\n".join(rows)).split(b"\n") if respell else rows
                values: Matrix = np.loadtxt(text, comments=None, ndmin=2, encoding="ascii")
                if values.shape == (len(rows), len(names)):
                    return values
                if len(rows) > 1:
                    raise self.refusal(
                        lines[0],
                        f'each row has {values.shape[1]} numbers, as in "{_shown(rows[0])}", '
                        f'but "columns" names {len(names)}',
                    )
        for row, line in zip(rows, lines, strict=True):
            fields = row.split()
            for field in fields:
                if not NUMBER.fullmatch(field):
                    raise self.refusal(line, _not_a_number(field))
            if len(fields) != len(names):
                raise self.refusal(
                    line,
                    f"a row needs {len(names)} numbers, for {listing(names)}, "
                    f'but "{_shown(row)}" has {len(fields)}',
                )
        raise self.refusal(lines[0], "the rows from here on cannot be read as numbers")

    def value(self, text: str, line: _Line, stop: int) -> float:
        """On the text's own line or, if nothing follows it there, at the start of the next with anything."""
        rest = _pattern(text, True).split(line.text, 1)[1]
        begun = VALUE.search(rest)
        while not begun and not WORDS.search(rest) and line.following.start < stop:
            self._file.seek(line.following.start)
            line = _Line(line.following.start, line.number + 1, self._file.readline(PIECE) or b"?")
            rest = line.text.lstrip()
            begun = VALUE.match(rest)
        if not begun:
            raise self.refusal(line.number, f'no number follows "{text}". The line is "{_shown(line.text)}"')
        rest = rest[begun.start() :]
        number = NUMBER.match(rest)
        if not number or TOUCHING.match(rest, number.end()) or re.match(rb"[-+]?\d+,\d", rest):
            raise self.refusal(line.number, f'after "{text}", {_not_a_number(rest.split()[0])}')
        self.require_whole(line.text, line.number, not rest[number.end() :].strip(b"+-"))
        return float(_python_spelling(number[0]))


def _not_a_number(field: bytes) -> str:
    if b"*" in field:
        return f'"{_shown(field)}" is a number that overflowed its format'
    if len(NUMBER.findall(field)) > 1 and ROW.fullmatch(field):
        return f'"{_shown(field)}" is not one number. Numbers that touch need a wider format'
    return f'"{_shown(field)}" is not a number'
