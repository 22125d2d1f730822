"""`covey compare`: results that were fitted to the same data, side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import isfinite
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from covey.assess import left_out, ranking
from covey.assess.ranking import Entry
from covey.assess.view import PosteriorView
from covey.errors import InputError, listing
from covey.problem.arrays import Indices
from covey.problem.likelihoods import Term
from covey.report.data import ResultData
from covey.report.evidence import log_evidence
from covey.report.result import load_result
from covey.report.words import table

if TYPE_CHECKING:
    import pandas

Source = ResultData | str | PathLike[str]
Unit = Literal["member", "row"]
MOST_DRAWS = 4000


def _paired(results: Mapping[str, ResultData]) -> dict[str, list[int]]:
    """For each result, the numbers of its terms in the order of the first result's."""
    (first, reference), orders = next(iter(results.items())), {}
    for name, result in results.items():
        left, order = dict(enumerate(result.problem.terms)), list[int]()
        for term in reference.problem.terms:
            same = [number for number, other in left.items() if np.array_equal(other.observed, term.observed)]
            if not same:
                raise InputError(
                    f"{name} was not fitted to the same data as {first}: it lacks the "
                    f'{len(term.observed):,} values of "{term.column}" in "{term.experiment}". '
                    "The rows and the held-out members must be the same."
                )
            order.append(min(same, key=lambda number: left[number].experiment != term.experiment))
            del left[order[-1]]
        for term in left.values():
            raise InputError(
                f"{first} was not fitted to the same data as {name}: "
                f'it lacks "{term.column}" in "{term.experiment}".'
            )
        orders[name] = order
    return orders


def _clusters(columns: list[list[Term]], whole_experiments: bool) -> list[Indices]:
    """Each observation's member, by the first result that has members there; or else its row."""
    numbers: dict[tuple[str, Any], int] = {}
    found = []
    for terms in columns:
        term = next((term for term in terms if term.members is not None), terms[0])
        keys = term.rows * (not whole_experiments) if term.members is None else term.members
        found.append(
            np.array([numbers.setdefault((terms[0].experiment, key), len(numbers)) for key in keys.tolist()])
        )
    return found


def _draws(result: ResultData, view: PosteriorView, name: str) -> left_out.Draws:
    terms, kept = result.problem.terms, result.checkpoint.appraisal
    fitted = [view.fitted(term, MOST_DRAWS) for term in terms]
    points = fitted[0][0].copy()
    for term, (own, _) in zip(terms, fitted, strict=True):
        points[:, list(term.scales)] = own[:, list(term.scales)]
    stored = {
        number: kept.densities[str(number)]
        for number in range(len(terms))
        if kept and str(number) in kept.densities
    }
    if any(not term.generative and number not in stored for number, term in enumerate(terms)):
        raise InputError(
            f"{name}: has not finished, so it lacks the values of its log_likelihood. Continue its run."
        )
    return left_out.Draws(result.problem, points, np.hstack([outputs for _, outputs in fitted]), stored)


