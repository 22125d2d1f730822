"""One entry of the [parameters] table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from math import inf, isfinite, isnan

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.statistical_keys import ParameterKeys
from covey.problem.arrays import Indices, Vector
from covey.problem.parameters import Parameter
from covey.problem.priors import FAMILIES, Prior

COMMON_KEYS = {"start", "lower", "upper"}
SHAPE_KEYS = {"prior", "size", "unit", "per", "field"}


@dataclass(frozen=True)
class Parent:
    """What supplies one key of a prior, element by element."""

    name: str
    indices: Indices
    start: Vector
    lower: Vector
    upper: Vector


def named_keys(keys: ParameterKeys) -> dict[str, str]:
    """Those whose value is another parameter's name."""
    return {key: value for key, value in keys if isinstance(value, str) and key not in SHAPE_KEYS}


def length_of(keys: ParameterKeys, size: int | None, place: str) -> int | None:
    """None for a scalar. `size` is what the job says elsewhere."""
    lengths = {key: len(value) for key, value in keys if isinstance(value, list)}
    size = size or keys.size or next(iter(lengths.values()), None)
    for key, length in lengths.items():
        if length != size or not length:
            raise InputError(
                f"{place}.{key}: has {length} values, but the parameter has {size or 'no size'}."
            )
    return size


def _elements(keys: ParameterKeys, size: int | None) -> list[dict[str, float]]:
    given = keys.model_dump(exclude_none=True, exclude=SHAPE_KEYS)
    return [{key: v[i] if isinstance(v, list) else v for key, v in given.items()} for i in range(size or 1)]


def read_fixed(keys: ParameterKeys, place: str) -> float | Vector:
    for key in sorted(keys.model_fields_set - {"value", "size", "unit"}):
        raise InputError(f'{place}.{key}: a parameter with a "value" is fixed, and takes no "{key}".')
    size = length_of(keys, None, place)
    values = [given["value"] for given in _elements(keys, size)]
    return np.array(values, float) if size else float(values[0])


def _prior(name: str, given: Mapping[str, float], positive: bool, place: str) -> Prior:
    family = FAMILIES[name]
    takes = f"A {name} prior takes {listing(family.arguments)}." if family.arguments else ""
    for key in given.keys() - COMMON_KEYS - set(family.arguments):
        raise InputError(f"{place}.{key}: not a key of a {name} prior. {takes}".strip())
    for key in family.arguments:
        if key not in given:
            raise InputError(f'{place}: the key "{key}" is missing. {takes}')
        if not isfinite(given[key]):
            raise InputError(f"{place}.{key}: must be finite for a {name} prior.")
        if key in family.positive and given[key] <= 0:
            raise InputError(f"{place}.{key}: must be greater than 0, not {given[key]:g}.")
    lower, upper = given.get("lower", -inf), given.get("upper", inf)
    if isnan(lower) or isnan(upper) or lower >= upper:
        raise InputError(f"{place}: lower ({lower:g}) must be less than upper ({upper:g}).")
    lower, upper = max(lower, family.support[0], 0.0 if positive else -inf), min(upper, family.support[1])
    if positive and upper <= 0:
        raise InputError(f"{place}: is used as a noise level or a scale, so it must be able to exceed 0.")
    if name == "flat" and isfinite(upper - lower):
        return Prior("uniform", (lower, upper), lower, upper)
    prior = Prior(name, tuple(float(given[key]) for key in family.arguments), float(lower), float(upper))
    if lower >= upper or not prior.mass > 0:
        raise InputError(f"{place}: the {name} prior has no mass between {lower:g} and {upper:g}.")
    return prior


def _start(prior: Prior, given: float | None, place: str) -> float:
    if given is None:
        if not prior.proper:
            raise InputError(f'{place}: a flat prior needs a "start".')
        inside = prior.family == "normal" and prior.lower < prior.arguments[0] < prior.upper
        given = prior.arguments[0] if inside else float(prior.quantile(0.5))
    if not np.isfinite(prior.log_density(np.array(given))):
        raise InputError(f"{place}.start: the prior, {prior}, rules out {given:g}. Give another start.")
    return float(given)


def require_family(keys: ParameterKeys, place: str) -> str:
    if keys.prior is None:
        raise InputError(f'{place}: give a "prior", or a "value" to fix it.')
    if keys.prior not in FAMILIES:
        advice = suggest(keys.prior, FAMILIES) or f" The priors are {listing(FAMILIES)}."
        raise InputError(f'{place}.prior: unknown prior "{keys.prior}".{advice}')
    return keys.prior


def _widened(prior: Prior, parents: Mapping[str, Parent], element: int, positive: bool) -> Prior:
    """With the bounds that hold whatever the parents' values, and in words that name the parents."""
    family, names = FAMILIES[prior.family], {key: parent.name for key, parent in parents.items()}
    floor, ceiling = max(family.support[0], 0.0 if positive else -inf), family.support[1]
    lower = max(parents["lower"].lower[element], floor) if "lower" in parents else prior.lower
    upper = min(parents["upper"].upper[element], ceiling) if "upper" in parents else prior.upper
    arguments = (names.get(key, f"{v:g}") for key, v in zip(family.arguments, prior.arguments, strict=True))
    text = f"{prior.family}({', '.join(arguments)})"
    if "lower" not in family.arguments and (prior.lower, prior.upper) != family.support:
        text += f" in [{names.get('lower', f'{lower:g}')}, {names.get('upper', f'{upper:g}')}]"
    return replace(prior, lower=float(lower), upper=float(upper), stands_for=text)


def read_free(
    name: str,
    keys: ParameterKeys,
    size: int | None,
    parents: Mapping[str, Parent],
    positive: Collection[str],
    place: str,
) -> Parameter:
    """With parents, its `priors` are those at the parents' starts, until `marginal` replaces them."""
    family, priors, starts, stated = require_family(keys, place), [], [], []
    for i, given in enumerate(_elements(keys, size)):
        given |= {key: float(parent.start[i]) for key, parent in parents.items()}
        above = name in positive or f"{name}[{i}]" in positive
        try:
            prior = _prior(family, given, above, place)
            starts.append(_start(prior, given.get("start"), place))
        except InputError as error:
            whose = listing(parent.name for parent in parents.values())
            raise InputError(f"{error} That is at the start of {whose}." if parents else str(error)) from None
        if not prior.proper and (parents or keys.field or keys.per):
            raise InputError(
                f'{place}: a flat prior cannot have "per" or "field", or name another parameter.'
            )
        priors.append(prior)
        stated += [_widened(prior, parents, i, above)] if parents else []
    links = {key: parent.indices for key, parent in parents.items()}
    return Parameter(name, tuple(priors), tuple(starts), size is not None, keys.unit, tuple(stated), links)


def marginal(stated: Prior, draws: Vector) -> Prior:
    """A plain prior with the centre and spread of these draws from a conditional one."""
    logged = FAMILIES[stated.family].support == (0, inf)
    with np.errstate(all="ignore"):
        low, middle, high = np.nanquantile(
            np.log(np.maximum(draws, 1e-300)) if logged else draws, [0.16, 0.5, 0.84]
        )
    spread = max(float(high - low) / 2, 1e-12 * abs(float(middle)), 1e-300)
    return replace(stated, family="lognormal" if logged else "normal", arguments=(float(middle), spread))
