"""How much of the posterior the failed runs could have cut off.

A failed run is a rejection, so the chains sample the posterior times the chance of success. A chance
that is the same everywhere changes nothing. Where it is lower, the missing mass is found by sampling
a surrogate that was fitted to the draws and knows nothing of failures.
"""

import numpy as np

from covey.methods.mcmc.failure_regions import describe, regions
from covey.methods.mcmc.pooling import root
from covey.methods.mcmc.sketch import Sketcher
from covey.methods.mcmc.surrogate import fit_surrogate
from covey.problem.account import Account
from covey.problem.arrays import Array, Matrix, record
from covey.problem.posterior import Problem
from covey.problem.seams import Status, stream

MOST_CUT = 0.01
SWEEPS = 300


@record
class Cut:
    mass: float
    account: str  # in words
    doubts: tuple[str, ...] = ()


def _continuation(problem: Problem, marked: Matrix, rng: np.random.Generator) -> Matrix:
    """Draws of the posterior as it would be with no failures, by differential evolution on the surrogate."""
    parameters = problem.parameters
    draws, outputs = marked[:, : parameters.size], marked[:, parameters.size :]
    sketcher, surrogate = Sketcher.about(problem, draws[0], outputs[0]), None
    if sketcher.groups:
        lp, sketches = problem.log_posterior(draws, outputs), sketcher.sketch(problem, draws, outputs)
        surrogate = fit_surrogate(problem, sketcher, draws, lp, sketches, np.full(len(lp), 1 / len(lp)))
    if surrogate is None:  # a Gaussian with the draws' moments also reaches across an edge that cuts them
        mixing = rng.standard_normal((10_000, len(draws))) / np.sqrt(len(draws))
        points = draws.mean(axis=0) + mixing @ (draws - draws.mean(axis=0))
        return np.asarray(points[np.isfinite(parameters.log_prior(points))])
    points, density, kept = draws.copy(), surrogate.log_density(parameters, draws), []
    for sweep in range(SWEEPS):
        lengths = 1.7 / np.sqrt(parameters.size) * 10 ** rng.uniform(-1, 0.2, (len(draws), 1))
        moved = points + lengths * (rng.permutation(draws) - rng.permutation(draws))
        proposed = surrogate.log_density(parameters, moved)
        accepted = proposed + rng.standard_exponential(len(draws)) > density
        points[accepted], density[accepted] = moved[accepted], proposed[accepted]
        if sweep >= SWEEPS // 3 and sweep % 5 == 0:
            kept.append(points.copy())
    return np.concatenate(kept)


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
