"""The [parameters] table, with the correlations and constraints that tie its entries together."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.constraints import constrained
from covey.job.correlations import field_places, read_correlations
from covey.job.places import at, check_name, in_order
from covey.job.priors import Parent, length_of, marginal, named_keys, read_fixed, read_free, require_family
from covey.job.schema import JobKeys
from covey.job.statistical_keys import MOST_PARAMETERS, ParameterKeys
from covey.problem.arrays import Matrix, Vector
from covey.problem.parameters import Parameter, Parameters
from covey.problem.priors import FAMILIES
from covey.problem.priors.copula import Field
from covey.problem.quantity import Quantity
from covey.problem.seams import stream

__all__ = ["check_name", "read_parameters"]

MOST_WITH_INFERRED_LENGTH = 200  # elements of a field
MARGINAL_DRAWS = 1000

Members = Mapping[
    str, Sequence[str]
]  # for each experiment, the names of those that are fitted, if it has any


def _owner(name: str) -> str:
    """The parameter that a name, or an element's, belongs to."""
    return name.partition("[")[0]


class _Reader:
    def __init__(self, tables: Mapping[str, ParameterKeys], members: Members, folder: Path, job: str) -> None:
        self._job, self._members, self._folder = job, members, folder
        for name in tables:
            check_name(name, self._place(name))
            if name.removesuffix("_dim_0") in tables.keys() - {name}:
                raise InputError(
                    f'{self._place(name)}: "{name}" names an axis of the result. Choose another name.'
                )
        self.fixed = {
            name: read_fixed(k, self._place(name)) for name, k in tables.items() if k.value is not None
        }
        self._free = {name: self._with_fixed(keys) for name, keys in tables.items() if keys.value is None}
        self._places: dict[str, Matrix] = {}
        self._sizes: dict[str, int | None] = {}
        self._firsts: dict[str, int] = {}
        self._blocks: dict[str, Parameter] = {}
        count = 0
        for name, keys in self._free.items():
            self._firsts[name], self._sizes[name] = count, self._size(name, keys)
            if (count := count + (self._sizes[name] or 1)) > MOST_PARAMETERS:
                raise InputError(
                    f"{self._place(name)}: a job may have at most {MOST_PARAMETERS:,} free parameters."
                )

    def _place(self, name: str) -> str:
        return f"{self._job}: parameters.{name}"

    def _with_fixed(self, keys: ParameterKeys) -> ParameterKeys:
        """With a number in the place of each fixed parameter's name."""
        known = {name: np.asarray(value).tolist() for name, value in self.fixed.items()}
        known |= {
            f"{n}[{i}]": v
            for n, values in known.items()
            if isinstance(values, list)
            for i, v in enumerate(values)
        }
        changes = {key: known[name] for key, name in named_keys(keys).items() if name in known}
        if keys.field and isinstance(length := known.get(str(keys.field.length)), float) and length > 0:
            changes["field"] = keys.field.model_copy(update={"length": length})
        return keys.model_copy(update=changes)

    def _size(self, name: str, keys: ParameterKeys) -> int | None:
        place, size = self._place(name), None
        if keys.per is not None:
            if keys.per not in self._members:
                raise InputError(
                    f'{place}.per: there is no experiment "{keys.per}".{suggest(keys.per, self._members)}'
                )
            if not (size := len(self._members[keys.per])):
                raise InputError(f'{place}.per: "{keys.per}" has no members. Give it "group" or "each".')
            for key in (
                key for key, value in keys if isinstance(value, list) or (key in ("size", "field") and value)
            ):
                raise InputError(
                    f'{place}.{key}: with "per", every member has the same prior, of one number.'
                )
        if keys.field:
            with at(f"{place}.field.points"):
                self._places[name] = field_places(keys.field, self._folder)
            size = len(self._places[name])
            if keys.size not in (None, size):
                raise InputError(f"{place}.size: is {keys.size:,}, but the field has {size:,} points.")
        return length_of(keys, size, place)

    def _needs(self, keys: ParameterKeys) -> dict[str, str]:
        length = keys.field.length if keys.field else None
        return named_keys(keys) | ({"field.length": length} if isinstance(length, str) else {})

    def _parent(self, child: str, name: str, size: int) -> Parent:
        block = self._blocks.get(name) or self._blocks.get(_owner(name))
        if block is None or (name != block.name and (block.per or name not in block.labels)):
            known = [*self._free, *self.fixed]
            if re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", name.strip()):
                raise InputError(
                    f"must be a valid number or a valid list, not {name!r}. Leave out the quotes."
                )
            raise InputError(
                f'there is no parameter "{name}".{suggest(name, known) or f" They are {listing(known)}."}'
            )
        elements = (
            np.arange(len(block.priors)) if name == block.name else np.array([block.labels.index(name)])
        )
        whole = name == block.name and block.vector
        if whole and (len(elements) != size or block.per != (self._free[child].per or "")):
            advice = f'Give both per = "{block.per}".' if block.per else f'Name one, such as "{name}[0]".'
            raise InputError(f'the elements of "{name}" do not pair with those of "{child}". {advice}')
        elements = np.resize(elements, size)
        bounds = np.array([(prior.lower, prior.upper) for prior in block.stated or block.priors])[elements].T
        return Parent(name, self._firsts[block.name] + elements, np.array(block.start)[elements], *bounds)

    def _field(self, name: str) -> Field | None:
        if not (keys := self._free[name].field):
            return None
        if not isinstance(keys.length, str):
            return Field(self._places[name], keys.kernel, Quantity(keys.length))
        with at(f"{self._place(name)}.field.length"):
            if len(self._places[name]) > MOST_WITH_INFERRED_LENGTH:
                raise InputError(
                    f"can be inferred for at most {MOST_WITH_INFERRED_LENGTH} points. Give a number."
                )
            index = int(self._parent(name, keys.length, 1).indices[0])
        return Field(self._places[name], keys.kernel, Quantity(index=index))

    def blocks(self, positive: Collection[str]) -> list[Parameter]:
        needs, positive = {}, set(positive)
        for name, keys in self._free.items():
            scales = (*FAMILIES[require_family(keys, self._place(name))].positive, "field.length")
            positive.update(parent for key, parent in self._needs(keys).items() if key in scales)
            needs[name] = [
                each if each in self._free else _owner(each) for each in self._needs(keys).values()
            ]
        for name in in_order(needs, f"{self._job}: parameters", "the priors"):
            keys, size, parents = self._free[name], self._sizes[name], {}
            for key, parent in named_keys(keys).items():
                with at(f"{self._place(name)}.{key}"):
                    parents[key] = self._parent(name, parent, size or 1)
            block = read_free(name, keys, size, parents, positive, self._place(name))
            members = tuple(self._members[keys.per]) if keys.per else ()
            self._blocks[name] = replace(block, field=self._field(name), per=keys.per or "", members=members)
        return [self._blocks[name] for name in self._free]


