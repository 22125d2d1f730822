"""Text with `{{ K }}`, `{{ k[3] / 1440 }}` and `{{ k:10.3e | per_line=8 }}` in it: decks and arguments."""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from covey.errors import InputError, suggest
from covey.job.formats import MisfitError, NumberFormat
from covey.problem.expressions import Expression, Sizes, parse_expression

# A placeholder has a name before any comma or quote, so a deck's own "{{1, 2}}" and "{{0}}" stay text.
PLACEHOLDER = re.compile(
    r"""\{\{[ \t]*("\{\{"|(?:[-+(\d.][^{}\n,;"']*?(?<![\w.]))?[^\W\d][^{}\n]*?)[ \t]*\}\}"""
)
UNCLOSED = re.compile(r"\{\{[ \t]*([^\W\d]\w*)")
PARTS = re.compile(r"(?P<value>(?:\[[^\]]*\]|[^:|])*)(?::(?P<format>[^|]*))?(?:\|(?P<layout>.*))?")
OPTION = re.compile(r'[\s,]*(?:per_line\s*=\s*(?P<per_line>[1-9]\d*)|sep\s*=\s*"(?P<sep>[^"]*)")[\s,]*')
ELEMENT = re.compile(r"(\w+)\s*\[\s*(-?\d+)\s*\]")
VARIABLE = re.compile(r"(?<![{$])\{(\w+)\}(?!\})")
LITERAL_BRACES = '"{{"'


@dataclass(frozen=True)
class Slot:
    """One placeholder. A vector stands for all its values, `per_line` at a time."""

    text: str  # a name, or else the expression
    expression: Expression | None
    format: NumberFormat
    place: str
    per_line: int | None = None
    separator: str = " "
    line_break: str = "\n"  # as the template has it, and the placeholder's indent

    @property
    def names(self) -> tuple[str, ...]:
        return self.expression.names if self.expression else (self.text,)

    @property
    def source(self) -> tuple[str, int | None] | None:
        """The name and element whose value is written as it is. None if there is arithmetic."""
        if self.expression is None:
            return self.text, None
        return (found[1], int(found[2])) if (found := ELEMENT.fullmatch(self.text)) else None

    def fill(self, values: Mapping[str, Any]) -> str:
        value = values[self.text] if self.expression is None else self.expression(values)
        try:
            if self.expression is not None and not np.isfinite(value).all():
                raise MisfitError("its value is not a finite number")
            if not isinstance(value, np.ndarray):
                return self.format.write(value)
            cells = [self.format.write(each) for each in value.ravel().tolist()]
        except MisfitError as error:
            raise MisfitError(f'{self.place}: cannot write "{self.text}": {error}.') from None
        count = self.per_line or len(cells)
        return self.line_break.join(
            self.separator.join(cells[i : i + count]) for i in range(0, len(cells), count)
        )


@dataclass(frozen=True)
class Template:
    parts: tuple[str | Slot, ...]

    @property
    def slots(self) -> list[Slot]:
        return [part for part in self.parts if isinstance(part, Slot)]

    def render(self, values: Mapping[str, Any]) -> str:
        return "".join(part if isinstance(part, str) else part.fill(values) for part in self.parts)


def parse_template(
    text: str, place: str, sizes: Sizes, *, words: frozenset[str] = frozenset(), numbered: bool = True
) -> Template:
    """Check every placeholder against the names on offer. Those in `words` hold text, not numbers."""
    parts: list[str | Slot] = []
    line, indent, ending = 1, "", "\r\n" if "\r\n" in text else "\n"

    def here(extra: int = 0) -> str:
        return f"{place}, line {line + extra}" if numbered else place

    for position, piece in enumerate(PLACEHOLDER.split(text)):
        if position % 2:
            literal = piece == LITERAL_BRACES
            parts.append("{{" if literal else _slot(piece, here(), sizes, words, ending + indent))
            continue
        for opened in UNCLOSED.finditer(piece):
            if opened[1] in sizes:
                where = here(piece.count("\n", 0, opened.start()))
                raise InputError(f'{where}: "{opened[0]}" is not closed by "}}}}".')
        parts.append(piece)
        line += piece.count("\n")
        last = piece.rpartition("\n")[2]
        indent = last if last.isspace() and ("\n" in piece or not position) else ""
    return Template(tuple(parts))


def expand(text: str, folder: Path, place: str) -> str:
    """Fill in {job_dir} and {python}. Other words in braces are the program's own, as in awk."""
    known = {"job_dir": str(folder), "python": sys.executable}

    def value(found: re.Match[str]) -> str:
        if hint := ("" if found[1] in known else suggest(found[1], ["job_dir"])):
            raise InputError(f"{place}: there is no {found[0]}.{hint}")
        return known.get(found[1], found[0])

    return VARIABLE.sub(value, text)


def expand_in(word: Template, folder: Path, place: str) -> Template:
    parts = (expand(part, folder, place) if isinstance(part, str) else part for part in word.parts)
    return replace(word, parts=tuple(parts))


def rounding_notes(slots: list[Slot], inferred: frozenset[str]) -> Iterator[str]:
    rounded = {slot.text: slot for slot in slots if inferred.intersection(slot.names) and slot.format.rounds}
    for slot in rounded.values():
        yield (
            f'{slot.place}: the format "{slot.format.text}" rounds "{slot.text}". '
            "Without a format the program gets at least 13 digits."
        )


def _slot(inside: str, place: str, sizes: Sizes, words: frozenset[str], line_break: str) -> Slot:
    if inside in sizes:  # a column's name may hold brackets or a colon
        return Slot(inside, None, NumberFormat(), place)
    found = PARTS.fullmatch(inside)
    assert found is not None, "every part of the pattern is optional"
    text, form = found["value"].strip(), NumberFormat((found["format"] or "").rstrip())
    expression = None if text in sizes else parse_expression(text, sizes, place)
    for name in words.intersection(expression.names if expression else ()):
        raise InputError(f'{place}: "{name}" is text, so it cannot be part of "{text}".')
    try:
        form.write("" if text in words else 1.0)
    except MisfitError:
        raise InputError(
            f'{place}: even 1 outgrows the width of "{form.text}". '
            "A width is a limit, so widen it, ask for fewer digits, or leave it out."
        ) from None
    except ValueError as error:
        raise InputError(
            f'{place}: "{form.text}" is not a format for "{text}" ({error}). '
            'Formats are Python\'s, such as "14.7e".'
        ) from None
    slot = Slot(text, expression, form, place, line_break=line_break)
    if found["layout"] is None:
        return slot
    if (expression.size if expression else sizes[text]) is None:
        raise InputError(f'{place}: "{text}" is not a vector, so it takes nothing after "|".')
    if unknown := OPTION.sub("", found["layout"]).strip():
        raise InputError(f'{place}: "{unknown}" is neither per_line=COUNT nor sep="TEXT".')
    for option in OPTION.finditer(found["layout"]):
        if option["per_line"]:
            slot = replace(slot, per_line=int(option["per_line"]))
        else:
            slot = replace(slot, separator=option["sep"].replace(r"\t", "\t"))
    return slot
