"""Measuring a model's own scatter from runs at tiny steps along a line (after Moré and Wild 2011).

A smooth model costs two runs, whose second difference vanishes. One that scatters costs four more.
"""

import time

import numpy as np

from covey.errors import InputError, listing
from covey.job.job import Job
from covey.problem.arrays import Matrix, Vector, record
from covey.problem.posterior import Problem
from covey.problem.seams import Ensemble, Evaluator, Runs, join, stream
from covey.simulators.interference import INTERFERENCE

POINTS = 6  # on the line
STEP, STEP_IN_PRIOR = 2e-4, 1e-3  # of a parameter's value; but at most this much of its prior's scale
NOTICEABLE = 0.02  # noise sds
LEAST_NOISE = 0.01  # of the data's spread: how low a noise level that is inferred may well turn out
BORROWED = 6  # degrees of freedom that each observation's estimate takes from the rest of its column
FEWEST_RUNS = 12  # under a tighter cap, nothing is measured
RENDEZVOUS = 0.05  # seconds, after which two ranks start their runs at the same instant


@record(name="scatter")
class Scatter:
    sd: Vector  # (observation,), in the outputs' units
    kind: str  # "stochastic", as declared; "random", without that; or "jitter", which repeats
    note: str  # for the user


def _line(problem: Problem, point: Vector) -> Matrix | None:
    """From the point, within the prior."""
    parameters, rng = problem.parameters, stream(0, "scatter")
    widest = STEP_IN_PRIOR * parameters.typical
    size = np.minimum(np.where(point == 0, np.inf, STEP * abs(point)), widest) * problem.modelled
    for _ in range(20):
        step = size * rng.uniform(0.5, 1, len(point)) * rng.choice([-1, 1], len(point))
        end = point + POINTS * step
        step[(end <= parameters.lower) | (end >= parameters.upper)] *= -1
        line = point + np.arange(POINTS)[:, None] * step
        if np.isfinite(parameters.log_prior(line)).all():
            return np.asarray(line)
    return None


def noise_sds(problem: Problem, point: Vector, outputs: Vector) -> Vector:
    """Of each observation, in the outputs' units. One that is inferred is taken to be small."""
    linked, spread = problem.link(outputs), problem.spread(point, outputs)
    for term in problem.terms:
        data = problem.target[term.span]
        if len(term.parameters):
            spread[term.span] = np.minimum(spread[term.span], LEAST_NOISE * (data.std() or abs(data[0]) or 1))
    return np.asarray(1e3 * abs(problem.unlink(linked + 1e-3 * spread) - outputs))


def _nearer_the_data(problem: Problem, outputs: Vector) -> Vector:
    """A factor for each output. Where a start gives far more than the data, so does its relative error."""
    factors = np.ones(len(outputs))
    for term in problem.terms:
        data, given = abs(term.observed).max(), abs(outputs[term.span]).max()
        if 0 < 3 * data < given and not term.log_scale:
            factors[term.span] = 3 * data / given
    return factors


def _sizes(problem: Problem, ratios: Vector) -> Vector:
    """For each term, a root mean square."""
    ratios = np.where(np.isfinite(ratios), ratios, 0)
    return np.array([np.sqrt(np.mean(ratios[term.span] ** 2)) for term in problem.terms])


def _at_once(ensemble: Ensemble, points: Matrix) -> Runs:
    start = ensemble.once(lambda _: time.time() + RENDEZVOUS) if ensemble.size > 1 else 0.0

    def run(evaluate: Evaluator, point: Vector) -> Runs:
        time.sleep(min(max(start - time.time(), 0), RENDEZVOUS))
        return evaluate.singly(point[None])

    return join(ensemble.map(run, list(points)))


def _refuse_interference(job: Job, ensemble: Ensemble, line: Matrix, outputs: Matrix) -> None:
    """Two points that gave the very same outputs, though the first gave others, are run one at a time."""
    for simulator in job.simulators:
        first, second, third = outputs[:3, simulator.positions]
        if np.array_equal(second, third) and not np.array_equal(first, second):
            alone = ensemble.once(lambda evaluate: join([evaluate.singly(line[i, None]) for i in (1, 2)]))
            if alone.ok.all() and (alone.outputs[:, simulator.positions] != second).any():
                raise InputError(f"{simulator.place}: the model {INTERFERENCE}")
            return


