"""The report as one HTML page that loads nothing, and a result as a notebook shows it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from covey.report import findings, summary
from covey.report.data import ResultData
from covey.report.files import require_writable, write_whole
from covey.report.verdict import answers
from covey.report.words import Rows, without_priors

if TYPE_CHECKING:
    from covey.report.figures import Plate

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("covey.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TAG = re.compile(r"<[^<>]+>")
_IDENTIFIER = re.compile(r'( id="|href="#|url\(#)')


@dataclass(frozen=True)
class Picture:
    svg: Markup
    shown: int  # parameters, or observed columns
    width: float  # inches


def _picture(plate: "Plate") -> Picture:
    """Inline SVG, in which Matplotlib has escaped the names. Its ids are made unique within the page."""
    from covey.report.figures import encoded

    svg, prefix = encoded(plate.figure, "svg").decode(), rf"\1{plate.name}{plate.number}-"
    svg = _TAG.sub(lambda tag: _IDENTIFIER.sub(prefix, tag[0]), svg[svg.index("<svg") :])
    return Picture(Markup(svg), len(plate.chosen), plate.figure.get_figwidth())


def _provenance(result: ResultData) -> Rows:
    study = result.study
    facts = {"status": result.status, "seed": str(study.seed), "writer": result.contents.writer}
    facts |= study.provenance | {f"{name} (fixed)": str(value) for name, value in study.fixed.items()}
    return [
        ["item", "value"],
        *([key if key.endswith(")") else key.replace("_", " "), v] for key, v in facts.items()),
    ]


def _opening(result: ResultData) -> dict[str, Any]:
    return {
        "result": result,
        "title": result.study.title or result.study.provenance.get("job_name", "Result"),
        "answers": list(answers(result)),
        "draw_rows": without_priors(summary.draw_rows(result)) if result.statistics else None,
        "comparison_rows": without_priors(summary.comparison_rows(result)) if result.gaussians else None,
    }


def page(result: ResultData, also: Callable[["Plate"], object] = lambda plate: None) -> str:
    """`also` is handed each figure, so that saving it needs no second drawing."""
    from covey.report.figures import plates

    pictures: dict[str, list[Picture]] = {}
    for plate in plates(result):
        pictures.setdefault(plate.name, []).append(_picture(plate))
        also(plate)
    return _TEMPLATES.get_template("page.html").render(
        _opening(result),
        pictures=pictures,
        findings=findings,
        summary=summary,
        provenance=_provenance(result),
    )


def write_page(
    result: ResultData, path: Path, also: Callable[["Plate"], object] = lambda plate: None
) -> None:
    require_writable(path)
    write_whole(path, page(result, also).encode(errors="replace"))


def notebook(result: ResultData) -> str:
    return _TEMPLATES.get_template("notebook.html").render(_opening(result))
