"""A simulator with a Python model, packed for another process."""

import inspect
import io
import marshal
import os
import pickle
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from covey.errors import InputError
from covey.job.model_files import PREFIX, top_level
from covey.job.neighbours import INSTALLED, find, in_use
from covey.job.simulator import Simulator
from covey.job.snapshot import SourceFile, restore, sources_of


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the names of source files, which cloudpickle drops, for messages about a failed run."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _dumps(value: Any) -> bytes:
    with io.BytesIO() as file:
        Pickler(file).dump(value)
        return file.getvalue()


@cache
def _run(source: SourceFile, files: tuple[SourceFile, ...]) -> ModuleType:
    """Once for each file, and again if its neighbours differ."""
    module = sys.modules[source.module] = ModuleType(source.module)
    module.__file__, module.__package__ = source.path, source.module.rpartition(".")[0]
    exec(source.compiled(), vars(module))
    return module


@dataclass(frozen=True)
class PackedModel:
    """A pickle of the model, and its file for what a pickle cannot hold, such as a ctypes library."""

    key: str
    simulator: Simulator  # all but the model
    model: bytes  # empty if it cannot be pickled
    source: SourceFile | None  # the user's file that defines the model
    by_value: bool  # whether the pickle holds that file's functions, so that opening it imports nothing
    name: str | None  # of the model in its file
    path: tuple[str, ...]  # where the job's process finds modules
    folder: str  # and its current folder

    def open(self) -> Simulator:
        restore(self.simulator.files)
        return replace(self.simulator, model=self._model())

    def _model(self) -> Any:
        if self.source is None:
            return pickle.loads(self.model)
        if self.by_value:
            # Each process gets its own of whatever the file sets up, such as a scratch folder. The
            # file may read others that this machine lacks, but then the pickle has what it read.
            with suppress(Exception):
                module = _run(self.source, self.simulator.files)
                if self.name and self.source.module.startswith(PREFIX):
                    return getattr(module, self.name)
        with suppress(Exception):
            return pickle.loads(self.model)
        module = _run(self.source, self.simulator.files)
        return pickle.loads(self.model) if self.name is None else getattr(module, self.name)


def _absent(theta: Any, x: Any) -> None:
    """Holds the model's place in a parcel's simulator."""


def pack(simulator: Simulator) -> PackedModel:
    names = _home(simulator.model)
    name = next((name for name, value in names.items() if value is simulator.model), None)
    module, file = names.get("__name__", ""), names.get("__file__") or ""
    now = _files_now(module, Path(file)) if _is_the_user_s(module, file) else []
    files = {each.module: each for each in (*now, *simulator.files) if _is_the_user_s(each.module, each.path)}
    files.pop("__main__", None)  # a script is never run again, since it may have no main guard
    source = files.get(module)
    try:
        model = _dumps(simulator.model)
    except Exception as error:
        if source is None or name is None:
            raise InputError(
                f"{simulator.place}.model: with a timeout, retries or Dask the model runs in another "
                f"process, but it cannot be sent there ({type(error).__name__}: {error}). "
                "Make it a top-level function of a file of its own."
            ) from None
        model = b""
    path = tuple(map(os.path.abspath, sys.path))
    by_value = module in cloudpickle.list_registry_pickle_by_value()
    rest = replace(simulator, model=_absent, files=tuple(files.values()))
    return PackedModel(uuid.uuid4().hex, rest, model, source, by_value, name, path, os.getcwd())


def _is_the_user_s(module: str, file: str) -> bool:
    return file.endswith(".py") and not file.startswith(INSTALLED) and top_level(module) != "covey"


def _files_now(module: str, file: Path) -> list[SourceFile]:
    """A module and the neighbours that it has imported, for a function that the job did not load itself."""
    folder = next((each for each in file.parents if not (each / "__init__.py").is_file()), file.parent)
    try:
        near = find(folder, [top_level(module)], [file])
        used = {name: path for name, path in near.items() if in_use(name, path)}
        return [SourceFile.read(module, file), *sources_of(used)]
    except OSError:  # it has been removed since
        return []


def _home(model: Any) -> dict[str, Any]:
    """The global names of the module in which a callable was written."""
    function = inspect.unwrap(getattr(model, "func", model))
    if hasattr(function, "__globals__"):
        return dict(function.__globals__)
    return dict(getattr(inspect.getmodule(function), "__dict__", {}))
