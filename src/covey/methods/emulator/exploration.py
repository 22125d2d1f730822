"""Learning the emulator in waves, inwards from the prior (history matching; Craig et al. 1997).

Each wave is drawn from the emulated posterior, in which an unexplored region keeps the mass that the
emulator's uncertainty allows it. The wave tests the emulator before it is learnt from.
"""

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from covey.methods.emulator.experts import Emulator, capacity, fit_emulator, inputs_of, scatter_of
from covey.methods.emulator.likelihood import EmulatedLikelihood, Prediction
from covey.methods.emulator.multistart import Optima, climb
from covey.methods.emulator.outriders import widened
from covey.methods.emulator.propriety import adrift, exact_fit, level_rays
from covey.methods.emulator.search import Search, noted, prior_design
from covey.methods.emulator.training import TrainingSet, empty_set, extended
from covey.methods.population.moves import Particles
from covey.methods.population.sampling import Noise, populate
from covey.methods.population.scales import MarginalScale
from covey.methods.population.tempering import Population, Tempered
from covey.methods.population.weights import effective_count, normalised, possible, resample
from covey.problem.arrays import Indices, Mask, Matrix, Vector, record
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator, Runs

OUTPUTS_AT_ONCE = 8_000_000
MOST_WITHOUT_CLIMBS = 10  # inputs
MOST_SWEEPS = 60  # in which particles must forget where they were
UNSURE = 0.5  # a variance of the log likelihood beyond which a point counts as unexplored
UNDERWEIGHT = 8.0  # a proposal lacks a region to which it gives this many times too little


@record
class Wave:
    """How a wave's runs bore out the emulator that chose them."""

    runs: int  # before it
    error: float  # the rms error of the log likelihood, less the model's own scatter
    surprise: float  # the most by which an error passed what the emulator allowed for
    wasted: float  # the share of the random draws that were far from the posterior
    efficiency: float  # of the random draws among them, as an importance sample


@record(version=1)
class Exploration:
    training: TrainingSet
    centre: Vector  # of the scales of priors that are flat without end
    width: Vector
    search: Search = Search()
    emulator: Emulator | None = None
    sample: Tempered | None = None  # of the proposal
    unexplored: float = 1.0  # the share of the mass, at worst, where the emulator is unsure
    speculative: float = 1.0  # the share of the proposal that the emulator's mean does not support
    error: float = float("inf")  # the rms error that it expects of the log likelihood elsewhere
    bar: float = -float("inf")  # the log likelihood that most of the posterior is above
    news: float = 1.0  # the share of the mass that the emulator before this one lacked
    waves: tuple[Wave, ...] = ()
    rounds: int = 0
    discount: float = 0.0  # of unsure regions, once climbs from them have found nothing
    inherited: int = 0  # runs that were there when it began
    hopeless: str = ""  # why no number of runs would do


def begin(problem: Problem) -> Exploration:
    return Exploration(empty_set(problem), problem.parameters.start, problem.parameters.typical)


def framed(problem: Problem, centre: Vector, width: Vector) -> Problem:
    moved = copy(problem)
    moved.parameters = problem.parameters.about(centre, width)
    return moved


def particles_for(problem: Problem) -> int:
    return max(500, 12 * problem.parameters.size)


