"""Random calibrations of everyday curves under wide priors, with reference answers. All data are synthetic.

The reference is annealed importance sampling with resampling and differential-evolution moves. It shares no
code with Covey, and a problem on which two runs of it disagree has none.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

import covey

# Each curve of t in (0, 1], and the range of each parameter's true value.
CURVES = {
    "gompertz": (lambda t, cap, lag, r: cap * np.exp(-lag * np.exp(-r * t)), [(1, 5), (2, 6), (2, 9)]),
    "weibull": (lambda t, top, life, k: top * -np.expm1(-((t / life) ** k)), [(1, 4), (0.3, 1.2), (1, 3)]),
    "lorentzian": (lambda t, a, at, w: a / (1 + ((t - at) / w) ** 2), [(1, 4), (0.3, 0.8), (0.08, 0.3)]),
    "substrate": (lambda t, v, km, ki: v * t / (km + t + t * t / ki), [(1, 5), (0.05, 0.4), (0.3, 3)]),
    "stretched": (lambda t, a, tau, b: a * np.exp(-((t / tau) ** b)), [(1, 4), (0.1, 1), (0.4, 1)]),
    "creep": (
        lambda t, e, a, tau, r: e + a * np.log1p(t / tau) + r * t,
        [(0.5, 2), (0.2, 1), (0.02, 0.3), (0.1, 1)],
    ),
    "front": (lambda t, c, d: c * special.erfc(0.5 / np.sqrt(d * t)), [(1, 4), (0.3, 4)]),
    "carreau": (lambda t, eta, lam, n: eta * (1 + (lam * t) ** 2) ** (-n / 2), [(1, 5), (2, 20), (0.2, 0.9)]),
    "threshold": (lambda t, b, s, t0: b + s * np.maximum(t - t0, 0), [(0.2, 1), (1, 5), (0.2, 0.7)]),
    "bateman": (lambda t, a, k, b: a * t * np.exp(-k * t) + b, [(3, 15), (1, 8), (0.05, 0.5)]),
}
LEVELS = np.array([0.01, 0.05, 0.5, 0.95, 0.99])
# The shares of draws that may lie below each level: about four standard errors at an ESS of 1,000.
FEWEST, MOST = np.array([1e-9, 0.02, 0.43, 0.915, 0.97]), np.array([0.03, 0.085, 0.57, 0.98, 1 - 1e-9])
PARTICLES, MOVES = 4000, 30


def _prior_around(rng, value):
    family = rng.integers(4)
    if family == 0:
        return {"prior": "uniform", "lower": 0.0, "upper": value * rng.uniform(2, 20)}
    if family == 1:
        sigma = rng.uniform(0.7, 2)
        return {"prior": "lognormal", "mu": np.log(value) + sigma * rng.normal(), "sigma": sigma}
    below, above = 10 ** rng.uniform(0.5, 3, 2)
    return {"prior": "loguniform", "lower": value / below, "upper": value * above}


def _values(prior, scores):
    if prior["prior"] == "lognormal":
        return np.exp(prior["mu"] + prior["sigma"] * scores)
    ends = np.array([prior["lower"], prior["upper"]])
    if prior["prior"] == "uniform":
        return np.interp(special.ndtr(scores), [0, 1], ends)
    return np.exp(np.interp(special.ndtr(scores), [0, 1], np.log(ends)))


@dataclass
class Curve:
    name: str
    priors: list  # the last is the noise's, if `noise` is None
    t: np.ndarray
    y: np.ndarray
    noise: float | None

    def job(self, vectorized=False, **keys):
        curve, ranges = CURVES[self.name]

        def model(theta, x):
            return curve(x["t"], *(theta[f"p{i}"] for i in range(len(ranges))))

        experiment = {"data": {"t": self.t, "y": self.y}, "model": model, "vectorized": vectorized}
        experiment["observe"] = {"y": {"sd": self.noise or f"p{len(ranges)}"}}
        parameters = {f"p{i}": prior for i, prior in enumerate(self.priors)}
        return covey.Job(parameters=parameters, experiments={"main": experiment}, **keys)

    def points(self, scores):
        return np.array([_values(prior, row) for prior, row in zip(self.priors, scores, strict=True)])

    def log_likelihood(self, scores):
        (curve, ranges), points = CURVES[self.name], self.points(scores)
        sd = self.noise or points[-1]
        squares = ((self.y[:, None] - curve(self.t[:, None], *points[: len(ranges)])) ** 2).sum(axis=0)
        return np.nan_to_num(-squares / (2 * sd**2) - len(self.t) * np.log(sd), nan=-1e300, neginf=-1e300)


def curve_of(seed):
    rng, name = np.random.default_rng([seed, 7]), list(CURVES)[seed % len(CURVES)]
    curve, ranges = CURVES[name]
    count = rng.integers(7, 24)
    t, truth = rng.uniform(0.4, 1) * np.arange(1, count + 1) / count, np.exp(rng.uniform(*np.log(ranges).T))
    noise, inferred = curve(t, *truth).max() * 10 ** rng.uniform(-2, -1.1), rng.random() < 0.6
    priors = [_prior_around(rng, value) for value in [*truth, *[noise] * inferred]]
    return Curve(
        name, priors, t, curve(t, *truth) + noise * rng.normal(size=count), None if inferred else noise
    )


def _annealed(curve, rng, moves):
    """(parameter, particle)"""
    scores = rng.normal(size=(len(curve.priors), PARTICLES))
    logs, left = curve.log_likelihood(scores), 1.0
    while left:
        for rise in left * 0.7 ** np.arange(200):
            weights = special.softmax(rise * logs)
            if weights @ weights < 2 / PARTICLES:
                break
        survivors, left = rng.choice(PARTICLES, PARTICLES, p=weights), left - rise
        scores, logs = scores[:, survivors], logs[survivors]
        for _ in range(moves if left else 6 * moves):
            pair = rng.integers(PARTICLES, size=(2, PARTICLES))
            tried = scores + (scores[:, pair[0]] - scores[:, pair[1]]) * np.minimum(
                2 ** rng.uniform(-4, 1, PARTICLES), 1
            )
            tried_logs = curve.log_likelihood(tried)
            gain = (1 - left) * (tried_logs - logs) + (scores**2 - tried**2).sum(axis=0) / 2
            taken = gain > -rng.exponential(size=PARTICLES)
            scores, logs = np.where(taken, tried, scores), np.where(taken, tried_logs, logs)
    return curve.points(scores)


def _shares(draws, quantiles):
    """Of draws (parameter, draw) below quantiles (level, parameter)."""
    return (draws < quantiles[..., None]).mean(axis=2)


def reference_of(curve, seed, moves=MOVES):
    """Quantiles (level, parameter), or None."""
    with np.errstate(all="ignore"):
        first, second = (_annealed(curve, np.random.default_rng([seed, run]), moves) for run in (1, 2))
    gaps = abs(_shares(first, np.quantile(second, LEVELS, axis=1)).T - LEVELS)
    agreed = (gaps < 5 * np.sqrt(LEVELS * (1 - LEVELS) / PARTICLES) + 0.002).all()
    return np.quantile(np.hstack([first, second]), LEVELS, axis=1) if agreed else None


def misses(draws, quantiles):
    """Where draws (..., parameter) are off. A level that is NaN is not known."""
    shares = _shares(draws.reshape(-1, draws.shape[-1]).T, quantiles)
    off = ((shares < FEWEST[:, None]) | (shares > MOST[:, None])) & np.isfinite(quantiles)
    return [
        f"{shares[level, i]:.1%} of parameter {i} below its {LEVELS[level]:.0%} point"
        for level, i in np.argwhere(off)
    ]


def quantiles_of(reference, labels):
    """A reference case's, in the form that `misses` takes."""
    keys = [f"q{round(100 * level):02}" for level in LEVELS]
    return np.array(
        [[reference["parameters"].get(label, {}).get(key, np.nan) for label in labels] for key in keys]
    )
