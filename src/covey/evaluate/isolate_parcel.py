"""An experiment with a Python model, packed for another process."""

import inspect
import os
import pickle
import sys
import sysconfig
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from covey.errors import InputError
from covey.job.experiment import Experiment

INSTALLED = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))


@dataclass(frozen=True)
class Source:
    """The user's file that defines the model, as it was when the job began."""

    module: str
    path: str
    text: bytes

    def run(self) -> None:
        module = sys.modules[self.module] = ModuleType(self.module)
        module.__file__ = self.path
        exec(compile(self.text, self.path, "exec"), vars(module))


@dataclass(frozen=True)
class Global:
    """Unpickles as the object of this name."""

    module: str
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, (self.module, self.name)


def _look_up(module: str, name: str) -> Any:
    return getattr(sys.modules[module], name)


@dataclass(frozen=True)
class Parcel:
    """A pickle, and the model's file for what a pickle cannot hold, such as a ctypes library."""

    key: str
    pickled: bytes
    source: Source | None
    path: tuple[str, ...]  # where the job's process finds modules
    folder: str  # and its current folder

    def open(self) -> Experiment:
        try:
            experiment: Experiment = pickle.loads(self.pickled)
        except (ImportError, KeyError):
            if self.source is None:
                raise
            self.source.run()
            experiment = pickle.loads(self.pickled)
        return experiment


def pack(experiment: Experiment) -> Parcel:
    names = _home(experiment.model)
    file, source = names.get("__file__") or "", None
    # A script is never run again, since it may have no __main__ guard.
    own = file.endswith(".py") and not file.startswith(INSTALLED) and names["__name__"] != "__main__"
    if own and os.path.isfile(file):
        source = Source(names["__name__"], file, Path(file).read_bytes())
    try:
        pickled = cloudpickle.dumps(experiment)
    except Exception as error:
        name = next((name for name, value in names.items() if value is experiment.model), None)
        if source is None or name is None:
            raise InputError(
                f"{experiment.place}.model: with a timeout, retries or Dask the model runs in another "
                f"process, but it cannot be sent there ({type(error).__name__}: {error}). "
                "Make it a top-level function of a file of its own."
            ) from None
        reference: Any = Global(source.module, name)
        pickled = cloudpickle.dumps(replace(experiment, model=reference))
    return Parcel(uuid.uuid4().hex, pickled, source, tuple(map(os.path.abspath, sys.path)), os.getcwd())


def _home(model: Any) -> dict[str, Any]:
    """The global names of the module in which a callable was written."""
    function = inspect.unwrap(getattr(model, "func", model))
    if hasattr(function, "__globals__"):
        return dict(function.__globals__)
    return dict(getattr(inspect.getmodule(function), "__dict__", {}))
