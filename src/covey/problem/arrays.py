"""Names for array types, and the decorator for state that goes into checkpoints."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Vector = Array
Matrix = Array
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

T = TypeVar("T")

RECORDS: dict[str, type[Any]] = {}


def _fields_only(self: Any) -> dict[str, Any]:
    """Cached values are not sent between ranks."""
    return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass_transform(frozen_default=True)
def record(cls: type[T]) -> type[T]:
    """A frozen dataclass that a checkpoint can hold.

    Fields may be None, bool, int, float, str, bytes, numeric arrays, other records, and tuples or
    string-keyed dicts of these. Class and field names are part of the result file's format.
    """
    if cls.__name__ in RECORDS:
        raise TypeError(f"two records are named {cls.__name__}")
    RECORDS[cls.__name__] = dataclass(frozen=True, eq=False)(cls)
    cls.__getstate__ = _fields_only  # type: ignore[method-assign]
    return cls
