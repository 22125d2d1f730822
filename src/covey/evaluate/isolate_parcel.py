"""An experiment with a Python model, packed for another process."""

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
from covey.job.experiment import Experiment
from covey.job.functions import FILE_MODULE
from covey.job.neighbours import INSTALLED, claim, find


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


@dataclass(frozen=True)
class Source:
    """The user's file that defines the model, as it was when the job began."""

    module: str
    path: str
    text: bytes
    by_value: bool  # whether the pickle holds its functions, so that opening it imports nothing


@cache
def _run(source: Source) -> ModuleType:
    module = sys.modules[source.module] = ModuleType(source.module)
    module.__file__, module.__package__ = source.path, source.module.rpartition(".")[0]
    path = Path(source.path)
    if path.is_file():  # experiments share a child, and each must get its own neighbours
        claim(find(path.parent, [], [path]))
    exec(compile(source.text, source.path, "exec"), vars(module))
    return module


@dataclass(frozen=True)
class Parcel:
    """A pickle of the model, and its file for what a pickle cannot hold, such as a ctypes library."""

    key: str
    experiment: Experiment  # all but the model
    model: bytes  # empty if it cannot be pickled
    source: Source | None
    name: str | None  # of the model in its file
    path: tuple[str, ...]  # where the job's process finds modules
    folder: str  # and its current folder

    def open(self) -> Experiment:
        return replace(self.experiment, model=self._model())

    def _model(self) -> Any:
        if self.source is None:
            return pickle.loads(self.model)
        if self.source.by_value:
            # Each process gets its own of whatever the file sets up, such as a scratch folder. The
            # file may read others that this machine lacks, but then the pickle has what it read.
            with suppress(Exception):
                module = _run(self.source)
                if self.name and self.source.module.startswith(FILE_MODULE):
                    return getattr(module, self.name)
        with suppress(Exception):
            return pickle.loads(self.model)
        module = _run(self.source)
        return pickle.loads(self.model) if self.name is None else getattr(module, self.name)


def _absent(theta: Any, x: Any) -> None:
    """Holds the model's place in a parcel's experiment."""


def pack(experiment: Experiment) -> Parcel:
    names = _home(experiment.model)
    name = next((name for name, value in names.items() if value is experiment.model), None)
    module, file, source = names.get("__name__", ""), names.get("__file__") or "", None
    # A script is never run again, since it may have no __main__ guard.
    if module != "__main__" and file.endswith(".py") and not file.startswith(INSTALLED):
        by_value = module in cloudpickle.list_registry_pickle_by_value()
        with suppress(OSError):
            source = Source(module, file, Path(file).read_bytes(), by_value)
    try:
        model = _dumps(experiment.model)
    except Exception as error:
        if source is None or name is None:
            raise InputError(
                f"{experiment.place}.model: with a timeout, retries or Dask the model runs in another "
                f"process, but it cannot be sent there ({type(error).__name__}: {error}). "
                "Make it a top-level function of a file of its own."
            ) from None
        model = b""
    path = tuple(map(os.path.abspath, sys.path))
    return Parcel(
        uuid.uuid4().hex, replace(experiment, model=_absent), model, source, name, path, os.getcwd()
    )


def _home(model: Any) -> dict[str, Any]:
    """The global names of the module in which a callable was written."""
    function = inspect.unwrap(getattr(model, "func", model))
    if hasattr(function, "__globals__"):
        return dict(function.__globals__)
    return dict(getattr(inspect.getmodule(function), "__dict__", {}))
