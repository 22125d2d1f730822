"""Posterior bands for any of a model's outputs, at any inputs and constants."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.assess.view import PosteriorView
from covey.errors import InputError, Stopped
from covey.job.job import Job, load_job
from covey.parallel.communicator import Communicator
from covey.problem.arrays import Matrix
from covey.problem.seams import Evaluator
from covey.runner import continuing
from covey.runner.forecast import Budget, Forecast, Outputs, forecast_of, total_budget
from covey.runner.new_rows import find_experiment, read_inputs
from covey.runner.parts import Part, divide
from covey.runner.pools import shares
from covey.runner.prediction import FEWEST_DRAWS, Calibration, PredictedBands, require_new_names, summarise
from covey.runner.session import open_ensemble

if TYPE_CHECKING:
    import pandas

DRAWS, CHEAP_DRAWS = 400, 4000
VALUES, MOST_VALUES = 40_000_000, 500_000_000  # outputs held at once: by default, and at all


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


def prediction(result: Calibration, job: Job, world: Communicator, request: Question) -> PredictedBands:
    """Collective. The points are those of rank 0, should a running job have given the ranks other draws."""
    job = job.seeded(result.study.seed)
    with world.together():
        with _other_advice():
            continuing.require_same_posterior(job, result.study, request.name, request.same_model)
        asked = _outputs_asked(request)
        experiment = find_experiment(job, request.experiment, asked, request.inputs is not None)
        given = experiment.table if request.inputs is None else read_inputs(request.inputs)
        parts = divide(job, experiment, given, asked or list(experiment.observed), request.constants)
        require_new_names(given, parts[0].targets)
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
        for number in (number for number in range(len(forecasts)) if number not in costly):
            make(number, None)
    with ExitStack() as cluster:
        if costly:
            with world.together():
                old, *new = shares([job, *(calls[i].alone for i in costly)], world, cluster, request.client)
            with _other_advice(), ExitStack() as cleanup, world.together():
                ensemble = open_ensemble(job, world, cleanup, old)
                ensemble.outages.good = result.checkpoint.probe
                ensemble.once(
                    lambda run: continuing.require_same_outputs(
                        result.study, result.checkpoint, run, request.name, request.same_model
                    )
                )
            for number, share in zip(costly, new, strict=True):
                with ExitStack() as cleanup, world.together():
                    ensemble = open_ensemble(calls[number].alone, world, cleanup, share)
                    ensemble.always_share = True
                    ensemble.once(partial(make, number))
    with world.together():
        return world.lead(
            lambda: summarise(result, job, experiment.name, view, given, parts, outputs, request.level)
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
