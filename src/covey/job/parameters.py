"""The [parameters] and [[correlations]] tables."""

from collections.abc import Collection, Mapping, Sequence
from math import inf, isfinite, isnan

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.schema import MOST_PARAMETERS, CorrelationKeys, ParameterKeys
from covey.problem.arrays import Matrix, Vector
from covey.problem.parameters import Parameter, Parameters
from covey.problem.priors import FAMILIES, Prior

COMMON_KEYS = {"prior", "size", "unit", "start", "lower", "upper"}


def check_name(name: str, place: str) -> None:
    """Names become netCDF variables."""
    if name in ("chain", "draw"):
        raise InputError(f'{place}: "{name}" names an axis of the result. Choose another name.')
    if not name.strip(".") or "/" in name or not name.isprintable() or name != name.strip():
        raise InputError(f'{place}: a name must be printable, with no "/" and no space at either end.')


def _elements(keys: ParameterKeys, place: str) -> tuple[list[dict[str, float]], bool]:
    """The numeric keys for each element, and whether this is a vector."""
    given = keys.model_dump(exclude_none=True, exclude={"prior", "size", "unit"})
    lengths = {key: len(value) for key, value in given.items() if isinstance(value, list)}
    size = keys.size or next(iter(lengths.values()), 1)
    for key, length in lengths.items():
        if length != size or not length:
            raise InputError(
                f"{place}.{key}: has {length} values, but the parameter has {size or 'no size'}."
            )
    elements = [
        {key: value[i] if key in lengths else value for key, value in given.items()} for i in range(size)
    ]
    return elements, bool(keys.size or lengths)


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
        raise InputError(f"{place}: is used as a noise level, so it must be able to exceed 0.")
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


def _free(name: str, keys: ParameterKeys, positive: bool, place: str) -> Parameter:
    if keys.prior is None:
        raise InputError(f'{place}: give a "prior", or a "value" to fix it.')
    if keys.prior not in FAMILIES:
        advice = suggest(keys.prior, FAMILIES) or f" The priors are {listing(FAMILIES)}."
        raise InputError(f'{place}.prior: unknown prior "{keys.prior}".{advice}')
    elements, vector = _elements(keys, place)
    priors = tuple(_prior(keys.prior, given, positive, place) for given in elements)
    starts = tuple(_start(p, given.get("start"), place) for p, given in zip(priors, elements, strict=True))
    return Parameter(name, priors, starts, vector, keys.unit)


def _fixed(keys: ParameterKeys, place: str) -> float | Vector:
    for key in sorted(keys.model_fields_set - {"value", "size", "unit"}):
        raise InputError(f'{place}.{key}: a parameter with a "value" is fixed, and takes no "{key}".')
    elements, vector = _elements(keys, place)
    return np.array([given["value"] for given in elements], float) if vector else float(elements[0]["value"])


def check_correlation(matrix: Matrix, place: str) -> None:
    if not np.allclose(matrix, matrix.T, rtol=0, atol=1e-5):
        row, column = np.unravel_index(abs(matrix - matrix.T).argmax(), matrix.shape)
        raise InputError(f"{place}: the matrix is not symmetric at row {row + 1}, column {column + 1}.")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InputError(f"{place}: the matrix is not positive definite.") from None


def _correlation(groups: Sequence[CorrelationKeys], parameters: Parameters, name: str) -> Matrix:
    matrix = np.eye(parameters.size)
    known = {label: [i] for i, label in enumerate(parameters.labels)}
    known |= {block: list(range(span.start, span.stop)) for block, span in parameters.spans.items()}
    taken: set[int] = set()
    for number, group in enumerate(groups):
        place, members = f"{name}: correlations[{number}]", []
        for label in group.parameters:
            if label not in known:
                raise InputError(f'{place}.parameters: no free parameter "{label}".{suggest(label, known)}')
            if taken & set(known[label]):
                raise InputError(f'{place}.parameters: "{label}" is named twice.')
            if parameters.priors[known[label][0]].family != "normal":
                raise InputError(f'{place}.parameters: "{label}" must have a normal prior.')
            taken |= set(known[label])
            members += known[label]
        if not members or [len(row) for row in group.matrix] != [len(members)] * len(members):
            raise InputError(f"{place}.matrix: must have {len(members)} rows of {len(members)} numbers.")
        block = np.array(group.matrix, float)
        if not np.allclose(np.diag(block), 1):
            raise InputError(f"{place}.matrix: holds correlations, so its diagonal must be 1.")
        check_correlation(block, f"{place}.matrix")
        matrix[np.ix_(members, members)] = (block + block.T) / 2
    return matrix


def read_parameters(
    tables: Mapping[str, ParameterKeys],
    correlations: Sequence[CorrelationKeys],
    positive: Collection[str],
    name: str,
) -> tuple[Parameters, dict[str, float | Vector]]:
    """The free parameters and the fixed values. Those named in `positive` are bounded below by 0."""
    blocks, fixed, count = [], {}, 0
    for key, keys in tables.items():
        place = f"{name}: parameters.{key}"
        check_name(key, place)
        if key.removesuffix("_dim_0") in tables.keys() - {key}:
            raise InputError(f'{place}: "{key}" names an axis of the result. Choose another name.')
        if keys.value is not None:
            fixed[key] = _fixed(keys, place)
            continue
        blocks.append(_free(key, keys, key in positive, place))
        count += len(blocks[-1].priors)
        if count > MOST_PARAMETERS:
            raise InputError(f"{place}: a job may have at most {MOST_PARAMETERS:,} free parameters.")
    if not blocks:
        raise InputError(f"{name}: parameters: no parameter has a prior, so there is nothing to calibrate.")
    parameters = Parameters(blocks)
    if correlations:
        parameters = Parameters(blocks, _correlation(correlations, parameters, name))
    return parameters, fixed
