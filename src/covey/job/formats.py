"""How a number is written for a program: so that old readers take it, and never wider than its field."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from covey.problem.arrays import Array

DEFAULT_WIDTH = 20  # CalculiX, Abaqus and others read no more of a number than this
SPECIFICATION = re.compile(r"(?P<align>.?[<>=^])?(?P<sign>[-+ ]?)z?#?0?(?P<width>\d*)(?P<rest>.*)", re.DOTALL)


class MisfitError(ValueError):
    """A value that its format cannot hold."""


@dataclass(frozen=True)
class NumberFormat:
    """A Python format whose width is also a limit. A float gives up digits to stay within it."""

    text: str = ""

    @cached_property
    def _parts(self) -> re.Match[str]:
        found = SPECIFICATION.fullmatch(self.text)
        assert found is not None, "every part of the pattern is optional"
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return NumberFormat, (self.text,)

    @property
    def width(self) -> int | None:
        return int(self._parts["width"]) if self._parts["width"] else None

    @property
    def whole(self) -> bool:
        return self.text.endswith("d")

    @property
    def rounds(self) -> bool:
        """Whether it keeps fewer digits than the default, which keeps 13 or more."""
        probes = (math.pi, -math.e * 1e-9, math.e * 1e9)
        return not all(abs(self.written(x) / x - 1) < 1e-12 for x in probes)

    def write(self, value: Any) -> str:
        if isinstance(value, str):
            return self._within(format(value, self.text), value)
        if self.whole or (isinstance(value, int | np.integer) and not self._parts["rest"]):
            if not float(value).is_integer():
                raise MisfitError(f'the format "{self.text}" is for whole numbers, not {float(value)}')
            return self._within(format(int(value), self.text), int(value))
        value = float(value)
        if not math.isfinite(value) or self._parts["rest"]:
            text = format(value, self.text)
            if self.width is None or len(text) <= self.width or not math.isfinite(value):
                return self._within(text, value)
        sign = self._parts["sign"].strip("-") * (math.copysign(1, value) > 0)
        text = sign + fitted(value, (self.width or DEFAULT_WIDTH) - len(sign))
        text = text.upper() if self.text[-1:].isupper() else text
        align = (self._parts["align"] or ">").replace("=", ">")
        return self._within(format(text, f"{align}{self.width or ''}"), value)

    def written(self, value: float) -> float:
        """The value that the program reads. One that cannot be written or read back is left as it is."""
        try:
            return float(self.write(value))
        except ValueError:
            return value

    def _within(self, text: str, value: Any) -> str:
        if self.width is not None and len(text) > self.width:
            raise MisfitError(
                f'{value!r} does not fit the {self.width} characters of the format "{self.text}"'
            )
        return text


def written(formats: Mapping[int, NumberFormat], points: Array) -> Array:
    """Points as a program reads them, given the format of each element that has one."""
    if not formats:
        return points
    rounded = np.array(points, float, order="C")
    for point in rounded.reshape(-1, rounded.shape[-1]):
        for index, form in formats.items():
            point[index] = form.written(point.item(index))
    return rounded


def fitted(value: float, width: int) -> str:
    """As many digits as `width` holds; if it holds none, the shortest form.

    There is always a decimal point. Without one, Fortran's E10.3 reads 1e-09 as 1e-12, and YAML as text.
    """
    text = repr(value) if "." in repr(value) else repr(value).replace("e", ".0e")
    if len(text) <= width:
        return text
    for digits in range(min(17, max(width - 1, 1)), 0, -1):
        rounded = float(f"{value:.{digits - 1}e}")
        if math.isinf(rounded):
            continue
        scientific = np.format_float_scientific(rounded, trim=".", exp_digits=1).replace("+", "")
        positional = np.format_float_positional(rounded, trim=".")
        for text in (positional, scientific):
            if len(text) <= width:
                return text
    return text
