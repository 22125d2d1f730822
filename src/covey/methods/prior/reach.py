"""A prior predictive check (Box 1980): does the data lie where the model's runs do?"""

from dataclasses import dataclass

import numpy as np

from covey.problem.arrays import Mask, Matrix, Vector
from covey.problem.posterior import Problem

NOISE_SDS = 3.0  # by which an observation may lie beyond every run


@dataclass(frozen=True)
class Reach:
    outside: Mask  # (observation,): beyond every run, by more than the noise explains
    misfits: Vector  # (run,): the root mean square of its residuals, in noise sds


def reach(problem: Problem, points: Matrix, outputs: Matrix) -> Reach:
    """Of good runs. Noise that is inferred has its starting level, as a wide one reaches anything."""
    points = np.where(problem.modelled, points, problem.parameters.start)
    misfits = np.sqrt(np.mean(problem.residuals(points, outputs) ** 2, axis=1))
    misfits = np.where(np.isnan(misfits), np.inf, misfits)
    nearest = misfits.argmin()
    linked, allowed = problem.link(outputs), NOISE_SDS * problem.spread(points[nearest], outputs[nearest])
    low, high = np.fmin.reduce(linked), np.fmax.reduce(linked)
    return Reach((problem.target < low - allowed) | (problem.target > high + allowed), misfits)


def in_words(problem: Problem, found: Reach) -> list[str]:
    notes = []
    for term in problem.terms:
        if missed := int(found.outside[term.span].sum()):
            notes.append(
                f"The runs do not reach the data: {missed:,} of {len(term.observed):,} values of "
                f'"{term.column}" in {term.experiment} lie beyond them all. Check the units and the priors.'
            )
    nearest = (
        f"The nearest run misses the data by {found.misfits.min():.3g} noise sds, as a root mean square."
    )
    return [
        *(notes or ["Every observation lies within the range of the runs, give or take its noise."]),
        nearest,
    ]
