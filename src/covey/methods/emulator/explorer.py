"""Making runs, learning from them, and sampling what has been learnt."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from covey.methods.emulator.experts import capacity, fit_emulator, inputs_of
from covey.methods.emulator.exploration import Exploration, assess, framed
from covey.methods.emulator.guides import emulated_optima, summits, unsure_particles
from covey.methods.emulator.likelihood import FEWEST_FOR_GRADIENTS, UNSURE, EmulatedLikelihood
from covey.methods.emulator.outriders import widened
from covey.methods.emulator.propriety import adrift, exact_fit, level_rays
from covey.methods.emulator.training import extended
from covey.methods.population.mixture import StudentMixture, equal_parts
from covey.methods.population.sampling import MANY, BestNoise, populate, released
from covey.methods.population.tempering import MIXED, Population, Tempered, timed
from covey.problem.arrays import Indices, Mask, Matrix, Vector
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator, Runs

OUTPUTS_AT_ONCE = 8_000_000
RESCAN = 10.0  # a rise of the best run, after which the lines through the old one say little
MOST_SWEEPS = 60  # in which particles must forget where they were


def particles_for(problem: Problem) -> int:
    return max(500, min(5 * problem.parameters.size, 1500))


def taken(runs: Runs, rows: Indices | Mask | slice) -> Runs:
    return Runs(runs.outputs[rows], runs.status[rows])


def _apart(inputs: Matrix, most: int = 200) -> int:
    """How many runs lie at the prior's own scale from one another."""
    count = 0
    while len(inputs) and count < most:
        inputs, count = inputs[((inputs - inputs[0]) ** 2).mean(axis=1) > 0.3**2], count + 1
    return count


