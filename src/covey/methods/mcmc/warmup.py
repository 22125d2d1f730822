"""The warm-up of the `surrogate` and `transport` samplers. Each phase is one task, and names the next."""

from dataclasses import dataclass, replace

import numpy as np

from covey.methods.emulator import waves, witness
from covey.methods.emulator.experts import scatter_of
from covey.methods.emulator.exploration import Exploration, lacked
from covey.methods.emulator.explorer import Explorer, particles_for
from covey.methods.emulator.likelihood import UNSURE
from covey.methods.emulator.multistart import Optima
from covey.methods.emulator.outriders import widened
from covey.methods.emulator.overlooked import overlooked
from covey.methods.emulator.propriety import adrift
from covey.methods.emulator.search import prior_design
from covey.methods.mcmc import tuning
from covey.methods.mcmc.collection import Lessons, Weights
from covey.methods.mcmc.state import Settings
from covey.methods.population.moves import Target
from covey.methods.population.sampling import FEW, MANY, BestNoise, populate, straightened
from covey.methods.population.tempering import MIXED, Population, log_evidence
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
    made: int  # the runs that came before it
    weights: Weights = Weights()
    lessons: Lessons | None = None


@record(version=1, retired=("revisits",))
class Adaptation:
    sampler: str
    phase: str
    exploration: Exploration
    proposal: Proposal | None = None
    fresh: bool = True  # the next block replaces the kept draws
    climbed: bool = False  # the chains have, from their starts
    blocks: int = 0
    searched_for: int = 0  # the arrivals that the last search wanted
    search_until: int = 0  # the search's runs, which each find raises
    found_late: bool = True  # the last find was not by the first climbs
    left_plateaus: float = -np.inf  # the best run's height when climbs last did
    revisited: int = 0  # runs charged to rounds that found mass which the proposal lacked
    overlooked: float = 0.0  # its share, in the last round
    given_up: float = 0.0  # the efficiency of the last proposal whose draws were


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
    starts: Matrix  # of the chains
    made: int  # runs
    paths: Array | None = None  # (chain, round, parameter), once the chains have climbed

    def step(self) -> Adaptation:
        phases = {DESIGN: self._design, WAVES: self._wave, SEARCH: self._search, COLLECTION: self._relearn}
        tune_in = self._transport if self.inner.sampler == "transport" else self._tune_in
        before, phase = self.explorer.state.assessment.floor, phases.get(self.inner.phase, tune_in)()
        state = self.explorer.state
        if self.inner.phase in (TUNE_IN, COLLECTION) and phase != COLLECTION and self._moved(before):
            self.explorer.state = replace(state, waved=min(state.waved, 200), scanned=False)
            self.inner = replace(self.inner, revisited=0, overlooked=0.0)
            phase = self._found(1.0)
        return replace(self.inner, phase=phase, exploration=self.explorer.state)

    def _moved(self, floor: float) -> bool:
        """Whether the posterior is far above where the search took it to be."""
        state = self.explorer.state
        return state.assessment.floor > floor + 4 and state.search.arrivals(state.assessment.floor) < 3

    def _climbed(self, optima: Optima | None) -> None:
        if optima:
            self.paths, self.inner = optima.paths[: len(self.starts)], replace(self.inner, climbed=True)

    @property
    def _arrivals(self) -> int:
        return tuning.arrivals(self.settings.target_ess)

    @property
    def _search_budget(self) -> float:
        return float(tuning.SEARCH_RUNS * (self.explorer.inputs + 1) ** 0.5)

    def _searched_enough(self) -> bool:
        """If many climbs reach the posterior and all end in what is known, little else can be reached."""
        state, search = self.explorer.state, self.explorer.state.search
        many = search.arrivals(state.assessment.floor) >= self._arrivals - state.inherited // 2
        settled = many and state.assessment.speculative < tuning.SPECULATIVE and not state.discount
        done = settled or search.runs > self._search_budget
        # What the first climbs found is no sign of rarer modes, if each has since been found many times.
        routine = settled and state.repeats >= tuning.REPEATS and not self.inner.found_late
        ended = done and state.scanned and (routine or search.runs >= self.inner.search_until)
        return ended and not len(self._off_plateaus())

    def _off_plateaus(self) -> Matrix:
        """Starts, unless climbs have left this posterior's plateaus already."""
        emulator = self.explorer.state.emulator
        due = (
            emulator and self.inner.searched_for and emulator.whitening.height > self.inner.left_plateaus + 5
        )
        return witness.off_plateaus(self.explorer) if due else self.starts[:0]

    def _next(self) -> str:
        """Waves go on while they are likely to save more runs than they cost."""
        state = self.explorer.state
        if state.sample is None or not state.waves:
            return WAVES
        efficiency = min(state.waves[-1].efficiency, 1 - state.assessment.unexplored)
        good = efficiency > tuning.EFFICIENT and state.waves[-1].surprise < 2
        if not self.inner.searched_for:
            return SEARCH if good or state.waved > tuning.FIRST_WAVES * (self.explorer.inputs + 2) else WAVES
        # A mode is not worth polishing for long while a better one may yet be found.
        if state.waved > max(state.search.runs, self._search_budget / 2) and not self._searched_enough():
            return SEARCH
        if not good and state.waved < max(self.settings.target_ess, 1000) * min(
            0.5 / max(efficiency, 1e-9), 3
        ):
            return WAVES
        return TUNE_IN if self._searched_enough() else SEARCH

    def _design(self) -> str:
        self._climbed(waves.set_out(self.explorer, self.starts, max(32, 2 * self.explorer.inputs + 8)))
        return WAVES

    def _wave(self) -> str:
        waves.wave(self.explorer, max(24, waves.wave_size(self.explorer, growth=0.4)))
        if self.inner.searched_for and self.explorer.state.waves:
            waves.adjust_discount(self.explorer)
        self.explorer.refit()
        return self._next()

    def _climbs_due(self) -> int:
        """As many as are wanted and the runs allow, if they cost what the others did."""
        state, search = self.explorer.state, self.explorer.state.search
        wanted = self._arrivals - state.inherited // 2
        if not self.inner.searched_for:
            return 5 * wanted // 4
        each, arrived = max(search.runs, 1) / search.starts, search.arrivals(state.assessment.floor)
        lacking = (wanted - arrived) * search.starts / max(arrived, 1)
        if state.discount or state.assessment.speculative > tuning.SPECULATIVE:
            lacking = max(lacking, self._arrivals * (2 if state.discount else 0.5))
        affordable, owed = (self._search_budget - search.runs) / each, self.inner.search_until - search.runs
        return int(max(min(lacking, affordable, 2 * self._arrivals), owed / each + 1))

    def _search(self) -> str:
        """The chains' own starts climb with the first batch."""
        explorer, state, climbs = self.explorer, self.explorer.state, list[Optima]()
        if len(informed := self._off_plateaus()) and state.emulator:
            self.inner = replace(self.inner, left_plateaus=state.emulator.whitening.height)
        if (
            state.emulator
            and not state.scanned
            and (self.inner.searched_for or state.assessment.speculative < 0.5)
        ):
            climbs += witness.scan(explorer, state.emulator.whitening.point)
        starts = self.starts[: 0 if self.inner.climbed else None]
        climbs.append(
            witness.elsewhere(explorer, max(self._climbs_due(), len(starts) + 6, 8), starts, informed)
        )
        self._climbed(None if self.inner.climbed else climbs[-1])
        late, self.inner = bool(self.inner.searched_for), replace(self.inner, searched_for=self._arrivals)
        find = witness.learn_from(explorer, climbs)
        return self._next() if find < witness.FIND else self._found(find, late)

    def _found(self, share: float, late: bool = True) -> str:
        """The greater a find, the longer the search must then go without one."""
        runs = self.explorer.state.search.runs
        until = 1 + runs + int(min(10 * share, 0.6) * min(runs, self._search_budget))
        self.inner = replace(self.inner, fresh=True, search_until=until, found_late=late)
        return WAVES

    @property
    def _particles(self) -> int:
        many = self.explorer.problem.parameters.size > 64  # each is then dear to move
        return max(
            tuning.PARTICLES // (1 + 2 * many), particles_for(self.explorer.problem), 8 * self.settings.chains
        )

    def _frozen(self, population: Population, evidence: tuple[float, float]) -> str:
        self.inner = replace(self.inner, proposal=Proposal(population, *evidence, self.made))
        return COLLECTION

    def _tune_in(self) -> str:
        earlier = self.inner.proposal.population if self.inner.proposal and not self.inner.fresh else None
        # Half are given up to shape the kernels. In a tail that moves seldom reach, the rest are all that the
        # draws have. So they outnumber the target, where that is cheap.
        few = self.explorer.problem.parameters.size <= FEW
        count = max(self._particles, few * 12 * min(self.settings.target_ess, 1000) // 5)
        population, emulated = self.explorer.settle(count, earlier), self.explorer.emulated
        if population is None or emulated is None:
            return WAVES
        # These particles were found with more care, and may show what the waves' own did not.
        if (
            not self.inner.blocks
            and self.explorer.state.assessment.unexplored > 1 - tuning.EFFICIENT
            and self._next() == WAVES
        ):
            return WAVES
        evidence = log_evidence(emulated.target(), population, self.explorer.rng)
        if self.inner.revisited < tuning.REVISITING:
            before = self.explorer.remaining
            found = overlooked(self.explorer, population.particles.points, evidence[0])
            if found.cut_short:
                raise SpentError
            self.inner = replace(self.inner, overlooked=found.share)
            if found.learnt:
                runs = int(max(before - self.explorer.remaining, tuning.REVISITING / 10))
                fresh = self.inner.fresh or found.share > witness.FIND
                self.inner = replace(self.inner, fresh=fresh, revisited=self.inner.revisited + runs)
                return TUNE_IN
        # A run is dearer than many moves, so a particle is to forget more of its past between two runs.
        thorough = 1 + (self.explorer.problem.parameters.size <= MANY)
        return self._frozen(replace(population, sweeps=thorough * population.sweeps), evidence)

    def _relearn(self) -> str:
        """Fit the emulator to the runs that it foretold badly. If it had left mass out, the draws go."""
        explorer, proposal, earlier = self.explorer, self.inner.proposal, self.explorer.emulated
        assert proposal and proposal.lessons and earlier
        explorer.learn(proposal.lessons.points, proposal.lessons.runs)
        explorer.refit(self._particles)
        sample, emulated = explorer.state.sample, explorer.emulated
        share = lacked(earlier, emulated, sample.particles.points, 8 * UNSURE) if sample and emulated else 1.0
        self.inner = replace(
            self.inner,
            proposal=replace(proposal, lessons=None),
            fresh=self.inner.fresh or share > witness.FIND,
        )
        return TUNE_IN

    def _climbs_for_transport(self) -> None:
        """They double for as long as they find optima that hold mass."""
        explorer = self.explorer
        if not self.inner.climbed:
            self._climbed(witness.search(explorer, self.starts, learn=False))
        count = max(8, tuning.TRANSPORT_CLIMBS * 8 // max(explorer.problem.parameters.size, 8))
        for doubling in range(tuning.TRANSPORT_DOUBLINGS):
            before = explorer.state.search
            witness.search(
                explorer,
                prior_design(explorer.problem.parameters, explorer.rng, count << doubling),
                learn=False,
            )
            if explorer.state.hopeless or (doubling and not explorer.state.search.gained(before)):
                break
        if (found := explorer.state.search.points) is not None and len(found) and not explorer.state.hopeless:
            witness.scan(explorer, found[0], learn=False)
        self.inner = replace(self.inner, searched_for=self._arrivals)

    def _transport(self) -> str:
        """The model serves as its own emulator."""
        self._climbs_for_transport()
        explorer, problem, search = self.explorer, self.explorer.problem, self.explorer.state.search
        if explorer.state.hopeless:
            return TUNE_IN
        if explorer.remaining <= 0 or search.points is None or search.roots is None or not len(search.points):
            raise SpentError
        optima, target = search.mixture(problem.parameters), true_target(explorer)
        noise = BestNoise(
            problem.in_likelihood & ~problem.modelled, search.points[0], search.roots[0].diagonal()
        )
        tempered = max(tuning.PARTICLES // 2, particles_for(problem), 30 * len(search.points))
        count = max(self._particles, tempered, min(8192, self.settings.target_ess // 150))
        particles = populate(target, explorer.rng, count, optima, noise, tempered=tempered).particles
        explorer.give_up(adrift(problem, particles.points))
        explorer.probe(particles.points)
        if explorer.state.hopeless:
            return TUNE_IN
        population = widened(
            problem,
            lambda points: explorer.run(points, False),
            target,
            particles,
            optima,
            explorer.rng,
            tuning.TRANSPORT_SWEEPS,
        )
        explorer.give_up(adrift(problem, population.particles.points))
        if problem.parameters.size <= MANY and population.correlation <= MIXED:
            population = straightened(target, population, noise.which, explorer.rng)
        return self._frozen(population, log_evidence(target, population, explorer.rng))
