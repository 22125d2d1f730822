"""An external program as a model: each run gets a fresh folder, and its result is read from a table."""

import itertools
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from covey.cluster.environment import clean_environment
from covey.errors import InputError
from covey.job.formats import MisfitError
from covey.job.program import Program, find_executable
from covey.job.program_keys import STDERR, STDOUT, step_stream
from covey.job.secrets import masked
from covey.job.simulator import Simulator
from covey.problem.arrays import Matrix, Vector
from covey.problem.seams import Runs, Status, join
from covey.simulators.model import graded
from covey.simulators.process.failures import keep
from covey.simulators.process.placement import Placement, Placer
from covey.simulators.process.pool import ProcessPool
from covey.simulators.process.running import Interrupted, ProcessExit, Supervisor
from covey.simulators.process.starting import placed
from covey.simulators.program_result import fill, read_outputs
from covey.simulators.run_folder import Deck, Launch, parts

_serial = itertools.count(1)


@dataclass(frozen=True)
class Machine:
    """What depends on the machine that makes the runs."""

    scratch: str
    executables: list[str]  # of each step
    environment: Mapping[str, str]  # what a run inherits


class ProgramModel:
    def __init__(self, simulator: Simulator, program: Program, failures: Path | None, placer: Placer) -> None:
        self._simulator, self._program, self._failures = simulator, program, failures
        self._placer = placer
        self._parts = parts(simulator, program)
        self._pool: ProcessPool[Supervisor] = ProcessPool()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgramModel, (self._simulator, self._program, self._failures, self._placer)

    def __call__(self, points: Matrix) -> Runs:
        return join([self._evaluate(point) for point in points])

    def close(self) -> None:
        self._pool.close()

    @cached_property
    def _machine(self) -> Machine:
        program, place = self._program, self._simulator.place
        environment, executables = clean_environment(program.keep_slurm), []
        variables = {**environment, **program.environment}
        for name in (step[0].render({}) for step in program.steps):
            if not (executable := name if "/" in name else find_executable(name, variables)):
                raise InputError(f'{place}: there is no program "{name}" on {os.uname().nodename}.')
            executables.append(executable)
        if program.scratch is None:
            return Machine(tempfile.gettempdir(), executables, environment)
        scratch = os.path.expanduser(os.path.expandvars(program.scratch))
        if unset := re.search(r"\$\{?\w+\}?", scratch):
            raise InputError(f"{place}.scratch: {unset[0]} is not set on {os.uname().nodename}.")
        return Machine(str(program.folder / scratch), executables, environment)

    def _evaluate(self, point: Vector) -> Runs:
        simulator, scratch = self._simulator, self._machine.scratch
        start = partial(Supervisor, scratch, simulator.place)
        outputs, raw = np.zeros(simulator.observations), dict[str, Any]()
        runs = graded(simulator, outputs[None])
        for part in self._parts:
            try:
                with self._placer.claim() as placement:
                    runs = self._pool.run(scratch, start, partial(self._run, point, part, outputs, placement))
            except Interrupted as interruption:
                runs = self._failure(Status.CRASH, f"the program {interruption}.", part)
            raw |= runs.raw[0] if runs.raw else {}
            if not runs.ok[0]:
                break
        return replace(runs, raw=(raw,)) if runs.raw else runs

    def _run(
        self,
        point: Vector,
        part: Launch,
        outputs: Vector,
        placement: Placement,
        supervisor: Supervisor,
        final: bool,
    ) -> Runs:
        """Start the program once, and fill in its share of `outputs`."""
        simulator, program = self._simulator, self._program
        folder = supervisor.folder / f"run-{next(_serial)}"
        try:
            deck = Deck.of(simulator, program, part, point)
            deck.write(folder)
        except MisfitError as error:
            return self._failure(Status.ERROR, str(error), part)
        except OSError as error:
            where = os.uname().nodename
            raise InputError(f"{simulator.place}: cannot fill a run's folder on {where}: {error}.") from None
        runs = self._outcome(self._steps(deck, folder, placement, supervisor, final), folder, part, outputs)
        if runs.failed[0]:
            kept = keep(folder, self._failures, f"{simulator.place}: {runs.message}\n\n{deck.note}")
            runs = replace(runs, message=runs.message.removesuffix(".") + "." + kept)
        if program.keep:
            _keep_run(deck, folder, program.keep)
        shutil.rmtree(folder, ignore_errors=True)
        return runs

    def _steps(
        self, deck: Deck, folder: Path, placement: Placement, supervisor: Supervisor, final: bool
    ) -> ProcessExit:
        """Until one fails. They share the timeout, and the first gets `stdin`."""
        machine, timeout, began = self._machine, self._simulator.timeout, time.monotonic()
        several = len(deck.steps) > 1
        for step, (executable, words) in enumerate(zip(machine.executables, deck.steps, strict=True), 1):
            if executable.startswith("./") and not (folder / executable).exists():
                return ProcessExit(Status.ERROR, f'left no "{executable}" for step {step} to run')
            printed = {name: step_stream(name, step) if several else name for name in (STDOUT, STDERR)}
            given = self._program.stdin if step == 1 else None
            streams = [str(folder / name) for name in (given or os.devnull, *printed.values())]
            words, place = [executable, *words[1:]], self._simulator.place
            words, variables = placed(placement, place, words, machine.environment, self._program.environment)
            if "OMPI_MCA_ess_singleton_isolated" in variables:
                # Open MPI 4 gives all such runs one session folder, and the first to end removes it.
                variables = {"OMPI_MCA_orte_tmpdir_base": str(supervisor.folder), **variables}
            supervisor.start(words, str(folder), variables | {"PWD": str(folder)}, streams, placement.cpus)
            left = timeout if step == 1 or timeout is None else max(timeout + began - time.monotonic(), 1e-3)
            ending = supervisor.wait(left, final)
            if not several:
                break
            for whole, own in printed.items():
                with (
                    suppress(FileNotFoundError),
                    open(folder / own, "rb") as part,
                    open(folder / whole, "ab") as to,
                ):
                    shutil.copyfileobj(part, to)
            if ending.status is not Status.OK:
                how = (
                    f"did not finish within {timeout:g} s" if ending.status is Status.TIMEOUT else ending.how
                )
                return ProcessExit(ending.status, f'{how} in step {step}, "{Path(executable).name}"')
        return ending

    def _outcome(self, ending: ProcessExit, folder: Path, part: Launch, outputs: Vector) -> Runs:
        if ending.status is not Status.OK:
            return self._failure(ending.status, f"the program {ending.how}.{_last_words(folder)}", part)
        try:
            raw = read_outputs(self._simulator, folder, part.row)
            fill(self._simulator, raw, part.row, outputs)
        except InputError as error:
            return self._failure(Status.ERROR, f"the program ran, but {error}{_last_words(folder)}", part)
        return graded(self._simulator, outputs[None], (raw,))

    def _failure(self, status: Status, message: str, part: Launch) -> Runs:
        message = masked(message, self._program.environment.values())
        if part.row is not None:
            message = f"for {self._simulator.table.place(part.row)}, {message}"
        return Runs.failure(1, self._simulator.observations, status, message)


def _keep_run(deck: Deck, folder: Path, kept: Path) -> None:
    """The folder's name follows from the run, so ranks and workers need not agree on numbers.

    A full disk must not cost the run's result.
    """
    try:
        deck.annotate(folder)
        shutil.rmtree(kept / deck.name, ignore_errors=True)
        kept.mkdir(parents=True, exist_ok=True)
        shutil.move(folder, kept / deck.name)
    except OSError as error:
        logging.getLogger("covey").warning("covey: a run's folder could not be kept in %s: %s", kept, error)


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
