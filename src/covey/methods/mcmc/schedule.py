"""How large each block is, and when the draws are judged. It depends on counts alone, never on a clock."""

from math import ceil

import numpy as np

from covey.methods.mcmc.adaptation import Adaptation
from covey.methods.mcmc.choice import LAPLACE, METROPOLIS
from covey.methods.mcmc.polynomial import wanted_points
from covey.methods.mcmc.state import Sampling
from covey.methods.mcmc.surrogate import shaping

LESSON_VALUES = 200_000  # numbers in one trial's sample, about
BLOCK_VALUES = 600_000  # numbers in one block's draws
BLOCK_OUTPUTS = 100_000_000  # model outputs in one block
DEAR_BLOCK = 4096  # runs in one block, if they are made singly or proposed by a surrogate
SURE = 3000  # an ESS at which its estimate is good enough to plan by
NARROWEST = 16  # draws of a chain in a block
SETTLING_STEPS = 150  # local steps of a chain between poolings of their lengths


def runs_left(sampling: Sampling) -> int:
    return max(0, sampling.settings.max_evaluations - sampling.ensemble.evaluations)


def lessons(sampling: Sampling, inner: Adaptation) -> int:
    """The runs to keep from one trial."""
    width = sampling.problem.parameters.size + sum(group.width for group in inner.sketcher.groups)
    return int(np.clip(LESSON_VALUES // width, 800, 4000))


def pilot(sampling: Sampling, inner: Adaptation) -> int:
    """The runs of a new proposal's first block, which must also be enough to make the next from."""
    problem, target = sampling.problem, sampling.settings.target_ess
    runs = max(128 if inner.way == LAPLACE else 256, min(target // 16, 1000))
    if problem.vectorized:
        runs = max(runs, min(max(2000, min(target // 16, 8000)), BLOCK_OUTPUTS // 10 // problem.observations))
    if inner.sketcher.groups:
        runs = max(runs, wanted_points(len(shaping(problem))))
    runs = max(runs, 40 * len(inner.proposal.mixture.regions), 8 * problem.parameters.size)
    return int(runs * 1.4 ** min(max(inner.tries - 1, 0), 6))


def block(sampling: Sampling, inner: Adaptation) -> int:
    """Each chain's draws in the next block; 0 if the runs allowed are spent."""
    problem, count = sampling.problem, sampling.history.count
    each = sampling.settings.chains * inner.stride  # runs, for one more draw in every chain
    if inner.settling:
        wanted = ceil(SETTLING_STEPS / inner.stride)
    elif inner.trial is None:
        wanted = ceil(pilot(sampling, inner) / each)
    else:
        wanted = max(inner.look - count, count // 25, 1)
    most = min(BLOCK_VALUES // (problem.parameters.size + 1), BLOCK_OUTPUTS // problem.observations)
    if inner.proposal.guides or inner.way == METROPOLIS or not problem.vectorized:
        most = min(most, DEAR_BLOCK)
    if inner.trial is not None or inner.way == METROPOLIS:
        wanted = ceil(wanted / ceil(wanted * each / most))
    return min(max(wanted, NARROWEST), runs_left(sampling) // each)


def next_look(sampling: Sampling, inner: Adaptation) -> int:
    """The number of kept draws at which to judge them again.

    A slow model stops a little short, to look again; for a cheap one, looking costs more than going on.
    """
    assert inner.trial
    count, target = sampling.history.count, sampling.settings.target_ess
    enough = target / inner.rate
    if inner.way == METROPOLIS:
        return int(np.clip(1.03 * enough, 1.1 * count, 2 * count)) + 1
    # The least of many ESS estimates from few draws is too low, so the weights are heeded too.
    hoped = target / (sampling.settings.chains * min(1.0, inner.trial.tally.efficiency * inner.stride + 1e-9))
    if sampling.problem.vectorized:
        if count * inner.rate < SURE:
            enough = min(enough, max(1.2 * hoped, 2 * count), 16 * count)
        return int(np.clip(1.06 * enough, 1.15 * count, 64 * count)) + 1
    enough = min(enough, max(hoped, 1.6 * count))
    return int(np.clip(enough, (1.15 if enough < count else 1.05) * count, 8 * count)) + 1
