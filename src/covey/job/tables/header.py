"""Finding the names of the columns among the lines above the rows.

A wrong choice here cannot change a number: it gives other names, and the job then asks for a missing column.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from covey.job.tables.cells import MISSING, Kind, kind
from covey.job.tables.split import SPACES, phrases, split

_BRACKETED = re.compile(r"\(.*\)|\[.*\]|<.*>|\{.*\}")
_NAME_AND_UNIT = re.compile(r"[^\s(\[]+(?:\s*(?:\([^()]*\)|\[[^\[\]]*\]))?")
_HEADING = re.compile(
    r"[^(\[]*[^\s(\[](?P<space>\s*)(?:\((?P<round>.+)\)|\[(?P<square>.+)\]|(?<=\s)/\s(?P<ratio>.+))"
)
_SENTENCE = re.compile(r"\s*[A-Z][a-z]+ [a-z]{3}")
_FACTOR = (
    r"(?:[fpnuµμmcdhkMG]?(?:s|sec|m|g|K|Pa|J|N|W|V|A|Hz|eV|[lL]|mol|bar|rad|Ω|[oO]hm|cal)|kt|cc|min|hr?|yr|atm|psi"
    r"|ksi|ft|in|lbf?|ppm|ppb|dB|rpm|[Tt]orr|Å|%|°\s?[CF]?|deg\s?[CF]?|a\.?u\.?|arb\.?|none|unitless|dimensionless"
    r"|(?i:(?:kilo|centi|milli|micro|nano)?(?:second|met(?:er|re)|gram|volt|amp|joule|watt|newton|pascal)s?"
    r"|kelvin|celsius|minutes|hours|days|years|degrees|counts|percent|thousands|millions|units?))(?:(?:\^|\*\*)?[-+]?\d|[⁻¹²³]+)?"
)
_UNIT = re.compile(rf"(?:1|10\^[-+]?\d+|{_FACTOR})(?:[ */·.()]+{_FACTOR})*\)?|[a-z]{{2,}}/[a-z]+")


class Header(NamedTuple):
    number: int  # of the line, from 1
    text: str
    names: list[str]
    units: tuple[str, ...] = ()  # from a row of units, if it has one for each name


def heading_unit(name: str) -> str:
    """The unit in "t (ms)", "t [ms]", "Up(km/s)" or "t / ms". There is none in "k[0]" or "log(x)"."""
    if not (found := _HEADING.fullmatch(name)):
        return ""
    unit = found[found.lastindex or 0].strip()
    set_apart = bool(found["space"] and not found["ratio"]) or found["square"] is not None
    return unit if not unit.isdigit() and (set_apart or _UNIT.fullmatch(unit)) else ""


def find_header(
    above: Sequence[tuple[int, str]], comments: Sequence[tuple[int, str]], delimiter: str, width: int
) -> Header | None:
    """The last line before the rows, or else the last comment; or the one before, if that has the units.

    Lines come with their numbers, and comments have spaces in place of their marks.
    """
    choices = [Header(n, text, _names(text, delimiter, width)) for n, text in above[-2:]]
    last = choices[-1].names if choices else []
    proper = len(last) == width and _complete(last, width)
    delimited = [(n, text) for n, text in comments[-2:] if delimiter in text]
    for n, text in delimited or comments[-2:]:
        names = _names(text, delimiter, width, comment=True)
        fits = len(names) == width or phrases(text) == names  # an aligned table's rows may have gaps
        remark = proper and n > above[-1][0] and (_lone_phrase(names) or not _lone_phrase(last))
        if fits and _complete(names, width) and not remark:
            choices.append(Header(n, text, names))
    if len(choices) < 2:
        return choices[0] if choices else None
    upper, lower = sorted(choices)[-2:]
    if not (_complete(upper.names, width) and _are_units(lower, upper, delimiter)):
        return lower
    cells = (cell[1:-1].strip() if _BRACKETED.fullmatch(cell) else cell for cell in lower.names)
    units = tuple("" if cell in MISSING else cell for cell in cells)
    return upper._replace(units=units) if len(units) == len(upper.names) else upper


def _names(line: str, delimiter: str, width: int, comment: bool = False) -> list[str]:
    """A header is often typed by hand above rows that a program wrote, with another separator."""
    names = split(line, delimiter)
    if width == len(names) or not (delimiter == SPACES or (comment and len(names) == 1)):
        return names
    others = [phrases(line), _NAME_AND_UNIT.findall(line)]
    if width > 1:
        others.insert(0, split(line, ","))
    return next((other for other in others if len(other) == width), names)


def _lone_phrase(names: list[str]) -> bool:
    """Above a single column, several words may be its name or a title. A plainer name is preferred."""
    return len(names) == 1 and not _NAME_AND_UNIT.fullmatch(names[0])


def _complete(names: list[str], width: int) -> bool:
    """Whether this could name every column but an index and a margin."""
    filled = len(names) >= width and all(names[1 : max(2, width - 1)])
    kinds = set(map(kind, names))
    return filled and Kind.WORD in kinds and Kind.NUMBER not in kinds


def _are_units(lower: Header, upper: Header, delimiter: str) -> bool:
    """Whether these are names above units, and not a title above names."""
    cells = [cell for cell in lower.names if cell not in MISSING]
    if any(kind(cell) in (Kind.NUMBER, Kind.GARBLED) for cell in cells):
        return False
    bracketed = [cell for cell in cells if _BRACKETED.fullmatch(cell)]
    if 2 * len(bracketed) > len(cells):
        return True
    if len(upper.names) > len(lower.names) + (delimiter == SPACES) * len(cells):
        return False
    if delimiter == "," and ", " in upper.text and ", " not in lower.text:  # a sentence
        return False
    titled = _SENTENCE.match(upper.text) or _lone_phrase(upper.names)
    if titled and all(len(cell) == 1 for cell in cells):
        return False
    units = bracketed + [cell for cell in cells if _UNIT.fullmatch(cell)]
    return 2 * len(units) + any(len(unit) > 1 for unit in units) > len(cells)  # V or m may be a name
