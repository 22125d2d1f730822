"""Finding a Python model, and the digest of its source."""

import hashlib
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from covey.cluster.launcher import local_rank
from covey.errors import InputError, suggest
from covey.job import data_files, model_files, neighbours
from covey.job.snapshot import SourceFile, sources_of

Function = Callable[[Any, Any], Any]

# Neighbours that an earlier job imported. The next job reads them again, as they may have been edited.
_IMPORTED: set[str] = set()


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def digest_of(*values: Any) -> str:
    """Of arrays by their values, and of anything else by its `repr`."""

    def content(value: Any) -> bytes:
        if isinstance(value, np.ndarray):
            if value.dtype.kind != "f":
                return "\0".join(map(str, value.tolist())).encode()
            return np.where(np.isnan(value), np.nan, value + 0.0).tobytes()
        return repr(value).encode()

    return digest(*map(content, values))


def explain(error: BaseException) -> str:
    """An exception from a user's code, with the last line of that code that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if "site-packages" not in frame.filename and frame.filename[0] != "<"]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"


def _source_of(function: Any) -> str:
    """A callable's own text. What it closes over is checked by running stored points again."""
    try:
        text = inspect.getsource(function)
    except (OSError, TypeError):
        text = getattr(function, "__qualname__", type(function).__qualname__)
    return digest(text.encode())


class Loader:
    """Imports each of a job's model files once, as they are on disk now."""

    def __init__(self, folder: Path) -> None:
        os.environ.setdefault("COVEY_SLOT", str(local_rank()))  # a model may choose its GPU on import
        self.folder = folder
        self._modules: dict[str, tuple[ModuleType, tuple[SourceFile, ...]]] = {}
        self._later: dict[str, Path] = {}  # neighbours that a model imports only as it runs
        self.neighbours: list[tuple[str, Path]] = []
        self.opened: data_files.Opened = {}  # as the models were imported
        while _IMPORTED:
            neighbours.forget(_IMPORTED.pop())

    def load(self, given: Any) -> tuple[Function, str, tuple[SourceFile, ...]]:
        """The function, a digest of its source, and the files that were read for it."""
        if callable(given):
            return given, _source_of(given), ()
        if not isinstance(given, str) or ":" not in given:
            raise InputError(f'must be "file.py:function" or "package.module:function", not {given!r}.')
        where, name = given.rsplit(":", 1)
        if where not in self._modules:
            self._modules[where] = self._import(where)
        found: Any = self._modules[where][0]
        for part in name.split("."):
            if not hasattr(found, part):
                raise InputError(f'{where} has no function "{name}".{suggest(part, dir(found))}')
            found = getattr(found, part)
        if not callable(found):
            raise InputError(f'"{name}" in {where} is not a function.')
        files = self._modules[where][1]
        code = digest(*(file.text.replace(b"\r\n", b"\n") for file in files))
        return found, digest(code.encode(), name.encode()), files

    def _import(self, where: str) -> tuple[ModuleType, tuple[SourceFile, ...]]:
        path = self.folder / where if where.endswith(".py") else None
        if path is not None and not path.is_file():
            raise InputError(f"there is no file {path}.")
        folder = self.folder if path is None else path.parent
        near = neighbours.find(folder, [] if path else [where.split(".")[0]], [path] if path else [])
        with neighbours.importing_from(folder), data_files.watching(self.opened):
            neighbours.claim(near)
            before = set(sys.modules)
            try:
                module = importlib.import_module(where) if path is None else _run(path)
            except (Exception, SystemExit) as error:
                raise InputError(f"importing {where} raised {explain(error)}") from None
            finally:
                new = {each for name in near for each in neighbours.loaded(name)} - before
                _IMPORTED.update(near.keys() - before)
        for name in new:  # a worker need not be able to import them
            if (getattr(sys.modules[name], "__file__", None) or "").endswith(".py"):
                cloudpickle.register_pickle_by_value(sys.modules[name])
        self._note(near)
        file = getattr(module, "__file__", None)
        return module, (*([SourceFile.read(module.__name__, file)] if file else []), *sources_of(near))

    def _note(self, near: dict[str, Path]) -> None:
        """What a model imports at its top is bound for good. What it imports later must have one meaning."""
        self.neighbours += near.items()
        self._later |= {name: path for name, path in near.items() if name not in sys.modules}
        for name, path in self.neighbours:
            if not self._later.get(name, path).samefile(path):
                raise InputError(
                    f'"import {name}" inside a function could mean {self._later[name]} or {path}. '
                    "Import it at the top of the file, or rename one."
                )


def _run(path: Path) -> ModuleType:
    module = ModuleType(model_files.module_name(path))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    cloudpickle.register_pickle_by_value(module)
    return module
