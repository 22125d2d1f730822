"""What the data informed, and how the model fits, in plain words and as rows of tables."""

from collections.abc import Iterable, Iterator, Sequence
from math import isfinite
from typing import Any

import numpy as np

from covey.assess.fit import FitCheck
from covey.assess.informed import CONFLICT, Combination, Informed
from covey.errors import listing
from covey.report.data import ResultData
from covey.report.words import Rows, number

MOST_NAMES = 8
MOST_TERMS = 6
FLAGS = {"pull": "pulls against the rest", "pattern": "misfit"}


def _names(labels: Sequence[str], indices: Iterable[int]) -> str:
    return listing((labels[i] for i in sorted(indices)), MOST_NAMES)


def _rough(value: float) -> str:
    return number(value, digits=2).rstrip(".")


def _prose(parts: Sequence[str]) -> str:
    glue = ", and " if any(" and " in part for part in parts[:-1]) else " and "
    return glue.join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _each(labels: Sequence[str], indices: Sequence[int]) -> str:
    """A singular subject, for one name or many."""
    return "Each of " * (len(indices) > 1) + _names(labels, indices)


def _groups(combinations: Iterable[Combination]) -> list[tuple[set[int], int]]:
    """Combinations that share parameters, as their members and their number."""
    groups: list[tuple[set[int], int]] = []
    for combination in combinations:
        members = set(combination.members)
        joined = [group for group in groups if group[0] & members]
        groups = [group for group in groups if not group[0] & members]
        groups.append((members.union(*(group[0] for group in joined)), 1 + sum(n for _, n in joined)))
    return groups


def _measured(result: ResultData, found: Informed) -> Iterator[str]:
    labels, verdicts = result.parameters, found.verdicts
    narrowed = {i for i, verdict in enumerate(verdicts) if verdict.endswith("narrowed")}
    noise = set(np.flatnonzero(found.noise).tolist())
    besides = f", besides the noise ({_names(labels, noise & narrowed)})" if noise & narrowed else ""
    if found.combinations is None:
        if narrowed - noise:
            yield f"The data narrow {_names(labels, narrowed - noise)}{besides}."
        yield (
            "Which combinations are measured cannot be told: the model is far from linear across the "
            "posterior, or the draws are too few."
        )
        return
    groups = _groups(each for each in found.combinations if len(each.members) > 1)
    combined = set[int]().union(*(members for members, _ in groups))
    alone = {each.leader for each in found.combinations if len(each.members) == 1} & narrowed
    listed = _names(labels, alone)
    parts = [f"{len(alone)} parameters ({listed})" if len(alone) > MOST_NAMES else listed] if alone else []
    for members, count in groups[:MOST_TERMS]:
        parts.append(
            f"{'one combination' if count == 1 else f'{count} combinations'} of {_names(labels, members)}"
        )
    if len(groups) > MOST_TERMS:
        parts.append(f"{sum(count for _, count in groups[MOST_TERMS:])} more combinations")
    others = sorted(narrowed - noise - alone - combined)
    if not parts:
        yield f"The data measure nothing more closely than the priors do{besides}."
    elif len(alone) + len(noise) == len(labels):
        every = f"all {len(alone)} parameters of the model" if len(alone) > MOST_NAMES else parts[0]
        yield f"The data measure {every}{besides}."
    else:
        yield f"The data measure only {_prose(parts)}{besides}."
    if leaning := sorted(combined & narrowed - alone):
        yield (
            f"{_each(labels, leaning)} is narrowed, but how far depends on the priors of the others in "
            "its combination."
        )
    if others:
        tied = result.problem.parameters.correlation is not None
        how = ", perhaps only through correlated priors" * tied
        yield f"{_each(labels, others)} is {'also ' * bool(parts)}narrowed somewhat{how}."


