"""The warm-up of the `surrogate` and `transport` samplers. Each phase is one task, and names the next."""

from dataclasses import dataclass, replace

import numpy as np

from covey.methods.emulator.experts import scatter_of
from covey.methods.emulator.exploration import Exploration, Explorer, particles_for, wave_size
from covey.methods.emulator.multistart import Optima
from covey.methods.emulator.outriders import widened
from covey.methods.emulator.search import prior_design
from covey.methods.mcmc import tuning
from covey.methods.mcmc.collection import Lessons, Weights
from covey.methods.mcmc.state import Settings
from covey.methods.population.moves import Target
from covey.methods.population.sampling import Noise, populate
from covey.methods.population.tempering import Population, log_evidence
from covey.problem.arrays import Array, Matrix, Vector, record

DESIGN, WAVES, SEARCH, TUNE_IN, COLLECTION = "design", "waves", "search", "tune-in", "collection"


class SpentError(Exception):
    """The limit on runs came in the middle of a phase."""


@record
class Proposal:
    """What is frozen while draws are collected."""

    population: Population
    log_evidence: float  # of the density that its particles follow
    log_evidence_error: float
    weights: Weights = Weights()
    lessons: Lessons | None = None


@record(version=1)
class Adaptation:
    sampler: str
    phase: str
    exploration: Exploration
    proposal: Proposal | None = None
    fresh: bool = True  # the next block replaces the kept draws
    turn: int = 0  # blocks so far
    found_at: int = 0  # the runs that the search had made when it last found something
    searched_for: int = 0  # the arrivals that the last search wanted
    tuned_at: int = 0  # the runs that had been made when the proposal was last tuned


def true_target(explorer: Explorer) -> Target:
    def log_likelihood(points: Matrix) -> Vector:
        if len(points) > explorer.remaining:
            raise SpentError
        return explorer.log_likelihood(points, learn=False)

    return Target(explorer.problem.parameters, log_likelihood)


def too_noisy(explorer: Explorer) -> bool:
    """Whether the model's own scatter would spoil exact weights, or widen the posterior."""
    state, problem = explorer.state, explorer.problem
    scatter = scatter_of(problem, state.training, state.emulator.whitening) if state.emulator else 0.0
    return scatter > tuning.MOST_SCATTER or scatter * problem.observations > tuning.MOST_WEIGHT_NOISE