def _pooled(problem: Problem, squares: Vector, freedom: int, yardstick: Vector) -> Vector:
    """A few runs say little about one observation, so each is drawn towards its column's typical value."""
    variances = squares / freedom
    for term in problem.terms:
        own, units = variances[term.span], yardstick[term.span] ** 2
        typical = np.mean(own / units) * units if np.isfinite(own / units).all() else own.mean()
        variances[term.span] = (freedom * own + BORROWED * typical) / (freedom + BORROWED)
    return np.sqrt(variances)


def measure_scatter(job: Job, ensemble: Ensemble, point: Vector, outputs: Vector) -> Scatter | None:
    """`outputs` are those of a run at `point`. None if the model is smooth, or fails so near to it."""
    problem, declared = job.problem, any(simulator.stochastic for simulator in job.simulators)
    if ensemble.remaining < FEWEST_RUNS or (line := _line(problem, point)) is None:
        return None
    if not (near := _at_once(ensemble, line[1:3])).ok.all():
        return None
    values, factors = np.vstack([outputs, near.outputs]), _nearer_the_data(problem, outputs)
    with np.errstate(all="ignore"):
        yardstick = noise_sds(problem, point, outputs)
        _refuse_interference(job, ensemble, line, values)
        bend = _sizes(problem, np.diff(values, 2, axis=0)[0] / 6**0.5 * factors / yardstick)
        if bend.max() < NOTICEABLE / 2 and not declared:
            return None
        more = ensemble.once(lambda evaluate: evaluate.singly(np.vstack([line[3:], point])))
        if not more.ok.all():
            return None
        values, steps = np.vstack([values, more.outputs]), np.append(np.arange(POINTS), 0)
        repeats = _sizes(problem, (values[-1] - outputs) * factors / yardstick).max() < NOTICEABLE / 10
        used, degree = POINTS + (not repeats), 1 if declared or not repeats else 3
        trend = np.vander(steps[:used], degree + 1)
        changes = (values[:used] - outputs) * factors
        residuals = changes - trend @ np.linalg.lstsq(trend, changes)[0]
        sd = _pooled(problem, (residuals**2).sum(axis=0), used - degree - 1, yardstick)
        sizes = _sizes(problem, sd / yardstick)
    if sizes.max() < NOTICEABLE and not (declared and sd.any()):
        return None
    kind = "stochastic" if declared else "jitter" if repeats else "random"
    return Scatter(sd, kind, _note(problem, kind, sd, sizes))


def _note(problem: Problem, kind: str, sd: Vector, sizes: Vector) -> str:
    worst = problem.terms[sizes.argmax()]
    size = f'about {np.sqrt(np.mean(sd[worst.span] ** 2)):.2g} in "{worst.column}" of {worst.experiment}'
    if not len(worst.parameters):
        size += f", which is {sizes.max():.2g} times its noise sd"
    others = [
        t.column for t, each in zip(problem.terms, sizes, strict=True) if each > NOTICEABLE and t is not worst
    ]
    size += f"; {listing(dict.fromkeys(others), 4)} also scatter{'s' * (len(others) == 1)}" * bool(others)
    if kind == "stochastic":
        return f"The model scatters from seed to seed by {size}. The data is compared with its mean output."
    if kind == "jitter":
        return (
            f"The model is not smooth: between nearly equal points it jitters by {size}. The likely causes "
            "are a solver's tolerance, an adaptive mesh or time step, and numbers written with few digits. "
            "The emulator smooths over this, but exact sampling costs more."
        )
    return (
        f"The model does not repeat: two runs at the same point differ, by a scatter of {size}. The likely "
        "causes are random numbers with no fixed seed, state kept from an earlier run, and a file that runs "
        "share. It is treated as stochastic, and the data is compared with its mean output. If that is "
        "meant, set stochastic = true and seed it with run_seed, so that results can be reproduced."
    )
