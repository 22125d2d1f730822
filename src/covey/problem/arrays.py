"""Names for array types, and the decorator for state that goes into checkpoints."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar, dataclass_transform, overload

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Vector = Array
Matrix = Array
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

T = TypeVar("T")


@dataclass(frozen=True)
class StoredForm:
    """How a record is written in a result file."""

    cls: type[Any]
    name: str
    names: Mapping[str, str]  # the stored name of each field
    retired: tuple[str, ...]
    version: int


FORM_BY_NAME: dict[str, StoredForm] = {}
FORM_BY_CLASS: dict[type[Any], StoredForm] = {}


def _fields_only(self: Any) -> dict[str, Any]:
    """Cached values are not sent between ranks."""
    return {field.name: getattr(self, field.name) for field in fields(self)}


@overload
def record(cls: type[T], /) -> type[T]: ...


@overload
def record(
    *, name: str = "", renamed: Mapping[str, str] = ..., retired: tuple[str, ...] = (), version: int = 0
) -> Callable[[type[T]], type[T]]: ...


@dataclass_transform(frozen_default=True)
def record(
    cls: type[T] | None = None,
    /,
    *,
    name: str = "",
    renamed: Mapping[str, str] | None = None,
    retired: tuple[str, ...] = (),
    version: int = 0,
) -> type[T] | Callable[[type[T]], type[T]]:
    """A frozen dataclass that a checkpoint can hold.

    Fields may be None, bool, int, float, str, bytes, numeric arrays, other records, and tuples or
    string-keyed dicts of these. A new field needs only a default. The file keeps its own names:

    name:    the class's name there, if the code's is another
    renamed: likewise for fields, as {the code's: the file's}
    retired: stored fields that are no longer wanted
    version: for a method's private state. Raise it when a field changes its meaning: a stored state of
             another version is given up, and the method begins again from the stored runs.
    """

    def register(cls: type[T]) -> type[T]:
        stored = name or cls.__name__
        if stored in FORM_BY_NAME:
            raise TypeError(f"two records are stored as {stored}")
        made: Any = dataclass(frozen=True, eq=False)(cls)
        made.__getstate__ = _fields_only
        names = {field.name: field.name for field in fields(made)} | dict(renamed or {})
        FORM_BY_NAME[stored] = FORM_BY_CLASS[cls] = StoredForm(cls, stored, names, retired, version)
        return cls

    return register if cls is None else register(cls)
