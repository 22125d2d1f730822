"""The report as one HTML page that loads nothing, and a result as a notebook shows it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from covey.job.secrets import without_secrets
from covey.report import ensemble, findings, held_out, misfit, progress, tables, waves
from covey.report.data import ResultData
from covey.report.evidence import evidence_line
from covey.report.files import require_writable, write_whole
from covey.report.verdict import answers, next_steps
from covey.report.words import Rows

if TYPE_CHECKING:
    from covey.report.figures import Figures

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("covey.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _provenance(result: ResultData) -> Rows:
    study = result.study
    facts = {"status": result.status, "seed": str(study.seed), "writer": result.contents.writer}
    facts |= study.provenance | {f"{name} (fixed)": str(value) for name, value in study.fixed.items()}
    facts.pop("job_files", None)
    return [
        ["item", "value"],
        *([key if key.endswith(")") else key.replace("_", " "), v] for key, v in facts.items()),
    ]


def _opening(result: ResultData) -> dict[str, Any]:
    return {
        "result": result,
        "title": result.study.title or result.study.provenance.get("job_name", "Result"),
        "answers": list(answers(result)),
        "estimates": tables.estimate_tables(result),
        "status": progress.status_line(result) * (progress.phase(result) != "done"),
        "steps": list(next_steps(result)),
    }


def page(figures: "Figures") -> str:
    from covey.report.svg import Sheet, as_sheet

    result, sheets = figures.result, dict[str, list[Sheet]]()
    for plate in figures.plates():
        sheets.setdefault(plate.name, []).append(as_sheet(figures, plate))
    return _TEMPLATES.get_template("page.html").render(
        _opening(result),
        figures=figures,
        sheets=sheets,
        findings=findings,
        misfit=misfit,
        held_out=held_out,
        ensemble=ensemble,
        evidence=evidence_line(result),
        progress=progress,
        tables=tables,
        waves=waves,
        provenance=_provenance(result),
        job_text=without_secrets(result.study.job_text),
    )


def write_page(figures: "Figures", path: Path) -> None:
    require_writable(path, figures.result.job_files)
    write_whole(path, page(figures).encode(errors="replace"), figures.result.job_files)


def notebook(result: ResultData) -> str:
    return _TEMPLATES.get_template("notebook.html").render(_opening(result))
