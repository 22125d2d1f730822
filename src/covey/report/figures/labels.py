"""Names that stay text and stay distinct, and ticks with enough digits to differ."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from math import ceil, floor, log10
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FixedFormatter, FixedLocator, LogLocator, MaxNLocator, NullLocator

from covey.report.data import ResultData

MOST_TICKS = 32
TICK_LETTERS = 16
LETTER = 0.075  # inches, in a tick's label


def _elided(words: str, most: int) -> str:
    return words if len(words) <= most else f"{words[: most // 2]}…{words[-(most // 2 - 1) :]}"


def text(words: str, most: int = 30) -> str:
    """A user's name or unit, safe from mathtext. A long one loses its middle."""
    return _elided("".join(c if c.isprintable() else " " for c in words), most).replace("$", r"\$")


@lru_cache(maxsize=16)
def distinct(names: tuple[str, ...], most: int) -> list[str]:
    """As `text`, but names that would become alike keep the part in which they differ, or get a number."""
    shown = list(names)
    for numbered in (False, True):
        alike = defaultdict(list)
        for index, name in enumerate(shown):
            alike[_elided(name, most)].append(index)
        for group in (group for group in alike.values() if len(group) > 1):
            same = [len(set(letters)) == 1 for letters in zip(*(names[i] for i in group), strict=False)]
            head = max([*same, False].index(False) - 2, 0)
            for i in group:
                rest = f"{names[i][:3]}…{names[i][head:]}" if head > 4 else names[i]
                brief = rest if len(rest) <= most else f"{rest[: most - 1]}…"
                shown[i] = f"{shown[i][: most - 5]} #{i + 1}" if numbered else brief
    return [text(name, most) for name in shown]


def with_unit(shown: str, unit: str) -> str:
    return f"{shown} ({text(unit, 16)})" if unit else shown


def parameter_names(result: ResultData, most: int = TICK_LETTERS) -> list[str]:
    return distinct(tuple(result.parameters), most)


def parameter_titles(result: ResultData, most: int) -> list[str]:
    return list(map(with_unit, parameter_names(result, most), result.units))


def column_title(result: ResultData, experiment: str, column: str, most: int = 30) -> str:
    """With its unit, unless the heading has that already."""
    unit = result.study.units.get(experiment, {}).get(column, "")
    stated = column.endswith((f"({unit})", f"[{unit}]", f"/ {unit}"))
    return with_unit(text(column, most), "" if stated else unit)


def name_ticks(axis: Any, shown: Sequence[str], most: int = MOST_TICKS, upright: bool | None = None) -> None:
    """Shortened names at 0, 1, 2 and so on; of many, only some."""
    places = range(0, len(shown), ceil(len(shown) / most))
    some = [shown[i] for i in places]
    if upright is None:
        upright = axis.axis_name == "x" and len(some) * (max(map(len, some)) + 1) > 3 * most
    axis.set_ticks(list(places), some, rotation=90 * upright)


def room_for(shown: Sequence[str]) -> float:
    """Inches for the longest label."""
    return 0.3 + LETTER * max(map(len, shown), default=0)


def _scientific(value: float, digits: int) -> str:
    mantissa, exponent = f"{value:.{digits}e}".split("e")
    return f"{mantissa}e{int(exponent)}" if value else "0"


def _linear(low: float, high: float, bins: int) -> dict[float, str]:
    ticks = np.asarray(MaxNLocator(bins, steps=[1, 2, 5, 10]).tick_values(low, high))
    place, size = floor(log10(ticks[1] - ticks[0]) + 0.01), floor(log10(max(abs(low), abs(high))))
    inside = ticks[(ticks >= low) & (ticks <= high)].tolist()
    if -4 <= size < 6:
        return {tick: f"{tick:z.{max(-place, 0)}f}" for tick in inside}
    return {tick: _scientific(tick, max(size - place, 0)) for tick in inside}


def ticks(low: float, high: float, inches: float, log: bool = False, across: bool = True) -> dict[float, str]:
    """Round values with their labels in full, and as many as there is room for."""
    if log and high > 8 * low:
        most = max(3, round(inches * 2.2))
        subs = (1, 2, 5) if 3 * log10(high / low) < most else (1, 3) if 2 * log10(high / low) < most else (1,)
        values = [
            v for v in LogLocator(subs=subs, numticks=most + 2).tick_values(low, high) if low <= v <= high
        ]
        return {v: f"{v:g}" if 1e-3 <= v < 1e5 else _scientific(v, 0) for v in values}
    longest = max(map(len, _linear(low, high, 4).values()), default=1)
    return _linear(low, high, int(np.clip(inches / (LETTER * longest + 0.2 if across else 0.35), 2, 6)))


def set_ticks(axis: Axis, marks: dict[float, str]) -> None:
    axis.set_major_locator(FixedLocator(list(marks)))
    axis.set_major_formatter(
        FixedFormatter([label.replace("-", "\N{MINUS SIGN}") for label in marks.values()])
    )
    axis.set_minor_locator(NullLocator())
