"""Running each of a job's methods from its last checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TypeVar

import numpy as np

from covey.methods.laplace.check import check
from covey.methods.laplace.sqp import sqp
from covey.methods.laplace.vbayes import vbayes
from covey.methods.mcmc import sampler
from covey.methods.mcmc.failures import cut_off
from covey.methods.mcmc.history import History
from covey.methods.mcmc.state import Sampling, Settings, State
from covey.parallel.ensemble import RankEnsemble
from covey.problem.account import Account
from covey.problem.seams import Evaluator
from covey.runner.checkpointer import Checkpointer
from covey.store.codec import decode_private
from covey.store.content import Checkpoint, Cost, Study

T = TypeVar("T")
DRAWS_FOR_CHECK = 20_000


@dataclass(frozen=True)
class Update:
    """How far a method has got."""

    method: str
    state: State | None
    evaluations: int
    seconds_left: float | None


class Methods:
    def __init__(
        self, study: Study, checkpoint: Checkpoint, ensemble: RankEnsemble, checkpointer: Checkpointer
    ) -> None:
        self._study, self._problem, self._ensemble, self._checkpointer = (
            study,
            study.problem,
            ensemble,
            checkpointer,
        )
        self.checkpoint = checkpoint
        self._history: History | None = None
        self._state: State | None = None
        self._method, self._began = "", perf_counter()
        self._base: tuple[float, int, float] | None = None  # progress, runs and time, when progress began

    def update(self) -> Update:
        made, state = self._ensemble.evaluations, self._state if self._method == "mcmc" else None
        runs, left = made + self._ensemble.runs_in_hand, None
        if state and (not self._base or state.progress == 0 or state.progress < self._base[0]):
            if not self._base or self._base[1] != made:
                self._base = state.progress, made, perf_counter()
        elif state and self._base and state.progress > self._base[0] and made > self._base[1]:
            progress, before, since = self._base
            to_go = (made - before) * (1 - state.progress) / (state.progress - progress) - (runs - made)
            left = max(to_go, 0.0) * (perf_counter() - since) / (runs - before)
        return Update(self._method, state, runs, left)

    def _begin(self, method: str) -> None:
        cost = self.checkpoint.costs.get(method, Cost())
        self._method, self._began, self._ensemble.account = (
            method,
            perf_counter() - cost.seconds,
            cost.account,
        )
        self.checkpoint = replace(self.checkpoint, method=method)

    def _costs(self) -> dict[str, Cost]:
        return self.checkpoint.costs | {
            self._method: Cost(self._ensemble.account, perf_counter() - self._began)
        }

    def save(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self._checkpointer.stage(checkpoint)
        self._checkpointer.commit()

    def _stencils(self, task: Callable[[Evaluator], T]) -> T:
        """One task, whose batches the ranks share."""
        self._ensemble.always_share = not self._problem.vectorized
        value = self._ensemble.once(task)
        self._ensemble.always_share = False
        return value

    def aside(self, name: str, task: Callable[[Evaluator], T]) -> T:
        """Runs that are for no method's answer."""
        self._method, self._began, self._ensemble.account = name, perf_counter(), Account()
        value = self._ensemble.once(task)
        runs = self.checkpoint.check_evaluations + self._ensemble.evaluations
        self.checkpoint = replace(self.checkpoint, check_evaluations=runs)
        return value

    def gaussian(self, method: str) -> None:
        problem, seed, warm = self._problem, self._study.seed, self.checkpoint.gaussians.get("vbayes")
        self._begin(method)
        self.save(self.checkpoint)
        if method == "vbayes":
            found = self._stencils(lambda evaluate: vbayes(problem, evaluate, seed))
        else:
            found = self._stencils(lambda evaluate: sqp(problem, evaluate, seed, warm))
        gaussians = self.checkpoint.gaussians | {method: found}
        self.save(replace(self.checkpoint, gaussians=gaussians, costs=self._costs()))
        self._checkpointer.republish(self.checkpoint)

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
        self._begin("mcmc")
        state = self.checkpoint.mcmc
        if state is not None:
            state = replace(state, inner=decode_private(self.checkpoint.sampler), done=False, doubts=())
        # The Gaussians are judged against the draws, which are about to change.
        self.checkpoint = replace(self.checkpoint, settings=settings, checks={})
        history = self.history()
        sampling = Sampling(self._problem, settings, self._ensemble, history)
        while True:
            self._state, self.checkpoint = (
                state,
                replace(self.checkpoint, samples=history.samples, costs=self._costs()),
            )
            self._checkpointer.stage(self.checkpoint, state, history)
            watch()
            if state is not None and state.done:
                break
            self._checkpointer.commit_if_due()
            state = sampler.step(sampling, state)
            if state.done and self._ensemble.account.failed:
                state = self._with_failures(sampling, state)
        self.checkpoint = self._checkpointer.commit() or self.checkpoint

    def _with_failures(self, sampling: Sampling, state: State) -> State:
        account, marked = self._ensemble.account, sampling.history.samples.marked
        cut = self._ensemble.once(lambda _: cut_off(self._problem, account, marked, sampling.settings.seed))
        self.checkpoint = replace(self.checkpoint, cut=cut)
        return replace(state, doubts=(*state.doubts, *cut.doubts))

    def check(self, method: str) -> None:
        problem, gaussian, state = self._problem, self.checkpoint.gaussians[method], self.checkpoint.mcmc
        draws, ess = None, np.inf
        if state and state.done and not state.doubts and state.diagnostics:
            draws = self.history().gather(DRAWS_FOR_CHECK).reshape(-1, problem.parameters.size)
            ess = min(state.diagnostics.least_ess, len(draws))
        verdict = self.aside(
            f"checking {method}", lambda run: check(problem, run, gaussian, self._study.seed, draws, ess)
        )
        self.save(replace(self.checkpoint, checks=self.checkpoint.checks | {method: verdict}))

    def release(self) -> None:
        """Let go of the draws, which are in the file."""
        self._history = None
