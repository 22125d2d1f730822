"""Posterior bands for any of a model's outputs, at any inputs and constants."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from covey.assess import bands
from covey.assess.view import PosteriorView
from covey.errors import CoveyError, InputError, Stopped, listing
from covey.job.job import Job, load_job
from covey.job.tables.table import Table
from covey.job.tables.typed import is_label
from covey.parallel.communicator import Communicator
from covey.parallel.ensemble import RankEnsemble
from covey.problem.arrays import Matrix
from covey.problem.likelihoods import Discrepancy
from covey.problem.seams import Evaluator
from covey.runner import continuing
from covey.runner.forecast import Budget, Forecast, Outputs, forecast_of, total_budget
from covey.runner.new_rows import Target, find_experiment, read_inputs
from covey.runner.parts import Part, divide
from covey.runner.session import open_ensemble
from covey.simulators.timing import TimedRuns
from covey.store.content import Checkpoint, Contents, Study

if TYPE_CHECKING:
    import pandas

    from covey.simulators.dask.pool import DaskPool

DRAWS, CHEAP_DRAWS, FEWEST_DRAWS = 400, 4000, 20
VALUES, MOST_VALUES = 40_000_000, 500_000_000  # outputs held at once: by default, and at all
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
class Question:
    experiment: str | None
    inputs: Any
    draws: int | None = None
    level: float = 0.9
    same_model: bool = False
    client: Any = None
    name: Path = Path("the result")  # for messages
    columns: Sequence[str] | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    exact: bool = False
    announce: Callable[[Budget], None] = lambda budget: None  # called on rank 0, before any run


@dataclass(frozen=True)
class Prediction:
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


@contextmanager
def _other_advice() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(
            str(error).replace(continuing.ADVICE, "Use the job and the model that made it.")
        ) from None


def _points(
    result: Calibration, job: Job, parts: list[Part], request: Question
) -> tuple[PosteriorView, Matrix]:
    view, outputs = result.view, sum(part.alone.problem.observations for part in parts)
    if view is None:
        raise InputError(f"{request.name}: has no draws and no Gaussian yet. Continue its run first.")
    if not 0 < request.level < 1:
        raise InputError(f"level: must lie between 0 and 1, not {request.level}.")
    count = request.draws
    if count is None:
        count = min(CHEAP_DRAWS if parts[0].alone.problem.vectorized else DRAWS, max(VALUES // outputs, 100))
    if not isinstance(count, int | np.integer) or count < FEWEST_DRAWS:
        raise InputError(f"draws: must be a whole number, and at least {FEWEST_DRAWS}, not {count}.")
    count = int(count if view.chains is None else min(count, view.chains[0].size))
    if count * max(outputs, job.parameters.size) > MOST_VALUES:
        raise InputError(
            f"draws: {count:,} of {outputs:,} outputs are too many to hold. Use fewer, or fewer rows."
        )
    try:
        return view, view.sample(count)
    except InputError as error:
        raise InputError(f"{request.name}: {error}") from None


def _outputs_asked(request: Question) -> list[str]:
    columns = [request.columns] if isinstance(request.columns, str) else list(request.columns or ())
    if not all(isinstance(name, str) and name for name in columns):
        raise InputError(f"columns: must be names of the model's outputs, not {request.columns!r:.60}.")
    return list(dict.fromkeys(columns))


def _bands(
    target: Target, points: Matrix, outputs: Matrix, level: float, known: Known | None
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


def _require_new_names(given: Table, targets: list[Target]) -> None:
    for name in (f"{target.term.column}_{ending}" for target in targets for ending in (*COLUMNS, CORRECTED)):
        if name in given.names:
            raise InputError(
                f'{given.name}: has a column "{name}", which a prediction needs for its own. Rename it.'
            )


def _together(found: Sequence[Outputs]) -> Outputs:
    """A draw counts only if it ran for every part."""
    status = (
        np.max([each.runs.status for each in found], axis=0)
        if len({len(e.runs.status) for e in found}) == 1
        else None
    )
    worst = max(found, key=lambda each: (~each.runs.ok).mean())
    runs = worst.runs if status is None else replace(worst.runs, status=status)
    emulated = max((each.emulated for each in found if each.emulated), key=lambda e: e.error, default=None)
    return Outputs(runs, max(each.made for each in found), min(each.stored for each in found), emulated)


def _outcome(
    result: Calibration,
    job: Job,
    experiment: str,
    view: PosteriorView,
    given: Table,
    parts: list[Part],
    outputs: Mapping[Job, tuple[Matrix, Outputs]],
    level: float,
) -> Prediction:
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
    return Prediction(given, columns, view.method, found.made, total, lost, account, notes, doubts)


def _origin(found: Outputs, draws: int) -> str:
    if found.emulated:
        return f"from an emulator and {found.made or 'no'} new runs, at {draws:,}"
    if found.stored:
        return f"from stored runs and {found.made or 'no'} new ones, at {draws:,}"
    return f"from {min(found.made, draws):,} model runs at"


@dataclass
class _Share:
    """A pool's simulators from `first` on, as the pool of a job that has only those."""

    pool: "DaskPool"
    first: int

    @property
    def width(self) -> int:
        return self.pool.width

    @property
    def backlog(self) -> int:
        return self.pool.backlog

    @backlog.setter
    def backlog(self, tasks: int) -> None:
        self.pool.backlog = tasks

    def submit(self, simulator: int, batches: list[Matrix]) -> Future[TimedRuns]:
        return self.pool.submit(self.first + simulator, batches)


