"""Find the modes: climb from every chain's start, and send scouts from all over the prior.

Scouts are not screened by their starting height, which says little about where they lead. To make
them cheap, each first tries to reach a known mode with that mode's Jacobian, at one run a step. One
that does not close in steadily climbs with Jacobians of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey.methods.laplace.climb import Abandon, Stop, Summit, climb
from covey.methods.laplace.nuisance import nuisance_of
from covey.methods.mcmc.modes import SAME, Mode, merged, weighty
from covey.methods.mcmc.state import Sampling
from covey.methods.mcmc.surrogate import shaping
from covey.problem.arrays import Mask, Matrix, Vector
from covey.problem.parameters import Parameters
from covey.problem.posterior import Problem
from covey.problem.priors import Prior
from covey.problem.seams import Evaluator, stream

CLIMB_TOLERANCE, SCOUT_TOLERANCE = 0.1, 0.3  # in posterior sds
CLIMB_ITERATIONS, SCOUT_ITERATIONS = 150, 30
NECK = 1e-3  # of its prior's scale: a noise level below which a climb may be falling for ever
MOST_BEACONS = 4
PARTY = 32  # scouts that a vectorized model takes in step


def wanted_scouts(target_ess: int) -> int:
    """More as the target rises, since smaller modes then matter."""
    return int(np.clip(64 * (target_ess / 400) ** 0.3, 64, 192))


def scout_starts(parameters: Parameters, rng: np.random.Generator, count: int) -> Matrix:
    """A Latin hypercube over the prior, leaning toward its tails, where data may well put a mode."""
    strata = rng.permuted(np.tile(np.arange(count), (parameters.size, 1)), axis=1)
    even = (strata + rng.random(strata.shape)) / count
    levels = 0.5 * even + 0.5 * even**2 * (3 - 2 * even)
    priors = [
        prior if prior.proper else Prior("cauchy", (start, typical), prior.lower, prior.upper)
        for prior, start, typical in zip(parameters.priors, parameters.start, parameters.typical, strict=True)
    ]
    return np.column_stack([prior.quantile(level) for prior, level in zip(priors, levels, strict=True)])


@dataclass(frozen=True)
class Beacon:
    """A mode with its Jacobian, which scouts can home in on."""

    mode: Mode
    jacobian: Matrix

    def home(self, problem: Problem, evaluate: Evaluator, starts: Matrix) -> Mask:
        """Which starts arrive, by the chord method with Anderson's (1965) acceleration."""
        parameters, mode, scales = problem.parameters, self.mode, nuisance_of(problem).scales
        moving = np.setdiff1d(np.arange(parameters.size), scales)
        whitener = np.asarray(np.linalg.qr(mode.gaussian.inverse[:, moving], mode="r"))
        root, near = np.linalg.inv(whitener), SAME + np.sqrt(len(moving))
        points, arrived = starts.copy(), np.zeros(len(starts), bool)
        points[:, scales] = mode.point[scales]
        active, lowest = np.arange(len(starts)), np.full(len(starts), np.inf)
        strikes = np.zeros(len(starts))
        places, moves = np.empty((2, len(starts), 0, len(moving)))
        for _ in range(6 + min(len(moving), 30)):
            outputs = evaluate(points).outputs
            deficit = mode.lp - problem.log_posterior(points, outputs)
            by_outputs, by_point = problem.gradients(points, outputs)
            move = (by_outputs @ self.jacobian + by_point)[:, moving] @ root
            place = (points - mode.point)[:, moving] @ whitener.T
            strikes += np.where(deficit < 0.6 * lowest, 0, 1)
            going = np.isfinite(deficit + move.sum(axis=1)) & (strikes < 2 + len(moving) // 6)
            lowest = np.minimum(lowest, deficit)[going]
            active, points, strikes = active[going], points[going], strikes[going]
            places, moves = (np.hstack([a, b[:, None]])[going] for a, b in ((places, place), (moves, move)))
            place = _accelerated(places, moves)
            there = np.linalg.norm(place, axis=1) < near
            arrived[active[there]] = True
            wanted = points.copy()
            wanted[:, moving] = mode.point[moving] + place @ root.T
            points = wanted.clip(0.9 * parameters.lower + 0.1 * points, 0.9 * parameters.upper + 0.1 * points)
            active, points, strikes, lowest, places, moves = (
                part[~there] for part in (active, points, strikes, lowest, places, moves)
            )
            if not len(active):
                break
        return arrived


def _accelerated(places: Matrix, moves: Matrix) -> Matrix:
    """Each scout's next place, from its (scout, step, coordinate) history."""
    depth = min(places.shape[2], places.shape[1] - 1)
    ends = places + moves
    if not depth or not len(places):
        return ends[:, -1]
    changes, shifts = (part[:, -1 - depth : -1] - part[:, -1:] for part in (moves, ends))
    lengths = np.linalg.norm(changes, axis=2, keepdims=True) + 1e-300
    changes, shifts = changes / lengths, shifts / lengths
    gram = changes @ changes.transpose(0, 2, 1) + 1e-6 * np.eye(depth)
    blend = np.linalg.solve(gram, changes @ moves[:, -1, :, None])
    return np.asarray(ends[:, -1] - (blend * shifts).sum(axis=1))


def _allowance(problem: Problem, iterations: int, most: int) -> int:
    return min(iterations * (int(problem.modelled.sum()) + 3), most)


def _ascend(
    problem: Problem,
    evaluate: Evaluator,
    start: Vector,
    tolerance: float,
    allowance: int,
    abandon: Abandon | None = None,
) -> Summit:
    """Climb, but not down a funnel's neck, where differences fail. That climb is left `Stop.CLIMBING`."""
    # With no more observations than parameters the fit may become perfect, and its noise level zero.
    necks = [
        index
        for index in nuisance_of(problem).levels
        if sum(len(term.observed) for term in problem.terms if index in term.levels) <= len(shaping(problem))
    ]
    floor, above = NECK * problem.parameters.typical[necks], list[Summit]()

    def watch(summit: Summit, target: Vector) -> bool:
        sunk = bool((summit.point[necks] < floor).any())
        if not (sunk and above):
            above[:] = [summit]
        return sunk or bool(abandon and abandon(summit, target))

    watched = watch if necks else abandon
    summit = climb(problem, evaluate, start, tolerance=tolerance, max_evaluations=allowance, abandon=watched)
    return above[0] if above and (summit.point[necks] < floor).any() else summit


def climb_from(sampling: Sampling, starts: Sequence[Vector], budget: int) -> list[Summit]:
    """Each start's summit; or none at all, if the runs would not stretch to a Jacobian each."""
    problem = sampling.problem
    allowance = _allowance(problem, CLIMB_ITERATIONS, budget // len(starts))
    if allowance < problem.modelled.sum() + 3:
        return []

    def task(evaluate: Evaluator, start: Vector) -> Summit:
        return _ascend(problem, evaluate.remembering(), start, CLIMB_TOLERANCE, allowance)

    return sampling.ensemble.map(task, starts)


def scout(
    sampling: Sampling, known: list[Mode], summits: list[Summit], count: int, wave: int, budget: int
) -> list[Mode]:
    """The known modes, with those that `count` scouts add. `summits` lend their Jacobians."""
    problem, parameters = sampling.problem, sampling.problem.parameters
    starts = scout_starts(parameters, stream(sampling.settings.seed, "scouts", wave), count)
    beacons: list[Beacon] = []
    for summit in sorted(summits, key=lambda summit: -summit.lp):
        mode = Mode.at(problem, summit)
        if (
            len(merged([beacon.mode for beacon in beacons], [mode])) > len(beacons)
            and len(beacons) < MOST_BEACONS
        ):
            beacons.append(Beacon(mode, summit.jacobian))
    best = weighty([beacon.mode for beacon in beacons]) if beacons else []
    beacons = [beacon for beacon in beacons if beacon.mode in best]
    allowance = _allowance(problem, SCOUT_ITERATIONS, budget // count)

    def task(evaluate: Evaluator, party: Matrix) -> list[Mode]:
        with np.errstate(all="ignore"):
            return _explore(problem, evaluate.remembering(), party, beacons, known, allowance)

    size = max(1, min(PARTY, 2**21 // problem.observations)) if problem.vectorized else 1
    parties = [starts[first : first + size] for first in range(0, count, size)]
    return merged(known, [mode for found in sampling.ensemble.map(task, parties) for mode in found])


def _explore(
    problem: Problem,
    evaluate: Evaluator,
    starts: Matrix,
    beacons: list[Beacon],
    known: list[Mode],
    allowance: int,
) -> list[Mode]:
    found, lost = [], np.ones(len(starts), bool)
    typical = problem.parameters.typical
    gaps = [(((starts - beacon.mode.point) / typical) ** 2).sum(axis=1) for beacon in beacons]
    for index, beacon in enumerate(beacons):
        if (mine := np.argmin(gaps, axis=0) == index).any() and problem.modelled.any():
            arrived = beacon.home(problem, evaluate, starts[mine])
            lost[mine] = ~arrived
            found.append(replace(beacon.mode, hits=int(arrived.sum())))
    for start in starts[lost]:
        if mode := _climb_alone(problem, evaluate, start, [*known, *found], allowance):
            found = merged(found, [mode])
    return found


def _climb_alone(
    problem: Problem, evaluate: Evaluator, start: Vector, known: list[Mode], allowance: int
) -> Mode | None:
    """Climb, but stop on heading straight for a known mode."""
    scales, joined = nuisance_of(problem).scales, []

    def abandon(summit: Summit, target: Vector) -> bool:
        for mode in known:
            level = target.copy()
            level[scales] = mode.point[scales]
            if summit.lp < mode.lp + 1 and mode.distance(level) < SAME + np.sqrt(len(start)):
                joined.append(replace(mode, hits=1))
                return True
        return False

    summit = _ascend(problem, evaluate, start, SCOUT_TOLERANCE, allowance, abandon)
    if summit.reason == Stop.NO_START:
        return None
    return joined[0] if joined else Mode.at(problem, summit)
