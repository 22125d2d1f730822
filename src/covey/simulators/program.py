"""An external program as a model: each run gets a fresh folder, and its result is read from a table."""

import itertools
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from covey.errors import InputError
from covey.job.program import STDERR, STDOUT, Program, find_executable
from covey.job.simulator import Simulator
from covey.problem.arrays import Matrix, Vector
from covey.problem.seams import Runs, Status, join
from covey.simulators.model import graded
from covey.simulators.process.failures import describe, keep
from covey.simulators.process.pool import ProcessPool
from covey.simulators.process.running import Ending, Interrupted, Supervisor, clean_environment
from covey.simulators.program_result import fill, inputs_text, read_outputs, starts

_serial = itertools.count(1)


@dataclass(frozen=True)
class Part:
    """What one start of the program covers: the whole table, or with `per_row` one row."""

    row: int | None
    values: Mapping[str, Any]  # the row's columns
    inputs: str


@dataclass(frozen=True)
class Site:
    """What depends on the machine that makes the runs."""

    scratch: str
    executable: str
    environment: Mapping[str, str]


class ProgramModel:
    def __init__(self, simulator: Simulator, program: Program, failures: Path | None) -> None:
        self._simulator, self._program, self._failures = simulator, program, failures
        self._parts = _parts(simulator, program)
        self._crew: ProcessPool[Supervisor] = ProcessPool()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgramModel, (self._simulator, self._program, self._failures)

    def __call__(self, points: Matrix) -> Runs:
        return join([self._evaluate(point) for point in points])

    def close(self) -> None:
        self._crew.close()

    @cached_property
    def _site(self) -> Site:
        program, place = self._program, self._simulator.place
        environment = {**clean_environment(program.keep_slurm), **program.environment}
        name = program.command[0].render({})
        executable = name if "/" in name else find_executable(name, environment)
        if executable is None:
            raise InputError(f'{place}.command: there is no program "{name}" on {os.uname().nodename}.')
        if program.scratch is None:
            return Site(tempfile.gettempdir(), executable, environment)
        scratch = os.path.expanduser(os.path.expandvars(program.scratch))
        if unset := re.search(r"\$\{?\w+\}?", scratch):
            raise InputError(f"{place}.scratch: {unset[0]} is not set on {os.uname().nodename}.")
        return Site(str(program.folder / scratch), executable, environment)

    def _evaluate(self, point: Vector) -> Runs:
        simulator, scratch = self._simulator, self._site.scratch
        start = partial(Supervisor, scratch, simulator.place)
        outputs, raw = np.zeros(simulator.observations), dict[str, Any]()
        runs = graded(simulator, outputs[None])
        for part in self._parts:
            try:
                runs = self._crew.run(scratch, start, partial(self._run, point, part, outputs))
            except Interrupted as interruption:
                runs = self._failure(Status.CRASH, f"the program {interruption}.", part)
            raw |= runs.raw[0] if runs.raw else {}
            if not runs.ok[0]:
                break
        return replace(runs, raw=(raw,)) if runs.raw else runs

    def _run(self, point: Vector, part: Part, outputs: Vector, supervisor: Supervisor, final: bool) -> Runs:
        """Start the program once, and fill in its share of `outputs`."""
        simulator, program, site = self._simulator, self._program, self._site
        theta = {name: point[where] for name, where in simulator.free.items()}
        values = {**part.values, **simulator.constants, **theta}
        arguments = [site.executable, *(word.render(values) for word in program.command[1:])]
        folder = supervisor.folder / f"run-{next(_serial)}"
        try:
            self._furnish(folder, values, part)
        except OSError as error:
            where = os.uname().nodename
            raise InputError(f"{simulator.place}: cannot fill a run's folder on {where}: {error}.") from None
        streams = [str(folder / name) for name in (program.stdin or os.devnull, STDOUT, STDERR)]
        supervisor.start(arguments, str(folder), {**site.environment, "PWD": str(folder)}, streams)
        runs = self._outcome(supervisor.wait(simulator.timeout, final), folder, part, outputs)
        if runs.failed[0]:
            note = f"{simulator.place}: {runs.message}\n\n{shlex.join(arguments)}\n\n"
            kept = keep(folder, self._failures, note + describe(simulator.free, point))
            runs = replace(runs, message=runs.message.removesuffix(".") + "." + kept)
        shutil.rmtree(folder, ignore_errors=True)
        return runs

    def _furnish(self, folder: Path, values: Mapping[str, Any], part: Part) -> None:
        program = self._program
        folder.mkdir()
        for name, source in program.files.items():
            (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
            for inner, _, _ in os.walk(folder / name):
                os.chmod(inner, 0o700)  # a copy of a read-only folder could be neither used nor removed
        for name, source in program.links.items():
            (folder / name).symlink_to(source)
        texts = {name: template.render(values) for name, template in program.templates.items()}
        if program.inputs is not None:
            texts[program.inputs] = part.inputs
        for name in (*texts, *(fed.reading.file for fed in self._simulator.experiments if fed.reading)):
            if "/" in name:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)  # a copied folder may hold an old result
        for name, text in texts.items():
            (folder / name).write_bytes(text.encode(errors="surrogateescape"))
            if text.startswith("#!"):
                (folder / name).chmod(0o755)

    def _outcome(self, ending: Ending, folder: Path, part: Part, outputs: Vector) -> Runs:
        if ending.status is not Status.OK:
            return self._failure(ending.status, f"the program {ending.how}.{_last_words(folder)}", part)
        try:
            raw = read_outputs(self._simulator, folder, part.row)
            fill(self._simulator, raw, part.row, outputs)
        except InputError as error:
            return self._failure(Status.ERROR, f"the program ran, but {error}{_last_words(folder)}", part)
        return graded(self._simulator, outputs[None], (raw,))

    def _failure(self, status: Status, message: str, part: Part) -> Runs:
        if part.row is not None:
            message = f"for {self._simulator.table.place(part.row)}, {message}"
        return Runs.failure(1, self._simulator.observations, status, message)


def _parts(simulator: Simulator, program: Program) -> list[Part]:
    table, parts = simulator.table, []
    for row in starts(simulator):
        values = {} if row is None else {name: table.column(name)[row] for name in program.row_columns}
        rows = range(table.rows) if row is None else [row]
        parts.append(Part(row, values, "" if program.inputs is None else inputs_text(table, rows)))
    return parts


def _last_words(folder: Path) -> str:
    """The end of what the program printed, with nothing in it that a terminal would obey."""
    for path in (folder / STDERR, folder / STDOUT):
        if not path.is_file():
            continue
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 400))
            lines = file.read().decode(errors="replace").strip().splitlines()[-3:]
        if lines:
            words = " | ".join(line.strip() for line in lines)
            shown = "".join(letter if letter.isprintable() else " " for letter in words)
            return f' Its last output: "{shown}".'
    return ""
