"""The data files that a model reads, so that an edit to one is noticed like an edit to its source."""

import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from covey.errors import listing

Opened = dict[str, int | None]  # each file's time of change when it was first read; None if it was written

CODE = (".py", ".pyc", ".so", ".pth")
SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/run")
_WATCHES: list[Opened] = []


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _WATCHES and event == "open" and not isinstance(arguments[0], int):
        with suppress(OSError, ValueError):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                _WATCHES[-1][path] = None
            else:
                _WATCHES[-1].setdefault(path, os.stat(path).st_mtime_ns)


@cache
def _listen() -> None:
    sys.addaudithook(_audit)  # which cannot be removed


@contextmanager
def watching(opened: Opened) -> Iterator[None]:
    """Note what Python code opens in this process. Native code and other processes are not seen."""
    _listen()
    _WATCHES.append(opened)
    try:
        yield
    finally:
        _WATCHES.pop()


def _is_data(path: Path, folder: Path) -> bool:
    """Not code, and not part of Python, of the system, or of some tool's hidden settings."""
    inside = path.is_relative_to(folder)
    parts = (path.relative_to(folder) if inside else path).parts
    roots = [root for root in (sys.prefix, sys.base_prefix, *SYSTEM) if not folder.is_relative_to(root)]
    foreign = any(path.is_relative_to(root) for root in roots) or "site-packages" in parts
    return not (foreign or path.suffix in CODE or any(part.startswith(".") for part in parts))


def names_of(opened: Opened, folder: Path) -> list[str]:
    """Those that were only read. Inside the job's folder they are relative to it, as it may be moved."""
    folder = Path(os.path.abspath(folder))
    paths = [Path(name) for name, time in opened.items() if os.path.isfile(name) and _unchanged(name, time)]
    kept = [path for path in paths if _is_data(path, folder)]
    return sorted(str(path.relative_to(folder) if path.is_relative_to(folder) else path) for path in kept)


def _unchanged(name: str, time: int | None) -> bool:
    return os.stat(name).st_mtime_ns == time


def digests(names: list[str], folder: Path) -> dict[str, str]:
    """One that is gone is left out: running the model will show whether it is still needed."""
    found = {}
    for name in names:
        with suppress(OSError), open(folder / name, "rb") as file:
            found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def edit_since(stored: Mapping[str, str], folder: Path) -> str:
    """What has changed and what to do, in words; empty if nothing has."""
    names = [name for name, digest in digests(list(stored), folder).items() if digest != stored[name]]
    advice = "If that does not change its results, use --same-model."
    return f"it reads {listing(names)}, whose contents are not what they were. {advice}" if names else ""
