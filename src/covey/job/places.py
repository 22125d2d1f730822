"""Saying where in a job a fault lies."""

from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

from covey.errors import InputError


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put the job's key before any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def check_name(name: str, place: str) -> None:
    """Names become netCDF variables."""
    if name in ("chain", "draw"):
        raise InputError(f'{place}: "{name}" names an axis of the result. Choose another name.')
    if not name.strip(".") or "/" in name or not name.isprintable() or name != name.strip():
        raise InputError(f'{place}: a name must be printable, with no "/" and no space at either end.')


def in_order(needs: dict[str, list[str]], place: str, what: str) -> list[str]:
    """Names, each after those that it needs."""
    try:
        return [name for name in TopologicalSorter(needs).static_order() if name in needs]
    except CycleError as error:
        circle = ", which needs ".join(f'"{name}"' for name in error.args[1][-2::-1])
        raise InputError(
            f'{place}: there is a cycle among {what}: "{error.args[1][-1]}" needs {circle}.'
        ) from None
