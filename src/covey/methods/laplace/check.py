"""Is a Gaussian approximation good enough?

Pareto-smoothed importance sampling (Vehtari et al. 2024; Yao et al. 2018) judges it where it has mass.
That cannot see mass that it never visits, so it is also compared with MCMC draws or, with none, a multistart
looks for another mode.
"""

from math import inf, nan, sqrt

import numpy as np
from scipy import special as sp

from covey.methods.laplace.evaluated import batches, norm
from covey.methods.laplace.gauss_newton import Optimum, maximise
from covey.methods.laplace.gaussian import Gaussian
from covey.problem.arrays import Matrix, Vector, record
from covey.problem.matrices import definite
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator, stream

HIGHEST_K = 0.7
UNDECIDED = (0.6, 1.2)  # k is noisy, so within this range more draws are made
ROUNDS = 3
MEAN_SHIFT = 0.3  # sds
SD_RATIO = 1.2
STANDARD_ERRORS = 3.5  # allowed on top of those two, for sampling error
OTHER_MODE = 0.05  # the mass that makes a second mode matter, as a share of the first's
DRAWS, CHEAP_DRAWS = 300, 4000
STARTS, CHEAP_STARTS = 25, 50
MULTISTART_RUNS, CHEAP_MULTISTART_RUNS = 250, 4000
FEWEST_DRAWS = 30


@record
class Check:
    pareto_k: float  # 0 if the weights are all equal; NaN if there were too few to tell
    mean: Vector  # corrected by the importance weights
    sd: Vector
    verdict: str  # "good" or "poor"
    reason: str


def check_runs(problem: Problem) -> tuple[int, int]:
    """The fewest and, near enough, the most that one check makes."""
    draws, searching = (
        (CHEAP_DRAWS, CHEAP_MULTISTART_RUNS) if problem.vectorized else (DRAWS, MULTISTART_RUNS)
    )
    return draws, ROUNDS * draws + searching


def check(
    problem: Problem,
    evaluate: Evaluator,
    gaussian: Gaussian,
    seed: int,
    draws: Matrix | None = None,
    ess: float = inf,
) -> Check:
    """`draws` (draw, parameter) come from a trusted MCMC run whose least effective sample size is `ess`."""
    unknown, labels = np.full_like(gaussian.mode, nan), problem.parameters.labels
    if not definite(gaussian.covariance):
        return Check(nan, unknown, unknown, "poor", "It has no variance in some direction.")
    factor = np.asarray(np.linalg.cholesky(gaussian.covariance))
    rng, count = stream(seed, "gaussian check"), CHEAP_DRAWS if problem.vectorized else DRAWS
    points, ratios = np.empty((0, len(unknown))), np.empty(0)
    for _ in range(ROUNDS):
        z = rng.standard_normal((count, len(unknown)))
        new = gaussian.mode + z @ factor.T
        lp = np.concatenate([problem.log_posterior(b, evaluate(b).outputs) for b in batches(problem, new)])
        points, ratios = np.vstack([points, new]), np.append(ratios, lp + 0.5 * (z * z).sum(axis=1))
        usable = np.isfinite(ratios)
        if usable.sum() < FEWEST_DRAWS:
            reason = "Nearly all of it lies outside the bounds, or where runs fail."
            return Check(nan, unknown, unknown, "poor", reason)
        weights, k = smoothed_weights(ratios[usable])
        if not UNDECIDED[0] < k < UNDECIDED[1]:
            break
    points = points[usable]
    mean = weights @ points
    sd = np.sqrt(weights @ (points - mean) ** 2)

    faults = []
    if draws is not None:
        even = np.full(len(draws), 1 / len(draws))
        faults += _mismatch(gaussian, labels, draws, even, min(ess, len(draws)), "MCMC")
    if usable.mean() < 0.9:
        faults.append(f"{1 - usable.mean():.0%} of it lies outside the bounds, or where runs fail.")
    if not k <= HIGHEST_K:
        faults.append(
            f"Pareto k is {k:.2f}, above {HIGHEST_K}: the posterior has mass where the Gaussian has little."
        )
    else:
        faults += _mismatch(gaussian, labels, points, weights, norm(weights) ** -2, "importance sampling")
    if draws is None and not faults:
        faults += _other_mode(problem, evaluate, gaussian, factor, seed)
    if faults:
        return Check(k, mean, sd, "poor", " ".join(faults))
    witness = "it agrees with the MCMC draws" if draws is not None else "a short search found no other mode"
    return Check(k, mean, sd, "good", f"Pareto k is {k:.2f}, reweighting changes it little, and {witness}.")


