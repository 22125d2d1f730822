"""The account of a method's model runs: how many, and which failed where."""

from collections.abc import Sequence

import numpy as np

from covey.problem.arrays import Vector, record
from covey.problem.seams import Status

FAILURES_KEPT = 500


@record
class Failure:
    point: Vector
    status: int
    message: str


@record
class Account:
    counts: tuple[int, ...] = (0,) * len(Status)  # runs, by Status
    failures: tuple[Failure, ...] = ()  # the latest few hundred

    @property
    def evaluations(self) -> int:
        return sum(self.counts)

    @property
    def failed(self) -> int:
        return sum(self.counts[Status.INFEASIBLE + 1 :])


def merge(accounts: Sequence[Account]) -> Account:
    counts = np.sum([account.counts for account in accounts], axis=0)
    failures = [failure for account in accounts for failure in account.failures]
    return Account(tuple(counts.tolist()), tuple(failures[-FAILURES_KEPT:]))