def _shares(jobs: Sequence[Job], world: Communicator, cleanup: ExitStack, client: Any) -> list[_Share | None]:
    """One Dask cluster serves all the jobs, since each start may be a wait in a queue."""
    job = jobs[0]
    if world.rank or (client is None and not job.keys.dask):
        return [None] * len(jobs)
    from covey.simulators.dask.pool import DaskPool

    pool = DaskPool(
        [each for own in jobs for each in own.simulators], None, job.keys.dask, job.folder, client
    )
    cleanup.callback(pool.close)
    return [
        _Share(pool, first) for first in accumulate((len(each.simulators) for each in jobs[:-1]), initial=0)
    ]


def _ensemble(job: Job, world: Communicator, cleanup: ExitStack, share: _Share | None) -> RankEnsemble:
    if share is None:
        return open_ensemble(job, world, cleanup, dask=False)
    return cleanup.enter_context(closing(RankEnsemble(job, world, share)))


def prediction(result: Calibration, job: Job, world: Communicator, request: Question) -> Prediction:
    """Collective. The points are those of rank 0, should a running job have given the ranks other draws."""
    job = job.seeded(result.study.seed)
    with world.together():
        with _other_advice():
            continuing.require_same_posterior(job, result.study, request.name, request.same_model)
        asked = _outputs_asked(request)
        experiment = find_experiment(job, request.experiment, asked, request.inputs is not None)
        given = experiment.table if request.inputs is None else read_inputs(request.inputs)
        parts = divide(job, experiment, given, asked or list(experiment.observed), request.constants)
        _require_new_names(given, parts[0].targets)
        view, points = _points(result, job, parts, request)
        calls = list({each.alone: each for part in parts for each in (part, part.own_rows) if each}.values())
        forecasts: list[tuple[Matrix, Forecast]] = []
        if world.rank == 0:
            stored = list(result.contents.runs)
            for call in calls:
                own = call.points(job, points, view.seed)
                forecasts.append(
                    (own, forecast_of(job, call.old, call.alone, result.study, own, stored, request.exact))
                )
            request.announce(total_budget([forecast.budget for _, forecast in forecasts]))
    outputs: dict[Job, tuple[Matrix, Outputs]] = {}  # on rank 0; only the bands go to the others

    def make(number: int, run: Evaluator | None) -> None:
        outputs[calls[number].alone] = forecasts[number][0], forecasts[number][1].outputs(run)

    with world.together():
        costly = world.lead(lambda: [i for i, (_, forecast) in enumerate(forecasts) if forecast.budget.most])
        world.lead(lambda: [make(number, None) for number in range(len(calls)) if number not in costly])
    with ExitStack() as cluster:
        if costly:
            with world.together():
                old, *new = _shares([job, *(calls[i].alone for i in costly)], world, cluster, request.client)
            with _other_advice(), ExitStack() as cleanup, world.together():
                ensemble = _ensemble(job, world, cleanup, old)
                ensemble.outages.good = result.checkpoint.probe
                ensemble.once(
                    lambda run: continuing.require_same_outputs(
                        result.study, result.checkpoint, run, request.name, request.same_model
                    )
                )
            for number, share in zip(costly, new, strict=True):
                with ExitStack() as cleanup, world.together():
                    ensemble = _ensemble(calls[number].alone, world, cleanup, share)
                    ensemble.always_share = True
                    ensemble.once(partial(make, number))
    with world.together():
        return world.lead(
            lambda: _outcome(result, job, experiment.name, view, given, parts, outputs, request.level)
        )


def predict(
    result: Calibration,
    job: Job | str | PathLike[str],
    experiment: str | None = None,
    inputs: Any = None,
    *,
    columns: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
    exact: bool = False,
    draws: int | None = None,
    level: float = 0.9,
    comm: Any = None,
    client: Any = None,
    same_model: bool = False,
) -> "pandas.DataFrame":
    """Credible and predictive bands of one experiment at the rows of `inputs`, a table or a file's name.

    By default the rows and the `columns` are the experiment's own, and it may be None if there is only one.
    `constants` gives new values to those of the job. With `exact`, no emulator stands in for a slow model.
    The frame's `attrs` say where the bands came from and how many runs failed, and each note or doubt is
    also a warning. `comm` and `client` are as for `covey.run`.
    """
    if not hasattr(result, "checkpoint"):
        raise InputError("result: must be a Result, from covey.run or covey.load_result.")
    request = Question(
        experiment,
        inputs,
        draws,
        level,
        same_model,
        client,
        columns=columns,
        constants=constants or {},
        exact=exact,
    )
    world = Communicator(comm)
    with ExitStack() as cleanup:
        cleanup.callback(world.close)
        cleanup.enter_context(world.stop.listening())
        try:
            with world.together():
                job = job if isinstance(job, Job) else load_job(job)
            found = prediction(result, job, world, request)
        except Stopped as stop:
            raise (KeyboardInterrupt if str(stop) == "SIGINT" else stop) from None
    for message in (*found.notes, *found.doubts):
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return found.frame()
