"""From a model's outputs at posterior draws to a table of bands, and the words that go with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from covey.assess import bands
from covey.assess.view import PosteriorView
from covey.errors import CoveyError, InputError, listing
from covey.job.job import Job
from covey.job.tables.table import Table
from covey.job.tables.typed import is_label
from covey.problem.arrays import Matrix
from covey.problem.likelihoods import Discrepancy
from covey.runner.forecast import Outputs
from covey.runner.new_rows import Predictand
from covey.runner.parts import Part
from covey.store.content import Checkpoint, Contents, Study

if TYPE_CHECKING:
    import pandas


FEWEST_DRAWS = 20
MOST_LOST = 0.01  # of the runs
COLUMNS = ("mean", "posterior_sd", "credible_low", "credible_high", "predictive_low", "predictive_high")
CORRECTED = "predictive_mean"  # with the discrepancy, where there is one

Known = tuple[Matrix, Matrix]  # a discrepancy's mean and sd, as (draw, row)


class Calibration(Protocol):
    """What is needed of a Result."""

    study: Study
    checkpoint: Checkpoint
    contents: Contents

    @property
    def view(self) -> PosteriorView | None: ...
    @property
    def provisional(self) -> bool: ...
    @property
    def caveats(self) -> list[str]: ...


@dataclass(frozen=True)
class PredictedBands:
    inputs: Table
    bands: dict[str, Any]
    method: str
    runs: int  # that were made
    draws: int
    failed: int  # or infeasible
    account: str  # what the bands are, and where they came from
    notes: list[str]
    doubts: list[str]

    def as_typed(self) -> dict[str, Any]:
        """The columns of a file, in which the inputs are as their user wrote them."""
        return {name: self.inputs.text(name) for name in _readable(self.inputs)} | self.bands

    def frame(self) -> "pandas.DataFrame":
        import pandas

        columns = self.as_typed()
        columns |= {name: v for name, v in self.inputs.columns.items() if not is_label(columns[name])}
        frame = pandas.DataFrame(columns)
        frame.attrs |= {key: value for key, value in vars(self).items() if key not in ("inputs", "bands")}
        return frame


def _readable(table: Table) -> list[str]:
    return [name for name in table.names if name in table.columns or name in table.typed]


def _bands(
    target: Predictand, points: Matrix, outputs: Matrix, level: float, known: Known | None
) -> dict[str, Any]:
    """`known` is what the data tell of the discrepancy at these rows."""
    term, own = target.term, outputs[:, target.term.span]
    predictive = np.full((2, own.shape[1]), np.nan)
    if not target.no_band:
        predictive = bands.predictive(term, points, own, level, relative=target.relative, discrepancy=known)
    values = (own.mean(axis=0), own.std(axis=0, ddof=1), *bands.ends(own, level), *predictive)
    columns = dict(zip(COLUMNS, values, strict=True))
    if isinstance(term, Discrepancy):
        columns[CORRECTED] = term.with_errors(term.centre(points, own), known[0] if known else 0 * own).mean(
            axis=0
        )
    return {f"{term.column}_{name}": value for name, value in columns.items()}


def _known(job: Job, experiment: str, part: Part, points: Matrix, outputs: Matrix) -> dict[str, Known]:
    """By column, from the outputs at the fitted member's own rows."""
    assert part.own_rows
    found = {}
    for column, (term, number) in part.discrepancies(job, experiment).items():
        old, new = (
            next(t.term for t in each.targets if t.term.column == column) for each in (part.own_rows, part)
        )
        assert isinstance(new, Discrepancy)
        found[column] = term.conditional(
            points, outputs[:, old.span][:, part.fed.observed[column]], new.along, number
        )
    return found


def require_new_names(given: Table, targets: list[Predictand]) -> None:
    for name in (f"{target.term.column}_{ending}" for target in targets for ending in (*COLUMNS, CORRECTED)):
        if name in given.names:
            raise InputError(
                f'{given.name}: has a column "{name}", which a prediction needs for its own. Rename it.'
            )


def _together(found: Sequence[Outputs]) -> Outputs:
    """A draw counts only if it ran for every part."""
    runs = max(found, key=lambda each: (~each.runs.ok).mean()).runs
    if len({len(each.runs.status) for each in found}) == 1:
        runs = replace(runs, status=np.array([each.runs.status for each in found], np.int8).max(axis=0))
    emulated = max((each.emulated for each in found if each.emulated), key=lambda e: e.error, default=None)
    return Outputs(runs, max(each.made for each in found), min(each.stored for each in found), emulated)


def summarise(
    result: Calibration,
    job: Job,
    experiment: str,
    view: PosteriorView,
    given: Table,
    parts: list[Part],
    outputs: Mapping[Job, tuple[Matrix, Outputs]],
    level: float,
) -> PredictedBands:
    """`outputs` has the points and the outputs of each part's job."""
    found = _together([each for _, each in outputs.values()])
    runs, targets = found.runs, parts[0].targets
    total, lost, said = len(runs.ok), int((~runs.ok).sum()), runs.message.rstrip(".")
    if total - lost < FEWEST_DRAWS / 2:
        error = InputError if lost == total else CoveyError
        raise error(f"{lost:,} of {total:,} runs at the inputs of {given.name} gave no result: {said}.")
    ran, columns = runs.ok if lost else slice(None), dict[str, Any]()
    for part in parts:
        points, own = outputs[part.alone][0][ran], outputs[part.alone][1].runs.outputs[ran]
        fitted = outputs[part.own_rows.alone][1].runs.outputs[ran] if part.own_rows else None
        known = {} if fitted is None else _known(job, experiment, part, points, fitted)
        for target in part.targets:
            for name, values in _bands(target, points, own, level, known.get(target.term.column)).items():
                columns.setdefault(name, np.full(given.rows, np.nan))[part.rows] = values
    notes = [f'"{t.term.column}" has no predictive band: {t.no_band}.' for t in targets if t.no_band]
    if unread := [name for name in given.names if name not in _readable(given)]:
        notes.append(f"{listing(unread)} of {given.name} could not be read, and is not copied.")
    doubts: list[str] = []
    (doubts if result.provisional else notes).extend(result.caveats)
    if lost:
        (doubts if lost > MOST_LOST * total else notes).append(
            f"{lost:,} of {total:,} runs failed or were infeasible, and the bands leave that part of the "
            f"posterior out. One of them: {said}."
        )
    account = f"{100 * level:g}% bands at {given.rows:,} row{'s' * (given.rows > 1)}"
    account += f", {_origin(found, total - lost)} points of {view.source}."
    if new := sum(part.new for part in parts):
        account += f" Members that were not fitted ({new:,} of {len(parts):,}) are predicted as new ones."
    if emulated := found.emulated:
        account += (
            f" The emulator learnt from {emulated.learnt} runs, and then predicted {emulated.tested} others "
            f"to {emulated.error:.1g} posterior sds."
        )
        account += " The bands allow for its error." * emulated.uncertain
    return PredictedBands(given, columns, view.method, found.made, total, lost, account, notes, doubts)


def _origin(found: Outputs, draws: int) -> str:
    if found.emulated:
        return f"from an emulator and {found.made or 'no'} new runs, at {draws:,}"
    if found.stored:
        return f"from stored runs and {found.made or 'no'} new ones, at {draws:,}"
    return f"from {min(found.made, draws):,} model runs at"
