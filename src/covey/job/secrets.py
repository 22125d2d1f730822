"""Keeping the values of environment variables, such as a licence token, out of results and pages."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from typing import Any

HIDDEN = "(hidden)"
SHORTEST_SECRET = 6  # a shorter value, such as "4", is hidden only where it is set
STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\\n])*"|\'[^\'\n]*\'|#[^\n]*', re.DOTALL
)
ASSIGNMENT = re.compile(r"\b[A-Z_][A-Z0-9_]*=(\S+)")  # in a line of shell


def masked(text: str, values: Iterable[str]) -> str:
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= SHORTEST_SECRET:
            text = text.replace(value, HIDDEN)
    return text


def _strings(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, path)
    elif isinstance(value, str):
        yield path, value


def _variables(text: str) -> list[str]:
    strings = _strings(tomllib.loads(text))
    return [value for path, value in strings if len(path) == 4 and path[2] == "environment"]


def without_secrets(text: str) -> str:
    """A job file's text, with the value of each variable that it sets hidden, in comments too."""
    values = [value for value in _variables(text) if value != HIDDEN]
    for token in reversed(list(STRING_OR_COMMENT.finditer(text))):
        before, old, after = text[: token.start()], token[0], text[token.end() :]
        if old.startswith("#"):
            new = re.sub(
                r"((?:environment|prologue)[^=:\n]*[=:]|^#\s*[A-Z_][A-Z0-9_]+\s*=(?=\s*[\"'])).*",
                rf"\1 {HIDDEN}",
                old,
            )
            text = before + masked(new, values) + after
        elif values and tomllib.loads(f"value = {old}")["value"] in values:
            try:
                trial = f'{before}"{HIDDEN}"{after}'
                sets_one = _variables(trial).count(HIDDEN) > _variables(text).count(HIDDEN)
            except tomllib.TOMLDecodeError:  # it was a key
                continue
            text = trial if sets_one else text
    for path, line in _strings(tomllib.loads(text)):
        if path == ("dask", "slurm", "prologue"):
            text = masked(text, [value.strip("\"'") for value in ASSIGNMENT.findall(line)])
    return text
