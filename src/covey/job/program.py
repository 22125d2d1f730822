"""An external program as a model: its commands, templates and files, checked before anything runs."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePosixPath

from covey.errors import InputError, suggest
from covey.job.formats import MisfitError
from covey.job.program_keys import READING_KEYS, ProgramKeys, check_text, placed_names
from covey.job.tables.table import Table
from covey.job.template import Slot, Template, expand, expand_in, parse_template, rounding_notes
from covey.problem.expressions import Sizes

LATER_KEYS = frozenset({"steps", "match"})  # a digest leaves them out while they are unset
SCRIPT = re.compile(r"[\w./-]+\.(py|sh|bash|csh|awk|pl|rb|R|r|jl|m|lua|tcl|js|jar)")


@dataclass(frozen=True)
class Program:
    steps: tuple[tuple[Template, ...], ...]
    templates: Mapping[str, Template]  # these three are keyed by the name in the run's folder
    files: Mapping[str, Path]
    links: Mapping[str, Path]
    inputs: str | None
    stdin: str | None
    per_row: bool
    keep: Path | None
    scratch: str | None  # its variables are expanded on the machine that makes the run
    environment: Mapping[str, str]
    keep_slurm: bool
    folder: Path  # the job's
    reads: frozenset[str]  # the parameters, fixed values and constants that it is given
    row_columns: frozenset[str]  # the columns that it is given, with `per_row`
    code: str  # a digest of what is run
    source: str  # and of that together with how its result is read
    notes: tuple[str, ...]

    @property
    def slots(self) -> list[Slot]:
        return _slots(self.steps, self.templates)

    def keeping(self, folder: Path, place: str) -> "Program":
        """The same program, with the folder of each run kept inside this one."""
        path = folder.resolve()
        if path.exists() and not path.is_dir():
            raise InputError(f"{place}: {path} is not a folder.")
        for copied in (each for each in self.files.values() if path.is_relative_to(each.resolve())):
            raise InputError(
                f"{place}: {path} lies in {copied.name}, which is copied into every run's folder."
            )
        return replace(self, keep=path)


def _slots(steps: Iterable[Iterable[Template]], templates: Mapping[str, Template]) -> list[Slot]:
    return [slot for template in chain(*steps, templates.values()) for slot in template.slots]


def load_program(
    keys: ProgramKeys,
    folder: Path,
    place: str,
    table: Table,
    sizes: Sizes,
    free: Collection[str] | None = None,
) -> Program:
    """Check all that can be checked without a run. `free` says which names are inferred; by default all."""
    folder = folder.resolve()
    if keys.command is not None and keys.steps is not None:
        raise InputError(f'{place}: give either "command" or "steps".')
    for key, command in keys.commands.items():
        if not command or not command[0]:
            raise InputError(f"{place}.{key}: give the program and its arguments as a list.")
    check_text(keys, place)
    placed = placed_names(keys, place)
    files = {Path(path).name: _found(folder, path, f"{place}.files") for path in keys.files}
    links = {Path(path).name: _found(folder, path, f"{place}.links") for path in keys.links}

    for name in table.faults if keys.inputs else ():
        table.column(name)  # refused, since the program might read it
    offered = {**dict.fromkeys(table.names), **sizes}
    words = frozenset(name for name in table.names if name not in sizes and _is_text(table, name))
    decks = {name: _read_deck(folder, path, f"{place}.templates") for name, path in keys.templates.items()}
    templates = {
        name: parse_template(text, f"{place}.templates: {keys.templates[name]}", offered, words=words)
        for name, text in decks.items()
    }
    steps: list[tuple[Template, ...]] = []
    for key, command in keys.commands.items():
        where = f"{place}.{key}"
        parsed = [parse_template(word, where, offered, words=words, numbered=False) for word in command]
        first, *rest = (expand_in(word, folder, where) for word in parsed)
        made = steps and command[0].startswith("./") and not (first.slots or (folder / command[0]).exists())
        steps.append((first if made else Template((_executable(first, folder, keys, where),)), *rest))

    slots = _slots(steps, templates)
    inferred = frozenset(sizes if free is None else free)
    for slot in slots:
        _check_slot(slot, keys, table, sizes, free or ())
    names = frozenset(name for slot in slots for name in slot.names)
    code, source = _digests(keys, decks, folder, place)
    program = Program(
        steps=tuple(steps),
        templates=templates,
        files=files,
        links=links,
        inputs=keys.inputs,
        stdin=keys.stdin,
        per_row=keys.per_row,
        keep=None,
        scratch=keys.scratch,
        environment={
            name: expand(value, folder, f"{place}.environment") for name, value in keys.environment.items()
        },
        keep_slurm=keys.keep_slurm,
        folder=folder,
        reads=names.intersection(sizes),
        row_columns=names.difference(sizes),
        code=code,
        source=source,
        notes=(*rounding_notes(slots, inferred), *_stray_file_notes(keys, folder, placed, place)),
    )
    if keys.keep is None:
        return program
    return program.keeping(folder / os.path.expanduser(keys.keep), f"{place}.keep")


def find_executable(name: str, environment: Mapping[str, str]) -> str | None:
    """A program on the PATH, or else one beside Covey's Python, whose environment need not be active."""
    path = [environment.get("PATH", os.defpath), str(Path(sys.executable).parent)]
    found = shutil.which(name, path=os.pathsep.join(path))
    return found and os.path.abspath(found)


