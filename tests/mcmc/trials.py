"""One method on one problem with a known answer, for the sweeps and the benchmarks."""

import time
from dataclasses import dataclass

import numpy as np
import support
from mcmc import answers, random_curves

HARD = [
    "michaelis",
    "michaelis_mild",
    "hill",
    "plastic_plateau",
    "transfection",
    "boehm",
    "boehm_log10",
    "darcy16",
]


@dataclass
class Outcome:
    runs: int
    rounds: int
    seconds: float
    doubts: tuple
    faults: list

    @property
    def wrong(self):
        """With exit 0."""
        return [] if self.doubts else self.faults


def attempt(job, method, seed, faults, most=1000):
    """`faults` judges the draws. `most` limits the emulator's runs."""
    began = time.process_time()
    if method == "emulator":
        state, runs = support.emulate(job, seed, max_evaluations=most)
        draws = state.draws
    else:
        run = support.sample(job, seed)
        state, runs, draws = run.state, run.evaluations, run.draws
    found = faults(draws) if draws is not None and draws.size else ["no draws"]
    return Outcome(runs, state.rounds, time.process_time() - began, state.doubts, found)


def on_curve(seed, methods):
    """An outcome for each method; or None, if the problem has no reference."""
    curve = random_curves.curve_of(seed)
    if (quantiles := random_curves.reference_of(curve, seed)) is None:
        return None

    def faults(draws):
        """A short reference can itself lack the end of a ridge, so a longer one has the last word."""
        found = random_curves.misses(draws, quantiles)
        longer = random_curves.reference_of(curve, seed, 10 * random_curves.MOVES) if found else None
        return found if longer is None else random_curves.misses(draws, longer)

    return [attempt(curve.job(), method, seed, faults) for method in methods]


def on_case(name, method, seed, vectorized=False, most=1000, **mcmc):
    """The hard cases' models take one point, so a loop stands in for a vectorized one."""
    hard, keys = name in HARD, {f"mcmc.{key}": value for key, value in mcmc.items()}
    folder = f"hard/{name}" if hard else name
    job, reference = support.case(folder, keys, vectorized and not hard), support.reference(folder)
    if hard and vectorized:
        job = support.case(folder, keys | {"experiments.main.model": _looped(job.simulators[0].model)}, True)
    labels = job.parameters.labels

    def faults(draws):
        if hard:
            return random_curves.misses(draws, random_curves.quantiles_of(reference, labels))
        return answers.faults(draws, labels, reference["parameters"])

    return attempt(job, method, seed, faults, most)


def _looped(model):
    def vectorized(theta, x):
        points = [dict(zip(theta, values, strict=True)) for values in zip(*theta.values(), strict=True)]
        each = [model({k: v.item() if v.size == 1 else v for k, v in point.items()}, x) for point in points]
        return (
            {key: np.array([one[key] for one in each]) for key in each[0]}
            if isinstance(each[0], dict)
            else np.array(each)
        )

    return vectorized
