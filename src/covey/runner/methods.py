"""Running each of a job's methods from its last checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TypeVar

import numpy as np

from covey.job.job import Job
from covey.methods.emulator.failures import cut_off
from covey.methods.laplace.check import check
from covey.methods.mcmc import sampler
from covey.methods.mcmc.history import History
from covey.methods.mcmc.state import Sampling, Settings, State
from covey.methods.protocol import SPENT, Context, Method, MethodState
from covey.parallel.ensemble import RankEnsemble
from covey.problem.arrays import Matrix
from covey.problem.seams import BudgetError, Evaluator
from covey.runner.bookkeeping import Books, cap_raised
from covey.runner.checkpointer import Checkpointer
from covey.simulators.recording import CHECKS
from covey.store.codec import decode_private, encode
from covey.store.content import Checkpoint, Cost

T = TypeVar("T")
DRAWS_FOR_CHECK = 20_000


@dataclass(frozen=True)
class Update:
    """How far a method has got."""

    method: str
    state: State | None
    evaluations: int
    seconds_left: float | None


def _state_of(checkpoint: Checkpoint, method: str) -> MethodState | None:
    """With `inner` as it is stored."""
    if gaussian := checkpoint.gaussians.get(method):
        return MethodState(progress=1.0, done=True, doubts=gaussian.doubts, gaussian=gaussian)
    return checkpoint.states.get(method)


def _opened(state: MethodState) -> MethodState:
    return replace(state, inner=decode_private(state.inner)) if isinstance(state.inner, bytes) else state


def _given_up(inner: bytes) -> bool:
    """Whether a method's private state was stored by another version of it."""
    return inner != encode(None) and decode_private(inner) is None


def is_due(job: Job, checkpoint: Checkpoint, method: str) -> bool:
    """Whether a method other than MCMC has work to do."""
    state, cursor = _state_of(checkpoint, method), checkpoint.cursors.get(method)
    if state is None or not state.done or checkpoint.method == method:
        return True
    if cursor is None:  # an answer from format 1, or one that MCMC left
        return state.gaussian is None
    raised = bool(state.doubts) and cap_raised(checkpoint, job.max_evaluations, method)
    return raised or cursor.options != encode(job.options(method))


