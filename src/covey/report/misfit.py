"""How the model fits, in plain words: what is wrong, what that does to the intervals, and what mends it."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from math import log
from typing import Any

import numpy as np

from covey.assess.fit import NARROWING, FitCheck, discrepancy_column
from covey.errors import listing
from covey.problem.likelihoods import Term
from covey.report.data import ResultData
from covey.report.words import Rows, formatted, number, rough, span

MOST_NAMES = 3
MATTERS = 1.25  # a smaller ratio of widths is within the error of its estimate
UNDER = "\nand under [parameters]"
WORDS = {"pull": "pulls against the rest", "pattern": "misfit"}


def fit_name(result: ResultData, experiment: str, column: str) -> str:
    """The experiment, with the column if it has several."""
    several = sum(term.experiment == experiment for term in result.problem.terms) > 1
    return f"{experiment}.{column}" if several else experiment


def _names(result: ResultData, fits: Iterable[FitCheck]) -> str:
    return listing((fit_name(result, fit.experiment, fit.column) for fit in fits), MOST_NAMES)


def _flagged(result: ResultData, *flags: str) -> list[FitCheck]:
    """The worst first."""
    found = [fit for fit in result.fits if set(flags) & set(fit.flags)]
    return sorted(found, key=lambda fit: (min(fit.p_values.values()), -fit.rms))


def too_narrow(result: ResultData) -> bool:
    """Whether a finding means so, and neither small residuals elsewhere nor a wide stated noise makes up."""
    faulty = _flagged(result, *NARROWING)
    return bool(faulty) and not (
        all(fit.rms < 0.5 for fit in faulty) and (result.width_ratios < MATTERS).all()
    )


def _consequence(result: ResultData) -> Iterator[str]:
    if not too_narrow(result):
        if _flagged(result, *NARROWING):
            yield "The residuals are far smaller than the noise level, which seems to cover this."
        return
    assert result.informed
    ratios = np.where(result.informed.noise, np.nan, result.width_ratios)
    widest = [i for i in np.argsort(-np.nan_to_num(ratios))[:MOST_NAMES] if ratios[i] >= MATTERS]
    if widest:
        sizes = ", ".join(f'{rough(ratios[i])} times for "{result.parameters[i]}"' for i in widest)
        biased = " The estimates may be biased too." * bool(_flagged(result, "pull", "pattern"))
        yield f"The intervals are too narrow: by about {sizes}.{biased}"
    else:
        yield "The intervals are probably too narrow, though the residuals do not show by how much."


def _pulls(result: ResultData) -> Iterator[str]:
    if not (pulling := _flagged(result, "pull")):
        return
    names = _names(result, sorted(pulling, key=lambda fit: (fit.p_values["pull"], -fit.rms)))
    if len(result.fits) == 1:
        yield f"{names} disagrees with the priors: values that they rule out would fit it much better."
    elif len(pulling) == 1:
        yield f"{names} disagrees with the other data or the priors: other values would fit it better."
    else:
        yield f"The experiments disagree: each of {names} would be fitted much better by other values."


def _causes(result: ResultData) -> Iterator[str]:
    yield from _pulls(result)
    if found := _flagged(result, "pattern"):
        same = {fit.along for fit in found}
        along = "" if len(same) > 1 else " from row to row" if None in same else f' along "{found[0].along}"'
        closest = np.nan_to_num([fit.correlation for fit in found]).max()
        lag = f" (lag-1 correlation {'up to ' * (len(found) > 1)}{closest:.2f})" * bool(closest > 0.2)
        yield (
            f"In {_names(result, found)}, the residuals have a pattern{along}{lag}: "
            "the model misses something, or the errors are correlated."
        )
    if found := _flagged(result, "noise too small"):
        sizes = span(fit.scatter for fit in found)
        yield f"In {_names(result, found)}, the residuals are {sizes} times the noise level."
    outlying = _flagged(result, "outlier")
    for fit in outlying[:MOST_NAMES]:
        term = _term(result, fit)
        distance = f"{abs(fit.worst):,.1f} "
        distance += (
            "sds from where the rows before it lead" if discrepancy_column(term) else "noise sds from the fit"
        )
        at = np.searchsorted(term.rows, fit.worst_row)
        member = "" if term.members is None else f' (of "{term.member_names[int(term.members[at])]}")'
        yield f"In {_names(result, [fit])}, row {fit.worst_row + 1:,}{member} is {distance}."
    if others := outlying[MOST_NAMES:]:
        yield f"There is also an outlier in {_names(result, others)}."
    if found := _flagged(result, "noise too large"):
        lead, sizes = f"In {_names(result, found)}, the", span(fit.scatter for fit in found)
        rest = "other " * any("outlier" in fit.flags for fit in found)
        if _flagged(result, *NARROWING):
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
        lines.append(f"The fit to {_names(result, unchecked)} could not be checked.")
    if result.fits and not lines:
        return ["The checks found no misfit, no wrong noise level and no disagreement."]
    return lines


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(key)} = {_toml(item)}' for key, item in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)


def _observe(result: ResultData, fit: FitCheck) -> dict[str, Any]:
    """The column's entry in the job file. Empty if the job was not a file, or has the entry from `--set`."""
    try:
        return dict(
            tomllib.loads(result.study.job_text)["experiments"][fit.experiment]["observe"][fit.column]
        )
    except (KeyError, TypeError, ValueError):
        return {}


