"""Each form of prior and likelihood in a small job, with its posterior by quadrature. The data is synthetic.

The densities here are written with scipy.stats, and share nothing with Covey's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

import covey

RNG = np.random.default_rng(7)
T = np.tile(np.linspace(0.1, 2, 12), 3)
GROUP = np.repeat(["p", "q", "r"], 12)
SAME = GROUP[:, None] == GROUP
NOISE = RNG.normal(size=36)
Y = 2 * T + 0.5 + 0.1 * NOISE
WAVY = Y + np.linalg.cholesky(0.09 * np.exp(-abs(T[:, None] - T) / 0.6) * SAME) @ RNG.normal(size=36)
COUNTS = RNG.poisson(np.exp(1 + 1.2 * T)).astype(float)
KERNELS = {
    "exponential": lambda r: np.exp(-r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "gaussian": lambda r: np.exp(-(r**2) / 2),
}


def normal(mean, sd, **more):
    return {"prior": "normal", "mean": mean, "sd": sd, **more}


def lognormal(median, sigma, **more):
    return {"prior": "lognormal", "mu": float(np.log(median)), "sigma": sigma, **more}


def line(theta, x):
    return theta["a"] * x["t"] + theta.get("b", 0.5)


@dataclass
class Form:
    parameters: dict
    experiment: dict
    axes: dict  # by label, the range that holds the posterior
    log_density: Callable  # normalised prior times likelihood, of one array for each axis
    keys: dict | None = None
    gaussian: bool = True  # whether the posterior is near enough to one for VBayes

    def job(self, vectorized=True, **keys):
        experiment = {"data": {"t": T, "y": Y, "g": GROUP}, "model": line, "observe": {"y": {"sd": 0.1}}}
        experiments = {"e": experiment | {"vectorized": vectorized} | self.experiment}
        return covey.Job(
            parameters=self.parameters, experiments=experiments, **{"seed": 1} | (self.keys or {}) | keys
        )

    @cached_property
    def exact(self):
        """By label, the mean and the sd; and the log evidence."""
        count = {1: 2000, 2: 200, 3: 50}[len(self.axes)]
        axes = [low + (high - low) * (np.arange(count) + 0.5) / count for low, high in self.axes.values()]
        grids = np.meshgrid(*axes, indexing="ij", sparse=True)
        with np.errstate(divide="ignore"):
            logs = self.log_density(*grids)
        weights, moments = special.softmax(logs), {}
        for label, grid in zip(self.axes, grids, strict=True):
            mean = (weights * grid).sum()
            moments[label] = mean, np.sqrt((weights * (grid - mean) ** 2).sum())
        return moments, special.logsumexp(logs) + sum(np.log(axis[1] - axis[0]) for axis in axes)


def of_line(a, b, sd=0.1):
    return stats.norm.logpdf(Y, a[..., None] * T + np.asarray(b)[..., None], sd).sum(axis=-1)


def correlated(residuals, covariance):
    """The normal log density, for stacks that broadcast."""
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    z = np.einsum("...ij,...j->...i", whitener, residuals)
    return stats.norm.logpdf(z).sum(axis=-1) + np.log(np.einsum("...ii->...i", whitener)).sum(axis=-1)


def discrepancy(kernel):
    def log_density(a, tau, length):
        process = tau[..., None, None] ** 2 * KERNELS[kernel](abs(T[:, None] - T) / length[..., None, None])
        priors = stats.norm.logpdf(a, 2, 1) + stats.lognorm.logpdf(tau, 0.3, scale=0.3)
        priors = priors + stats.lognorm.logpdf(length, 0.25, scale=0.5)
        return priors + correlated(WAVY - a[..., None] * T - 0.5, process * SAME + 0.01 * np.eye(36))

    process = {"along": "t", "sd": "tau", "length": "length", "kernel": kernel}
    return Form(
        {"a": normal(2, 1), "tau": lognormal(0.3, 0.3), "length": lognormal(0.5, 0.25)},
        {
            "data": {"t": T, "y": WAVY, "g": GROUP},
            "group": "g",
            "observe": {"y": {"sd": 0.1, "discrepancy": process}},
        },
        {"a": (1.4, 2.6), "tau": (0.1, 0.7), "length": (0.1, 1.5)},
        log_density,
    )


def hierarchy(y, errors, mu, tau, axes, **more):
    """Each member's value is integrated out in closed form."""

    def log_density(m, t):
        each = stats.norm.logpdf(y, m[..., None], np.hypot(t[..., None], errors))
        return mu[1].logpdf(m) + tau[1].logpdf(t) + each.sum(axis=-1)

    return Form(
        {"mu": mu[0], "tau": tau[0], "effect": normal("mu", "tau", per="e")},
        {
            "data": {"y": y, "error": errors, "school": np.arange(len(y))},
            "group": "school",
            "model": lambda theta, x: theta["effect"] + 0 * x["error"],
            "observe": {"y": {"sd": "error"}},
        },
        axes,
        log_density,
        **more,
    )


def copula(a, b, first, second, rho):
    z, w = stats.norm.ppf(first.cdf(a)), stats.norm.ppf(second.cdf(b))
    tie = stats.norm.logpdf(w, rho * z, np.sqrt(1 - rho**2)) - stats.norm.logpdf(w)
    return first.logpdf(a) + second.logpdf(b) + tie