class Methods:
    def __init__(
        self, job: Job, seed: int, checkpoint: Checkpoint, ensemble: RankEnsemble, checkpointer: Checkpointer
    ) -> None:
        self._job, self._seed, self._ensemble, self._checkpointer = job, seed, ensemble, checkpointer
        self._problem = ensemble.problem
        self.books = Books(job, checkpoint, ensemble, checkpointer)
        self._history: History | None = None
        self._state: State | None = None
        self._doing = ""
        self._base: tuple[float, int, float] | None = None  # progress, runs and time, when progress began

    @property
    def checkpoint(self) -> Checkpoint:
        return self.books.checkpoint

    def update(self) -> Update:
        made, state = self._ensemble.evaluations, self._state if self._doing == "mcmc" else None
        runs, left = made + self._ensemble.runs_in_hand, None
        if state and (not self._base or state.progress == 0 or state.progress < self._base[0]):
            if not self._base or self._base[1] != made:
                self._base = state.progress, made, perf_counter()
        elif state and self._base and state.progress > self._base[0] and made > self._base[1]:
            progress, before, since = self._base
            to_go = (made - before) * (1 - state.progress) / (state.progress - progress) - (runs - made)
            left = max(to_go, 0.0) * (perf_counter() - since) / (runs - before)
        return Update(self._doing, state, runs, left)

    def _others(self, method: str) -> dict[str, MethodState]:
        checkpoint = self.checkpoint
        names = [name for name in (*checkpoint.gaussians, *checkpoint.states) if name != method]
        return {name: _opened(state) for name in names if (state := _state_of(checkpoint, name))}

    def _keep(self, method: str, state: MethodState) -> None:
        """A Gaussian is all of its method's state."""
        checkpoint = self.checkpoint
        if state.gaussian is None:
            self.books.change(states=checkpoint.states | {method: state})
            return
        self.books.change(
            gaussians=checkpoint.gaussians | {method: state.gaussian},
            states={name: each for name, each in checkpoint.states.items() if name != method},
            checks={name: each for name, each in checkpoint.checks.items() if name != method},
        )

    def run(self, method: Method) -> None:
        """Any method but MCMC, until it is done."""
        assert method.step
        books, name, options = self.books, method.name, self._job.options(method.name)
        stored = _state_of(self.checkpoint, name)
        state = stored and replace(_opened(stored), done=False, doubts=())
        books.begin(name, bool(stored and (stored.done or _given_up(stored.inner))), encode(options))
        self._doing = name
        if state and state.gaussian is None:
            self._keep(name, state)
        books.save()
        context = Context(self._problem, self._ensemble, self._seed, options, books.known, self._others(name))
        self._ensemble.always_share = method.always_share and not self._problem.vectorized
        while not (state and state.done):
            try:
                state = method.step(context, state)
                books.stepped()
            except BudgetError:
                state = replace(state or MethodState(), done=True, doubts=(SPENT,))
                books.stepped(spent=True)
            self._keep(name, state)
            self._checkpointer.stage(self.checkpoint)
            self._checkpointer.commit_if_due()
            self._doing = name if state.done else f"{name} {state.phase}".rstrip()
        self._ensemble.always_share = False
        books.change(method="")
        books.save()
        self._checkpointer.republish()

    def aside(self, doing: str, task: Callable[[Evaluator], T], wanted: Matrix | None = None) -> T | None:
        """Runs that are for no method's answer; None if the cap does not allow them.

        `wanted` has any points at which stored runs are likely to serve.
        """
        nothing = np.empty((0, self._problem.parameters.size))
        self.books.begin(CHECKS, afresh=True, wanted=nothing if wanted is None else wanted)
        self._doing = doing
        self.books.save()
        try:
            value = self._ensemble.once(task)
        except BudgetError:
            self.books.stepped(spent=True)
            self.books.change(refused=self.checkpoint.refused | {doing: self.books.remaining})
            return None
        self.books.stepped()
        return value

    def history(self) -> History:
        if self._history is None:
            settings, problem = self.checkpoint.settings, self._problem
            assert settings
            self._history = History(
                self._ensemble, settings.chains, problem.parameters.size, problem.observations
            )
            self._history.samples = self.checkpoint.samples
            if self._history.count:
                self._checkpointer.restore(self._history)
        return self._history

    def mcmc(self, settings: Settings, watch: Callable[[], None]) -> None:
        books, state, stored = self.books, self.checkpoint.mcmc, self.checkpoint.sampler
        if state is not None:
            state = replace(state, inner=decode_private(stored), done=False, doubts=())
        books.begin("mcmc", afresh=state is not None and _given_up(stored))
        self._doing = "mcmc"
        costs = self.checkpoint.costs | {"mcmc": self.checkpoint.costs.get("mcmc", Cost())}
        # The Gaussians are judged against the draws, which are about to change.
        books.change(settings=settings, checks={}, costs=costs)
        history, limit = self.history(), min(settings.max_evaluations, self._ensemble.limit)
        settings = replace(settings, max_evaluations=limit)
        sampling = Sampling(
            self._problem, settings, self._ensemble, history, books.known, self._others("mcmc")
        )
        self._checkpointer.stage(self.checkpoint, state, history)
        self._checkpointer.commit()
        while not (state and state.done) and not self.checkpoint.cursors["mcmc"].spent:
            self._state = state
            watch()
            self._checkpointer.commit_if_due()
            state = self._step(sampling, state)
            books.change(samples=history.samples)
            self._checkpointer.stage(self.checkpoint, state, history)
        books.checkpoint = self._checkpointer.commit() or self.checkpoint

    def _step(self, sampling: Sampling, state: State | None) -> State | None:
        history, spent = sampling.history, False
        samples, pieces = history.samples, {chain: list(own) for chain, own in history.pieces.items()}
        try:
            state = sampler.step(sampling, state)
        except BudgetError:
            history.samples, history.pieces, spent = samples, pieces, True
            diagnostics = history.diagnose() if history.count else None
            state = state and replace(state, done=True, diagnostics=diagnostics, doubts=(SPENT,))
        if state and state.emulator:
            self._keep("emulator", state.emulator)
            state = replace(state, emulator=None)
        if state and state.done and self._ensemble.account.failed:
            state = self._with_failures(sampling, state)
        self.books.stepped(spent)
        return state

    def _with_failures(self, sampling: Sampling, state: State) -> State:
        account, marked = self._ensemble.account, sampling.history.samples.marked
        cut = self._ensemble.once(lambda _: cut_off(self._problem, account, marked, sampling.settings.seed))
        self.books.change(cut=cut)
        return replace(state, doubts=(*state.doubts, *cut.doubts))

    def check(self, method: str) -> None:
        problem, gaussian, state = self._problem, self.checkpoint.gaussians[method], self.checkpoint.mcmc
        draws, ess = None, np.inf
        if state and state.done and not state.doubts and state.diagnostics:
            draws = self.history().gather(DRAWS_FOR_CHECK).reshape(-1, problem.parameters.size)
            ess = min(state.diagnostics.least_ess, len(draws))
        verdict = self.aside(
            f"checking {method}", lambda run: check(problem, run, gaussian, self._seed, draws, ess)
        )
        if verdict:
            self.books.change(checks=self.checkpoint.checks | {method: verdict})
        self.books.save()

    def release(self) -> None:
        """Let go of the draws, which are in the file."""
        self._history = None
