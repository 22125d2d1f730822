"""How the model fits, in plain words: what is wrong, and what that does to the intervals."""

from collections.abc import Iterable, Iterator

import numpy as np

from covey.assess.fit import NARROWING, FitCheck, discrepancy_column
from covey.errors import listing
from covey.problem.likelihoods import Term
from covey.report.data import ResultData
from covey.report.words import Rows, formatted, number, rough, span

MOST_NAMES = 3
MATTERS = 1.25  # a smaller ratio of widths is within the error of its estimate
WORDS = {"pull": "pulls against the rest", "pattern": "misfit"}


def fit_name(result: ResultData, experiment: str, column: str) -> str:
    """The experiment, with the column if it has several."""
    several = sum(term.experiment == experiment for term in result.problem.terms) > 1
    return f"{experiment}.{column}" if several else experiment


def fit_names(result: ResultData, fits: Iterable[FitCheck]) -> str:
    return listing((fit_name(result, fit.experiment, fit.column) for fit in fits), MOST_NAMES)


def flagged(result: ResultData, *flags: str) -> list[FitCheck]:
    """The worst first."""
    found = [fit for fit in result.fits if set(flags) & set(fit.flags)]
    return sorted(found, key=lambda fit: (min(fit.p_values.values()), -fit.rms))


def term_of(result: ResultData, fit: FitCheck) -> Term:
    return result.problem.terms[result.fits.index(fit)]


def too_narrow(result: ResultData) -> bool:
    """Whether a finding means so, and neither small residuals elsewhere nor a wide stated noise makes up."""
    faulty = flagged(result, *NARROWING)
    return bool(faulty) and not (
        all(fit.rms < 0.5 for fit in faulty) and (result.width_ratios < MATTERS).all()
    )


def _consequence(result: ResultData) -> Iterator[str]:
    if not too_narrow(result):
        if flagged(result, *NARROWING):
            yield "The residuals are far smaller than the noise level, which seems to cover this."
        return
    assert result.informed
    ratios = np.where(result.informed.noise, np.nan, result.width_ratios)
    widest = [i for i in np.argsort(-np.nan_to_num(ratios))[:MOST_NAMES] if ratios[i] >= MATTERS]
    if widest:
        sizes = ", ".join(f'{rough(ratios[i])} times for "{result.parameters[i]}"' for i in widest)
        biased = " The estimates may be biased too." * bool(flagged(result, "pull", "pattern"))
        yield f"The intervals are too narrow: by about {sizes}.{biased}"
    else:
        yield "The intervals are probably too narrow, though the residuals do not show by how much."


def _pulls(result: ResultData) -> Iterator[str]:
    if not (pulling := flagged(result, "pull")):
        return
    names = fit_names(result, sorted(pulling, key=lambda fit: (fit.p_values["pull"], -fit.rms)))
    if len(result.fits) == 1:
        yield f"{names} disagrees with the priors: values that they rule out would fit it much better."
    elif len(pulling) == 1:
        yield f"{names} disagrees with the other data or the priors: other values would fit it better."
    else:
        yield f"The experiments disagree: each of {names} would be fitted much better by other values."


def _causes(result: ResultData) -> Iterator[str]:
    yield from _pulls(result)
    if found := flagged(result, "pattern"):
        same = {fit.along for fit in found}
        along = "" if len(same) > 1 else " from row to row" if None in same else f' along "{found[0].along}"'
        closest = np.nan_to_num([fit.correlation for fit in found]).max()
        lag = f" (lag-1 correlation {'up to ' * (len(found) > 1)}{closest:.2f})" * bool(closest > 0.2)
        yield (
            f"In {fit_names(result, found)}, the residuals have a pattern{along}{lag}: "
            "the model misses something, or the errors are correlated."
        )
    if found := flagged(result, "noise too small"):
        sizes = span(fit.scatter for fit in found)
        yield f"In {fit_names(result, found)}, the residuals are {sizes} times the noise level."
    outlying = flagged(result, "outlier")
    for fit in outlying[:MOST_NAMES]:
        term = term_of(result, fit)
        distance = f"{abs(fit.worst):,.1f} "
        distance += (
            "sds from where the rows before it lead" if discrepancy_column(term) else "noise sds from the fit"
        )
        at = np.searchsorted(term.rows, fit.worst_row)
        member = "" if term.members is None else f' (of "{term.member_names[int(term.members[at])]}")'
        yield f"In {fit_names(result, [fit])}, row {fit.worst_row + 1:,}{member} is {distance}."
    if others := outlying[MOST_NAMES:]:
        yield f"There is also an outlier in {fit_names(result, others)}."
    if found := flagged(result, "noise too large"):
        lead, sizes = f"In {fit_names(result, found)}, the", span(fit.scatter for fit in found)
        rest = "other " * any("outlier" in fit.flags for fit in found)
        if flagged(result, *NARROWING):
            yield f"{lead} {rest}residuals are only {sizes} times the noise level."
        else:
            yield (
                f"{lead} noise level is too large: the {rest}residuals are {sizes} times it. "
                "The intervals may be wider than the data need."
            )


def fit_lines(result: ResultData) -> list[str]:
    lines = [*_consequence(result), *_causes(result)]
    if lines and result.provisional:
        lines.append("This may only mean that the method has not reached the posterior.")
    if unchecked := [fit for fit in result.fits if not fit.p_values]:
        lines.append(f"The fit to {fit_names(result, unchecked)} could not be checked.")
    if result.fits and not lines:
        return ["The checks found no misfit, no wrong noise level and no disagreement."]
    return lines


def flag_words(fit: FitCheck) -> str:
    return ", ".join(WORDS.get(flag, flag) for flag in fit.flags) or ("none" if fit.p_values else "unchecked")


def fit_rows(result: ResultData) -> Rows:
    rows = [["experiment", "column", "findings", "rows", "rms / noise", "lag-1", "largest", "in row"]]
    for fit in result.fits:
        sizes = [number(fit.rms), formatted(fit.correlation, "z.2f"), number(fit.worst)]
        row = f"{fit.worst_row + 1:,}" if fit.p_values else "-"
        rows.append([fit.experiment, fit.column, flag_words(fit), f"{fit.count:,}", *sizes, row])
    return rows
