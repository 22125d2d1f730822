"""One named parameter as a job states it, and the joint prior that such statements add up to."""

import dataclasses
from collections.abc import Sequence
from graphlib import TopologicalSorter

import numpy as np

from covey.problem.arrays import Indices, Matrix, record
from covey.problem.priors.conditional import Conditional
from covey.problem.priors.copula import Copula, Field, Inferred, Stated, components
from covey.problem.priors.prior import Prior
from covey.problem.priors.ties import Ties


@record
class Parameter:
    """One named free parameter: a number, or a vector with a prior and a start for each element.

    In a hierarchy `priors` only resemble the marginal priors. The real ones are `stated`, with the keys
    in `links` taken from the parameters at those indices.
    """

    name: str
    priors: tuple[Prior, ...]
    start: tuple[float, ...]
    vector: bool = False
    unit: str = ""
    stated: tuple[Prior, ...] = ()
    links: dict[str, Indices] = dataclasses.field(default_factory=dict)
    field: Field | None = None
    per: str = ""  # the experiment whose fitted members each have an element
    members: tuple[str, ...] = ()
    confined: bool = False  # whether each element is seen only by the members of its name

    @property
    def labels(self) -> list[str]:
        if not self.vector:
            return [self.name]
        return [f"{self.name}[{element}]" for element in self.members or range(len(self.priors))]

    @property
    def parents(self) -> list[int]:
        linked = {index for indices in self.links.values() for index in indices.tolist()}
        return sorted(linked.union(self.field.length.parameters if self.field else ()))

    def conditional(self, first: int, elements: Indices) -> Conditional:
        """Of some elements, where the parameter's first has this index."""
        priors = self.stated or self.priors
        links = {key: parents[elements] for key, parents in self.links.items()}
        return Conditional(first + elements, [priors[element] for element in elements], links)


def tie(blocks: Sequence[Parameter], correlation: Matrix | None) -> tuple[Ties | None, Matrix | None]:
    """The ties, if there are any; and the correlations that are left, which are among plain normal priors."""
    owners = np.repeat(range(len(blocks)), [len(block.priors) for block in blocks])
    firsts = np.searchsorted(owners, range(len(blocks))).tolist()
    tied = np.array([bool(block.links or block.field) for block in blocks])[owners]
    normal = np.array([prior.family == "normal" for block in blocks for prior in block.priors])
    copulas: list[Copula] = []
    left = None if correlation is None else correlation.copy()
    if left is not None:
        for members in components(left):
            if tied[members].any() or not normal[members].all():
                square = np.ix_(members, members)
                copulas.append(Stated(members, left[square]))
                tied[members], left[square] = True, np.eye(len(members))
    if not tied.any():
        return None, correlation
    for number, block in enumerate(blocks):
        if field := block.field:
            members, length = np.flatnonzero(owners == number), np.array([field.length.value])
            stated = field.length.index is None
            copulas.append(Stated(members, field.correlation(length)) if stated else Inferred(members, field))
    graph = {number: owners[block.parents].tolist() for number, block in enumerate(blocks)}
    conditionals = [
        blocks[number].conditional(firsts[number], np.flatnonzero(tied[owners == number]))
        for number in TopologicalSorter(graph).static_order()
        if tied[owners == number].any()
    ]
    return Ties(len(owners), conditionals, copulas), left if left is not None and components(left) else None
