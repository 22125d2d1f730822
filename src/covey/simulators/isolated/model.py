"""A Python model in a child process that lasts, so that a hang or a crash costs one run."""

import os
import re
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

import numpy as np

from covey.cluster.environment import clean_environment
from covey.errors import InputError
from covey.job.neighbours import INSTALLED
from covey.job.simulator import Simulator
from covey.problem.arrays import Matrix
from covey.problem.seams import Runs, Status, join
from covey.simulators.isolated.packing import pack
from covey.simulators.process.failures import describe, keep
from covey.simulators.process.placement import Placement, Placer
from covey.simulators.process.pool import ProcessPool
from covey.simulators.process.running import Interrupted, ProcessExit, Supervisor, readable
from covey.simulators.process.starting import placed

TRACE = "traceback.txt"
FRAME = re.compile(r'File "(.+)", line (\d+)')
BOOT = (
    "import sys; _, descriptor, trace, *sys.path[:] = sys.argv; del sys.argv[1:];"
    "from covey.simulators.isolated.child import serve; serve(int(descriptor), trace)"
)


@dataclass(frozen=True)
class Setting:
    """How a child is started. Models with equal settings share their children."""

    path: tuple[str, ...]
    folder: str
    environment: tuple[tuple[str, str], ...]
    cpus: tuple[int, ...]


class Child:
    def __init__(self, setting: Setting, place: str) -> None:
        self._connection, theirs = Pipe()
        self.loaded: set[str] = set()
        self._ended = False
        with theirs:
            self.supervisor = Supervisor(tempfile.gettempdir(), place, [theirs.fileno()])
            arguments = [
                sys.executable,
                "-P",
                "-c",
                BOOT,
                str(theirs.fileno()),
                str(self.supervisor.folder / TRACE),
            ]
        self.supervisor.start(
            [*arguments, *setting.path], setting.folder, dict(setting.environment), cpus=setting.cpus
        )

    @property
    def alive(self) -> bool:
        return not self._ended and self.supervisor.alive

    def ask(self, request: object, timeout: float | None, final: bool) -> Any:
        """The child's answer, or the ProcessExit that came in its place."""
        try:
            self._connection.send(request)
            if readable(self._connection, timeout):
                return self._connection.recv()
        except (EOFError, OSError):
            self._ended = True
            return ProcessExit(Status.CRASH, self.supervisor.wait(None, final).how)
        self._ended = True
        self.supervisor.stop()
        return ProcessExit(Status.TIMEOUT, f"did not finish within {timeout:g} s")

    def whereabouts(self) -> str:
        """The user's line at which the child ended, if it could say."""
        trace = self.supervisor.folder / TRACE
        frames = FRAME.findall(trace.read_text(errors="replace")) if trace.exists() else []
        library = (*INSTALLED, str(Path(__file__).parent.parent), "<")
        own = [f" at {Path(file).name}, line {line}" for file, line in frames if not file.startswith(library)]
        return own[0] if own else ""

    def hang_up(self) -> None:
        self.supervisor.hang_up()

    def close(self) -> None:
        self.supervisor.close()


class IsolatedModel:
    """Holds the model only as bytes, so that a Dask worker runs none of the user's code itself."""

    def __init__(self, simulator: Simulator, failures: Path | None, placer: Placer) -> None:
        self._parcel = pack(simulator)
        self._simulator = self._parcel.simulator
        self._failures, self._placer = failures, placer
        self._settings: dict[Placement, Setting] = {}
        self._pool: ProcessPool[Child] = ProcessPool()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_settings": {}}

    def __call__(self, points: Matrix) -> Runs:
        if self._simulator.vectorized:
            return self._evaluate(points)
        return join([self._evaluate(point[None]) for point in points])

    def close(self) -> None:
        self._pool.close()

    def _setting(self, placement: Placement) -> Setting:
        """A child keeps its slot and its cores for life, since a model may choose its GPU on import."""
        if placement not in self._settings:
            path = dict.fromkeys([*map(os.path.abspath, sys.path), *self._parcel.path])
            folder = self._parcel.folder if os.path.isdir(self._parcel.folder) else os.getcwd()
            _, environment = placed(placement, self._simulator.place, [], clean_environment(), {})
            self._settings[placement] = Setting(
                tuple(path), folder, tuple(environment.items()), placement.cpus
            )
        return self._settings[placement]

    def _evaluate(self, points: Matrix) -> Runs:
        try:
            with self._placer.claim() as placement:
                setting = self._setting(placement)
                start = partial(Child, setting, self._simulator.place)
                runs = self._pool.run(setting, start, partial(self._run, points))
        except Interrupted as interruption:
            runs = self._failure(points, Status.CRASH, f"the model's process {interruption}.")
        if len(points) > 1 and (runs.status >= Status.TIMEOUT).all():
            # Halve the batch until the points at fault stand alone.
            return join([self._evaluate(half) for half in np.array_split(points, 2)])
        return runs

    def _run(self, points: Matrix, child: Child, final: bool) -> Runs:
        if self._parcel.key not in child.loaded:
            self._load(child, final)
        answer = child.ask((self._parcel.key, points), self._simulator.timeout, final)
        if isinstance(answer, InputError):
            raise answer
        if isinstance(answer, Runs):
            return answer
        subject = "the model" if answer.status is Status.TIMEOUT else "the model's process"
        message = f"{subject} {answer.how}{child.whereabouts()}."
        if len(points) == 1:
            note = f"{self._simulator.place}: {message}\n\n{describe(self._simulator.free, points[0])}"
            message += keep(child.supervisor.folder, self._failures, note)
        return self._failure(points, answer.status, message)

    def _load(self, child: Child, final: bool) -> None:
        """With no timeout, since starting Python and importing are not part of a run."""
        answer = child.ask(self._parcel, None, final)
        if answer is not None:
            why = f"it {answer.how}" if isinstance(answer, ProcessExit) else answer
            raise InputError(
                f"{self._simulator.place}.model: cannot be loaded in a process of its own "
                f"on {os.uname().nodename}: {why}."
            )
        child.loaded.add(self._parcel.key)

    def _failure(self, points: Matrix, status: Status, message: str) -> Runs:
        return Runs.failure(len(points), self._simulator.observations, status, message)
