"""The base of every table in a job file, and its errors in plain words."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from covey.errors import InputError, listing, suggest

Number = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]


class Keys(BaseModel):
    """Unknown keys are errors, and no value is converted to another type."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


K = TypeVar("K", bound=Keys)


def _tables_in(annotation: Any) -> list[type[Keys]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, Keys):
        return [annotation]
    return [table for argument in get_args(annotation) for table in _tables_in(argument)]


def _known_keys(table: type[Keys], path: tuple[int | str, ...]) -> list[str]:
    """The keys that are allowed in the table at `path`."""
    parts = iter(path)
    for part in parts:
        if part == table.__name__:  # the name that pydantic gives to a member of a union
            continue
        annotation = table.model_fields[str(part)].annotation
        table = _tables_in(annotation)[0]
        if get_origin(annotation) in (dict, list):
            next(parts, None)  # the user's name for an entry, or its index
    return list(table.model_fields)


def _path(location: tuple[int | str, ...], data: Any) -> str:
    """The dotted key, without the names that pydantic gives to the members of a union."""
    text = ""
    for part in location:
        if (isinstance(data, Mapping) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            data = data[part]  # type: ignore[index]
            text += f"[{part}]" if isinstance(part, int) else f".{part}"
    return text.removeprefix(".")


def _urgency(fault: Mapping[str, Any]) -> int:
    """A key that is missing from a table explains why that table is not some other type either."""
    in_union = len(fault["loc"]) > 1 and str(fault["loc"][-2]).endswith("Keys")
    return 0 if fault["type"] == "extra_forbidden" else 1 if fault["type"] == "missing" and in_union else 2


def validate(table: type[K], data: Mapping[str, Any], name: str) -> K:
    """The keys, or an InputError about the first one that is wrong. A misspelt key comes first."""
    try:
        return table.model_validate(data)
    except ValidationError as error:
        faults = sorted(error.errors(), key=_urgency)
    first, key = faults[0], str(faults[0]["loc"][-1])
    path = _path(first["loc"], data)
    if first["type"] == "extra_forbidden":
        known = _known_keys(table, first["loc"][:-1])
        cause = "unknown key." + (suggest(key, known) or f" The keys here are {listing(known, 30)}.")
    elif first["type"] == "missing":
        cause = f'the key "{key}" is missing.'
    else:
        related = [fault for fault in faults if _path(fault["loc"], data).startswith(path)]
        path = max((_path(fault["loc"], data) for fault in related), key=len)
        related = [fault for fault in related if _path(fault["loc"], data) == path]
        related = [fault for fault in related if not fault["type"].endswith("_type")] or related
        wants = [
            "a table" if fault["type"] in ("model_type", "dict_type") else fault["msg"] for fault in related
        ]
        wanted = " or ".join(dict.fromkeys(want.removeprefix("Input should be ") for want in wants))
        wanted = wanted.replace("a valid string", "text in quotes")
        given = f"{related[0]['input']!r:.80}"
        if wanted.startswith("Value error, "):
            cause = wanted.removeprefix("Value error, ")
        else:
            cause = f"{wanted}." if wanted[0].isupper() else f"must be {wanted}, not {given}."
    raise InputError(": ".join(filter(None, [name, path, cause])))
