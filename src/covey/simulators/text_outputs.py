"""A model's text labels among its outputs, which are all arrays of numbers: a last axis of code points."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.problem.seams import Raw

MARK = "#text"


def is_text(name: str) -> bool:
    return MARK in name


def packed(name: str, labels: NDArray[np.str_]) -> tuple[str, NDArray[np.uint32]]:
    return name + MARK, np.ascontiguousarray(labels[..., None]).view(np.uint32)


def unpacked(raw: Raw) -> dict[str, NDArray[Any]]:
    """Text takes the place of numbers with the same name."""
    columns = {name: values for name, values in raw.items() if not is_text(name)}
    for name in filter(is_text, raw):
        points = np.ascontiguousarray(raw[name], np.uint32)
        columns[name.replace(MARK, "")] = points.view(f"U{points.shape[-1]}")[..., 0]
    return columns
