"""The last step of a run: what can be learnt from the posterior only with the job's code at hand."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from covey.assess.holdout import HeldOut, held_out
from covey.assess.view import PosteriorView
from covey.errors import InputError
from covey.job.job import Job
from covey.parallel.communicator import Communicator
from covey.parallel.ensemble import RankEnsemble
from covey.problem.arrays import Array, Matrix
from covey.problem.seams import UNLIMITED, BudgetError, Evaluator, Runs, stream
from covey.runner.bookkeeping import Books
from covey.store.content import Appraisal, Checkpoint, Contents
from covey.store.views import diagnostics_of, view_of

HELD_OUT_RUNS, CHEAP_HELD_OUT_RUNS, FEWEST_HELD_OUT_RUNS = 100, 2000, 20
BATCH = 50  # of a slow model's held-out runs, between checkpoints
MOST_HELD_OUT_VALUES = 2_000_000
GAUSSIAN_DRAWS = 4000
UNTESTED = "The held-out members were not tested"


def _asked(job: Job) -> str:
    """Empty if the job needs no appraisal."""
    needed = job.derived.names or job.held_out or not all(term.generative for term in job.problem.terms)
    return job.derived.source if needed else ""


def _held_out_runs(job: Job) -> int:
    if not job.held_out:
        return 0
    problem = job.held_out.problem
    most = max(HELD_OUT_RUNS, MOST_HELD_OUT_VALUES // problem.observations)
    return min(CHEAP_HELD_OUT_RUNS, most) if problem.vectorized else HELD_OUT_RUNS


def is_due(job: Job, checkpoint: Checkpoint) -> bool:
    """Also where a raised cap allows held-out runs that the old one did not."""
    old = checkpoint.current_appraisal
    if old is None:
        return bool(_asked(job))
    starved = bool(job.held_out and not old.held_out) and old.cap != job.max_evaluations
    return old.asked != _asked(job) or starved


def _derived(job: Job, contents: Contents, view: PosteriorView) -> dict[str, dict[str, Array]]:
    """At every draw, as (chain, draw, ...); and at draws from each Gaussian, as (draw, ...)."""
    found: dict[str, dict[str, Array]] = {}
    if job.derived.names and contents.draws.size:
        _, chains, count = contents.draws.shape
        values = job.derived(contents.draws[:-1].reshape(-1, chains * count).T)
        found[""] = {name: each.reshape(chains, count, *each.shape[1:]) for name, each in values.items()}
    for method, gaussian in contents.checkpoint.gaussians.items() if job.derived.names else ():
        try:
            points = PosteriorView(view.problem, method, view.seed, gaussian).sample(GAUSSIAN_DRAWS)
        except InputError:  # it has no variance, which is reported already
            continue
        found[method] = job.derived(np.vstack([gaussian.mode, points]))
    return found


def _without_runs(job: Job, contents: Contents, view: PosteriorView) -> Appraisal:
    derived, terms = _derived(job, contents, view), enumerate(view.problem.terms)
    with np.errstate(all="ignore"):
        densities = {
            str(i): t.pointwise(*view.fitted(t, GAUSSIAN_DRAWS)) for i, t in terms if not t.generative
        }
    basis = contents.checkpoint.basis
    return Appraisal(_asked(job), basis, job.max_evaluations, derived.pop("", {}), derived, densities)


def _judged(held: Job, view: PosteriorView, points: Matrix, outputs: Matrix) -> tuple[HeldOut, ...]:
    ran, fitted = np.isfinite(outputs).all(axis=1), {(t.experiment, t.column): t for t in view.problem.terms}
    found = []
    for term in held.problem.terms:
        own = fitted[term.experiment, term.column]
        errors = own.observed - own.centre(view.centre, view.mean_outputs(own))
        found.append(held_out(term, points[ran], outputs[ran][:, term.span], errors, int((~ran).sum())))
    return tuple(found)


def _run(points: Matrix, evaluate: Evaluator) -> Runs:
    return replace(evaluate(points), raw=())


class Appraiser:
    """`contents` reads the file on rank 0. `ensemble` opens one for the held-out members, on all ranks."""

    def __init__(
        self,
        job: Job,
        world: Communicator,
        books: Books,
        contents: Callable[[], Contents],
        ensemble: Callable[[Job], RankEnsemble],
    ) -> None:
        self._job, self._world, self._books, self._contents, self._open = (
            job,
            world,
            books,
            contents,
            ensemble,
        )
        self._view: PosteriorView | None = None  # on rank 0

    def run(self) -> None:
        """Collective. The held-out members are not run again for a posterior that has not changed."""
        books, job = self._books, self._job
        if not is_due(job, books.checkpoint):
            return
        books.save()
        old, new = books.checkpoint.current_appraisal, self._world.lead(self._begin)
        if old and old.held_out:
            new = replace(new, held_out=old.held_out, notes=old.notes)
        elif job.held_out:
            new = self._hold_out(job.held_out, new, old.unfinished if old else None)
        books.change(appraisal=new)

    def _begin(self) -> Appraisal:
        contents = self._contents()
        view = view_of(contents, diagnostics_of(contents))
        if view is None:
            return Appraisal(_asked(self._job), contents.checkpoint.basis, self._job.max_evaluations)
        problem = contents.study.informing(self._job.problem)
        self._view = replace(view, problem=problem)
        return _without_runs(self._job, contents, self._view)

    def _points(self, held: Job) -> Matrix | str:
        """In an order that makes any first few a fair sample; or why there are none."""
        if self._view is None:
            return "there is no posterior."
        rng = stream(self._view.seed, "held-out members")
        try:
            points = rng.permutation(self._view.sample(_held_out_runs(self._job)))
        except InputError as error:
            return str(error)
        return held.statement.carry(points, rng)

    def _outputs(self, held: Job, points: Matrix, outputs: Matrix) -> tuple[Matrix, str]:
        """The outputs at as many of the points as the cap allows, and the model's words about a failure."""
        books, ensemble, message = self._books, self._open(held), ""
        ensemble.always_share = not held.problem.vectorized
        size = len(points) if held.problem.vectorized else BATCH

        def count(runs: int) -> None:
            books.change(check_evaluations=books.checkpoint.check_evaluations + runs)

        while len(batch := points[len(outputs) :][: min(size, books.remaining)]):
            before = ensemble.evaluations
            ensemble.limit = min(UNLIMITED, before + books.remaining)
            count(len(batch))  # beforehand, so that a kill cannot take the job past its cap
            books.change(appraisal=Appraisal("", books.checkpoint.basis, unfinished=outputs))
            books.save()
            try:
                runs = ensemble.once(partial(_run, batch))
            except BudgetError:
                break
            finally:
                count(max(ensemble.evaluations - before - len(batch), 0))
            outputs, message = np.vstack([outputs, runs.outputs]), message or runs.message
        return outputs, message

    def _hold_out(self, held: Job, new: Appraisal, outputs: Matrix | None) -> Appraisal:
        points = self._world.lead(lambda: self._points(held))
        if isinstance(points, str):
            return replace(new, notes=(f"{UNTESTED}: {points}",))
        outputs = np.empty((0, held.problem.observations)) if outputs is None else outputs
        if len(outputs) + self._books.remaining < FEWEST_HELD_OUT_RUNS:
            return replace(
                new, notes=(f"{UNTESTED}: max_evaluations leaves under {FEWEST_HELD_OUT_RUNS} runs.",)
            )
        found, message = self._outputs(held, points, outputs)
        if lost := int((~np.isfinite(found).all(axis=1)).sum()):
            note = f"{lost:,} of {len(found):,} runs of the held-out members gave no result. {message}"
            new = replace(new, notes=(note.rstrip(),))
        if len(found) - lost < FEWEST_HELD_OUT_RUNS / 2:
            return new
        return replace(new, held_out=self._world.lead(lambda: self._judge(held, points[: len(found)], found)))

    def _judge(self, held: Job, points: Matrix, outputs: Matrix) -> tuple[HeldOut, ...]:
        assert self._view
        return _judged(held, self._view, points, outputs)