def poisson(theta, y, outputs):
    return y * np.log(outputs) - outputs - special.gammaln(y + 1)


def censored(theta, y, outputs):
    """The instrument reads no higher than 3.5."""
    z = (y - outputs) / theta["s"]
    return np.where(y >= 3.5, special.log_ndtr(-z), -z * z / 2 - np.log(theta["s"] * np.sqrt(2 * np.pi)))


def of_censored(a, s):
    mean, sd = a[..., None] * T + 0.5, s[..., None]
    each = np.where(Y >= 3.5, stats.norm.logsf(3.5, mean, sd), stats.norm.logpdf(Y, mean, sd))
    return stats.norm.logpdf(a, 2, 1) + stats.lognorm.logpdf(s, 1, scale=0.2) + each.sum(axis=-1)


def two_places(theta, x):
    return theta["k"][..., :1] * x["t"] + theta["k"][..., 1:]


LINE = {"a": (1.8, 2.2), "b": (0.25, 0.75)}
WIDE = {"a": normal(2, 1), "b": normal(0, 1)}
BOX = {"a": {"prior": "uniform", "lower": 0, "upper": 4}, "b": {"prior": "uniform", "lower": 0, "upper": 4}}
FIELD = stats.lognorm(0.8)
FORMS = {
    "exponential discrepancy": discrepancy("exponential"),
    "matern discrepancy": discrepancy("matern32"),
    "hierarchy": hierarchy(
        3 + RNG.normal(size=20),
        np.full(20, 0.5),
        (normal(0, 5), stats.norm(0, 5)),
        (lognormal(1, 0.7), stats.lognorm(0.7)),
        {"mu": (1, 5), "tau": (0.05, 2.5)},
    ),
    "funnel": hierarchy(
        np.array([1.1, -0.4, 0.3, 2.2, 0.1]),
        np.array([1.0, 1.4, 0.9, 1.2, 1.0]),
        (normal(0, 2), stats.norm(0, 2)),
        (normal(0, 1, lower=0), stats.halfnorm()),
        {"mu": (-4, 5), "tau": (0, 4.5)},
        gaussian=False,
    ),
    "bound that is a parameter": Form(
        {"a": normal(2, 1, lower=0), "b": {"prior": "uniform", "lower": 0, "upper": "a"}},
        {},
        LINE,
        lambda a, b: stats.truncnorm.logpdf(a, -2, np.inf, 2, 1) - np.log(a) + of_line(a, b),
    ),
    "copula": Form(
        {"a": lognormal(2.1, 0.03), "b": {"prior": "gamma", "shape": 60, "scale": 0.01}},
        {},
        LINE,
        lambda a, b: (
            copula(a, b, stats.lognorm(0.03, scale=2.1), stats.gamma(60, scale=0.01), 0.8) + of_line(a, b)
        ),
        {"correlations": [{"parameters": ["a", "b"], "matrix": [[1, 0.8], [0.8, 1]]}]},
    ),
    "field": Form(
        {"k": lognormal(1, 0.8, field={"points": [0, 1], "length": 50})},
        {"model": two_places},
        {"k[0]": (1.6, 2.2), "k[1]": (0.25, 0.95)},
        lambda a, b: copula(a, b, FIELD, FIELD, np.exp(-1 / 50)) + of_line(a, b),
    ),
    "slack constraint": Form(
        BOX, {}, LINE, lambda a, b: np.log(2 / 16) + of_line(a, b), {"constraints": ["b < a"]}
    ),
    "binding constraint": Form(
        BOX,
        {},
        {"a": (1.85, 2.15), "b": (0.35, 0.75)},
        lambda a, b: np.log((a < 4 * b - 0.1) / (16 - 2.1)) + of_line(a, b),
        {"constraints": ["a < 4 * b - 0.1"]},
        gaussian=False,
    ),
    "counts": Form(
        WIDE,
        {
            "data": {"t": T, "y": COUNTS},
            "model": lambda theta, x: np.exp(line(theta, x)),
            "observe": {"y": {"log_likelihood": poisson, "vectorized": True}},
        },
        {"a": (0.6, 1.8), "b": (0.1, 1.9)},
        lambda a, b: (
            stats.norm.logpdf(a, 2, 1)
            + stats.norm.logpdf(b)
            + stats.poisson.logpmf(COUNTS, np.exp(a[..., None] * T + b[..., None])).sum(axis=-1)
        ),
    ),
    "censored": Form(
        {"a": normal(2, 1), "s": lognormal(0.2, 1)},
        {"data": {"t": T, "y": np.minimum(Y, 3.5)}, "observe": {"y": {"log_likelihood": censored}}},
        {"a": (1.85, 2.15), "s": (0.03, 0.25)},
        of_censored,
    ),
    "offset for each member": Form(
        {"a": normal(2, 1), "shift": normal(0, 0.05, per="e")},
        {"group": "g", "observe": {"y": {"sd": 0.1, "offset": "shift"}}},
        {"a": (1.8, 2.2)},
        lambda a: (
            stats.norm.logpdf(a, 2, 1)
            + correlated(Y - a[..., None] * T - 0.5, 0.01 * np.eye(36) + 0.0025 * SAME)
        ),
    ),
}
