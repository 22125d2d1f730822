"""Keeping the folders of the first few failed runs."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from covey.problem.arrays import Vector

KEPT = 5
NOTE = "covey-failure.txt"
WHERE_KEPT = re.compile(r" Its folder (?:is kept in (.*/run-\d+)\.|could not be kept whole in .*)$")


def describe(free: Mapping[str, int | slice], point: Vector) -> str:
    """The point, to every digit, so that the run can be made again by hand."""
    return "".join(f"{name} = {np.asarray(point[where]).tolist()}\n" for name, where in free.items())


def keep(folder: Path, failures: Path | None, note: str) -> str:
    """Copy a failed run's folder if there is room, and return a sentence that says where; else nothing.

    Making a folder is atomic, so all ranks and workers together take each number once.
    """
    if failures is None:
        return ""
    for number in range(1, KEPT + 1):
        kept = failures / f"run-{number}"
        try:
            failures.mkdir(parents=True, exist_ok=True)
            try:
                kept.mkdir()
            except FileExistsError:
                continue
            (kept / NOTE).write_text(note, "utf-8", "backslashreplace")
            shutil.copytree(folder, kept, symlinks=True, dirs_exist_ok=True)
        except OSError as error:
            return f" Its folder could not be kept whole in {kept}: {error}."
        return f" Its folder is kept in {kept}."
    return ""


def without_folder(message: str) -> str:
    return WHERE_KEPT.sub("", message)


def discard(message: str) -> None:
    """Give up the place of a kept folder whose failure was not the point's, or has been kept already."""
    if (found := WHERE_KEPT.search(message)) and found[1] and os.path.isfile(os.path.join(found[1], NOTE)):
        shutil.rmtree(found[1], ignore_errors=True)