def _found(folder: Path, name: str, place: str) -> Path:
    path = folder / name
    if not path.exists():
        near = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"{place}: {path} does not exist.{suggest(path.name, near)}")
    return path


def _read_deck(folder: Path, name: str, place: str) -> str:
    """Bytes that are not UTF-8, and line endings, come out of a template as they went in."""
    try:
        return _found(folder, name, place).read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise InputError(f"{place}: cannot read {name}: {error.strerror}.") from None


def _is_text(table: Table, name: str) -> bool:
    return name in table.faults or table.columns[name].dtype.kind != "f"


def _executable(word: Template, folder: Path, keys: ProgramKeys, place: str) -> str:
    """An absolute path, one in the run's folder, or a bare name to look up where the run is made."""
    if word.slots:
        raise InputError(f"{place}: the program's own name cannot hold a placeholder.")
    name = word.render({})
    relative = PurePosixPath(name)
    if relative in map(PurePosixPath, keys.templates):
        return f"./{relative}"
    given = {Path(path).name: path for path in (*keys.files, *keys.links)}
    copied = relative.parts[0] in given if relative.parts else False
    if "/" not in name and not copied:
        path = {key: expand(value, folder, place) for key, value in keys.environment.items()}
        if find_executable(name, {**os.environ, **path}):
            return name
        if " " in name:
            hint = " There is no shell: give each argument as an item of its own."
        else:
            hint = f' Did you mean "{{job_dir}}/{name}"?' if (folder / name).is_file() else ""
        raise InputError(f'{place}: there is no program "{name}" on the PATH.{hint}')
    source = str(Path(given[relative.parts[0]], *relative.parts[1:])) if copied else name
    found = _found(folder, source, place)
    if not (found.is_file() and os.access(found, os.X_OK)):
        raise InputError(f"{place}: {found} is not executable. Use chmod +x, or put its interpreter first.")
    return f"./{relative}" if copied else str(found)


def _check_slot(slot: Slot, keys: ProgramKeys, table: Table, sizes: Sizes, free: Collection[str]) -> None:
    for name in slot.names:
        named = f'{slot.place}: "{name}"'
        if slot.format.whole and slot.source and name in free:
            raise InputError(f"{named} is inferred, so it is not a whole number.")
        if name in sizes:
            if keys.per_row and name in table.names:
                raise InputError(
                    f'{named} is both a column and a parameter or constant. Rename it with "columns".'
                )
        elif not keys.per_row:
            raise InputError(f'{named} is a column. Set per_row = true, or hand over all rows with "inputs".')
    if slot.expression is None and slot.text not in sizes:
        try:
            for value in table.column(slot.text):
                slot.fill({slot.text: value})
        except MisfitError as error:
            raise InputError(str(error)) from None


def _stray_file_notes(
    keys: ProgramKeys, folder: Path, placed: set[PurePosixPath], place: str
) -> Iterator[str]:
    for key, word in [(key, word) for key, command in keys.commands.items() for word in command[1:]]:
        path = PurePosixPath(word)
        if (
            not path.is_absolute()
            and placed.isdisjoint([path, *path.parents])
            and os.path.isfile(folder / word)
        ):
            yield (
                f'{place}.{key}: "{word}" is beside the job, but the program runs in a fresh folder. '
                f'If it reads that file, write "{{job_dir}}/{word}".'
            )


def _scripts(keys: ProgramKeys, folder: Path, place: str) -> list[Path]:
    """The code that the command names in the job's folder. Its other files may be logs, which change."""
    names = []
    for words in keys.commands.values():
        names += [word.removeprefix("{job_dir}/") for word in words if word.startswith("{job_dir}/")]
        if "/" in words[0] and not words[0].startswith(("/", "{")) and (folder / words[0]).exists():
            names.append(words[0])
    return [
        _found(folder, name, place)
        for name in names
        if SCRIPT.fullmatch(name) or (os.path.isfile(folder / name) and os.access(folder / name, os.X_OK))
    ]


def _digests(keys: ProgramKeys, decks: Mapping[str, str], folder: Path, place: str) -> tuple[str, str]:
    """Of contents and of names as typed, so that moving the job's folder changes nothing.

    Links count by size alone, since they may be too large for every rank to read.
    """
    settings = keys.model_dump(include={*ProgramKeys.model_fields} - {"scratch", "keep", "keep_slurm"})
    settings = {key: value for key, value in settings.items() if value is not None or key not in LATER_KEYS}
    contents = []
    links = [folder / name for name in keys.links]
    for top in [*(folder / name for name in keys.files), *_scripts(keys, folder, f"{place}.command"), *links]:
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            if path.is_file() and "__pycache__" not in path.relative_to(top).parts:
                contents.append(b"%b %d" % (bytes(path.relative_to(top.parent)), path.stat().st_size))
                try:
                    with path.open("rb") as file:
                        contents.append(b"" if top in links else hashlib.file_digest(file, "sha256").digest())
                except OSError as error:
                    raise InputError(f"{place}: cannot read {path}: {error.strerror}.") from None
    running = {key: value for key, value in settings.items() if key not in READING_KEYS and value}
    code, source = (
        hashlib.sha256(b"".join([json.dumps([each, decks], sort_keys=True).encode(), *contents])).hexdigest()
        for each in (running, settings)
    )
    return code, source
