"""Running stored points again: a model can change behind an import, or inside a program."""

from time import perf_counter

import numpy as np

from covey.problem.arrays import Indices, Matrix
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator
from covey.simulators.validation import unreproduced
from covey.store.content import Checkpoint

MOST_POINTS = 6
PATIENCE = 2.0  # seconds, after which continuing a job makes do with the points that it has run


def spread_out(points: Matrix, count: int) -> Indices:
    """The first point, and then always the farthest from those that are chosen."""
    scaled = points / np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1.0)
    chosen, distances = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        distances = np.minimum(distances, np.linalg.norm(scaled - scaled[chosen[-1]], axis=1))
        if not distances.any():
            break
        chosen.append(int(distances.argmax()))
    return np.array(chosen)


def difference(
    problem: Problem, evaluate: Evaluator, points: Matrix, stored: Matrix, reseeded: bool = False
) -> str:
    """Run the points side by side, and say what differs. A stored NaN stands for an output that is new."""
    fresh = evaluate.singly(points).outputs
    stored = np.where(np.isnan(stored), fresh, stored)
    same = (abs(fresh - stored) <= 1e-12 * abs(stored)).all(axis=1)
    return unreproduced(problem, evaluate, points[~same], list(stored[~same]), reseeded)


def _stored_points(checkpoint: Checkpoint, size: int) -> tuple[Matrix, Matrix]:
    """Some that lie far apart in the posterior, with their outputs."""
    pairs = [(gaussian.mode, gaussian.outputs) for gaussian in checkpoint.gaussians.values()]
    pairs += [(chain.point, chain.outputs) for chain in (checkpoint.mcmc.chains if checkpoint.mcmc else ())]
    pairs.append((checkpoint.probe, checkpoint.probe_outputs))
    width = size + len(checkpoint.probe_outputs)
    rows = [row for pair in pairs if len(row := np.concatenate(pair)) == width and np.isfinite(row).all()]
    if (marked := checkpoint.samples.marked) is not None:
        rows[-1:-1] = marked.reshape(-1, width)
    points = np.array([row[:size] for row in rows])
    chosen = spread_out(points, MOST_POINTS)
    return points[chosen], np.array([rows[index][size:] for index in chosen])


def change_since(
    checkpoint: Checkpoint, problem: Problem, evaluate: Evaluator, thorough: bool, most: int = MOST_POINTS
) -> str:
    """What the model now gives differently. Unless `thorough`, a slow model is run only once."""
    points, stored = (part[:most] for part in _stored_points(checkpoint, problem.parameters.size))
    if thorough:
        return difference(problem, evaluate, points, stored)
    deadline = perf_counter() + PATIENCE
    for point, outputs in zip(points, stored, strict=True):
        if (found := unreproduced(problem, evaluate, point[None], [outputs])) or perf_counter() > deadline:
            return found
    return ""