def wave_size(problem: Problem, runs: int) -> int:
    """Waves grow with the runs so far, so that hard problems need few more rounds than easy ones."""
    return max(8, 2 * int(problem.modelled.sum()) + 2, runs // 4)


def worth_learning(problem: Problem, points: Matrix, runs: Runs) -> Indices:
    """Of stored runs. If they are many, those that fit worst have the most to say about the whole prior."""
    points = np.where(np.isnan(points), problem.parameters.start, points)
    rows = np.flatnonzero(np.isfinite(inputs_of(problem, points)).all(axis=1))
    most = max(1200, 3 * capacity(int(problem.modelled.sum())))
    if len(rows) <= most:
        return rows
    rows = rows[
        np.argsort(problem.log_likelihood(problem.parameters.start, runs.outputs[rows]), kind="stable")
    ]
    return np.sort(
        np.append(rows[: most // 2], rows[np.linspace(most // 2, len(rows) - 1, most // 2).astype(int)])
    )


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
        self.problem = framed(problem, state.centre, state.width)
        self.state, self._evaluate, self._rng = state, evaluate, rng
        self._last = evaluate.evaluations + min(budget, evaluate.remaining)

    @property
    def remaining(self) -> float:
        return self._last - self._evaluate.evaluations

    def limit(self, budget: float) -> None:
        self._last = min(self._last, self._evaluate.evaluations + budget)

    def inherit(self, points: Matrix, runs: Runs) -> None:
        """Learn from stored runs."""
        rows = worth_learning(self.problem, points, runs)
        self.learn(points[rows], Runs(runs.outputs[rows], runs.status[rows]))
        self.state = replace(self.state, inherited=len(rows))

    @cached_property
    def emulated(self) -> EmulatedLikelihood | None:
        state = self.state
        if state.emulator is None:
            return None
        return EmulatedLikelihood(self.problem, state.training, state.emulator, state.discount)

    def learn(self, points: Matrix, runs: Runs) -> None:
        state, step = self.state, max(1, OUTPUTS_AT_ONCE // self.problem.observations)
        training, level = state.training, state.emulator.whitening.level if state.emulator else 0.01
        points = np.where(np.isnan(points), self.problem.parameters.start, points)
        for first in range(0, len(points), step):
            rows = slice(first, first + step)
            training = extended(
                self.problem, training, points[rows], Runs(runs.outputs[rows], runs.status[rows]), level
            )
        self.state = replace(state, training=training)

    def _foreseen(self, points: Matrix, outputs: Matrix) -> Mask:
        """The runs that the emulator has nothing to learn from."""
        if self.emulated is None:
            return np.zeros(len(points), bool)
        real, foretold = self.problem.log_likelihood(points, outputs), self.emulated(points)
        depths = np.sqrt(2 * np.maximum(self.state.bar - np.array([real, foretold.proposal]), 0))
        close = (abs(real - foretold.plain) < 0.3) & (foretold.variance < UNSURE / 2)
        return np.asarray(close | ((depths.min(axis=0) > 4) & (abs(depths[1] / depths[0] - 0.8) < 0.4)))

    def run(self, points: Matrix, learn: bool | Mask = True) -> Matrix:
        """One round. The outputs are NaN where a run failed, or there was no budget for it.

        Runs that a mask offers are learnt only if the emulator did not foresee them.
        """
        outputs, parameters = (
            np.full((len(points), self.problem.observations), np.nan),
            self.problem.parameters,
        )
        rows = np.flatnonzero(np.isfinite(parameters.log_prior(points)))[
            : int(max(0, min(self.remaining, len(points))))
        ]
        if len(rows):
            runs = self._evaluate(points[rows])
            outputs[rows], self.state = runs.outputs, replace(self.state, rounds=self.state.rounds + 1)
            kept = np.broadcast_to(learn, len(points))[rows]
            if isinstance(learn, np.ndarray) and kept.any():
                kept = kept & ~self._foreseen(points[rows], runs.outputs)
            if kept.any():
                self.learn(points[rows[kept]], Runs(runs.outputs[kept], runs.status[kept]))
        return outputs

    def log_likelihood(self, points: Matrix, learn: bool = True) -> Vector:
        step = max(1, OUTPUTS_AT_ONCE // self.problem.observations)
        parts = [points[first : first + step] for first in range(0, len(points), step)]
        return np.concatenate(
            [np.zeros(0), *(self.problem.log_likelihood(part, self.run(part, learn)) for part in parts)]
        )

    def design(self, count: int) -> None:
        self.log_likelihood(prior_design(self.problem.parameters, self._rng, count))

    def _climb(self, starts: Matrix, learn: bool) -> Optima:
        shortest = 0.1 if self.problem.scatter is not None else 1e-4 if learn else 1e-6
        return climb(
            self.problem,
            lambda points, telling: self.run(points, telling & learn),
            starts,
            lambda: self.remaining > 0,
            self.state.bar,
            self.emulated,
            shortest,
        )

    def _recentred(self, optima: Optima) -> Optima:
        """Centre the scales of flat priors on the best optimum."""
        parameters, best = self.problem.parameters, int(optima.log_likelihood.argmax())
        point, bound = (
            optima.points[best],
            np.where(np.isfinite(parameters.lower), parameters.lower, parameters.upper),
        )
        conditional = parameters.typical / np.linalg.norm(np.linalg.inv(optima.roots[best]), axis=0)
        conditional = np.where(conditional < 1e11 * parameters.typical, 3 * conditional, parameters.typical)
        width = np.where(
            np.isfinite(bound), abs(point - bound), np.maximum(abs(point - parameters.start), abs(point))
        )
        width = np.maximum(width, np.where(np.isfinite(bound), 1e-3 * parameters.typical, conditional))
        self.state, self.problem = (
            replace(self.state, centre=point, width=width),
            framed(self.problem, point, width),
        )
        old, new = MarginalScale(parameters), MarginalScale(self.problem.parameters)
        z = old.place(optima.points)
        step = 1e-6 * np.maximum(abs(z), 1)
        stretch = np.nan_to_num((new.place(old.points(z + step)) - new.place(old.points(z))) / step)
        return replace(
            optima, roots=optima.roots * np.where(parameters.endless & (stretch > 0), stretch, 1)[..., None]
        )

    def search(self, starts: Matrix, learn: bool = True) -> Optima:
        before, first = self.remaining, self.state.search.starts == 0 and self.state.emulator is None
        optima = self._climb(starts, learn)
        if first and self.problem.parameters.endless.any() and np.isfinite(optima.log_likelihood).any():
            optima = self._recentred(optima)
        search = noted(self.state.search, self.problem.parameters, optima, int(before - self.remaining))
        hopeless = exact_fit(self.problem, optima.points[optima.log_likelihood.argmax()])
        self.state = replace(self.state, search=search, hopeless=self.state.hopeless or hopeless)
        self.probe(
            optima.points[optima.log_likelihood > optima.log_likelihood.max() - 21 - starts.shape[1]],
            drawn=False,
        )
        return optima

    def probe(self, points: Matrix, drawn: bool = True) -> None:
        """Test that flat priors leave the posterior proper, from the best optimum and these points."""
        search, parameters = self.state.search, self.problem.parameters
        if (
            self.state.hopeless
            or not parameters.endless.any()
            or search.points is None
            or not len(search.points)
        ):
            return
        assert search.roots is not None and search.ends is not None
        floor = float(search.ends.max() + parameters.log_prior(search.points[0]))
        doubt = adrift(self.problem, points) if drawn else ""
        doubt = doubt or level_rays(
            self.problem,
            lambda there: self.log_likelihood(there, learn=False),
            np.vstack([search.points[0], points]),
            search.roots[0],
            floor,
        )
        self.state = replace(self.state, hopeless=doubt)

    def set_out(self, starts: Matrix, count: int) -> Optima | None:
        """Runs over the prior; after climbs from the starts, if those alone would not find the data."""
        optima, size, known = None, int(self.problem.modelled.sum()), int(self.state.training.ok.sum())
        if self.problem.runnable and (
            self.problem.parameters.endless.any() or (size > MOST_WITHOUT_CLIMBS and known < 4 * size)
        ):
            optima = self.search(starts)
        if self.problem.runnable and not self.state.hopeless:
            self.design(max(count - known // 8, 0))
        self.refit()
        return optima

    def settle(self, count: int) -> Population:
        """The proposal's particles, found with care and judged afresh."""
        self.refit(count, thorough=True, fit=False)
        assert self.emulated and self.state.sample
        target, optima = self.emulated.target(), self.state.search.mixture(self.problem.parameters)
        population = widened(
            self.problem,
            self.emulated.outputs,
            target,
            self.state.sample.particles,
            optima,
            self._rng,
            MOST_SWEEPS,
        )
        self.state = replace(self.state, sample=replace(self.state.sample, particles=population.particles))
        self.judge(population.particles)
        self.probe(population.particles.points)
        return population

    def look_elsewhere(self, count: int, starts: Matrix) -> Optima:
        """Climb from these starts, from the prior, and from where the emulator is unsure."""
        state, parameters = self.state, self.problem.parameters
        if self.emulated and state.sample and state.speculative > 0.005:
            points = self._distinct(state.sample.particles.points)
            now = self.emulated(points)
            starts = np.vstack([starts, points[now.plain < now.proposal - 5][: count // 2]])
        earlier = self.emulated
        optima = self.search(
            np.vstack([starts, prior_design(parameters, self._rng, max(count - len(starts), 1))])
        )
        self.refit(thorough=True)
        # The emulator may yet be unsure of a new mode, but a climb has vouched for it.
        if earlier and self.state.sample:
            logs = optima.log_likelihood
            if (
                (logs > earlier(optima.points).proposal + 2 * np.log(UNDERWEIGHT))
                & (logs > self.state.bar - 2)
            ).any():
                self.judge(self.state.sample.particles, earlier, surest=np.inf)
        return optima

    def refit(self, count: int = 0, thorough: bool = False, fit: bool = True) -> None:
        """Fit the emulator to all the runs, draw particles from it, and judge it by them."""
        state, earlier = self.state, self.emulated
        if not state.training.ok.any():
            return
        emulator = state.emulator
        if fit or emulator is None:
            emulator = fit_emulator(self.problem, state.training, emulator)
            self.emulated = EmulatedLikelihood(self.problem, state.training, emulator, state.discount)
        assert self.emulated
        optima = state.search.mixture(self.problem.parameters)
        tempered = max(particles_for(self.problem), 10 * len(optima.means) if optima else 0)
        best = emulator.whitening
        noise = Noise(self.problem.in_likelihood & ~self.problem.modelled, best.point, 1.5 * best.sd)
        sample = populate(
            self.emulated.target(),
            self._rng,
            max(count, tempered),
            optima,
            noise,
            state.sample,
            thorough,
            tempered,
        )
        self.state = replace(state, emulator=emulator, sample=sample if len(sample.particles) else None)
        if len(sample.particles):
            self.judge(sample.particles, earlier if fit else None)

    def judge(
        self, particles: Particles, earlier: EmulatedLikelihood | None = None, surest: float = 8 * UNSURE
    ) -> None:
        """Mass that the `earlier` emulator lacked is news, where the variance is now under `surest`."""
        assert self.emulated
        now, news = self.emulated(particles.points), self.state.news
        expected, cautious = normalised(now.expected - now.proposal), normalised(now.cautious - now.proposal)
        unsure = (now.variance > UNSURE) | (now.cautious > now.plain + 1)
        if earlier:
            ratios = possible(earlier(particles.points).proposal - now.expected)
            typical = np.median(ratios[resample(self._rng, expected, 200)])
            lacking = ratios < max(min(typical, 0), -1) - np.log(UNDERWEIGHT)
            news = float(expected @ (lacking & (now.variance < surest)))
        self.state = replace(
            self.state,
            unexplored=float(cautious @ unsure),
            error=float(np.sqrt(expected @ np.minimum(now.variance, UNSURE))),
            bar=float(np.quantile(now.expected[resample(self._rng, expected, 200)], 0.1)),
            speculative=float(np.mean(now.plain < now.proposal - 5)),
            news=news,
            hopeless=self.state.hopeless
            or adrift(self.problem, particles.points)
            or exact_fit(self.problem, particles.points[now.plain.argmax()]),
        )

    def _most_needed(self, points: Matrix, prediction: Prediction, taken: Indices, count: int) -> Indices:
        """At random, by the emulator's uncertainty and the distance from those taken (as in k-means++)."""
        inputs, chosen = inputs_of(self.problem, points), taken.tolist()
        inputs = inputs / (inputs.std(axis=0) + 1e-300)
        need = (
            np.minimum(prediction.variance + np.maximum(prediction.cautious - prediction.plain, 0), 2) + 1e-9
        )
        gaps = np.min(
            [
                np.full(len(inputs), 4.0 * inputs.shape[1]),
                *(((inputs - inputs[i]) ** 2).sum(axis=1) for i in chosen),
            ],
            axis=0,
        )
        for _ in range(count):
            if not (weights := np.nan_to_num(need * gaps)).any():
                break
            chosen.append(int(resample(self._rng, weights, 1)[0]))
            gaps = np.minimum(gaps, ((inputs - inputs[chosen[-1]]) ** 2).sum(axis=1))
        return np.array(chosen, np.intp)

    def adjust_discount(self) -> None:
        """Keep the share of the proposal that goes to places which prove empty near a quarter."""
        wasted, discount = self.state.waves[-1].wasted, self.state.discount
        if wasted > 0.4 or wasted < 0.1:
            self.state = replace(
                self.state, discount=min(1.5 * discount + 0.5, 3) if wasted > 0.4 else 0.7 * discount
            )

    def _distinct(self, points: Matrix) -> Matrix:
        points = np.unique(points, axis=0)
        return points[self._rng.permutation(len(points))]

    def wave(self, count: int) -> None:
        """A quarter of the runs are random draws, a quarter lie around the posterior, and the rest are
        where the emulator is least sure.
        """
        state, emulated, count = self.state, self.emulated, int(min(count, self.remaining))
        if emulated is None or state.sample is None or state.emulator is None:
            return self.design(count)
        points, fringe = self._distinct(state.sample.particles.points), self._distinct(state.sample.fringe)
        random, around = min(max(1, count // 4), len(points)), count // 4 if len(fringe) else 0
        points = points[
            self._most_needed(points, emulated(points), np.arange(random), count - random - around)
        ]
        if around:
            points = np.vstack(
                [points, fringe[self._most_needed(fringe, emulated(fringe), np.arange(0), around)]]
            )
        prediction, real = emulated(points), self.log_likelihood(points)
        # An error counts as far as it could move mass: in full where the posterior is, and less outside it.
        drop = np.maximum(state.bar - np.maximum(real, prediction.expected), 0)
        scatter = (
            scatter_of(self.problem, state.training, state.emulator.whitening) * self.problem.observations
        )
        errors = np.where(np.isfinite(real), np.nan_to_num(abs(real - prediction.plain), posinf=1e9), 0)
        claimed = 3 * np.sqrt(np.minimum(prediction.variance, UNSURE) + scatter * (1.5 + drop))
        # Where the emulator is unsure, only a run that fits better than it allowed for is a surprise.
        errors_that_count = np.where(prediction.variance < UNSURE, errors, real - prediction.proposal - 1)
        unforeseen = np.maximum(errors_that_count - claimed, 0) / (1 + drop)
        error = np.sqrt(max(np.minimum(errors[:random] ** 2, 100).mean() - scatter, 0))
        efficiency = effective_count(possible(real - prediction.proposal)[:random]) / random
        self.state = replace(
            self.state,
            waves=(
                *state.waves,
                Wave(
                    len(state.training),
                    float(error),
                    float(np.nan_to_num(unforeseen).max()),
                    float(np.mean((real < prediction.proposal - 8)[:random] & np.isfinite(real[:random]))),
                    efficiency,
                ),
            ),
        )
        return None