@dataclass
class WarmUp:
    explorer: Explorer
    inner: Adaptation
    settings: Settings
    starts: Matrix
    rng: np.random.Generator
    runs: int  # that the method has made
    paths: Array | None = None  # (chain, round, parameter), once the chains have climbed

    def _climbed(self, optima: Optima | None) -> None:
        if optima and len(optima.paths) >= len(self.starts):
            self.paths = optima.paths[: len(self.starts)]

    def _inputs(self) -> int:
        return int(self.explorer.problem.modelled.sum())

    def _searched_enough(self) -> bool:
        """If many climbs reach the posterior and all end in what is known, little else can be reached."""
        state, search = self.explorer.state, self.explorer.state.search
        budget = tuning.SEARCH_RUNS * (self._inputs() + 1) ** 0.5
        spent, arrivals = search.runs - self.inner.found_at, search.arrivals(state.bar - 2)
        if search.starts <= len(self.starts) or not spent:
            return False
        content = (
            arrivals >= tuning.arrivals(self.settings.target_ess)
            and state.speculative < tuning.SPECULATIVE
            and not state.discount
        )
        return (content and spent >= self.inner.found_at / 2) or spent > max(budget, self.inner.found_at / 2)

    def _after_waves(self) -> str:
        """Waves go on while they are likely to save more runs than they cost."""
        state = self.explorer.state
        if state.sample is None or not state.waves:
            return WAVES
        efficiency = min(state.waves[-1].efficiency, 1 - state.unexplored)
        good = efficiency > tuning.EFFICIENT and state.waves[-1].surprise < 2
        waved = len(state.training) - state.search.runs - state.inherited
        if state.search.starts <= len(self.starts):
            return SEARCH if good or waved > tuning.FIRST_WAVES * (self._inputs() + 2) else WAVES
        if not good and waved < self.settings.target_ess * min(0.5 / max(efficiency, 1e-9), 3):
            return WAVES
        return TUNE_IN if self._searched_enough() else SEARCH

    def design(self) -> str:
        self._climbed(self.explorer.set_out(self.starts, max(32, 2 * self._inputs() + 8)))
        return WAVES

    def waves(self) -> str:
        state = self.explorer.state
        size = wave_size(
            self.explorer.problem, 3 * (len(state.training) - state.search.runs - state.inherited) // 2
        )
        self.explorer.wave(max(24, size))
        if self.explorer.state.search.starts > len(self.starts) and self.explorer.state.waves:
            self.explorer.adjust_discount()
        self.explorer.refit()
        return self._after_waves()

    def search(self) -> str:
        before = self.explorer.state.search
        starts = self.starts[: 0 if before.starts else None]
        count = tuning.arrivals(self.settings.target_ess) + before.starts // 2
        if before.starts:  # as many as the budget allows, if they cost what the others did
            count = min(
                count,
                max(
                    8,
                    int(
                        tuning.SEARCH_RUNS * (self._inputs() + 1) ** 0.5 * before.starts / max(before.runs, 1)
                    ),
                ),
            )
        optima = self.explorer.look_elsewhere(max(count, len(starts) + 8), starts)
        self._climbed(optima if len(starts) else None)
        self.inner = replace(self.inner, searched_for=tuning.arrivals(self.settings.target_ess))
        if self.explorer.state.news > tuning.NEWS:
            self.inner = replace(self.inner, fresh=True, found_at=self.explorer.state.search.runs)
            return WAVES
        return self._after_waves()

    def _particles(self) -> int:
        return max(tuning.PARTICLES, particles_for(self.explorer.problem), 8 * self.settings.chains)

    def _frozen(self, target: Target, population: Population) -> str:
        evidence = log_evidence(target, population, self.rng)
        self.inner = replace(self.inner, proposal=Proposal(population, *evidence), tuned_at=self.runs)
        return COLLECTION

    def tune_in(self) -> str:
        explorer = self.explorer
        if self.inner.sampler == "transport":
            return self._transport()
        population = explorer.settle(self._particles())
        assert explorer.emulated
        if (
            explorer.state.unexplored > 2 * tuning.UNEXPLORED
            and (phase := self._after_waves()) != TUNE_IN
            and not self.inner.turn
        ):
            return phase
        return self._frozen(explorer.emulated.target(), population)

    def _transport(self) -> str:
        """The model serves as its own emulator. Climbs go on while they find optima that hold mass."""
        explorer, size = self.explorer, self.explorer.problem.parameters.size
        if not explorer.state.search.starts:
            self._climbed(explorer.search(self.starts, learn=False))
        first = explorer.state.search
        count, parameters = tuning.TRANSPORT_CLIMBS, explorer.problem.parameters
        while count <= 16 * tuning.TRANSPORT_CLIMBS and not explorer.state.hopeless:
            before = explorer.state.search
            explorer.search(
                prior_design(parameters, self.rng, max(8, count * 8 // max(size, 8))), learn=False
            )
            if count > tuning.TRANSPORT_CLIMBS and not explorer.state.search.gained(before):
                break
            count *= 2
        search, target = explorer.state.search, true_target(explorer)
        if explorer.remaining <= 0 or search.points is None or search.roots is None or not len(search.points):
            raise SpentError
        if explorer.state.hopeless:
            return TUNE_IN
        optima, wanted = search.mixture(parameters), tuning.arrivals(self.settings.target_ess)
        self.inner = replace(self.inner, searched_for=wanted, fresh=self.inner.fresh or search.gained(first))
        noise = Noise(
            explorer.problem.in_likelihood & ~explorer.problem.modelled,
            search.points[0],
            search.roots[0].diagonal(),
        )
        count = max(self._particles(), 30 * len(search.points), min(8192, self.settings.target_ess // 16))
        particles = populate(target, self.rng, count, optima, noise).particles
        explorer.probe(particles.points)
        if explorer.state.hopeless:
            return TUNE_IN
        population = widened(
            explorer.problem,
            lambda points: explorer.run(points, learn=False),
            target,
            particles,
            optima,
            self.rng,
            tuning.TRANSPORT_SWEEPS,
        )
        explorer.probe(population.particles.points)
        return self._frozen(target, population)

    def relearn(self) -> str:
        """Fit the emulator to the runs that it foretold badly. If it had left mass out, the draws go."""
        explorer, proposal = self.explorer, self.inner.proposal
        assert proposal and proposal.lessons
        explorer.learn(proposal.lessons.points, proposal.lessons.runs)
        explorer.refit(self._particles())
        self.inner = replace(
            self.inner,
            proposal=None,
            fresh=self.inner.fresh or explorer.state.news > tuning.NEWS,
        )
        return TUNE_IN

    def step(self) -> Adaptation:
        phases = {
            DESIGN: self.design,
            WAVES: self.waves,
            SEARCH: self.search,
            TUNE_IN: self.tune_in,
            COLLECTION: self.relearn,
        }
        phase = phases[self.inner.phase]()
        return replace(self.inner, phase=phase, exploration=self.explorer.state)
