"""The files that make up a job, and the guard that keeps every command from writing over them."""

import ast
import itertools
import os
import stat
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from covey.errors import InputError
from covey.job.job import Job

NOT_INPUTS = {"result", "inputs", "stdin", "title", "unit", "scratch", "logs"}
MOST_IN_FOLDER = 1000
WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def _names(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text that may name a file, with its key."""
    if isinstance(value, Mapping):
        for inner, item in value.items():
            if inner not in NOT_INPUTS or key in ("experiments", "simulators", "parameters", "templates"):
                yield from _names(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _names(item, key)
    elif isinstance(value, str | os.PathLike):
        text = str(value).rpartition("{job_dir}/")[2]
        for name in {text, text.partition(":")[0], text.partition("#")[0]}:  # a function, or a sheet
            yield key, name


def quoted(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def _as_mapping(keys: Any) -> Any:
    """A job's keys, without the tables that a Python caller gave."""
    if hasattr(keys, "model_fields_set"):
        given = {key: getattr(keys, key) for key in keys.model_fields_set}
        return {
            k: _as_mapping(v) for k, v in given.items() if k not in ("data", "each") or not hasattr(v, "keys")
        }
    return {key: _as_mapping(item) for key, item in keys.items()} if isinstance(keys, dict) else keys


def own_files(job: Job) -> list[Path]:
    """The job file, each file that it names, its models' source, and each file that is named in that."""
    found = [job.folder / job.name, *(job.folder / fed.table.name for fed in job.experiments)]
    found += [*(path for data in job.datasets.values() for path in data.files)]
    for key, name in _names(_as_mapping(job.keys)):
        found.append(job.folder / name)
        if key in ("files", "links"):
            found += itertools.islice((job.folder / name).rglob("*"), MOST_IN_FOLDER)
    for source in {source for simulator in job.simulators for source in simulator.files}:
        found += [Path(source.path), *(Path(source.path).parent / name for name in quoted(source.text))]
    return sorted({path for path in found if os.path.isfile(path)})


def recorded(job: Job) -> str:
    """`own_files` for a result to keep: a line for each, which still holds when the study is moved."""
    names = set()
    for path in own_files(job):
        inside = path.is_relative_to(job.folder) and ".." not in path.parts
        names.add(str(path.relative_to(job.folder)) if inside else path.name)
        if path.is_symlink():
            names.add(path.resolve().name)
    return "\n".join(sorted(names))


def named_in(record: str | None, job_text: str) -> list[str]:
    """The names of a result's own files, from what it recorded or else from its job's text."""
    if record is not None:
        return record.splitlines()
    return [Path(name).name for _, name in _names(tomllib.loads(job_text))]


def refuse_own(path: Path, own: Iterable[Path | str]) -> None:
    """Among `own`, a Path is that very file, and text is any file whose path ends with it."""
    if not os.path.isfile(path):
        return
    endings = (f"/{path.absolute()}", f"/{path.resolve()}")
    for each in own:
        if isinstance(each, str):
            same = any(ending.endswith(f"/{each}") for ending in endings)
        else:
            same = os.path.exists(each) and path.samefile(each)
        if same:
            raise InputError(f"{path}: is one of the inputs, and was left alone. Name another output.")


def refuse_read_only(path: Path) -> None:
    """Renaming a new file over it would succeed, and so would anything that root does."""
    if os.path.exists(path) and not (os.access(path, os.W_OK) and path.stat().st_mode & WRITABLE):
        raise InputError(f"{path}: cannot be written: it is read-only.")
