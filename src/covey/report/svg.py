"""Figures as SVG for the page: each panel alone, so that they can flow, and all as a file to save."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from markupsafe import Markup
from matplotlib.figure import Figure

from covey.report.figures import Figures, Plate, encoded
from covey.report.figures.canvas import NARROW, add_legend, legend_entries, sheet, styled

_TAG = re.compile(r"<[^<>]+>")
_IDENTIFIER = re.compile(r'( id="|href="#|url\(#)')
_PATH = re.compile(r' d="[^"]*"')
_DIGITS = re.compile(r"(?<=\.\d\d)\d+")  # beyond a hundredth of a point
_SIZE = re.compile(r' width="[\d.]+pt" height="[\d.]+pt"')
POINTS, PIXELS = 72, 96  # in an inch


@dataclass(frozen=True)
class Picture:
    svg: Markup
    width: float  # inches
    height: float

    @property
    def pixels(self) -> int:
        return round(self.width * PIXELS)


def _picture(figure: Figure, prefix: str) -> Picture:
    """Matplotlib has escaped the names. The ids are made unique within the page."""

    def tidy(tag: re.Match[str]) -> str:
        shorter = _PATH.sub(lambda path: " ".join(["", *_DIGITS.sub("", path[0]).split()]), tag[0])
        return _IDENTIFIER.sub(rf"\1{prefix}-", shorter)

    svg = encoded(figure, "svg").decode()
    svg = re.sub(r">\s*\n\s*<", "><", _TAG.sub(tidy, svg[svg.index("<svg") :]))
    return Picture(Markup(svg), *figure.get_size_inches())


@dataclass(frozen=True)
class Sheet:
    """One figure of the page."""

    file: str
    shown: int
    columns: int
    panels: Sequence[Picture]
    legend: Picture | None = None

    @property
    def address(self) -> str:
        """The whole figure, as a data URL."""
        rows = [
            self.panels[first : first + self.columns] for first in range(0, len(self.panels), self.columns)
        ]
        parts, top, width = [], 0.0, 0.0
        for row in [[self.legend], *rows] if self.legend else rows:
            left = 0.0
            for each in row:
                across, down = POINTS * each.width, POINTS * each.height
                place = f' x="{left:g}" y="{top:g}" width="{across:g}" height="{down:g}"'
                parts.append(_SIZE.sub(place, str(each.svg), count=1))
                left += across
            top, width = top + POINTS * max(each.height for each in row), max(width, left)
        size = f'width="{width:g}pt" height="{top:g}pt" viewBox="0 0 {width:g} {top:g}"'
        paper = '<rect width="100%" height="100%" fill="white"/>'
        whole = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{paper}{"".join(parts)}</svg>'
        return "data:image/svg+xml;charset=utf-8," + quote(whole, safe=" =/:;,()+", errors="replace")


def as_sheet(figures: Figures, plate: Plate) -> Sheet:
    prefix, columns = f"{plate.name}{plate.number}", plate.kind.columns
    if not columns or len(plate.chosen) == 1:
        return Sheet(
            f"{plate.stem}.svg",
            len(plate.chosen),
            1,
            [_picture(figures.draw(plate.name, plate.chosen), prefix)],
        )
    drawn = [figures.draw(plate.name, [index], legend=False) for index in plate.chosen]
    with styled():
        entries = legend_entries(drawn)
        legend = _picture(add_legend(sheet(0.01, NARROW), entries), prefix) if entries else None
    panels = [_picture(figure, f"{prefix}-{index}") for index, figure in enumerate(drawn)]
    return Sheet(f"{plate.stem}.svg", len(panels), columns, panels, legend)