def informed_lines(result: ResultData) -> list[str]:
    found, labels = result.informed, result.parameters
    if found is None:
        return []
    lines = list(_measured(result, found))
    far = [i for i in np.argsort(-abs(found.shift)).tolist() if abs(found.shift[i]) > CONFLICT]
    if untouched := [i for i, verdict in enumerate(found.verdicts) if verdict == "prior"]:
        names = _names(labels, untouched)
        lines.append(
            f"The estimate of {names} is only its prior: the data hardly narrowed or moved it."
            if len(untouched) == 1
            else f"The estimates of {names} are only their priors: the data hardly narrowed or moved them."
        )
    endings = {
        "moved": "was moved by the data, but hardly narrowed.",
        "unknown": "has no posterior width to compare with its prior.",
    }
    for kind, ending in endings.items():
        if indices := [i for i, verdict in enumerate(found.verdicts) if verdict == kind and i not in far]:
            lines.append(f"{_each(labels, indices)} {ending}")
    if far:
        distance = f"{'up to ' * (len(far) > 1)}{_rough(abs(found.shift[far[0]]))}"
        lines.append(
            f"{_each(labels, far)} conflicts with its prior, and lies {distance} prior sds from its centre."
        )
    return lines


def share(value: float) -> str:
    if not isfinite(value):
        return "-"
    return "<0.1%" if 0 <= value < 0.001 else f"{value:.{1 if 0 < value < 0.1 else 0}%}"


def informed_rows(result: ResultData) -> Rows:
    rows = [["parameter", "prior", "by the data", "width / prior's", "shrinkage", "shift in prior sds"]]
    if found := result.informed:
        priors = map(str, result.problem.parameters.priors)
        for label, prior, verdict, width, shrinkage, shift in zip(
            result.parameters, priors, found.verdicts, found.width, found.shrinkage, found.shift, strict=True
        ):
            cells = [share(width) if width else "flat prior", f"{shrinkage:z.2f}", f"{shift:+z.1f}"]
            words = "hardly changed" if verdict == "prior" else verdict
            rows.append([label, prior, words, *("-" if "nan" in cell else cell for cell in cells)])
    return rows


def formula(result: ResultData, combination: Combination) -> str:
    """Its largest terms, in the user's units."""
    labels, weights = result.parameters, combination.weights
    others = [i for i in np.flatnonzero(weights).tolist() if i != combination.leader]
    others.sort(key=lambda i: -abs(weights[i]) * result.problem.parameters.typical[i])
    terms = [f"{'+-'[int(weights[i] < 0)]} {abs(weights[i]):.3g} {labels[i]}" for i in others[:MOST_TERMS]]
    return " ".join([labels[combination.leader], *terms, *["..."] * (len(others) > MOST_TERMS)])


def combination_rows(result: ResultData) -> Rows:
    """Only the header, if every measured parameter stands on its own."""
    found = (result.informed and result.informed.combinations) or ()
    rows = [
        [formula(result, each), share(each.width) if each.width else "flat prior"]
        for each in found
        if len(each.members) > 1
    ]
    return [["measured combination, near the posterior's centre", "width / prior's"], *rows]


def fit_name(result: ResultData, experiment: str, column: str) -> str:
    """The experiment, with the column if it has several."""
    several = sum(term.experiment == experiment for term in result.problem.terms) > 1
    return f"{experiment}.{column}" if several else experiment


def _finding(fit: FitCheck, flag: str) -> str:
    if flag == "pattern":
        along = "from row to row" if fit.along is None else f'along "{fit.along}"'
        return f"the residuals have a pattern {along}. The model misses something, or errors are correlated."
    if flag == "outlier":
        return (
            f"row {fit.worst_row + 1:,} is {abs(fit.worst):,.1f} noise sds from the fit. "
            'Check that row, or allow for outliers with "df".'
        )
    return (
        f"the residuals are {_rough(fit.rms)} times the noise level. Either that is too small or the "
        'model cannot fit, and the posterior is too narrow. Infer a "factor" on the errors.'
    )


