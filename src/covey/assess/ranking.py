"""Which of several posteriors of the same data does best, and whether that can be told."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, isfinite, log, nan, sqrt

import numpy as np
from scipy import special as sp

from covey.problem.arrays import Indices, Vector

STRONG = log(20)  # a Bayes factor that counts (Kass and Raftery 1995)
LEAST_GAIN = 4.0  # in the left-out score; below it the error is too small (Sivula et al. 2020)
CONFIDENCE = 0.977  # two standard errors, of many units
HIGHEST_K = 0.7
UNSURE = 2.0  # what a unit's score may be too high by, for each unit of Pareto k


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    log_evidence: float  # NaN if it has none
    log_evidence_error: float
    scores: Vector  # each unit's left-out log density
    pareto_k: Vector

    @property
    def score(self) -> float:
        return float(self.scores.sum())

    @property
    def unreliable(self) -> int:
        return int((~(self.pareto_k <= HIGHEST_K)).sum())


def standard_error(values: Vector, clusters: Indices) -> float:
    """Of their sum, where only those in different clusters are independent."""
    sums = np.bincount(clusters, values - values.mean())
    return sqrt(float(sums @ sums) * len(sums) / (len(sums) - 1)) if len(sums) > 1 else nan


def wins_by_evidence(first: Entry, second: Entry) -> bool:
    error = hypot(first.log_evidence_error, second.log_evidence_error)
    return first.log_evidence - second.log_evidence > STRONG + 2 * error


def wins_by_score(first: Entry, second: Entry, clusters: Indices) -> bool:
    """Importance sampling flatters a unit that it cannot reach, so a winner must have that to spare."""
    gains = first.scores - second.scores
    needed = float(sp.stdtrit(clusters.max(), CONFIDENCE)) * standard_error(gains, clusters)
    flattery = UNSURE * float(np.minimum(first.pareto_k[first.pareto_k > HIGHEST_K], 10).sum())
    return isfinite(needed) and float(gains.sum()) - flattery > max(LEAST_GAIN, needed)


def beats(first: Entry, second: Entry, clusters: Indices) -> bool:
    """By at least one measure, while the other does not say the opposite."""
    wins, loses = (
        wins_by_evidence(a, b) or wins_by_score(a, b, clusters) for a, b in ((first, second), (second, first))
    )
    return wins and not loses


def unbeaten(entries: Sequence[Entry], clusters: Indices) -> list[Entry]:
    found = [entry for entry in entries if not any(beats(other, entry, clusters) for other in entries)]
    return found or list(entries)
