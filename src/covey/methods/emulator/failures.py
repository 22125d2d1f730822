"""How much of the posterior the failed runs could have cut off.

A failed run is a rejection, so the chains sample the posterior times the chance of success. A chance
that is the same everywhere changes nothing. Where it is lower, the missing mass is found by sampling
an emulator that was fitted to the draws and knows nothing of failures.
"""

import numpy as np

from covey.methods.emulator.experts import fit_emulator
from covey.methods.emulator.exploration import begin, framed
from covey.methods.emulator.failure_regions import describe, regions
from covey.methods.emulator.likelihood import EmulatedLikelihood
from covey.methods.emulator.training import extended
from covey.methods.mcmc.pooling import root
from covey.methods.population.moves import Particles
from covey.methods.population.tempering import equilibrate
from covey.problem.account import Account
from covey.problem.arrays import Array, Matrix, record
from covey.problem.posterior import Problem
from covey.problem.seams import Runs, Status, stream

MOST_CUT = 0.01
MOST_LEARNT = 200  # draws
PARTICLES = 4000


@record
class Cut:
    mass: float
    account: str  # in words
    doubts: tuple[str, ...] = ()


def _continuation(problem: Problem, marked: Matrix, rng: np.random.Generator) -> Matrix:
    """Draws of the posterior as it would be with no failures, by moves on the emulator."""
    size, marked = problem.parameters.size, np.unique(marked, axis=0)
    marked = marked[rng.permutation(len(marked))]
    draws, learnt = marked[:, :size], marked[: max(MOST_LEARNT, 4 * size)]
    problem = framed(
        problem, draws.mean(axis=0), np.maximum(draws.std(axis=0), 1e-12 * problem.parameters.typical)
    )
    runs = Runs(learnt[:, size:], np.zeros(len(learnt), np.int8))
    training = extended(problem, begin(problem).training, learnt[:, :size], runs, 0.01)
    target = EmulatedLikelihood(problem, training, fit_emulator(problem, training, None)).target()
    points = draws[np.arange(PARTICLES) % len(draws)]
    return equilibrate(
        target, Particles(points, target.log_likelihood(points)), rng, 30, None
    ).particles.points


def cut_off(problem: Problem, account: Account, marked: Array | None, seed: int) -> Cut:
    """`marked` holds some of the kept draws, each followed by its outputs."""
    if marked is None or account.tried is None:
        return Cut(np.nan, "There are no draws from which to tell what they cut off.")
    parameters, marked = problem.parameters, marked.reshape(-1, marked.shape[-1])
    tried = account.tried[account.tried[:, -1] != Status.INFEASIBLE]
    draws, failed = marked[:, : parameters.size], tried[:, -1] > Status.INFEASIBLE
    if not failed.any():
        return Cut(0.0, f"None of the last {len(tried):,} runs failed, so they lie outside the posterior.")
    sd = np.maximum(draws.std(axis=0), 1e-12 * parameters.typical)
    shrunk = np.atleast_2d(np.cov(draws.T)) + np.diag(sd**2) * (1e-9 + (len(draws) < 4 * len(sd)))
    found = regions(tried[:, :-1], failed, np.asarray(np.linalg.inv(root(shrunk)).T))
    if len(found) == 1:
        points = tried[failed, :-1]
        if ((points < draws.min(axis=0)) | (points > draws.max(axis=0))).any(axis=1).all():
            return Cut(0.0, "They are few, and lie beyond the draws, so they cut next to nothing off.")
        return Cut(0.0, "They show no relation to position, so they cut nothing off the posterior.")

    whole = _continuation(problem, marked, stream(seed, "failures"))
    masses = np.array([region.holds(whole).mean() for region in found])
    rates = np.array([region.rate for region in found])
    # The rate where the draws are and runs fail least is the part that has nothing to do with position.
    base = min((r.rate for r in found if r.holds(draws).mean() > 0.05), default=rates.min())
    lost = masses * np.maximum(rates - base, 0) / max(1 - base, 1e-9)
    mass = float(lost.sum())
    worst = found[lost.argmax() if mass else np.argmax([r.failures * (r.rate > base) for r in found])]
    where = f"{worst.rate:.0%} of runs fail where {describe(worst, parameters.labels, sd)}"
    words = f"{where}. Failures cut off about {mass:.1%} of the posterior."
    if mass <= MOST_CUT:
        return Cut(mass, f"{words} A separate mode there could not have been seen.")
    advice = 'Mend the model or, if that region is impossible, return NaN there and set nan = "infeasible".'
    return Cut(mass, words, (f"Too many failed runs: {words} {advice}",))