def fit_lines(result: ResultData) -> list[str]:
    fits = sorted(result.fits, key=lambda fit: min(fit.p_values.values(), default=1.0))
    lines, pulling = [], [fit for fit in fits if "pull" in fit.flags]
    pulling.sort(key=lambda fit: (fit.p_values["pull"], -fit.rms))
    names = listing((fit_name(result, fit.experiment, fit.column) for fit in pulling), MOST_NAMES)
    if pulling and len(fits) == 1:
        lines.append(
            f"{names} disagrees with the priors: values that they rule out would fit it much better."
        )
    elif len(pulling) == 1:
        lines.append(
            f"{names} disagrees with the other data or the priors: other values would fit it better."
        )
    elif pulling:
        lines.append(
            f"The experiments disagree: each of {names} (the worst first) would be fitted much better by "
            'other values. The posterior is a compromise. An "offset" or a "gain" may explain it.'
        )
    own = [
        f'In "{fit_name(result, fit.experiment, fit.column)}", {_finding(fit, flag)}'
        for fit in fits
        for flag in fit.flags
        if flag not in ("pull", "noise too large")
    ]
    lines += own[:MOST_NAMES] + [f"The table of fits has {len(own) - MOST_NAMES} more findings."] * (
        len(own) > MOST_NAMES
    )
    if quiet := [fit for fit in fits if "noise too large" in fit.flags]:
        names = listing((fit_name(result, fit.experiment, fit.column) for fit in quiet), MOST_NAMES)
        sizes = " to ".join(dict.fromkeys(_rough(end(fit.rms for fit in quiet)) for end in (min, max)))
        lines.append(
            f"In {names}, the noise level is too large: the residuals are {sizes} times it. "
            "The posterior may be wider than the data need."
        )
    if lines and result.provisional:
        lines.append("This may only mean that the method has not reached the posterior.")
    if unchecked := [fit.experiment for fit in fits if not fit.p_values]:
        lines.append(f"The fit to {listing(unchecked, MOST_NAMES)} could not be checked.")
    if fits and not lines:
        return ["The checks found no misfit, no wrong noise level and no disagreement."]
    return lines


def flag_words(fit: FitCheck) -> str:
    return ", ".join(FLAGS.get(flag, flag) for flag in fit.flags) or ("none" if fit.p_values else "unchecked")


def fit_rows(result: ResultData) -> Rows:
    rows = [["experiment", "column", "findings", "observations", "rms residual / noise", "largest", "in row"]]
    for fit in result.fits:
        sizes = [number(fit.rms), number(fit.worst), f"{fit.worst_row + 1:,}"]
        rows.append([fit.experiment, fit.column, flag_words(fit), f"{fit.count:,}", *sizes])
    return rows


def as_dicts(result: ResultData) -> dict[str, Any]:
    """The "informed" and "fit" keys of the JSON summary."""
    found, labels = result.informed, result.parameters
    if found is None or result.view is None:
        return {"informed": None, "fit": None}
    common = {"method": result.view.method, "caveats": result.caveats}
    each = zip(labels, found.verdicts, found.width, found.shrinkage, found.shift, strict=True)
    combinations = found.combinations and [
        {
            "parameters": [labels[i] for i in one.members],
            "weights": {labels[i]: one.weights[i] for i in np.flatnonzero(one.weights)},
            "width": one.width,
        }
        for one in found.combinations
    ]
    parameters = {
        label: dict(zip(("verdict", "width", "shrinkage", "shift"), rest, strict=True))
        for label, *rest in each
    }
    return {
        "informed": common
        | {"statements": informed_lines(result), "parameters": parameters, "measured": combinations},
        "fit": common
        | {
            "statements": fit_lines(result),
            "columns": [vars(fit) | {"worst_row": fit.worst_row + 1} for fit in result.fits],
        },
    }
