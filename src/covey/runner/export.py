"""A result's points as a table, and as folders in which a program is ready to run."""

import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from covey.assess.view import PosteriorView, spaced
from covey.errors import CoveyError, InputError, listing
from covey.job.formats import MisfitError
from covey.job.job import Job
from covey.job.program import Program
from covey.problem.arrays import Matrix
from covey.simulators.run_folder import Deck, parts

GAUSSIAN_DRAWS = 4000
MOST_VALUES, MOST_FOLDERS = 200_000_000, 100_000


@dataclass(frozen=True)
class Selection:
    points: Matrix
    names: list[str]  # of each point's folder
    places: dict[str, Any]  # the columns that say where each point came from
    source: str  # in words


def best_point(view: PosteriorView, draw: np.ndarray | None) -> Selection:
    """The highest point that any method found. `draw` is the best draw, with its log posterior last."""
    gaussian = view.gaussian
    if gaussian is None or (draw is not None and draw[-1] > gaussian.lp):
        assert draw is not None
        return Selection(draw[None, :-1], ["best"], {}, "the draw with the highest posterior density")
    return Selection(gaussian.mode[None], ["best"], {}, "the posterior's mode")


def some_draws(view: PosteriorView, count: int | None) -> Selection:
    """Evenly spaced over the chains; by default all of them."""
    available = None if view.chains is None else view.chains[0].size
    count = (available or GAUSSIAN_DRAWS) if count is None else count
    if count < 1 or count > (most := available or MOST_VALUES // view.problem.parameters.size):
        most = available or MOST_VALUES // view.problem.parameters.size
        raise InputError(f"--draws: must be from 1 to {most:,} for {view.source}, not {count:,}.")
    places = {"draw": np.arange(count)}
    if view.chains is not None:
        chain, draw = np.divmod(spaced(view.chains[0].size, count), view.chains.shape[2])
        places = {"chain": chain, "draw": draw}
    names = [f"draw-{number:0{len(str(count))}}" for number in range(1, count + 1)]
    return Selection(
        view.sample(count), names, places, f"{count:,} point{'s' * (count > 1)} of {view.source}"
    )


def table_of(view: PosteriorView, selection: Selection, folders: bool) -> dict[str, Any]:
    values = dict(zip(view.problem.parameters.labels, selection.points.T, strict=True))
    places = ({"folder": selection.names} if folders else {}) | selection.places
    return {f".{name}" if name in values else name: column for name, column in places.items()} | values


def write_decks(job: Job, labels: list[str], selection: Selection, folder: Path) -> int:
    """A folder for each point, with one inside it for each start of a program if there are several.

    Nothing is replaced, and after a failure nothing is left. Returns the number of starts.
    """
    if list(job.parameters.labels) != list(labels):
        raise InputError(
            f"{job.name}: infers {listing(job.parameters.labels)}, but the result has {listing(labels)}. "
            "Use the job that made it."
        )
    starts, seen = {}, Counter[str]()
    for simulator in job.simulators:
        if isinstance(program := simulator.model, Program):
            shared = sum(other.name == simulator.name for other in job.simulators) > 1
            name = simulator.experiments[0].name if shared else simulator.name.partition(".")[2]
            seen[name] += 1
            name = name.replace("/", "_") + (f"-{seen[name]}" if seen[name] > 1 else "")
            for part in parts(simulator, program):
                starts[name if part.row is None else f"{name}-row-{part.row + 1}"] = simulator, program, part
    if not starts:
        raise InputError(f"{job.name}: has only Python models, so there are no decks to write.")
    if len(starts) * len(selection.points) > MOST_FOLDERS:
        raise InputError(f"--decks: that is more than {MOST_FOLDERS:,} folders, which is the limit.")
    for _, program, _ in starts.values():
        program.keeping(folder, "--decks")
    targets = [folder / name for name in selection.names]
    for target in (target for target in targets if target.exists() or target.is_symlink()):
        raise InputError(f"{target}: exists already, and was left alone. Name another folder.")
    try:
        for target, point in zip(targets, selection.points, strict=True):
            for name, (simulator, program, part) in starts.items():
                own = target / name if len(starts) > 1 else target
                own.parent.mkdir(parents=True, exist_ok=True)
                deck = Deck.of(simulator, program, part, point)
                deck.write(own)
                deck.annotate(own)
    except BaseException as error:
        for target in targets:
            shutil.rmtree(target, ignore_errors=True)
        if isinstance(error, MisfitError):
            raise InputError(str(error)) from None
        if isinstance(error, OSError):
            raise CoveyError(f"{folder}: cannot be written: {error}.") from None
        raise
    return len(starts) * len(targets)
