"""Files that a model's source, scripts or templates name, which it may read where Python cannot see it."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from covey.job.data_files import Opened
from covey.job.job import Job
from covey.job.own_files import MOST_IN_FOLDER, quoted
from covey.job.program import Program

LARGEST_SCRIPT, LARGEST_FILE = 1 << 20, 1 << 28  # bytes
NOT_DATA = (".md", ".toml", ".h5", ".html")
WORD = re.compile(r"[\w./+-]*\w\.[A-Za-z]\w*")


def _in_text(text: str, folder: Path) -> Iterator[Path]:
    """A name may follow a variable that holds its folder, as in "$here/eos.txt"."""
    lines = (line for line in text.splitlines() if not line.lstrip().startswith("#"))
    for word in {word for line in lines if len(line) < 4096 for word in WORD.findall(line)}:
        yield from (folder / word, folder / word.partition("/")[2])


def _of_program(program: Program) -> Iterator[Path]:
    for link in program.links.values():
        yield from (link, *itertools.islice(link.rglob("*"), MOST_IN_FOLDER))
    for text in program.environment.values():
        yield from _in_text(text, program.folder)
    words = [word for step in program.steps for word in step]
    texts = [part for each in (*words, *program.templates.values()) for part in each.parts]
    named = {path for text in texts if isinstance(text, str) for path in _in_text(text, program.folder)}
    yield from named - {program.folder / name for name in program.templates}
    for script in named | set(program.files.values()):
        with suppress(OSError, UnicodeDecodeError):
            if script.is_file() and script.stat().st_size < LARGEST_SCRIPT:
                yield from _in_text(script.read_text(encoding="utf-8"), script.parent)


def mentioned(job: Job) -> Opened:
    """As if they had just been opened. The job's own tables are left out, as their changes are known."""
    paths: set[Path] = set()
    for simulator in job.simulators:
        for source in simulator.files:
            paths |= {Path(source.path).parent / name for name in quoted(source.text)}
        if isinstance(simulator.model, Program):
            paths |= set(_of_program(simulator.model))
    tables = {job.folder / fed.table.name for fed in job.experiments}
    tables |= {path for data in job.datasets.values() for path in data.files}
    names = {os.path.abspath(path) for path in paths if path.suffix not in NOT_DATA and os.path.isfile(path)}
    found = {name: os.stat(name) for name in names - set(map(os.path.abspath, tables))}
    return {name: each.st_mtime_ns for name, each in found.items() if each.st_size <= LARGEST_FILE}
