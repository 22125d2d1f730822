"""The [derived] table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.errors import InputError
from covey.job.constraints import Fixed, is_function, read_expressions
from covey.job.functions import Loader, digest_of, explain
from covey.job.places import at
from covey.job.schema import JobKeys
from covey.job.statistical_keys import MOST_PARAMETERS
from covey.problem.arrays import Array
from covey.problem.derived import Derived
from covey.problem.parameters import Parameters


@dataclass
class _Checked:
    """The first call, at the start, must work, and sets the shape. Later ones that fail give NaN."""

    function: Callable[..., Any]
    place: str
    shape: tuple[int, ...] | None = None

    def __call__(self, theta: dict[str, Any]) -> Array:
        try:
            with np.errstate(all="ignore"):
                returned = self.function(theta)
            value = np.asarray(returned)
        except Exception as error:
            if self.shape is None:
                raise InputError(f"{self.place}: at the start, it raised {explain(error)}.") from None
            return np.full(self.shape, np.nan)
        sound = value.dtype.kind in "fiub" and value.ndim < 2 and 0 < value.size <= MOST_PARAMETERS
        if self.shape is None and not sound:
            raise InputError(
                f"{self.place}: returned {returned!r:.60}, "
                f"not a number or a vector of up to {MOST_PARAMETERS:,}."
            )
        self.shape = value.shape if self.shape is None else self.shape
        return value.astype(float) if sound and value.shape == self.shape else np.full(self.shape, np.nan)


def read_derived(keys: JobKeys, parameters: Parameters, fixed: Fixed, loader: Loader, job: str) -> Derived:
    expressions, functions = read_expressions(keys, parameters, fixed, job), {}
    sources = {name: expression.text for name, expression in expressions.items()}
    for name, given in keys.derived.items():
        if is_function(given):
            with at(f"{job}: derived.{name}"):
                if isinstance(given, int | float):
                    raise InputError('must be an expression in quotes, or "file.py:function".')
                function, sources[name], _ = loader.load(given)
                functions[name] = _Checked(function, f"{job}: derived.{name}")
    derived = Derived(
        parameters.places, fixed, expressions, functions, tuple(keys.derived), digest_of(sources)
    )
    derived(parameters.start[None])
    return derived
