"""The answers that a report opens with."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import isfinite

from covey.assess.informed import CONFLICT
from covey.report import findings
from covey.report.data import ResultData
from covey.report.summary import HOW_TO_CHECK, check_line, search_line, status_line


@dataclass(frozen=True)
class Answer:
    question: str
    tone: str  # "good", "mixed" or "bad"
    short: str
    lines: list[str]


def _sound(result: ResultData) -> Answer:
    question, state, lines = "Did the computation succeed?", result.checkpoint.mcmc, []
    if state:
        line = f"{len(state.starts)} chains have {result.count:,} kept draws each."
        if (found := result.diagnostics) and isfinite(found.worst_rhat):
            line += f" The worst R-hat is {found.worst_rhat:.3f}, and the least effective sample size"
            line += f" is {found.least_ess:,.0f}."
        lines.append(line if result.count else "No draws have been kept.")
    lines += [search_line(name, gaussian) for name, gaussian in result.gaussians.items()]
    if failed := sum(cost.account.failed for cost in result.checkpoint.costs.values()):
        lines.append(f"{failed:,} of {sum(result.evaluations.values()):,} model runs failed.")
    if result.status not in ("finished", "untrusted"):
        return Answer(question, "mixed", "Not finished", [status_line(result), *result.doubts, *lines])
    if result.doubts:
        return Answer(question, "bad", "No: not to be trusted", [*result.doubts, *lines])
    return Answer(question, "good", "Yes", lines)


def _informed(result: ResultData) -> Answer:
    assert result.informed
    found, question = result.informed, "What did the data inform?"
    narrowed = sum(verdict.endswith("narrowed") for verdict in found.verdicts)
    whole = narrowed == len(found.verdicts) and all(len(c.members) == 1 for c in found.combinations or ())
    conflict = (abs(found.shift) > CONFLICT).any()
    short = "Every parameter" if whole else f"{narrowed} of {len(found.verdicts)} narrowed"
    tone = "good" if whole and not conflict else "mixed"
    return Answer(question, tone, short, findings.informed_lines(result))


def _fit(result: ResultData) -> Answer:
    flags = {flag for fit in result.fits for flag in fit.flags}
    tone, short = "good", "No fault found"
    if flags - {"noise too large", "outlier"}:
        tone, short = "bad", "No"
    elif flags:
        tone, short = "mixed", "Not all of it" if "outlier" in flags else "More closely than the noise allows"
    elif not all(fit.p_values for fit in result.fits):
        tone, short = "mixed", "Unchecked"
    return Answer("Does the model fit the data?", tone, short, findings.fit_lines(result))


def _gaussians(result: ResultData) -> Answer:
    checks, lines = result.checkpoint.checks, [check_line(result, name) for name in result.gaussians]
    verdicts = {checks[name].verdict if name in checks else "unchecked" for name in result.gaussians}
    tone, short = "mixed", "For one method"
    if "unchecked" in verdicts:
        short = "Unchecked"
        lines.append(HOW_TO_CHECK)
    elif verdicts == {"good"}:
        tone, short = "good", "Yes"
    elif verdicts == {"poor"}:
        drawn = result.view and result.view.chains is not None
        tone, short = ("mixed", "No: use the MCMC draws") if drawn else ("bad", "No: run MCMC")
    return Answer("Is a Gaussian good enough?", tone, short, lines)


def answers(result: ResultData) -> Iterator[Answer]:
    yield _sound(result)
    if result.view:
        for answer in (_informed(result), _fit(result)):
            unsure = replace(answer, tone="mixed", short=f"{answer.short} (provisional)")
            yield unsure if result.provisional else answer
    if result.gaussians:
        yield _gaussians(result)
