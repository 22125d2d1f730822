"""The `constraints` list, and the expressions of the [derived] table."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from covey.errors import InputError, listing
from covey.job.places import check_name, in_order
from covey.job.schema import JobKeys
from covey.problem.arrays import Array, Vector
from covey.problem.expressions import WORD, Expression, parse_expression
from covey.problem.parameters import Parameters
from covey.problem.priors.constraints import Constraints, sizes_of

Fixed = Mapping[str, float | Vector]


def is_function(given: object) -> bool:
    """Whether a derived quantity is code. The colon of an expression's slice is between brackets."""
    return not isinstance(given, str) or ":" in re.sub(r"\[.*?\]", "", given)


def read_expressions(keys: JobKeys, parameters: Parameters, fixed: Fixed, job: str) -> dict[str, Expression]:
    """The derived quantities that are expressions, each after those that it uses."""
    for name in keys.derived:
        check_name(name, f"{job}: derived.{name}")
        if name in keys.parameters or name.removesuffix("_dim_0") in {*keys.parameters, *keys.derived} - {
            name
        }:
            raise InputError(f'{job}: derived.{name}: "{name}" already names a parameter or an axis.')
    texts = {name: given for name, given in keys.derived.items() if not is_function(given)}
    needs = {name: WORD.findall(text) for name, text in texts.items()}
    sizes, found = sizes_of(parameters.places, fixed), {}
    for name in in_order(needs, f"{job}: derived", "the quantities"):
        found[name] = parse_expression(texts[name], sizes, f"{job}: derived.{name}")
        sizes[name] = found[name].size
    return found


def _read(keys: JobKeys, parameters: Parameters, fixed: Fixed, job: str) -> Constraints:
    derived = read_expressions(keys, parameters, fixed, job)
    sizes, used = (
        sizes_of(parameters.places, fixed) | {name: e.size for name, e in derived.items()},
        set[str](),
    )
    for number, text in enumerate(keys.constraints):
        used.update(parse_expression(text, sizes, f"{job}: constraints[{number}]", condition=True).names)
    for name, expression in reversed(derived.items()):
        used.update(expression.names if name in used else ())
    definitions = {name: expression.text for name, expression in derived.items() if name in used}
    return Constraints(tuple(keys.constraints), {k: v for k, v in fixed.items() if k in used}, definitions)


def _broken(parameters: Parameters, points: Array) -> list[str]:
    """The constraints that fail at all these points or, if none does, at many."""
    assert parameters.conditions
    shares = [1 - (margins > 0).all(axis=-1).mean() for margins in parameters.conditions.margins(points)]
    least = 1.0 if max(shares) == 1 else max(shares) / 4
    return [text for text, share in zip(parameters.conditions.texts, shares, strict=True) if share >= least]


def _feasible_start(parameters: Parameters, keys: JobKeys, job: str) -> Vector:
    """A central point, at which each parameter that the constraints leave alone keeps its start."""
    conditions, feasible, start = parameters.conditions, parameters.feasible, parameters.start
    assert conditions
    if feasible.log_mass == -np.inf:
        broken = _broken(parameters, parameters.from_normal(feasible.points))
        raise InputError(
            f"{job}: constraints: no point of the priors was found to satisfy {listing(broken)}"
            f"{' together' * (len(broken) > 1)}. Check the signs and the priors' bounds. "
            "For an equality, compute one parameter from the others."
        )
    middle = feasible.points.mean(axis=0)
    order = np.argsort(((feasible.points - middle) ** 2).sum(axis=1))
    points = parameters.from_normal(np.vstack([middle, feasible.points[order]]))
    given = np.array([keys.parameters[b.name].start is not None for b in parameters.blocks for _ in b.priors])
    alone = np.array([parameters.alone(index) for index in range(parameters.size)])
    points = np.where(given | alone, start, points)
    if not (usable := np.isfinite(parameters.log_prior(points))).any():
        names = [name for name in conditions.places if keys.parameters[name].start is not None]
        raise InputError(
            f"{job}: constraints: the start of {listing(names)} breaks "
            f"{listing(_broken(parameters, points[0]))}. Give another, or none."
        )
    return np.asarray(points[usable.argmax()])


def constrained(parameters: Parameters, keys: JobKeys, fixed: Fixed, job: str) -> Parameters:
    """With the job's constraints, and a start that is clear of them."""
    if not keys.constraints:
        return parameters
    constraints = _read(keys, parameters, fixed, job)
    parameters = Parameters(parameters.blocks, parameters.correlation, constraints)
    assert parameters.conditions
    # Equal priors have equal medians but for rounding, and such a start is on the edge.
    steps = 1e-6 * np.diag(parameters.typical)[parameters.constrained]
    near = parameters.start + np.vstack([0 * parameters.start, steps, -steps])
    if parameters.conditions.hold(near).all():
        return parameters
    start = _feasible_start(parameters, keys, job)
    blocks = [replace(b, start=tuple(start[parameters.spans[b.name]].tolist())) for b in parameters.blocks]
    return Parameters(blocks, parameters.correlation, constraints)
