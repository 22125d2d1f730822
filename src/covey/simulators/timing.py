"""Model calls that are timed where they are made, so that no queue or network counts."""

from collections.abc import Sequence
from time import perf_counter

from covey.problem.arrays import Matrix
from covey.problem.seams import Runs
from covey.simulators.model import Model


class TimedRuns(list[Runs]):
    """The results of some calls, and how long each took."""

    def __init__(self, results: Sequence[Runs] = (), seconds: Sequence[float] = ()) -> None:
        super().__init__(results)
        self.seconds = list(seconds)


def timed(model: Model, batches: Sequence[Matrix]) -> TimedRuns:
    results = TimedRuns()
    for points in batches:
        began = perf_counter()
        results.append(model(points))
        results.seconds.append(perf_counter() - began)
    return results
