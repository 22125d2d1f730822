"""The account of a method's model runs: how many, and which failed where."""

from collections.abc import Sequence

import numpy as np

from covey.problem.arrays import Matrix, Vector, record
from covey.problem.seams import Status

FAILURES_KEPT = 300
TRIED_KEPT = 4000
KINDS_KEPT = 256


@record
class Failure:
    point: Vector
    status: int
    message: str


@record
class Account:
    counts: tuple[int, ...] = (0,) * len(Status)  # runs, by Status
    failures: tuple[Failure, ...] = ()  # the latest few hundred
    tried: Matrix | None = None  # once any run has failed: the latest points, each followed by its Status
    probes: int = 0  # runs that were made again, to tell failures from an outage
    believed: tuple[int, ...] = ()  # the kinds of failure that this has shown to be real

    @property
    def evaluations(self) -> int:
        return sum(self.counts) + self.probes

    @property
    def failed(self) -> int:
        return sum(self.counts[Status.INFEASIBLE + 1 :])


def merge(accounts: Sequence[Account]) -> Account:
    counts = np.sum([account.counts for account in accounts], axis=0)
    failures = [failure for account in accounts for failure in account.failures]
    tried = [account.tried for account in accounts if account.tried is not None]
    latest = np.concatenate(tried)[-TRIED_KEPT:] if tried else None
    probes = sum(account.probes for account in accounts)
    believed = tuple(dict.fromkeys(kind for account in accounts for kind in account.believed))[-KINDS_KEPT:]
    return Account(tuple(counts.tolist()), tuple(failures[-FAILURES_KEPT:]), latest, probes, believed)
