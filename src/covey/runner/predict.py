"""Posterior bands at new inputs, from model runs made as a calibration makes them."""

import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from covey.assess import bands
from covey.assess.view import PosteriorView
from covey.errors import CoveyError, InputError, Stopped, listing
from covey.job.job import Job, load_job
from covey.job.tables.table import Table
from covey.parallel.communicator import Communicator
from covey.parallel.ensemble import RankEnsemble
from covey.problem.arrays import Matrix
from covey.problem.seams import Evaluator, Runs, join
from covey.runner import continuing
from covey.runner.new_rows import Target, at_new_rows, find_experiment, read_inputs
from covey.runner.session import open_ensemble
from covey.store.content import Checkpoint, Study

if TYPE_CHECKING:
    import pandas

    from covey.simulators.dask.pool import DaskPool

DRAWS, CHEAP_DRAWS, FEWEST_DRAWS = 400, 4000, 20
VALUES, MOST_VALUES = 40_000_000, 500_000_000  # outputs held at once: by default, and at all
MOST_LOST = 0.01  # of the runs
FIRST_BATCH = 32  # if none of these runs, the rest are not tried
COLUMNS = ("mean", "posterior_sd", "credible_low", "credible_high", "predictive_low", "predictive_high")


class Calibration(Protocol):
    """What is needed of a Result."""

    study: Study
    checkpoint: Checkpoint

    @property
    def view(self) -> PosteriorView | None: ...
    @property
    def provisional(self) -> bool: ...
    @property
    def caveats(self) -> list[str]: ...


@dataclass(frozen=True)
class Request:
    experiment: str | None
    inputs: Any
    draws: int | None = None
    level: float = 0.9
    same_model: bool = False
    client: Any = None
    name: Path = Path("the result")  # for messages


@dataclass(frozen=True)
class Prediction:
    columns: dict[str, Any]  # the inputs, then the bands
    method: str
    runs: int
    failed: int  # or infeasible
    account: str  # what the bands are, and where they came from
    notes: list[str]
    doubts: list[str]

    def frame(self) -> "pandas.DataFrame":
        import pandas

        frame = pandas.DataFrame(self.columns)
        frame.attrs |= {key: value for key, value in vars(self).items() if key != "columns"}
        return frame


@contextmanager
def _other_advice() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(
            str(error).replace(continuing.ADVICE, "Use the job and the model that made it.")
        ) from None


