"""How well a posterior predicts members that it was not fitted to."""

import numpy as np
from scipy import special as sp

from covey.assess import bands
from covey.problem.arrays import Indices, Mask, Matrix, Vector, record
from covey.problem.likelihoods import Term

LEVEL = 0.9


def _rms(values: Vector) -> float:
    return float(np.sqrt(np.mean(values**2)))


@record
class HeldOut:
    """One observed column of an experiment's held-out members. Its arrays run over observations."""

    experiment: str
    column: str
    members: tuple[str, ...]
    member: Indices  # its place in `members`
    rows: Indices  # of the experiment's table
    observed: Vector
    mean: Vector  # of the prediction
    low: Vector  # the ends of the predictive band; NaN under a user's likelihood
    high: Vector
    log_score: float  # the mean log predictive density of an observation, given its member's earlier ones
    fitted_rmse: float  # for comparison: the error of the same prediction on the fitted members
    runs: int  # that gave outputs
    failed: int

    def _figures(self, chosen: Mask | slice) -> tuple[float, float]:
        inside = (self.low <= self.observed) & (self.observed <= self.high)
        coverage = float(inside[chosen].mean()) if np.isfinite(self.low).all() else np.nan
        return _rms((self.observed - self.mean)[chosen]), coverage

    @property
    def rmse(self) -> float:
        return self._figures(slice(None))[0]

    @property
    def coverage(self) -> float:
        """The share of the observations inside the band, which should be near LEVEL."""
        return self._figures(slice(None))[1]

    @property
    def by_member(self) -> dict[str, tuple[float, float]]:
        """The error and the coverage."""
        return {self.members[i]: self._figures(self.member == i) for i in np.unique(self.member)}


def held_out(term: Term, points: Matrix, outputs: Matrix, fitted_errors: Vector, failed: int) -> HeldOut:
    """From runs of the held-out members at posterior points, each with new members' values of its own."""
    assert term.members is not None
    with np.errstate(all="ignore"):
        low, high = bands.predictive(term, points, outputs, LEVEL)
        densities = np.nan_to_num(term.pointwise(points, outputs), nan=-np.inf, neginf=-np.inf)
        score = float((sp.logsumexp(densities, axis=0) - np.log(len(points))).mean())
    return HeldOut(
        term.experiment, term.column, term.member_names, term.members, term.rows, term.observed,
        term.centre(points, outputs).mean(axis=0), low, high, score, _rms(fitted_errors), len(points), failed,
    )  # fmt: skip
