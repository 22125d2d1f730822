"""A result as text: one screen by default, and the numbers behind it on request."""

from collections.abc import Iterator
from textwrap import indent

import numpy as np

from covey.assess.view import METHODS
from covey.report import ensemble, findings, held_out, misfit, progress, tables, verdict, waves
from covey.report.data import ResultData
from covey.report.evidence import evidence_line
from covey.report.tables import MOST_IN_MATRIX
from covey.report.words import Rows, table

MOST_ROWS, MOST_TABLES = 20, 3  # of estimates, in the short summary
THE_REST = "`covey summary --details` has the rest, and `covey report` draws it."


def _titled(heading: str, rows: Rows, left: int = 1) -> str:
    return f"{heading}:\n{table(rows, left)}"


def _shortened(heading: str, rows: Rows, most: int) -> str:
    """The elements of vectors are the first to go."""
    if len(rows) <= most + 2:
        return _titled(heading, rows)
    kept = sorted(sorted(range(len(rows)), key=lambda row: "[" in rows[row][0])[: most + 1])
    return f"{_titled(heading, [rows[row] for row in kept])}\nand {len(rows) - len(kept):,} more"


def _answers(result: ResultData, details: bool) -> Iterator[str]:
    for answer in verdict.answers(result):
        lead, lines = f"{answer.question} {answer.short}.", answer.lines + answer.more * details
        joined = len(lines) == 1 and len(lead) + len(lines[0]) < 100
        yield (" " if joined else "\n  ").join([lead, *lines])


def _estimates(result: ResultData, details: bool) -> Iterator[str]:
    found = list(tables.estimate_tables(result).items())
    shown = found if details else found[:MOST_TABLES]
    for heading, rows in shown:
        yield _titled(heading, rows) if details else _shortened(heading, rows, MOST_ROWS // len(shown))


def _sensitivity(result: ResultData, details: bool) -> Iterator[str]:
    if (rows := ensemble.sensitivity_rows(result))[1:]:
        yield _shortened(ensemble.HEADING, rows, len(rows) if details else MOST_ROWS)


def _computation(result: ResultData) -> Iterator[str]:
    if result.statistics:
        yield _titled(f"All of {result.draws_source}", tables.draw_rows(result))
    if result.diagnostics and not result.emulated:
        yield _titled("Diagnostics of the MCMC draws", tables.diagnostic_rows(result))
    if result.covariances:
        yield _titled("Each method's estimates", tables.comparison_rows(result))
    yield "\n".join([*progress.search_lines(result), *progress.chain_lines(result)])
    if waves.waves(result):
        yield _titled(waves.HEADING, waves.wave_rows(result), 0)
    yield evidence_line(result)
    yield table(progress.cost_rows(result))


def _assessment(result: ResultData) -> Iterator[str]:
    yield _titled(f"What the data informed, by {result.source}", findings.informed_rows(result), 3)
    if len(combinations := findings.combination_rows(result)) > 1:
        yield table(combinations[: MOST_IN_MATRIX + 1])
        if len(combinations) > MOST_IN_MATRIX + 1:
            yield "The other combinations are in `covey summary --json` and `covey report`."
    yield _titled(f"The fit, by {result.source}", misfit.fit_rows(result), 3)
    if result.holdout:
        yield _titled(f"Predictions, by {result.source}", held_out.member_rows(result), 2)


def _covariances(result: ResultData) -> Iterator[str]:
    """One method's matrices in full, and every method's strongest correlations and eigenvectors."""
    names, covariances = result.parameters, result.covariances
    if result.modes:
        yield "The draws' covariance is across all their modes, and describes none of them."
    if small := len(names) <= MOST_IN_MATRIX:
        best = result.view.method if result.view else next(iter(covariances))
        yield table(tables.matrix_rows(f"{METHODS[best]} covariance", names, covariances[best], ".3g"))
        correlation = tables.correlations(result)[best]
        yield table(tables.matrix_rows(f"{METHODS[best]} correlation", names, correlation, "z.3f"))
    if len(names) > 1:
        yield table(tables.pair_rows(result))
    if len(covariances) > 1 or not small:
        yield "Each method's whole covariance and correlation matrices are in `covey summary --json`."
    yield table(tables.eigen_rows(result))


def _sections(result: ResultData, details: bool) -> Iterator[str]:
    """Whether to trust the answer, the answer, and what to do next; then the numbers behind the words."""
    yield "\n".join(
        filter(None, [result.study.title, progress.status_line(result), progress.runs_line(result)])
    )
    yield "\n".join(_answers(result, details))
    yield from _estimates(result, details)
    if details or not result.view:
        yield from _sensitivity(result, details)
    steps = [indent(step, "  ") for step in verdict.next_steps(result)]
    yield "\n".join(["Next:"] * bool(steps) + steps + [THE_REST] * (not details))
    if details:
        yield from _computation(result)
        if result.view:
            yield from _assessment(result)
        if any(np.isfinite(covariance).any() for covariance in result.covariances.values()):
            yield from _covariances(result)


def as_text(result: ResultData, details: bool = False) -> str:
    return "\n\n".join(filter(None, _sections(result, details)))
