"""The lines of a job file that would mend what the fit checks found."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from math import log
from typing import Any

import numpy as np

from covey.assess.fit import FitCheck, discrepancy_column
from covey.report.data import ResultData
from covey.report.misfit import fit_names, flagged, term_of

UNDER = "\nand under [parameters]"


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
        ""
        if len(fits) == 1
        else "the others"
        if len(fits) == len(result.fits)
        else fit_names(result, fits[1:])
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


def _rms_error(result: ResultData, fits: Sequence[FitCheck]) -> float:
    """On the scale on which data and model are compared."""
    view, terms = result.view, [term_of(result, fit) for fit in fits]
    assert view
    errors = np.concatenate([term.differences(view.centre, view.mean_outputs(term)) for term in terms])
    return float(np.sqrt(np.mean(errors**2)))


def _for_correlated_errors(result: ResultData, faulty: list[FitCheck]) -> str:
    first = faulty[0]
    term, along = term_of(result, first), result.abscissas[result.fits.index(first)][0]
    only_pull = not flagged(result, "pattern")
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
            vague = {"prior": "lognormal", "mu": round(log(scale), 1), "sigma": 1.5}
            discrepancy[key], line = _new_parameter(result, f"discrepancy_{key}", vague)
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
    if faulty := flagged(result, "pull", "pattern"):
        yield _for_correlated_errors(result, faulty)
    elif wrong := flagged(result, "noise too small") or flagged(result, "noise too large"):
        name, prior = _new_parameter(result, "noise_factor", {"prior": "lognormal", "mu": 0, "sigma": 1})
        edit = _edit(result, wrong[:1], {"factor": name}) + UNDER + prior
        others = f"\nGive {fit_names(result, wrong[1:])} {'one each' if wrong[2:] else 'another'}." * bool(
            wrong[1:]
        )
        yield f"If the noise level is not known, infer it: {edit}{others}"
    if outlying := flagged(result, "outlier"):
        term, check = term_of(result, outlying[0]), f"Check the outlying {'rows' if outlying[1:] else 'row'}"
        alone = not (faulty or set(outlying[0].flags) - {"outlier"})  # or two edits would clash
        free = alone and term.normal and not discrepancy_column(term)
        yield f"{check}, or allow for outliers: {_edit(result, outlying, {'df': 4})}" if free else f"{check}."