def _points(result: Calibration, job: Job, request: Request) -> tuple[PosteriorView, Matrix]:
    view, outputs = result.view, job.problem.observations
    if view is None:
        raise InputError(f"{request.name}: has no draws and no Gaussian yet. Continue its run first.")
    if not 0 < request.level < 1:
        raise InputError(f"level: must lie between 0 and 1, not {request.level}.")
    count = request.draws
    if count is None:
        count = min(CHEAP_DRAWS if job.problem.vectorized else DRAWS, max(VALUES // outputs, 100))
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


def _run(evaluate: Evaluator, points: Matrix) -> Runs:
    """The first few go ahead, so that a mistake in the inputs does not cost every run."""
    if not (first := evaluate(points[:FIRST_BATCH])).ok.any() or len(points) <= FIRST_BATCH:
        return first
    return join([first, evaluate(points[FIRST_BATCH:])])


def _bands(target: Target, points: Matrix, outputs: Matrix, level: float) -> dict[str, Any]:
    term, own = target.term, outputs[:, target.term.span]
    predictive = np.full((2, own.shape[1]), np.nan)
    if not target.no_band:
        predictive = bands.predictive(term, points, own, level, relative=target.relative)
    values = (own.mean(axis=0), own.std(axis=0, ddof=1), *bands.ends(own, level), *predictive)
    return {f"{term.column}_{name}": value for name, value in zip(COLUMNS, values, strict=True)}


def _require_new_names(given: Table, targets: list[Target]) -> None:
    for name in (f"{target.term.column}_{ending}" for target in targets for ending in COLUMNS):
        if name in given.names:
            raise InputError(
                f'{given.name}: has a column "{name}", which a prediction needs for its own. Rename it.'
            )


def _outcome(
    result: Calibration,
    view: PosteriorView,
    given: Table,
    targets: list[Target],
    points: Matrix,
    runs: Runs,
    level: float,
) -> Prediction:
    total, lost, said = len(runs.ok), int((~runs.ok).sum()), runs.message.rstrip(".")
    if total - lost < FEWEST_DRAWS / 2:
        error = InputError if lost == total else CoveyError
        raise error(f"{lost:,} of {total:,} runs at the inputs of {given.name} gave no result: {said}.")
    points, outputs = (points[runs.ok], runs.outputs[runs.ok]) if lost else (points, runs.outputs)
    columns = dict(given.columns)
    for target in targets:
        columns |= _bands(target, points, outputs, level)
    notes = [f'"{t.term.column}" has no predictive band: {t.no_band}.' for t in targets if t.no_band]
    if given.faults:
        notes.append(f"{listing(given.faults)} of {given.name} could not be read, and is not copied.")
    doubts: list[str] = []
    (doubts if result.provisional else notes).extend(result.caveats)
    if lost:
        (doubts if lost > MOST_LOST * total else notes).append(
            f"{lost:,} of {total:,} runs failed or were infeasible, and the bands leave that part of the "
            f"posterior out. One of them: {said}."
        )
    account = f"{100 * level:g}% bands at {given.rows:,} row{'s' * (given.rows > 1)}"
    account += f", from {total - lost:,} model runs at points of {view.source}."
    return Prediction(columns, view.method, total, lost, account, notes, doubts)


@dataclass(frozen=True)
class _Share:
    """A pool's simulators from `first` on, as the pool of a job that has only those."""

    pool: "DaskPool"
    first: int

    @property
    def width(self) -> int:
        return self.pool.width

    def submit(self, simulator: int, batches: list[Matrix]) -> Future[list[Runs]]:
        return self.pool.submit(self.first + simulator, batches)


def _shares(
    job: Job, alone: Job, world: Communicator, cleanup: ExitStack, client: Any
) -> list[_Share | None]:
    """One Dask cluster serves both jobs, since each start may be a wait in a queue."""
    if world.rank or (client is None and not job.keys.dask):
        return [None, None]
    from covey.simulators.dask.pool import DaskPool

    pool = DaskPool([*job.simulators, *alone.simulators], None, job.keys.dask, job.folder, client)
    cleanup.callback(pool.close)
    return [_Share(pool, 0), _Share(pool, len(job.simulators))]


def _ensemble(job: Job, world: Communicator, cleanup: ExitStack, share: _Share | None) -> RankEnsemble:
    if share is None:
        return open_ensemble(job, world, cleanup, dask=False)
    return cleanup.enter_context(closing(RankEnsemble(job, world, share)))


def prediction(result: Calibration, job: Job, world: Communicator, request: Request) -> Prediction:
    """Collective. The points are those of rank 0, should a running job have given the ranks other draws."""
    with world.together():
        with _other_advice():
            continuing.require_same_posterior(job, result.study, request.name, request.same_model)
        experiment, given = find_experiment(job, request.experiment), read_inputs(request.inputs)
        alone, targets = at_new_rows(job, experiment, given)
        _require_new_names(given, targets)
        view, points = _points(result, alone, request)
    with ExitStack() as cluster:
        with world.together():
            old, new = _shares(job, alone, world, cluster, request.client)
        with _other_advice(), ExitStack() as cleanup, world.together():
            _ensemble(job, world, cleanup, old).once(
                lambda run: continuing.require_same_outputs(
                    result.study, result.checkpoint, run, request.name, request.same_model
                )
            )
        with ExitStack() as cleanup, world.together():
            ensemble, level = _ensemble(alone, world, cleanup, new), request.level
            ensemble.always_share = True
            # The outputs stay on the rank that gathers them, and only the bands go to the others.
            return ensemble.once(
                lambda run: _outcome(result, view, given, targets, points, _run(run, points), level)
            )


def predict(
    result: Calibration,
    job: Job | str | PathLike[str],
    experiment: str | None,
    inputs: Any,
    *,
    draws: int | None = None,
    level: float = 0.9,
    comm: Any = None,
    client: Any = None,
    same_model: bool = False,
) -> "pandas.DataFrame":
    """Credible and predictive bands of one experiment at the rows of `inputs`, a table or a file's name.

    `experiment` may be None if there is only one. The frame's `attrs` say where the bands came from and how
    many runs failed, and each note or doubt is also a warning. `comm` and `client` are as for `covey.run`.
    """
    if not hasattr(result, "checkpoint"):
        raise InputError("result: must be a Result, from covey.run or covey.load_result.")
    world, request = Communicator(comm), Request(experiment, inputs, draws, level, same_model, client)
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