def smoothed_weights(log_ratios: Vector) -> tuple[Vector, float]:
    """Importance weights that sum to 1, and the Pareto k of their upper tail."""
    from arviz_stats.base import array_stats

    ordered = np.sort(log_ratios)
    if ordered[-1] - ordered[-len(ordered) // 5] < 1e-3:  # no tail to fit, as for a linear model
        return sp.softmax(log_ratios), 0.0
    with np.errstate(all="ignore"):
        # Written for leave-one-out, psislw takes log likelihoods, which are minus the log ratios.
        log_weights, k = array_stats.psislw(-log_ratios, r_eff=1.0, axis=-1)
    return np.exp(log_weights), float(k) if np.isfinite(k) else inf


def _mismatch(
    gaussian: Gaussian, labels: list[str], points: Matrix, weights: Vector, ess: float, source: str
) -> list[str]:
    """Where a weighted sample's means or sds differ from the Gaussian's by more than matters."""
    sd = np.sqrt(gaussian.covariance.diagonal())
    z = (points - gaussian.mode) / sd
    shift = weights @ z
    z = z - shift
    scatter = (z.T * weights) @ z
    ratio, error = np.sqrt(scatter.diagonal()), STANDARD_ERRORS / sqrt(ess)
    faults = []
    if abs(shift[worst := int(abs(shift).argmax())]) > MEAN_SHIFT + error:
        faults.append(
            f'By {source}, the mean of "{labels[worst]}" is {abs(shift[worst]):.2g} sds from the mode.'
        )
    widest = SD_RATIO + error / sqrt(2)
    if not 1 / widest < ratio[worst := int(np.maximum(ratio**2, 2 - ratio).argmax())] < widest:
        faults.append(
            f'By {source}, the sd of "{labels[worst]}" is {ratio[worst]:.2f} times the Gaussian\'s.'
        )
    return faults


def _other_mode(
    problem: Problem, evaluate: Evaluator, gaussian: Gaussian, factor: Matrix, seed: int
) -> list[str]:
    """Search from draws of the prior, dropping each search that heads for the known mode."""
    whitener, home = np.linalg.inv(factor), 2 + sqrt(len(factor))
    mass = gaussian.lp + np.log(factor.diagonal()).sum()
    starts, budget = (
        (CHEAP_STARTS, CHEAP_MULTISTART_RUNS) if problem.vectorized else (STARTS, MULTISTART_RUNS)
    )
    last = evaluate.evaluations + budget

    def homing(_: Optimum, point: Vector) -> bool:
        return norm(whitener @ (point - gaussian.mode)) < home

    for start in problem.parameters.sample(stream(seed, "gaussian check starts"), starts):
        runs = min(last - evaluate.evaluations, budget // 2)
        if runs <= problem.modelled.sum():
            break
        optimum = maximise(problem, evaluate, start, tolerance=0.2, max_evaluations=runs, abandon=homing)
        if homing(optimum, optimum.point):
            continue
        peak = optimum.converged and definite(optimum.precision)
        share = optimum.lp - 0.5 * np.linalg.slogdet(optimum.precision)[1] - mass if peak else -inf
        if share > np.log(OTHER_MODE) or optimum.lp > gaussian.lp:
            return [f"It misses another mode, near {problem.parameters.describe(optimum.point)}."]
    return []