@dataclass(frozen=True, eq=False)
class Comparison:
    """`best` names the result that beats all the others, or is None."""

    entries: list[Entry]  # the best first
    sources: dict[str, str]  # of each one's evidence
    by: Unit
    clusters: Indices
    notes: list[str]
    doubts: list[str]

    @property
    def unbeaten(self) -> list[str]:
        return [entry.name for entry in ranking.unbeaten(self.entries, self.clusters)]

    @property
    def best(self) -> str | None:
        return self.unbeaten[0] if len(self.unbeaten) == 1 and not self.doubts else None

    @property
    def verdict(self) -> str:
        if self.doubts:
            return "Cannot tell, as not every result is to be trusted."
        if self.best is None:
            return f"Cannot tell: these data do not choose between {listing(self.unbeaten)}."
        first, second = self.entries[:2]
        measures = ["its evidence"] * ranking.wins_by_evidence(first, second)
        measures += ["its left-out predictions"] * ranking.wins_by_score(first, second, self.clusters)
        return f"{self.best} is best" + f", by {' and '.join(measures)}" * bool(measures) + "."

    def _row(self, entry: Entry) -> dict[str, Any]:
        gains = entry.scores - self.entries[0].scores
        return {
            "log_evidence": entry.log_evidence,
            "log_evidence_error": entry.log_evidence_error,
            "elpd": entry.score,
            "elpd_error": ranking.standard_error(entry.scores, self.clusters),
            "elpd_difference": float(gains.sum()),
            "elpd_difference_error": ranking.standard_error(gains, self.clusters),
            "unreliable": entry.unreliable,
        }

    def frame(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame.from_dict(
            {entry.name: self._row(entry) for entry in self.entries}, orient="index"
        )

    def to_dict(self) -> dict[str, Any]:
        """What `covey compare --json` prints."""
        rows = [
            {"name": entry.name} | {key: v if isfinite(v) else None for key, v in self._row(entry).items()}
            for entry in self.entries
        ]
        words = {
            "verdict": self.verdict,
            "best": self.best,
            "by": self.by,
            "notes": self.notes,
            "doubts": self.doubts,
        }
        return words | {"results": rows}

    def __repr__(self) -> str:
        def pair(value: float, error: float) -> str:
            return "-" if not isfinite(value) else f"{value:,.1f}" + f" ± {error:,.1f}" * isfinite(error)

        rows = [["result", "log evidence", f"left-out score, by {self.by}", "less the first's"]]
        for entry in self.entries:
            evidence, error, score, spread, gain, gain_error, _ = self._row(entry).values()
            rows.append(
                [
                    entry.name,
                    pair(evidence, error),
                    pair(score, spread),
                    pair(gain, gain_error) * (len(rows) > 1),
                ]
            )
        return "\n".join([self.verdict, "", table(rows, left=1), "", *self.doubts, *self.notes]).rstrip()


def _notes(entries: list[Entry], sources: Mapping[str, str], by: Unit, clusters: Indices) -> list[str]:
    notes = [
        f"{name} has no evidence{source.removeprefix('none')}."
        for name, source in sources.items()
        if source.startswith("none")
    ]
    if rough := [name for name, source in sources.items() if source in ("vbayes", "sqp")]:
        notes.append(f"The figures of {listing(rough)} rest on a Gaussian, and their errors on a guess.")
    notes += [
        f"{entry.name}: {entry.unreliable:,} of {len(entry.scores):,} {by}s sway the fit too much to be "
        "left out without fitting again (Pareto k over 0.7), so its score is too high."
        for entry in entries
        if entry.unreliable
    ]
    if by == "row" and clusters.max() + 1 < len(clusters):
        notes.append("A row is predicted from the rest of its own member too, which favours a discrepancy.")
    if len(rough) + sum(source.startswith("none") for source in sources.values()) < len(sources) or rough:
        notes.append(
            "Higher is better. The evidence falls as priors widen; the left-out score hardly depends on them."
        )
    return notes


def _named(given: Mapping[str, Source] | Iterable[Source]) -> dict[str, ResultData]:
    if isinstance(given, str | PathLike | ResultData):
        given = [given]
    if not isinstance(given, Mapping):
        listed = list(given)
        given = {
            f"result {i + 1}" if isinstance(each, ResultData) else str(each): each
            for i, each in enumerate(listed)
        }
    if len(given) < 2:
        raise InputError("compare: needs two or more different results.")
    return {
        name: each if isinstance(each, ResultData) else load_result(Path(each))
        for name, each in given.items()
    }


def compare(results: Mapping[str, Source] | Iterable[Source], by: Unit | None = None) -> Comparison:
    """Rank results, or files of them, that were fitted to the same data. A mapping gives them names.

    `by` says what is left out at a time. The default is a member if there are any, and otherwise a row.
    """
    named = _named(results)
    if by not in (None, "member", "row"):
        raise InputError(f'by: must be "member" or "row", not {by!r}.')
    orders = _paired(named)
    columns = [
        list(terms)
        for terms in zip(*([named[n].problem.terms[i] for i in orders[n]] for n in named), strict=True)
    ]
    grouped = any(term.members is not None for terms in columns for term in terms)
    by = by or ("member" if grouped else "row")
    clusters = _clusters(columns, whole_experiments=by == "member" and not grouped)
    count = int(max(each.max() for each in clusters)) + 1
    if by == "member" and count < 2:
        raise InputError('by: there are no members to leave out. Give the experiment "group" or "each".')
    entries, sources, doubts = [], {}, []
    for name, result in named.items():
        if (view := result.view) is None:
            raise InputError(f"{name}: has no draws and no Gaussian yet. Continue its run first.")
        doubts += [f"{name} is unfinished, or not to be trusted. See covey summary."] * result.provisional
        draws, order = _draws(result, view, name), orders[name]
        with np.errstate(all="ignore"):
            if by == "member":
                scores, k = left_out.by_member(draws, [clusters[i] for i in np.argsort(order)], count)
            else:
                scores, k = np.hstack([left_out.by_row(draws, number) for number in order])
        evidence, error, sources[name] = log_evidence(result, view)
        entries.append(Entry(name, evidence, error, scores, k))
    units = np.arange(count) if by == "member" else np.concatenate(clusters)
    weighed = all(isfinite(entry.log_evidence) for entry in entries)
    beaten = {entry: sum(ranking.beats(other, entry, units) for other in entries) for entry in entries}
    entries.sort(key=lambda entry: (beaten[entry], -(entry.log_evidence if weighed else entry.score)))
    return Comparison(entries, sources, by, units, _notes(entries, sources, by, units), doubts)
