"""Scans along each parameter through the best point, for modes whose basins are too small for climbs to meet.

A frequency's aliases are such modes. A line is bisected wherever the residuals turn sharply between
neighbouring runs, so a smooth one costs a dozen runs, and a rough one is followed to a fine scale.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from covey.methods.emulator.explorer import OUTPUTS_AT_ONCE, Explorer
from covey.problem.arrays import Mask, Matrix, Vector

FIRST, BISECTIONS = 10, 8  # so the finest step is 1/2,500 of the prior
MOST_INPUTS, MOST_RUNS, MOST_STARTS = 12, 1500, 64
TURN = 0.85  # the cosine between neighbours' residuals, below which their interval is bisected


def _along(explorer: Explorer, point: Vector, index: int, shares: Vector) -> Matrix:
    parameters = explorer.problem.parameters
    u = np.tile(parameters.to_normal(point), (len(shares), 1))
    u[:, index] = ndtri(shares)
    return parameters.from_normal(u)


def _unsure_of(explorer: Explorer, point: Vector, index: int) -> bool:
    """Whether, on a stretch of a line, the emulator's error bar is large beside the misfit."""
    if explorer.emulated is None:
        return True
    found = explorer.emulated(_along(explorer, point, index, (np.arange(400) + 0.5) / 400))
    gaps = explorer.state.assessment.bar - found.plain
    # A process that takes an oscillation for noise still puts a large misfit at five error bars.
    bars = np.where(gaps > 200, 8, 3)
    return bool(((gaps > 5) & (found.variance > (gaps / bars) ** 2)).mean() > 0.015)


def _dips(sizes: Vector) -> Mask:
    """The values that are the least of their neighbours, and well below some of the three on each side."""
    if not len(sizes):
        return np.zeros(0, bool)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(sizes, 3, "reflect"), 7)
    rims = np.minimum(windows[:, :3].max(axis=1), windows[:, 4:].max(axis=1))
    return np.asarray((sizes == windows[:, 2:5].min(axis=1)) & (sizes < 0.8 * rims))


def scan(explorer: Explorer, point: Vector) -> Matrix:
    """Starts for climbs: the other places on the lines that fit clearly better than their surroundings."""
    problem = explorer.problem
    axes = np.flatnonzero(problem.modelled & ~problem.parameters.endless & (explorer.inputs <= MOST_INPUTS))
    room = min(MOST_RUNS, OUTPUTS_AT_ONCE // problem.observations)
    shares = {i: np.zeros(0) for i in axes.tolist() if _unsure_of(explorer, point, i)}
    if not shares or room < FIRST * len(shares):
        return np.zeros((0, len(point)))
    best = problem.residuals(point, explorer.run(point[None], learn=False)[0])
    changes = {i: np.zeros((0, problem.observations)) for i in shares}
    shift = explorer.rng.uniform(0.1, 0.9)  # so that a second scan sees other points
    own = ndtr(problem.parameters.to_normal(point))
    # The interval that holds the point itself cannot be bisected. On a rough line, these make it short.
    beside = np.outer([-1, 1], (1 + shift) * 3.0 ** -np.arange(1, 4) / FIRST).ravel()
    wanted = dict.fromkeys(shares, np.append((np.arange(FIRST) + shift) / FIRST, [0.002, 0.998]))
    for bisection in range(1 + BISECTIONS):
        points = np.vstack([_along(explorer, point, i, new) for i, new in wanted.items()])
        if not 0 < len(points) <= room or explorer.remaining <= 0:
            break
        room -= len(points)
        found = problem.residuals(point, explorer.run(points, learn=False)) - best
        for (i, new), part in zip(
            wanted.items(), np.split(found, np.cumsum([*map(len, wanted.values())])[:-1]), strict=True
        ):
            order = np.argsort(np.append(shares[i], new))
            shares[i], changes[i] = np.append(shares[i], new)[order], np.vstack([changes[i], part])[order]
            sizes = np.linalg.norm(changes[i], axis=1)
            turns = np.einsum("ij,ij->i", changes[i][1:], changes[i][:-1]) < TURN * sizes[1:] * sizes[:-1]
            beyond = shares[i] > own[i]
            middles = ((shares[i][1:] + shares[i][:-1]) / 2)[
                turns & (np.minimum(sizes[1:], sizes[:-1]) > 3) & (beyond[1:] == beyond[:-1])
            ]
            if not bisection and len(middles):
                middles = np.unique(np.append(middles, (own[i] + beside).clip(0.001, 0.999)))
            wanted[i] = explorer.rng.permutation(middles)[: room // len(shares)]
    misfits = {i: np.nan_to_num(np.linalg.norm(changes[i], axis=1), nan=np.inf) for i in shares}
    dips = {i: _dips(misfits[i]) for i in shares}
    for i in shares:
        place = int(np.searchsorted(shares[i], own[i]))
        dips[i][max(place - 1, 0) : place + 1] = False
    points = np.vstack([_along(explorer, point, i, shares[i][dips[i]]) for i in shares])
    return points[
        np.argsort(np.concatenate([misfits[i][dips[i]] for i in shares]), kind="stable")[:MOST_STARTS]
    ]
