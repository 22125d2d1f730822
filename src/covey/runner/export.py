"""A result's points as a table, and as folders in which a program is ready to run."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from covey.assess.view import PosteriorView, spaced
from covey.errors import CoveyError, InputError, listing
from covey.job.formats import MisfitError
from covey.job.job import Job
from covey.job.program import Program
from covey.methods.protocol import MethodState
from covey.problem.arrays import Array, Matrix
from covey.problem.parameters import Parameters
from covey.simulators.run_folder import Deck, parts
from covey.store.content import Checkpoint

GAUSSIAN_DRAWS = 4000
MOST_VALUES, MOST_FOLDERS = 200_000_000, 100_000


@dataclass(frozen=True)
class Selection:
    points: Matrix
    names: list[str]  # of each point's folder
    places: dict[str, Any]  # the columns that say where each point came from
    source: str  # in words


def best_point(checkpoint: Checkpoint) -> Selection | None:
    """The highest point that any method found; or else the prior ensemble's run nearest to the data."""
    found = [
        (each.lp, each.mode, f"the mode that {name} found") for name, each in checkpoint.gaussians.items()
    ]
    if (draw := checkpoint.samples.best) is not None:
        found.append((draw[-1], draw[:-1], "the MCMC draw of highest posterior density"))
    for name, state in checkpoint.states.items():
        if state.draws is not None and state.lp is not None:
            top = np.unravel_index(state.lp.argmax(), state.lp.shape)
            found.append((state.lp[top], state.draws[top], f"the {name}'s draw of highest posterior density"))
    if not (found := [each for each in found if np.isfinite(each[0])]):
        nearest = checkpoint.states.get("prior", MethodState()).arrays.get("nearest")
        if nearest is None:
            return None
        return Selection(nearest.values[None], ["best"], {}, "the prior's run nearest to the data")
    _, point, source = max(found, key=lambda each: each[0])
    return Selection(point[None], ["best"], {}, source)


def some_draws(view: PosteriorView, count: int | None) -> Selection:
    """Evenly spaced over the chains; by default all of them."""
    if view.chains is None:
        count = _count(count, GAUSSIAN_DRAWS, MOST_VALUES // view.problem.parameters.size, view.source)
        return _numbered(view.sample(count), {"draw": np.arange(count)}, view.source)
    total = view.chains[0].size
    count = _count(count, total, total, view.source)
    chain, draw = np.divmod(spaced(total, count), view.chains.shape[2])
    return _numbered(view.sample(count), {"chain": chain, "draw": draw}, view.source)


def prior_draws(checkpoint: Checkpoint, parameters: Parameters, count: int | None) -> Selection | None:
    """The first of the ensemble's points, since any start of its design is spread evenly."""
    if not (arrays := checkpoint.states.get("prior", MethodState()).arrays):
        return None
    points = np.column_stack([arrays[f"prior/{name}"].values[0] for name in parameters.places])
    count = _count(count, len(points), len(points), "the prior ensemble")
    return _numbered(points[:count], {"draw": np.arange(count)}, "the prior ensemble")


def _count(asked: int | None, usual: int, most: int, source: str) -> int:
    if asked is not None and not 1 <= asked <= most:
        raise InputError(f"--draws: must be from 1 to {most:,} for {source}, not {asked:,}.")
    return asked or usual


def _numbered(points: Matrix, places: dict[str, Any], source: str) -> Selection:
    count = len(points)
    names = [f"draw-{number:0{len(str(count))}}" for number in range(1, count + 1)]
    return Selection(points, names, places, f"{count:,} point{'s' * (count > 1)} of {source}")


def derived_at(selection: Selection, checkpoint: Checkpoint, job: Job | None) -> dict[str, Array]:
    """The result has them for its draws. At other points only the job can compute them."""
    stored = checkpoint.current_appraisal.derived if checkpoint.current_appraisal else {}
    if stored and "chain" in selection.places:
        return {name: v[selection.places["chain"], selection.places["draw"]] for name, v in stored.items()}
    return job.derived(selection.points) if job else {}


def table_of(
    labels: Sequence[str], selection: Selection, derived: Mapping[str, Array], folders: bool
) -> dict[str, Any]:
    values = dict(zip(labels, selection.points.T, strict=True))
    for name, array in derived.items():
        values |= {name: array} if array.ndim == 1 else {f"{name}[{i}]": v for i, v in enumerate(array.T)}
    places = ({"folder": selection.names} if folders else {}) | selection.places
    return {f".{name}" if name in values else name: column for name, column in places.items()} | values


def require_same_parameters(job: Job, labels: Sequence[str]) -> None:
    if list(job.parameters.labels) != list(labels):
        raise InputError(
            f"{job.name}: infers {listing(job.parameters.labels)}, but the result has {listing(labels)}. "
            "Use the job that made it."
        )


def write_decks(job: Job, selection: Selection, folder: Path) -> int:
    """A folder for each point, with one inside it for each start of a program if there are several.

    Nothing is replaced, and after a failure nothing is left. Returns the number of starts.
    """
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
