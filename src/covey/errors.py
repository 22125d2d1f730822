"""The errors that Covey raises on purpose."""

import difflib
from collections.abc import Iterable


class CoveyError(Exception):
    """A fault whose message is the whole story, so it is shown without a traceback."""


class InputError(CoveyError):
    """Bad input. The message names the place and the cause; nothing was written."""


class StoreError(CoveyError):
    """The result file could not be written. What was committed is intact."""


class Stopped(BaseException):
    """A signal or `max_time` ended the run. Not an Exception, so that no model swallows it."""

    saved = False  # whether the result file had been begun


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space; empty if none is near."""
    by_fold = {option.casefold(): option for option in known if option != name}
    near = difflib.get_close_matches(name.casefold(), by_fold, n=1)
    return f' Did you mean "{by_fold[near[0]]}"?' if near else ""


def listing(names: Iterable[str], most: int = 12) -> str:
    """Quoted names as prose: "a", "b" and "c"."""
    quoted = [f'"{name}"' for name in names]
    if len(quoted) > most:
        quoted[most:] = [f"{len(quoted) - most} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]])) or "none"
