"""How much of the posterior the failed runs could have cut off."""

from covey.problem.account import Account
from covey.problem.arrays import Array, record
from covey.problem.posterior import Problem


@record
class Cut:
    mass: float
    account: str
    doubts: tuple[str, ...]


def cut_off(problem: Problem, account: Account, marked: Array | None, seed: int) -> Cut:
    raise NotImplementedError