class Explorer:
    """Changes an exploration, within one task. It makes at most `budget` runs."""

    def __init__(
        self,
        problem: Problem,
        state: Exploration,
        evaluate: Evaluator,
        rng: np.random.Generator,
        budget: float,
    ) -> None:
        self.problem, self.inputs = framed(problem, state.centre, state.width), int(problem.modelled.sum())
        self.state, self.rng, self._evaluate = state, rng, evaluate
        self._last = evaluate.evaluations + min(budget, evaluate.remaining)

    @property
    def remaining(self) -> float:
        return self._last - self._evaluate.evaluations

    def limit(self, budget: float) -> None:
        self._last = min(self._last, self._evaluate.evaluations + budget)

    @cached_property
    def emulated(self) -> EmulatedLikelihood | None:
        state = self.state
        if state.emulator is None:
            return None
        return EmulatedLikelihood(self.problem, state.training, state.emulator, state.discount, state.repeats)

    def _pieces(self, count: int) -> list[slice]:
        step = max(1, OUTPUTS_AT_ONCE // self.problem.observations)
        return [slice(first, first + step) for first in range(0, count, step)]

    def learn(self, points: Matrix, runs: Runs) -> None:
        """The step must then `refit`, since long outputs may have been given another basis."""
        training, emulator = self.state.training, self.state.emulator
        for rows in self._pieces(len(points)):
            training = extended(
                self.problem,
                training,
                points[rows],
                taken(runs, rows),
                emulator.whitening.level if emulator else 0.01,
            )
        self.state = replace(self.state, training=training)

    def inherit(self, points: Matrix, runs: Runs) -> None:
        """Learn from stored runs. If they are many, those that fit worst say most about the whole prior."""
        problem, most = self.problem, max(1200, 3 * capacity(self.inputs))
        points = np.where(np.isnan(points), problem.parameters.start, points)
        rows = np.flatnonzero(np.isfinite(inputs_of(problem, points)).all(axis=1))
        if len(rows) > most:
            rows = rows[
                np.argsort(
                    problem.log_likelihood(problem.parameters.start, runs.outputs)[rows], kind="stable"
                )
            ]
            rows = np.sort(
                np.append(
                    rows[: most // 2], rows[np.linspace(most // 2, len(rows) - 1, most // 2).astype(int)]
                )
            )
        self.learn(points[rows], taken(runs, rows))
        inside = rows[np.isfinite(problem.parameters.log_prior(points[rows]))]
        self.state = replace(self.state, inherited=_apart(inputs_of(problem, points[inside])))

    def _foreseen(self, points: Matrix, outputs: Matrix) -> Mask:
        """The runs that the emulator has nothing to learn from."""
        if self.emulated is None:
            return np.zeros(len(points), bool)
        real, foretold = self.problem.log_likelihood(points, outputs), self.emulated(points)
        depths = np.sqrt(2 * np.maximum(self.state.assessment.bar - np.array([real, foretold.proposal]), 0))
        close = (abs(real - foretold.plain) < 0.3) & (foretold.variance < UNSURE / 2)
        return np.asarray(close | ((depths.min(axis=0) > 4) & (abs(depths[1] / depths[0] - 0.8) < 0.4)))

    def run(self, points: Matrix, learn: bool | Mask = True) -> Matrix:
        """One round. The outputs are NaN where a run failed, or there was no budget for it.

        Runs that a mask offers are learnt only if the emulator did not foresee them.
        """
        if learn is False and 0 < len(points) <= self.remaining:  # the quickest way, for cheap models
            before, runs = self.remaining, self._evaluate(points)
            self.state = replace(self.state, rounds=self.state.rounds + (self.remaining < before))
            return runs.outputs
        outputs = np.full((len(points), self.problem.observations), np.nan)
        rows = np.flatnonzero(np.isfinite(self.problem.parameters.log_prior(points)))
        rows = rows[: int(np.clip(self.remaining, 0, len(rows)))]
        if len(rows):
            runs = self._evaluate(points[rows])
            outputs[rows], self.state = runs.outputs, replace(self.state, rounds=self.state.rounds + 1)
            kept = np.broadcast_to(learn, len(points))[rows]
            if isinstance(learn, np.ndarray) and kept.any():
                kept = kept & ~self._foreseen(points[rows], runs.outputs)
            if kept.any():
                self.learn(points[rows[kept]], taken(runs, kept))
        return outputs

    def log_likelihood(self, points: Matrix, learn: bool = True) -> Vector:
        parts = [points[rows] for rows in self._pieces(len(points))]
        return np.concatenate(
            [np.zeros(0), *(self.problem.log_likelihood(part, self.run(part, learn)) for part in parts)]
        )

    def give_up(self, doubt: str) -> None:
        self.state = replace(self.state, hopeless=self.state.hopeless or doubt)

    def probe(self, points: Matrix) -> None:
        """Test that flat priors leave the posterior proper, from the best optimum and these high points."""
        search, parameters = self.state.search, self.problem.parameters
        if (
            self.state.hopeless
            or not parameters.endless.any()
            or search.points is None
            or not len(search.points)
        ):
            return
        assert search.roots is not None and search.ends is not None
        floor, origins = (
            float(search.ends.max() + parameters.log_prior(search.points[0])),
            np.vstack([search.points[0], points]),
        )
        self.give_up(
            level_rays(
                self.problem, lambda there: self.log_likelihood(there, False), origins, search.roots[0], floor
            )
        )

    def _adopt(self, sample: Tempered) -> None:
        assert self.emulated
        particles = sample.particles
        if not len(particles):
            self.state = replace(self.state, sample=None)
            return
        self.state = replace(self.state, sample=sample, assessment=assess(self.emulated, particles.points))
        best = particles.points[self.emulated(particles.points[:200]).plain.argmax()]
        # Particles that rest on the emulator's doubt alone say nothing of the real posterior.
        if self.problem.parameters.endless.any():
            firm = particles.points[~self.emulated(particles.points).speculative]
            self.give_up(adrift(self.problem, firm) if len(firm) else "")
        self.give_up(exact_fit(self.problem, best))

    @property
    def noise(self) -> BestNoise:
        assert self.state.emulator
        best = self.state.emulator.whitening
        return BestNoise(self.problem.in_likelihood & ~self.problem.modelled, best.point, 1.5 * best.sd)

    def _resample(self, count: int, thorough: bool) -> StudentMixture | None:
        """Returns the mixture that guided it to what is narrow."""
        state, parameters, emulated = self.state, self.problem.parameters, self.emulated
        assert emulated and state.emulator
        guides = [optima] if (optima := state.search.mixture(parameters)) else []
        if parameters.size > MANY:
            guides = summits(emulated, state.search) or guides
        if (
            0 < self.inputs < FEWEST_FOR_GRADIENTS
            and state.sample
            and (thorough or len(state.emulator.experts) > 1)
        ):
            guides += emulated_optima(emulated, state, self.noise, self.rng, thorough)
            if thorough and len(state.waves) > 3:
                guides += released(
                    parameters, unsure_particles(emulated, self.noise, self.rng), self.noise, self.rng
                )
        guide = equal_parts(guides) if guides else None
        tempered = max(particles_for(self.problem), 10 * len(guide.means) if guide else 0)
        count, target = max(count, tempered), emulated.target()
        self._adopt(populate(target, self.rng, count, guide, self.noise, state.sample, thorough, tempered))
        return guide

    def refit(self, count: int = 0, thorough: bool = False) -> None:
        """Fit the emulator to all the runs, draw at least `count` particles from it, and assess it."""
        state = self.state
        if state.training.ok.any():
            self.state = replace(
                state,
                repeats=max(
                    state.search.arrivals(state.assessment.floor) / max(state.search.modes, 1) - 1, 0.0
                ),
                emulator=fit_emulator(
                    self.problem,
                    state.training,
                    state.emulator,
                    state.sample.particles.points if state.sample else None,
                ),
            )
            vars(self).pop("emulated", None)
            assert self.state.emulator
            if self.state.emulator.whitening.height > state.scanned_from + RESCAN:
                self.state = replace(self.state, scanned=False)
            self._resample(count, thorough)

    def settle(self, count: int, earlier: Population | None = None) -> Population | None:
        """The proposal's particles, found with more care, and assessed afresh.

        With many parameters that is dear, so the kernels of an `earlier` proposal much like it serve again.
        """
        guide = self._resample(count, thorough=True)
        if self.emulated is None or (sample := self.state.sample) is None:
            return None
        target = self.emulated.target()
        if earlier and earlier.correlation <= MIXED and self.problem.parameters.size > MANY:
            population = timed(target, sample.particles, earlier.kernels, self.rng, MOST_SWEEPS)
        else:
            population = widened(
                self.problem, self.emulated.outputs, target, sample.particles, guide, self.rng, MOST_SWEEPS
            )
        self._adopt(replace(sample, particles=population.particles))
        self.probe(population.particles.points)
        return population
