"""The state of the adaptive samplers between steps."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np

from covey.methods.mcmc.choice import METROPOLIS, Form
from covey.methods.mcmc.modes import Mode
from covey.methods.mcmc.proposal import Proposal
from covey.methods.mcmc.sketch import Sketcher
from covey.methods.mcmc.trials import Trial
from covey.problem.arrays import Vector, record

T = TypeVar("T")


@record
class Survey:
    """What the scouts have found."""

    modes: tuple[Mode, ...]
    scouts: int
    waves: int


@record
class Adaptation:
    survey: Survey
    sketcher: Sketcher
    way: str  # how the proposal was made
    proposal: Proposal
    forms: dict[str, Form]
    tries: int = 0  # proposals made since the modes last changed
    earlier: tuple[Trial, ...] = ()  # of the proposals before this one
    trial: Trial | None = None  # of this one, so far
    block: int = 0  # each chain's draws in the next block; 0 if that is yet to be planned
    stride: int = 1  # proposals for each draw
    look: int = 0  # the number of kept draws at which to judge them next
    rate: float = 0.0  # effective draws for each kept draw of a chain, when last judged
    moves: float = 0.0  # the acceptance rate times the kept draws
    visits: Vector | None = None  # kept draws in each basin
    audited: bool = False
    endless: tuple[str, ...] | None = None  # parameters along which the posterior is improper, once checked
    delivered: bool = False  # these draws have met a target, which has since been raised
    lengths: Vector | None = None  # of each kind of local step, once those are in use
    settling: int = 0  # blocks left in which to adjust them
    plain: Proposal | None = None  # Laplace's approximation, once the chains have left it

    @property
    def sampler(self) -> str:
        return METROPOLIS if self.way == METROPOLIS else self.proposal.sampler


def packed(value: T) -> T:
    """With every array in C order, as a checkpoint or another rank would give it back.

    BLAS rounds differently for other layouts, which would make the draws depend on interruptions.
    """
    result: Any = value
    if isinstance(value, np.ndarray):
        result = np.ascontiguousarray(value)
    elif isinstance(value, tuple):
        items = tuple(map(packed, value))
        result = value if all(new is old for new, old in zip(items, value, strict=True)) else items
    elif is_dataclass(value) and not isinstance(value, type):
        old = {field.name: getattr(value, field.name) for field in fields(value)}
        changed = {name: new for name, item in old.items() if (new := packed(item)) is not item}
        result = replace(value, **changed) if changed else value
    return cast(T, result)
