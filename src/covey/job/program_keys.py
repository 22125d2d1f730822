"""A program's keys in a job file, and what can be checked of them without looking at the disk."""

import json
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import Field

from covey.errors import InputError
from covey.job.keys import Count, Keys

STDOUT, STDERR = "stdout.txt", "stderr.txt"
# Beside a shared simulator, each experiment may have its own:
READING_KEYS = frozenset({"result", "result_columns", "interpolate", "match"})


class ListingKeys(Keys):
    file: str
    after: str | None = None
    until: str | None = None
    occurrence: Count | Literal["last"] = 1
    columns: list[str] | None = Field(default=None, min_length=1)
    values: dict[str, str] | None = Field(default=None, min_length=1)


class ProgramKeys(Keys):
    command: list[str] | None = None
    steps: list[list[str]] | None = None  # several commands, one after another
    templates: dict[str, str] = Field(default_factory=dict)  # name in the run's folder: template's path
    files: list[str] = Field(default_factory=list)  # copied into the run's folder
    links: list[str] = Field(default_factory=list)  # linked there, for what is large and only read
    inputs: str | None = None
    stdin: str | None = None  # the file in the run's folder to give as standard input
    result: str | ListingKeys | None = None
    result_columns: dict[str, str] | list[str] | None = None
    interpolate: str | None = None  # the column that is the abscissa of both the data and the result
    match: str | list[str] | None = None  # the columns that pair their rows
    per_row: bool = False
    keep: str | None = None  # where every run's folder is kept
    scratch: str | None = None
    environment: dict[str, str] = Field(default_factory=dict)
    keep_slurm: bool = False

    @property
    def commands(self) -> dict[str, list[str]]:
        """Each by its key."""
        if self.steps is None:
            return {"command": self.command or []}
        return {f"steps[{i}]": step for i, step in enumerate(self.steps)} or {"steps": []}


def step_stream(name: str, step: int) -> str:
    """Where one of several steps, counted from 1, prints what then joins STDOUT or STDERR."""
    return name.replace(".", f".{step}.")


def check_text(keys: ProgramKeys, place: str) -> None:
    for key, value in keys.model_dump(include={*ProgramKeys.model_fields}).items():
        if r"\u0000" in json.dumps(value).replace(r"\\", ""):
            raise InputError(f"{place}.{key}: a name or an argument cannot hold a NUL character.")
    for name in keys.environment:
        if not name or "=" in name:
            raise InputError(f'{place}.environment: "{name}" cannot be the name of a variable.')


def placed_names(keys: ProgramKeys, place: str) -> set[PurePosixPath]:
    """What lies in a run's folder before it starts. Nothing may lie outside it, or on top of another."""
    wanted = [("templates", name) for name in keys.templates]
    wanted += [(key, Path(path).name) for key in ("files", "links") for path in getattr(keys, key)]
    wanted += [] if keys.inputs is None else [("inputs", keys.inputs)]
    result = keys.result.file if isinstance(keys.result, ListingKeys) else keys.result or ""
    printed = [STDOUT, STDERR]
    printed += [step_stream(name, step + 1) for step in range(len(keys.steps or ())) for name in printed]
    wanted += [] if result in printed else [("result", result)]
    taken = {PurePosixPath(name): "the program's output" for name in printed}
    links = {Path(path).name for path in keys.links}
    for key, name in wanted:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise InputError(f'{place}.{key}: "{name}" must be a name inside the folder made for each run.')
        if path in taken:
            raise InputError(f'{place}.{key}: in a run\'s folder, "{name}" is already {taken[path]}.')
        if len(path.parts) > 1 and path.parts[0] in links:
            raise InputError(f'{place}.{key}: "{name}" lies in a linked folder, which all runs share.')
        taken[path] = f'taken by "{key}"'
    plain = {*map(PurePosixPath, [*keys.templates, keys.inputs or STDOUT, result])}
    for key, name in wanted:
        for parent in plain.intersection(PurePosixPath(name).parents):
            raise InputError(f'{place}.{key}: "{name}" cannot be made, because "{parent}" is a file.')
    given = {PurePosixPath(name) for key, name in wanted if key != "result"}
    if keys.stdin is not None and PurePosixPath(keys.stdin) not in given:
        raise InputError(f'{place}.stdin: "{keys.stdin}" is none of the templates, files, links and inputs.')
    return set(taken)