def _edit(result: ResultData, fits: Sequence[FitCheck], keys: dict[str, Any]) -> str:
    """The first column's line with these keys, on a line of its own."""
    first, stated = fits[0], _observe(result, fits[0])
    others = (
        "" if len(fits) == 1 else "the others" if len(fits) == len(result.fits) else _names(result, fits[1:])
    )
    place = f"[experiments.{_key(first.experiment)}]" + f", and likewise in {others}" * bool(others)
    if stated:
        return f"in {place}, write\n  observe.{_key(first.column)} = {_toml(stated | keys)}"
    return f"in {place}, add to observe.{_key(first.column)}\n  {_toml(keys)[2:-2]}"


def _new_parameter(result: ResultData, name: str, prior: dict[str, Any]) -> tuple[str, str]:
    taken = {*result.problem.parameters.spans, *result.study.fixed}
    taken = taken.union(*result.study.columns.values())
    name = next(new for n in range(len(taken) + 1) if (new := f"{name}_{n + 1}" if n else name) not in taken)
    return name, f"\n  {name} = {_toml(prior)}"


def _term(result: ResultData, fit: FitCheck) -> Term:
    return result.problem.terms[result.fits.index(fit)]


def _rms_error(result: ResultData, fits: Sequence[FitCheck]) -> float:
    """On the scale on which data and model are compared."""
    view, terms = result.view, [_term(result, fit) for fit in fits]
    assert view
    errors = np.concatenate([term.differences(view.centre, view.mean_outputs(term)) for term in terms])
    return float(np.sqrt(np.mean(errors**2)))


def _for_correlated_errors(result: ResultData, faulty: list[FitCheck]) -> str:
    first = faulty[0]
    term, along = _term(result, first), result.abscissas[result.fits.index(first)][0]
    only_pull = not _flagged(result, "pattern")
    if only_pull and len(result.fits) == 1:
        return "Check the priors, their bounds and the data's units."
    if discrepancy_column(term):
        stated = _observe(result, first).get("discrepancy", {})
        if stated and stated.get("kernel", "exponential") == "exponential" and first.correlation > 0:
            smoother = {"discrepancy": stated | {"kernel": "matern32"}}
            return f"Improve the model, or try a smoother discrepancy: {_edit(result, [first], smoother)}"
        return "The discrepancy does not describe these errors. Try another kernel, or improve the model."
    if first.along is None or first.count < 4:
        size = 2 * _rms_error(result, [first]) * (np.median(term.observed) if term.log_scale else 1)
        name, prior = _new_parameter(
            result, "offset", {"prior": "normal", "mean": 0, "sd": float(f"{size:.1g}")}
        )
        edit = _edit(result, [first], {"offset": name})
        return f"Improve the model, or allow for a bias: {edit}{UNDER}{prior}"
    # Experiments that disagree are all in doubt, and so are those that share a noise level with a misfit.
    sharing = [
        fit
        for fit, other in zip(result.fits, result.problem.terms, strict=True)
        if fit not in faulty
        and fit.column == first.column
        and (only_pull or set(other.sizes) & set(term.sizes))
    ]
    alike = [fit for fit in faulty if fit.column == first.column and fit.along == first.along] + sharing
    discrepancy, priors = {"along": first.along}, ""
    if alike[1:]:  # each alone could not tell the size of its discrepancy
        scales = {"sd": _rms_error(result, alike), "length": float(np.ptp(along.values))}
        for key, scale in scales.items():
            prior = {"prior": "lognormal", "mu": round(log(scale), 1), "sigma": 1.5}
            discrepancy[key], line = _new_parameter(result, f"discrepancy_{key}", prior)
            priors += line
    edit = _edit(result, alike, {"discrepancy": discrepancy})
    if not term.normal:
        edit += '\nwithout "df"'
    if len(along.by) == 1:
        edit += f"\nand, as the table holds several curves,\n  group = {_toml(along.by[0])}"
    return f"Improve the model, or allow for its error: {edit}{UNDER * bool(priors)}{priors}"


def remedies(result: ResultData) -> Iterator[str]:
    """What to change in the job. A line to copy stands alone, and is indented."""
    if result.provisional:
        return
    if faulty := _flagged(result, "pull", "pattern"):
        yield _for_correlated_errors(result, faulty)
    elif wrong := _flagged(result, "noise too small") or _flagged(result, "noise too large"):
        name, prior = _new_parameter(result, "noise_factor", {"prior": "lognormal", "mu": 0, "sigma": 1})
        edit = _edit(result, wrong[:1], {"factor": name}) + UNDER + prior
        others = f"\nGive {_names(result, wrong[1:])} {'one each' if wrong[2:] else 'another'}." * bool(
            wrong[1:]
        )
        yield f"If the noise level is not known, infer it: {edit}{others}"
    if outlying := _flagged(result, "outlier"):
        term, check = _term(result, outlying[0]), f"Check the outlying {'rows' if outlying[1:] else 'row'}"
        alone = not (faulty or set(outlying[0].flags) - {"outlier"})  # or two edits would clash
        free = alone and term.normal and not discrepancy_column(term)
        yield f"{check}, or allow for outliers: {_edit(result, outlying, {'df': 4})}" if free else f"{check}."


def flag_words(fit: FitCheck) -> str:
    return ", ".join(WORDS.get(flag, flag) for flag in fit.flags) or ("none" if fit.p_values else "unchecked")


def fit_rows(result: ResultData) -> Rows:
    rows = [["experiment", "column", "findings", "rows", "rms / noise", "lag-1", "largest", "in row"]]
    for fit in result.fits:
        sizes = [number(fit.rms), formatted(fit.correlation, "z.2f"), number(fit.worst)]
        row = f"{fit.worst_row + 1:,}" if fit.p_values else "-"
        rows.append([fit.experiment, fit.column, flag_words(fit), f"{fit.count:,}", *sizes, row])
    return rows
