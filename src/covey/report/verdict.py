"""The answers that the summary and the page open with, and what to do next."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import isfinite

import numpy as np

from covey.errors import listing
from covey.report import ensemble, findings, held_out, misfit, progress
from covey.report.data import ResultData
from covey.report.remedies import remedies
from covey.report.words import number, share

MOST_MODES, MOST_NAMES = 4, 3


@dataclass(frozen=True)
class Answer:
    question: str
    tone: str  # "good", "mixed" or "bad"
    short: str
    lines: list[str]
    more: list[str] = field(default_factory=list)  # left out of the short summary


def _sound(result: ResultData) -> Answer:
    question = "Did the computation succeed?"
    lines = [
        *progress.drawing_lines(result),
        *progress.scatter_lines(result),
        *progress.failure_lines(result),
    ]
    lines += result.appraisal_notes
    more = [progress.search_line(name, gaussian) for name, gaussian in result.gaussians.items()]
    if result.status not in ("finished", "untrusted"):
        return Answer(question, "mixed", "Not finished", [*result.doubts, *lines], more)
    if result.doubts:
        return Answer(question, "bad", "No: not to be trusted", [*result.doubts, *lines], more)
    if result.caveats:
        return Answer(question, "mixed", "Yes, but only as a Gaussian", lines, more)
    return Answer(question, "good", "Yes, approximately" if result.emulated else "Yes", lines, more)


def _modes(result: ResultData) -> Answer:
    """Each is placed by the parameters that most set the modes apart."""
    modes, labels = result.modes, result.parameters
    means, sds = np.array([mode.mean for mode in modes]), np.array([mode.sd for mode in modes])
    apart = np.ptp(means, axis=0) / np.where(sds.any(axis=0), sds.mean(axis=0), np.inf)
    telling = [i for i in np.argsort(-apart)[:MOST_NAMES] if apart[i] >= min(2, apart.max())]
    lines = []
    for mode in modes[:MOST_MODES]:
        place = ", ".join(
            f"{labels[i]} = {number(mode.mean[i], mode.sd[i])} (sd {number(mode.sd[i])})" for i in telling
        )
        error = f" (standard error {share(mode.weight_error)})" * (result.mixed and not result.emulated)
        lines.append(f"{share(mode.weight)} of the draws{error} lie near {place}.")
    if rest := modes[MOST_MODES:]:
        lines.append(f"The other {len(rest)} hold {share(sum(mode.weight for mode in rest))}.")
    if result.mixed:
        short, last = (
            f"No: {len(modes)} modes",
            "Quote each mode, as the mean of them all may lie where no draw does.",
        )
    else:
        short = f"Unknown: the draws lie in {len(modes)} groups"
        last = "The chains have not mixed, so these may not be modes, and their shares are not weights."
    return Answer("Is there one answer?", "mixed", short, [*lines, last])


def _informed(result: ResultData) -> Answer:
    assert result.informed
    verdicts, combinations = result.verdicts, result.informed.combinations
    narrowed, unknown = sum(verdict.endswith("narrowed") for verdict in verdicts), verdicts.count("unknown")
    apart = all(len(each.members) == 1 for each in combinations or ())
    whole = narrowed == len(verdicts) and apart and combinations is not None
    short = (
        "Every parameter"
        if whole
        else f"{narrowed} of {len(verdicts)} narrowed" + f", {unknown} unknown" * bool(unknown)
    )
    clear = whole and not (result.conflicts or result.modes or misfit.too_narrow(result))
    measured, warnings, rest = findings.informed_parts(result)
    if whole:  # the short answer says it all
        measured, rest = [], measured + rest
    short = "Unknown" if unknown == len(verdicts) else short
    return Answer("What did the data inform?", "good" if clear else "mixed", short, measured + warnings, rest)


def _fit(result: ResultData) -> Answer:
    question, lines = "Does the model fit the data?", misfit.fit_lines(result)
    flags = {flag for fit in result.fits for flag in fit.flags}
    if misfit.too_narrow(result):
        return Answer(question, "bad", "No", lines)
    if flags:
        short = "More closely than the noise allows" if flags == {"noise too large"} else "Not all of it"
        return Answer(question, "mixed", short, lines)
    if not all(fit.p_values for fit in result.fits):
        return Answer(question, "mixed", "Unchecked", lines)
    if result.problem.observations <= result.problem.modelled.sum():
        return Answer(question, "mixed", "Too few data to tell", [], lines)
    return Answer(question, "good", "No fault found", [], lines)


def _gaussians(result: ResultData) -> Answer:
    question, checks = "Is a Gaussian good enough?", result.checkpoint.checks
    lines = [progress.check_line(result, name) for name in result.gaussians]
    verdicts = {checks[name].verdict if name in checks else "unchecked" for name in result.gaussians}
    if "unchecked" in verdicts:
        return Answer(question, "mixed", "Unchecked", [], lines)
    if verdicts == {"good"}:
        if any(gaussian.doubts for gaussian in result.gaussians.values()):
            return Answer(question, "mixed", "Yes, though a search is in doubt", [], lines)
        return Answer(question, "good", "Yes", [], lines)
    drawn = bool(result.view and result.view.chains is not None)
    short = "For one method" if "good" in verdicts else "No: use the draws" if drawn else "No"
    return Answer(question, "bad" if short == "No" else "mixed", short, lines * (not drawn), lines * drawn)


def _held_out(result: ResultData) -> Answer:
    question, found = "Does it predict the held-out data?", result.holdout
    lines = [held_out.line(result, each) for each in found]
    if any(map(held_out.too_few_covered, found)):
        return Answer(question, "bad", "No: the bands are too narrow", lines)
    if not all(isfinite(each.coverage) for each in found):
        return Answer(question, "mixed", "There are no bands to judge by", lines)
    if all(map(held_out.covered, found)) and not any(each.failed for each in found):
        return Answer(question, "good", "Within its bands", lines)
    return Answer(question, "mixed", "In part", lines)


def _reach(result: ResultData) -> Answer:
    """Once there is a posterior, the checks of its fit say more."""
    question, notes = "Can the model reach the data?", list(result.checkpoint.states["prior"].notes)
    if idle := ensemble.idle(result):
        names = listing((result.parameters[i] for i in idle), MOST_NAMES)
        notes.append(f"The outputs hardly move with {names}.")
    if ensemble.ensemble_arrays(result)["outside"].any():
        return Answer(question, "mixed" if result.view else "bad", "Not in the prior's runs", notes)
    return Answer(question, "good", "Yes", *([[], notes] if result.view else [notes]))


def _qualified(result: ResultData, answer: Answer) -> Answer:
    """Nothing is good that rests on something unfinished, untrusted, poor or unchecked."""
    if result.provisional:
        return replace(answer, tone="mixed", short=f"{answer.short} (provisional)")
    return replace(answer, tone="mixed") if result.caveats and answer.tone == "good" else answer


def answers(result: ResultData) -> Iterator[Answer]:
    yield _sound(result)
    if result.modes:
        yield _modes(result)
    if result.view:
        found = [_fit(result), *([_held_out(result)] if result.holdout else []), _informed(result)]
        yield from (_qualified(result, answer) for answer in found)
    if ensemble.ensemble_arrays(result):
        yield _reach(result)
    if result.gaussians:
        yield _gaussians(result)


def next_steps(result: ResultData) -> Iterator[str]:
    """The most pressing first. A line to copy stands alone, and is indented."""
    view = result.view
    if view and view.chains is None and result.caveats and not result.checkpoint.mcmc:
        unchecked = view.method not in result.checkpoint.checks and not result.provisional
        check = ", or set output.check_gaussians = true for a check" * unchecked
        yield f'Add "mcmc" to the methods{check}.'
    elif view is None and result.status == "finished":
        yield 'For a posterior, add another method, such as "mcmc".'
    yield from remedies(result)
    if result.piles and not result.provisional:
        names = listing((result.parameters[index] for index in result.piles), MOST_NAMES)
        yield f"A bound decides the estimate of {names}. Move it, unless it is physical."
    if result.conflicts and not (result.provisional or misfit.too_narrow(result)):
        names = listing((result.parameters[index] for index in result.conflicts), MOST_NAMES)
        yield f"Check the prior and the units of {names}."
