"""Text with `{{ name }}`, `{{ name[3] }}` and `{{ name:14.7e }}` in it: input decks and arguments."""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from covey.errors import InputError, listing, suggest

Sizes = Mapping[str, int | None]  # the names on offer; None for a scalar

# A placeholder starts with a letter, so a deck's own "{{1, 2}, {3, 4}}" stays text.
PLACEHOLDER = re.compile(r'\{\{[ \t]*("\{\{"|[^\W\d][^{}\n]*?)[ \t]*\}\}')
UNCLOSED = re.compile(r"\{\{[ \t]*([^\W\d]\w*)")
PARTS = re.compile(r"(?P<name>.*?)\s*(?:\[(?P<index>[^\]]*)\])?\s*(?::(?P<format>.*))?")
VARIABLE = re.compile(r"(?<![{$])\{(\w+)\}(?!\})")
LITERAL_BRACES = '"{{"'


@dataclass(frozen=True)
class Slot:
    """One placeholder. A vector with no index stands for all its values, separated by spaces."""

    name: str
    index: int | None
    format: str
    place: str

    @property
    def whole(self) -> bool:
        return self.format.endswith("d")

    @property
    def rounds(self) -> bool:
        """Whether the format loses digits of a number."""
        probes = (math.pi, 0.1 + 0.2, math.e * 1e-9)
        return bool(self.format) and not all(repr(x) == _reread(format(x, self.format)) for x in probes)

    def fill(self, values: Mapping[str, Any]) -> str:
        value = values[self.name] if self.index is None else values[self.name][self.index]
        if isinstance(value, np.ndarray):
            return " ".join(self.write(each) for each in value)
        return self.write(value)

    def write(self, value: Any) -> str:
        if isinstance(value, str):
            return format(value, self.format)
        if not self.whole:
            return format(float(value), self.format)
        if not float(value).is_integer():
            raise InputError(
                f'{self.place}: the format "{self.format}" is for whole numbers, '
                f'but "{self.name}" is {float(value)}.'
            )
        return format(int(value), self.format)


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
    line = 1

    def here(extra: int = 0) -> str:
        return f"{place}, line {line + extra}" if numbered else place

    for position, piece in enumerate(PLACEHOLDER.split(text)):
        if position % 2:
            parts.append("{{" if piece == LITERAL_BRACES else _slot(piece, here(), sizes, words))
            continue
        for opened in UNCLOSED.finditer(piece):
            if opened[1] in sizes:
                where = here(piece.count("\n", 0, opened.start()))
                raise InputError(f'{where}: "{opened[0]}" is not closed by "}}}}".')
        parts.append(piece)
        line += piece.count("\n")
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
    rounded = {slot.name: slot for slot in slots if slot.name in inferred and not slot.whole and slot.rounds}
    for slot in rounded.values():
        yield (
            f'{slot.place}: the format "{slot.format}" rounds "{slot.name}". '
            "Without a format the program gets every digit."
        )


def _slot(inside: str, place: str, sizes: Sizes, words: frozenset[str]) -> Slot:
    if inside in sizes:  # a column's name may hold brackets or a colon
        return Slot(inside, None, "", place)
    found = PARTS.fullmatch(inside)
    assert found is not None, "every part of the pattern is optional"
    name, index = found["name"], found["index"]
    if name not in sizes:
        hint = suggest(name, sizes) or f" The names on offer are {listing(sizes)}."
        raise InputError(f'{place}: there is no "{name}" to put in {{{{ {inside} }}}}.{hint}')
    size = sizes[name]
    if index is not None:
        if size is None:
            raise InputError(f'{place}: "{name}" is not a vector, so it takes no index.')
        if not (index.strip().isdecimal() and int(index) < size):
            raise InputError(f"{place}: {name}[{index}] does not exist. Indices run from 0 to {size - 1}.")
    slot = Slot(name, None if index is None else int(index), found["format"] or "", place)
    try:
        slot.write("text" if name in words else 1.0)
    except ValueError as error:
        raise InputError(
            f'{place}: "{slot.format}" is not a format for "{name}" ({error}). '
            'Formats are Python\'s, such as "14.7e".'
        ) from None
    return slot


def _reread(text: str) -> str:
    try:
        return repr(float(text))
    except ValueError:
        return text