def _with_marginals(parameters: Parameters) -> list[Parameter]:
    """A hierarchy's members get plain priors that resemble their marginal ones, for scales and figures."""
    draws, blocks = parameters.sample(stream(0, "marginal priors"), MARGINAL_DRAWS), []
    for block in parameters.blocks:
        if block.links:
            own = draws[:, parameters.spans[block.name]].T
            alike = [marginal(block.stated[0], own.ravel())] * len(own) if block.per else None
            block = replace(block, priors=tuple(alike or map(marginal, block.stated, own)))
        blocks.append(block)
    return blocks


def read_parameters(
    keys: JobKeys, positive: Collection[str], members: Members, folder: Path, job: str
) -> tuple[Parameters, dict[str, float | Vector]]:
    """The free parameters and the fixed values. Those named in `positive` are bounded below by 0."""
    reader = _Reader(keys.parameters, members, folder, job)
    if not (blocks := reader.blocks(positive)):
        raise InputError(f"{job}: parameters: no parameter has a prior, so there is nothing to calibrate.")
    asked = {(name, used) for name, own in keys.experiments.items() for used in own.uses or ()}
    blocks = [
        replace(
            block,
            confined=bool(block.per) and all(name == block.per for name, used in asked if used == block.name),
        )
        for block in blocks
    ]
    parameters = Parameters(blocks)
    if any(block.links for block in blocks):
        parameters = Parameters(_with_marginals(parameters))
    if keys.correlations:
        parameters = Parameters(
            parameters.blocks, read_correlations(keys.correlations, parameters, folder, job)
        )
    return constrained(parameters, keys, reader.fixed, job), reader.fixed
