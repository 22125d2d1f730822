"""Trying the models before they are trusted. These runs are counted apart from any method's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from covey.errors import InputError
from covey.job.job import Job
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.likelihoods import Term
from covey.problem.posterior import Problem
from covey.problem.seams import Ensemble, Evaluator, Raw, Runs, Status, stream
from covey.simulators.evaluator import TaskEvaluator
from covey.simulators.label_check import require_labels_agree
from covey.simulators.past_runs import past_runs, require_model_agrees
from covey.simulators.scatter import Scatter, measure_scatter

MOST_TRIES = 200
FEWEST_TRIES, PATIENCE = 8, 5.0  # a model that only ever fails is given up after this many runs and seconds
MOST_HALVINGS = 16  # runs spent on telling which parameters of the noise a model reads
SCATTER_SDS = 8.0  # by which two runs of a random model may differ, given how roughly its scatter is known
# A model that ran well, but gave no output of some name, would do so at any other point too.
MISNAMED = re.compile(
    r'returned ".*, but not "|must return a mapping|has no column "|wrote no ".*Did you mean'
    r"|but .columns. names|does not give one name"
)
# These may be a mistake in the job, or a solver that gave up at one point and still exited with 0.
MISREAD = re.compile(
    r'ends without "|ends after \d|a row needs|no row of numbers|has no row with|different rows'
)
MISREADINGS = 3
NEGLIGIBLE = 1e-3  # noise sds: a change in the outputs this small cannot move the posterior
REPEATS = 8  # of a model that scatters, at most: a few repeats may agree closely by chance


@dataclass(frozen=True)
class Trial:
    point: Vector
    outputs: Vector
    modelled: Mask
    scatter: Scatter | None = None
    failed: Vector | None = None  # the first point that was tried, if its run failed


def _first_success(job: Job, evaluate: Evaluator) -> Trial:
    """Near the start, not at it: a start of 0 can hide what a model depends on."""
    rng, began, first, failed = stream(0, "validation"), perf_counter(), None, None
    misread = 0
    for attempt in range(MOST_TRIES):
        point = job.parameters.perturb(rng, 0.01 if attempt == 0 else 0.5)
        if attempt == 1:
            point = job.parameters.start
        runs = evaluate.singly(point[None])
        if runs.ok[0]:
            return Trial(point, runs.outputs[0], job.problem.modelled, failed=failed)
        failed = point if attempt == 0 and runs.failed[0] else failed
        if MISNAMED.search(runs.message):
            raise InputError(
                f"{job.name}: {runs.message.rstrip('.?')}{'?' if runs.message[-1] == '?' else '.'}"
            )
        first = (point, runs.message) if attempt == 1 or not first else first
        tired = attempt + 1 >= FEWEST_TRIES and perf_counter() - began > PATIENCE
        misread += bool(MISREAD.search(runs.message))
        if (tired and runs.status[0] != Status.INFEASIBLE) or misread == attempt + 1 == MISREADINGS:
            break
    assert first
    raise InputError(
        f"{job.name}: {first[1].rstrip('.')}. That was at the start, {job.parameters.describe(first[0])}, "
        f"and none of {attempt} points around it ran either."
    )


def _check_vectorized(job: Job, evaluate: Evaluator, centre: Vector) -> None:
    """A batch must give what its points give one at a time."""
    rng, reach = stream(0, "vectorized"), 0.3
    while reach > 1e-3:
        points = np.array([centre + reach * (job.parameters.perturb(rng, 0.5) - centre) for _ in range(3)])
        alone, together = evaluate.singly(points), evaluate(points)
        both = alone.ok & together.ok
        if both.sum() > 1 or alone.ok.all():
            break
        reach /= 5
    advice = (
        "It must treat each row of its (n, 1) parameters on its own. If it cannot, set vectorized = false."
    )
    if alone.ok.all() and together.message and not together.ok.sum() % len(points):
        raise InputError(
            f"{job.name}: {together.message.rstrip('.')}. That was for a batch, whose points all run one "
            f"at a time. The model is marked vectorized. {advice}"
        )
    vectorized = {
        fed.member_of or fed.name: each.place
        for each in job.simulators
        if each.vectorized
        for fed in each.experiments
    }
    for term in job.problem.terms:
        if term.experiment in vectorized and both.any():
            single, batch = alone.outputs[both, term.span], together.outputs[both, term.span]
            gap = abs(single - batch).max()
            if gap > 1e-6 * abs(single).max() + 1e-4 * np.ptp(single, axis=0).max():
                raise InputError(
                    f'{vectorized[term.experiment]}.vectorized: "{term.column}" differs by {gap:.3g} '
                    f"between a batch and single calls of the model. {advice}"
                )


def _check_labels(job: Job, evaluate: Evaluator, point: Vector) -> None:
    """Straight after a good run at this point."""

    def latest() -> list[Raw] | None:
        raw = evaluate.raw if isinstance(evaluate, TaskEvaluator) else []
        return raw if len(raw) == len(job.simulators) else None

    def elsewhere() -> list[Raw] | None:
        other = point + 0.3 * (job.parameters.perturb(stream(0, "labels"), 0.5) - point)
        return latest() if evaluate.singly(other[None]).ok[0] else None

    if first := latest():
        require_labels_agree(job.simulators, first, elsewhere)


def _modelled(job: Job, evaluate: Evaluator, trial: Trial) -> Mask:
    """A model is handed the parameters of the noise and of other priors too. Find which of them it reads."""
    parameters, point, modelled = job.parameters, trial.point, trial.modelled.copy()
    handed = np.any([simulator.sees(len(point)) for simulator in job.simulators], axis=0)
    other = parameters.perturb(stream(0, "noise"), 0.5)
    random = trial.scatter and trial.scatter.kind != "jitter"
    allowed = SCATTER_SDS * trial.scatter.sd if trial.scatter and random else 0.0

    def read(suspects: Indices) -> bool:
        for share in 0.5 ** np.arange(12):  # as far as the prior allows
            moved = point.copy()
            moved[suspects] += share * (other - point)[suspects]
            if np.isfinite(parameters.log_prior(moved)):
                return not (abs(evaluate.singly(moved[None]).outputs[0] - trial.outputs) <= allowed).all()
        return True

    suspects = np.flatnonzero(handed & ~modelled)
    waiting, tries = [suspects] * bool(len(suspects)), 0
    while waiting:
        suspects, tries = waiting.pop(), tries + 1
        if tries > MOST_HALVINGS or read(suspects):
            if len(suspects) == 1 or tries > MOST_HALVINGS:
                modelled[suspects] = True
            else:
                waiting += np.array_split(suspects, 2)
    return modelled


def try_models(job: Job, evaluate: Evaluator) -> Trial:
    """That they run, and give what the data needs."""
    points, past = past_runs(job)
    if not job.problem.runnable:
        point = np.where(job.problem.modelled, points[past.ok][0], job.parameters.start)
        return Trial(point, past.outputs[past.ok][0], job.problem.modelled)
    trial = _first_success(job, evaluate)
    _check_labels(job, evaluate, trial.point)
    if any(simulator.vectorized for simulator in job.simulators):
        _check_vectorized(job, evaluate, trial.point)
    return trial


def examine(job: Job, ensemble: Ensemble, trial: Trial) -> Trial:
    """Go on to find how far the models scatter, and which parameters they read."""
    if not job.problem.runnable:
        return trial
    trial = replace(trial, scatter=measure_scatter(job, ensemble, trial.point, trial.outputs))
    if job.run_tables:
        scatter = trial.scatter.sd if trial.scatter else 0.0
        ensemble.once(lambda evaluate: require_model_agrees(job, evaluate, scatter))
    return replace(trial, modelled=ensemble.once(lambda evaluate: _modelled(job, evaluate, trial)))


def _gap(term: Term, point: Vector, first: Vector, second: Vector) -> float:
    """The distance between two outputs, in noise sds; 0 if it is only rounding."""
    first, second = first[term.span], second[term.span]
    if abs(first - second).max() <= 1e-12 * abs(first).max():
        return 0.0
    gap = float(np.linalg.norm(term.residuals(point, first) - term.residuals(point, second)))
    return gap if np.isfinite(gap) else float(abs(first - second).max() / abs(first).max())


def _persistently(evaluate: Evaluator, point: Vector) -> Runs:
    for _ in range(4):
        if (runs := evaluate.singly(point[None])).ok[0]:
            break
    return runs


def unreproduced(
    problem: Problem, evaluate: Evaluator, points: Matrix, stored: Sequence[Vector], reseeded: bool = False
) -> str:
    """Run stored points again, and say what differs; nothing if they reproduce.

    A model with Monte Carlo noise of its own need only agree with the store as well as with itself.
    One that is `reseeded` has other seeds than it had, and need only agree to within its scatter.
    """
    for point, old in zip(points, stored, strict=True):
        where, runs = problem.parameters.describe(point), _persistently(evaluate, point)
        if not runs.ok[0]:
            return f"a stored point ({where}) no longer runs: {runs.message.rstrip('.')}"
        gaps = np.array([_gap(term, point, old, runs.outputs[0]) for term in problem.terms])
        if problem.scatter is not None and reseeded:
            gaps[gaps < 4 * np.array([_gap(t, point, old, old + problem.scatter) for t in problem.terms])] = 0
        for _ in range(REPEATS):
            if gaps.max() > NEGLIGIBLE and (again := _persistently(evaluate, point)).ok[0]:
                scatter = np.array(
                    [_gap(term, point, runs.outputs[0], again.outputs[0]) for term in problem.terms]
                )
                gaps[gaps < 4 * scatter] = 0
                if not scatter.any():
                    break
        if gaps.max() > NEGLIGIBLE:
            term = problem.terms[gaps.argmax()]
            return (
                f'the model of experiments.{term.experiment} now gives another "{term.column}" '
                f"at a stored point ({where}), by {gaps.max():.3g} noise sds"
            )
    return ""
