"""What a program is given: a folder with its decks and files, and its command lines."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.job.functions import digest_of
from covey.job.program import Program
from covey.job.simulator import Simulator
from covey.job.tables.table import Table
from covey.job.tables.typed import is_label
from covey.job.tables.write import csv_text
from covey.problem.arrays import Vector
from covey.simulators.process.failures import describe
from covey.simulators.program_result import starts

NOTE = "covey-run.txt"


@dataclass(frozen=True)
class Launch:
    """What one start of the program covers: the whole table, or with `per_row` one row."""

    row: int | None
    values: Mapping[str, Any]  # the row's columns
    inputs: str


class Numeral(str):
    """A label made of digits. It is written as it was typed, unless a format asks for its number."""

    __slots__ = ()

    def __format__(self, form: str) -> str:
        if form.endswith("d"):
            return format(int(self), form)
        return format(float(self) if form[-1:] in tuple("eEfFgG") else str(self), form)


def _cells(table: Table, name: str) -> Sequence[Any]:
    typed = table.text(name).tolist()
    if name not in table.columns or table.columns[name].dtype.kind != "f":
        return list(typed)
    if is_label(table.text(name)) and all(cell.isdecimal() for cell in typed):
        return list(map(Numeral, typed))
    return list(table.columns[name].tolist())


def parts(simulator: Simulator, program: Program) -> list[Launch]:
    table, found = simulator.table, []
    cells = {name: _cells(table, name) for name in program.row_columns}
    typed = {name: table.text(name) for name in table.names} if program.inputs else {}
    for row in starts(simulator):
        rows = slice(None) if row is None else slice(row, row + 1)
        inputs = csv_text({name: text[rows] for name, text in typed.items()}, for_program=True)
        found.append(Launch(row, {} if row is None else {name: cells[name][row] for name in cells}, inputs))
    return found


@dataclass(frozen=True)
class Deck:
    """All that is written for one start of a program."""

    simulator: Simulator
    program: Program
    texts: Mapping[str, str]  # by file name
    steps: list[list[str]]
    note: str  # the commands and the point, so that the run can be made by hand
    name: str  # of its folder, where that is kept

    @classmethod
    def of(cls, simulator: Simulator, program: Program, part: Launch, point: Vector) -> "Deck":
        """A value that its format cannot hold is a MisfitError."""
        theta = {name: point[where] for name, where in simulator.free.items()}
        values = {**part.values, **simulator.constants, **theta, **simulator.run_seed(point, part.row)}
        texts = {name: template.render(values) for name, template in program.templates.items()}
        if program.inputs is not None:
            texts[program.inputs] = part.inputs
        steps = [[word.render(values) for word in step] for step in program.steps]
        commands = [shlex.join(step) for step in steps]
        commands[0] += f" < {shlex.quote(program.stdin)}" if program.stdin else ""
        note = "\n".join([*commands, "", describe(simulator.free, simulator.written(point))])
        row = "" if part.row is None else f"-row-{part.row + 1}"
        name = f"{simulator.name.partition('.')[2]}-{digest_of(simulator.identity, note)[:12]}{row}"
        return cls(simulator, program, texts, steps, note, name)

    def write(self, folder: Path) -> None:
        folder.mkdir()
        for name, source in self.program.files.items():
            (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
            for inner, _, _ in os.walk(folder / name):
                os.chmod(inner, 0o700)  # a copy of a read-only folder could be neither used nor removed
        for name, source in self.program.links.items():
            (folder / name).symlink_to(source)
        for name in (*self.texts, *(fed.reading.file for fed in self.simulator.experiments if fed.reading)):
            if "/" in name:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)  # a copied folder may hold an old result
        for name, text in self.texts.items():
            (folder / name).write_bytes(text.encode(errors="surrogateescape"))
            if text.startswith("#!"):
                (folder / name).chmod(0o755)

    def annotate(self, folder: Path) -> None:
        (folder / NOTE).write_text(self.note, "utf-8", "backslashreplace")
