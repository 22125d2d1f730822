"""What the data informed, in plain words and as rows of tables."""

from collections.abc import Iterable, Iterator, Sequence
from math import isfinite

import numpy as np

from covey.assess.informed import Combination, Informed
from covey.report.data import ResultData
from covey.report.words import Rows, number, rough, share

MOST_NAMES, MOST_ELEMENTS = 8, 3
MOST_TERMS = 6
MOST_PILES = 3


def _names(labels: Sequence[str], indices: Iterable[int]) -> str:
    """Many elements of one vector are counted, not listed."""
    vectors: dict[str, list[str]] = {}
    for index in sorted(indices):
        vectors.setdefault(labels[index].partition("[")[0], []).append(labels[index])
    parts = []
    for name, own in vectors.items():
        whole = "all " * (len(own) == sum(label.startswith(f"{name}[") for label in labels))
        parts += (
            [f'{whole}{len(own)} elements of "{name}"']
            if len(own) > MOST_ELEMENTS
            else [f'"{n}"' for n in own]
        )
    if len(parts) > MOST_NAMES:
        parts[MOST_NAMES:] = [f"{len(parts) - MOST_NAMES} more"]
    return _prose(parts) if parts else "none"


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
    labels, verdicts = result.parameters, result.verdicts
    if "unknown" in verdicts and not any(verdict.endswith("narrowed") for verdict in verdicts):
        return
    narrowed = {i for i, verdict in enumerate(verdicts) if verdict.endswith("narrowed")}
    noise = set(np.flatnonzero(found.noise).tolist())
    besides = f", besides the noise ({_names(labels, noise & narrowed)})" if noise & narrowed else ""
    if found.combinations is None:
        if narrowed - noise:
            yield f"The data narrow {_names(labels, narrowed - noise)}{besides}."
        else:
            yield f"The data narrow none of the model's parameters alone{besides}."
        cause = (
            "there are several modes" if result.modes else "the model is too nonlinear, or the draws too few"
        )
        yield f"Which combinations are measured cannot be told: {cause}."
        return
    groups = _groups(each for each in found.combinations if len(each.members) > 1)
    combined = set[int]().union(*(members for members, _ in groups))
    alone = {each.leader for each in found.combinations if len(each.members) == 1} & narrowed
    parts = [_names(labels, alone)] if alone else []
    for members, count in groups[:MOST_TERMS]:
        parts.append(
            f"{'one combination' if count == 1 else f'{count} combinations'} of {_names(labels, members)}"
        )
    if len(groups) > MOST_TERMS:
        parts.append(f"{sum(count for _, count in groups[MOST_TERMS:])} more combinations")
    others = sorted(narrowed - noise - alone - combined)
    if not parts:
        if not result.piles:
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


def _piled(result: ResultData) -> Iterator[str]:
    labels, piles = result.parameters, result.piles
    for index, pile in list(piles.items())[:MOST_PILES]:
        side, within = ("an upper", "below") if pile.side == "lower" else ("a lower", "above")
        limit = number(pile.limit, abs(pile.limit - pile.bound) * 10)
        figure = f" (95% lies {within} {limit})" * isfinite(pile.limit)
        yield (
            f'"{labels[index]}" is piled against its {pile.side} bound, {pile.bound:.12g}: '
            f"the data give only {side} limit{figure}."
        )
    if others := list(piles)[MOST_PILES:]:
        yield f"{_each(labels, others)} is piled against a bound too."


def _warnings(result: ResultData) -> list[str]:
    """Of parameters at a bound, far out in their priors, or with no width."""
    found, labels = result.informed, result.parameters
    if found is None:
        return []
    lines = list(_piled(result))
    if far := result.conflicts:
        distance = f"{'up to ' * (len(far) > 1)}{rough(abs(found.shift[far]).max())}"
        lines.append(
            f"{_each(labels, far)} conflicts with its prior, and lies {distance} prior sds from its centre."
        )
    if unknown := [i for i, verdict in enumerate(result.verdicts) if verdict == "unknown"]:
        lines.append(f"{_each(labels, unknown)} has no posterior width to compare with its prior.")
    return lines


def informed_parts(result: ResultData) -> tuple[list[str], list[str], list[str]]:
    """What is measured, the warnings, and the rest."""
    found, labels, verdicts = result.informed, result.parameters, result.verdicts
    if found is None:
        return [], [], []
    measured = list(_measured(result, found))
    lines = measured[1:]
    if untouched := [i for i, verdict in enumerate(verdicts) if verdict == "prior"]:
        names = _names(labels, untouched)
        lines.append(
            f"The estimate of {names} is only its prior: the data hardly narrowed or moved it."
            if len(untouched) == 1
            else f"The estimates of {names} are only their priors: the data hardly narrowed or moved them."
        )
    if moved := [i for i, verdict in enumerate(verdicts) if verdict == "moved" and i not in result.conflicts]:
        lines.append(f"{_each(labels, moved)} was moved by the data, but hardly narrowed.")
    return measured[:1], _warnings(result), lines


def verdict_words(result: ResultData) -> list[str]:
    words = ["hardly changed" if verdict == "prior" else verdict for verdict in result.verdicts]
    for index, pile in result.piles.items():
        words[index] = f"at {pile.side} bound"
    return words


def informed_rows(result: ResultData) -> Rows:
    rows = [["parameter", "prior", "by the data", "width / prior's", "shrinkage", "shift in prior sds"]]
    if found := result.informed:
        priors = map(str, result.problem.parameters.priors)
        for label, prior, verdict, width, shrinkage, shift in zip(
            result.parameters,
            priors,
            verdict_words(result),
            found.width,
            found.shrinkage,
            found.shift,
            strict=True,
        ):
            cells = [share(width) if width else "flat prior", f"{shrinkage:z.2f}", f"{shift:+z.1f}"]
            rows.append([label, prior, verdict, *("-" if "nan" in cell else cell for cell in cells)])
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
