"""A user's `log_likelihood`: calling it, and finding what it reads and how it behaves."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from covey.errors import InputError, suggest
from covey.job.functions import explain
from covey.problem.arrays import Array, Matrix, Vector
from covey.problem.likelihoods.custom import locate
from covey.problem.parameters import Parameters
from covey.problem.seams import stream

PROBES = 8  # points at which the function is watched


class Theta(Mapping[str, Any]):
    """The values on offer. It notes which are asked for; one that is known but withheld is an error."""

    def __init__(self, values: Mapping[str, Any], known: Mapping[str, Any], asked: set[str]) -> None:
        self._values, self._known, self._asked = values, known, asked

    def __getitem__(self, name: str) -> Any:
        if name in self._known and name not in self._values:
            raise InputError(
                f'asked for "{name}", which it was not expected to read. List all that it reads in "uses".'
            )
        self._asked.add(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


@dataclass
class Caller:
    """`function(theta, y, outputs)` at many points. Where its arithmetic fails, the density is NaN."""

    function: Callable[..., Any]
    place: str
    observed: Vector
    known: Mapping[str, int | slice]  # all the free parameters in its scope
    free: Mapping[str, int | slice]  # those that it is handed
    constants: Mapping[str, float | Vector]
    vectorized: bool = False
    asked: set[str] = field(default_factory=set)
    complaint: str = ""  # the latest exception that was taken for NaN

    def _call(self, values: Mapping[str, Any], outputs: Array) -> Array:
        theta = Theta({**self.constants, **values}, self.known, self.asked)
        try:
            returned = self.function(theta, self.observed.copy(), outputs.copy())
            density = np.asarray(returned)
        except (ArithmeticError, AssertionError, ValueError) as error:
            self.complaint = explain(error)
            return np.full(outputs.shape, np.nan)
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from None
        except Exception as error:
            hint = suggest(str(error.args[0]), theta) if isinstance(error, KeyError) and error.args else ""
            raise InputError(f"{self.place}: raised {explain(error)}.{hint}") from None
        if density.shape == () and density.dtype.kind == "f" and not np.isfinite(density):
            return np.full(outputs.shape, np.nan)
        if density.shape != outputs.shape or density.dtype.kind not in "fiu":
            raise InputError(
                f"{self.place}: returned {returned!r:.60}. It must return the log density of each row, "
                f"with shape {outputs.shape}, and not their sum."
            )
        return density

    def _one(self, point: Vector, outputs: Vector) -> Array:
        values = {
            name: point.item(at) if isinstance(at, int) else point[at].copy()
            for name, at in self.free.items()
        }
        if self.vectorized:
            values = {name: np.reshape(value, (1, -1)) for name, value in values.items()}
            return np.asarray(self._call(values, outputs[None])[0])
        return self._call(values, outputs)

    def __call__(self, points: Matrix, outputs: Matrix) -> Matrix:
        with np.errstate(all="ignore"):
            if self.vectorized and len(points) > 1:
                values = {
                    name: points[:, at].reshape(len(points), -1).copy() for name, at in self.free.items()
                }
                density = self._call(values, outputs)
                if not np.isfinite(density).all(axis=1).any():  # one point may have spoilt the batch
                    return np.array([self._one(*pair) for pair in zip(points, outputs, strict=True)], float)
                if not np.allclose(
                    density[-1], self._one(points[-1], outputs[-1]), rtol=1e-6, equal_nan=True
                ):
                    raise InputError(
                        f"{self.place}: differs between a batch and a single call. It must treat each row of "
                        "its (n, 1) parameters on its own. If it cannot, set vectorized = false."
                    )
                return density
            return np.array([self._one(*pair) for pair in zip(points, outputs, strict=True)], float)


@dataclass(frozen=True)
class Probed:
    caller: Caller  # which hands the function only the parameters that it reads
    peak: Vector
    width: Vector
    coupled: bool


def _coupled(curve: Callable[[Matrix], Matrix], peak: Vector, width: Vector) -> bool:
    """Whether moving some rows' outputs changes the other rows' densities."""
    rng = stream(0, "coupled rows")
    for base in (peak, peak + 0.3 * width, peak - 0.3 * width):
        moved = rng.random((4, len(peak))) < 0.5
        moved[0], moved[1] = np.arange(len(peak)) % 2 == 0, np.arange(len(peak)) % 2 == 1
        before, after = curve(base[None]), curve(base + 0.1 * width * moved)
        with np.errstate(all="ignore"):
            if (abs(after - before) > 1e-9 * (1 + abs(before)))[~moved].any():
                return True
    return False


def probe(caller: Caller, parameters: Parameters, declared: bool) -> Probed:
    """Try it, with no model. It will get the parameters that it asks for, if none are `declared`."""

    def curve(outputs: Matrix) -> Matrix:
        return caller(np.tile(parameters.start, (len(outputs), 1)), outputs)

    with np.errstate(all="ignore"):
        peak, width = locate(curve, caller.observed)
    near = np.array([peak, peak + 0.1 * width, peak - 0.1 * width])
    if not np.isfinite(curve(near)).any():
        cause = f": it raised {caller.complaint}" if caller.complaint else ""
        raise InputError(
            f"{caller.place}: gave no finite density at the start, for outputs of any size{cause}."
        )
    if not declared:
        points = parameters.sample(stream(0, "what is read"), PROBES)
        caller(points, np.resize(near, (PROBES, len(peak))))
        caller = replace(caller, free={name: at for name, at in caller.free.items() if name in caller.asked})
    return Probed(caller, peak, width, _coupled(curve, peak, width))
