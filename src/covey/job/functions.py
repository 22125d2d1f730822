"""Finding a Python model, and the digest of its source."""

import hashlib
import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from covey.errors import InputError, suggest
from covey.job.experiment import Function

# Modules that an earlier job imported from its folder. The next job may have its own of the same name.
_LOCAL_MODULES: set[str] = set()


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def explain(error: BaseException) -> str:
    """An exception from a user's code, with the last line of that code that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if "site-packages" not in frame.filename and frame.filename[0] != "<"]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"


def _code(path: str | Path) -> bytes:
    return Path(path).read_bytes().replace(b"\r\n", b"\n")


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
        self._folder = folder
        self._modules: dict[str, tuple[ModuleType, str]] = {}
        while _LOCAL_MODULES:
            sys.modules.pop(_LOCAL_MODULES.pop(), None)

    def load(self, given: Any) -> tuple[Function, str]:
        """The function, and a digest of its source."""
        if callable(given):
            return given, _source_of(given)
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
        return found, digest(self._modules[where][1].encode(), name.encode())

    def _import(self, where: str) -> tuple[ModuleType, str]:
        path = self._folder / where if where.endswith(".py") else None
        if path is not None and not path.is_file():
            raise InputError(f"there is no file {path}.")
        with _importing_from(self._folder if path is None else path.parent) as local:
            try:
                if path is None:
                    module = importlib.import_module(where)
                else:
                    module = ModuleType(f"covey_model_{digest(bytes(path))[:12]}")
                    module.__file__ = str(path)
                    sys.modules[module.__name__] = module
                    exec(compile(path.read_bytes(), path, "exec"), vars(module))
                    cloudpickle.register_pickle_by_value(module)
            except (Exception, SystemExit) as error:
                raise InputError(f"importing {where} raised {explain(error)}") from None
        files = dict.fromkeys(filter(None, [getattr(module, "__file__", None), *local]))
        return module, digest(*(_code(file) for file in files))


@contextmanager
def _importing_from(folder: Path) -> Iterator[list[str]]:
    """Let a model import its neighbours, and list their files.

    They are sent to workers by value, since a worker need not be able to import them.
    """
    before, cached, files = set(sys.modules), sys.dont_write_bytecode, list[str]()
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # a cache can hide an edit made within the same second
    importlib.invalidate_caches()
    try:
        yield files
    finally:
        sys.dont_write_bytecode = cached
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for imports inside the function
        for name in sorted(sys.modules.keys() - before):
            file, top = getattr(sys.modules[name], "__file__", None) or "", folder / name.split(".")[0]
            if file.endswith(".py") and (file == f"{top}.py" or Path(file).is_relative_to(top)):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                _LOCAL_MODULES.add(name)
                files.append(file)
