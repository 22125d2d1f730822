"""Stopping a job whose model's files are edited under it, before any run of the new model is kept."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

from covey.errors import CoveyError
from covey.job.program import SCRIPT, Program, find_executable
from covey.job.simulator import Simulator

LARGEST_READ = 64 << 20  # bytes; a larger file goes by its size and time alone
FEW, SHARE = 50, 0.02  # more files than that are looked at for at most this share of the time


def files_run_from(simulators: Sequence[Simulator]) -> Iterator[Path]:
    """What programs take from the disk for each run. Templates and Python source are held in memory."""
    for program in (each.model for each in simulators if isinstance(each.model, Program)):
        for source in program.files.values():
            yield from (path for path in (source, *source.rglob("*")) if "__pycache__" not in path.parts)
        for first, *words in ([word.render({}) for word in step if not word.slots] for step in program.steps):
            variables = {**os.environ, **program.environment}
            if found := first if "/" in first else find_executable(first, variables):
                yield from [Path(found)] * os.path.isabs(found)
            yield from (Path(w) for w in words if os.path.isabs(w) and SCRIPT.fullmatch(os.path.basename(w)))


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _content(path: Path) -> object:
    stamp = _stamp(path)
    return stamp if stamp[0] > LARGEST_READ else hashlib.sha256(path.read_bytes()).digest()


class EditWatch:
    def __init__(self) -> None:
        self._files: dict[Path, tuple[tuple[int, int], object]] = {}
        self._due = 0.0

    def add(self, paths: Iterable[Path]) -> None:
        for path in set(paths) - self._files.keys():
            with suppress(OSError):
                self._files[path] = _stamp(path), _content(path)

    def check(self) -> None:
        """A file that cannot be read is no edit: runs then fail, which is an outage."""
        if not self._files or (began := monotonic()) < self._due:
            return
        for path, (stamp, content) in self._files.items():
            with suppress(OSError):
                if (now := _stamp(path)) != stamp:
                    if _content(path) != content:
                        raise CoveyError(
                            f"{path}: was edited while the job ran, so later runs would be another model's. "
                            "The earlier ones are saved. Put it back, and the same command continues."
                        )
                    self._files[path] = now, content
        self._due = began + (monotonic() - began) / SHARE * (len(self._files) > FEW)
