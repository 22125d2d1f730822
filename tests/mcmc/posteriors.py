"""Awkward posteriors with known answers. All data are synthetic."""

from functools import cache

import numpy as np
from mcmc.answers import on_grid, summary, total

import covey

POSTERIORS = {}
FLAT = {"prior": "flat", "start": 0.0}
EXACT_DRAWS = 200_000


def posterior(function):
    POSTERIORS[function.__name__] = function
    return function


def normal(mean, sd, **more):
    return {"prior": "normal", "mean": mean, "sd": sd, **more}


def job_of(parameters, model, data, noise, vectorized=True, nan="failure", **mcmc):
    """`noise` is for the column y, or is given by column. A vectorized job has `transport` by default."""
    mcmc = {"sampler": "transport" if vectorized else "auto"} | mcmc
    observe = noise if "y" in noise else {"y": noise}
    experiment = {"data": data, "model": model, "vectorized": vectorized, "observe": observe, "nan": nan}
    return covey.Job(parameters=parameters, experiments={"main": experiment}, mcmc=mcmc)


def build(name, vectorized=True, **mcmc):
    """The job, and its answer."""
    *parts, answer = POSTERIORS[name](np.random.default_rng(5))
    return job_of(*parts, vectorized, "infeasible", **mcmc), answer


def line(theta, x):
    return theta["a"] + theta["b"] * x["t"]


@posterior
def heavy_tails(rng):
    """One parameter, with a Cauchy prior and one Cauchy observation."""
    grid = np.sinh(np.linspace(-9, 9, 20001))
    answer = on_grid(lambda a: -np.log1p(a**2) - np.log1p((a - 12) ** 2), a=grid, moments=False)
    parameters = {"a": {"prior": "cauchy", "loc": 0.0, "scale": 1.0}}
    return parameters, lambda p, x: p["a"] + 0 * x["y"], {"y": [12.0]}, {"sd": 1.0, "df": 1.0}, answer


@posterior
def few_points(rng):
    """Flat priors and five points leave a line's coefficients a t with 2 degrees of freedom."""
    t = np.arange(5.0) + 100
    design, y = np.column_stack([t**0, t]), 2 * t + rng.normal(size=5)
    best, squares = np.linalg.lstsq(design, y)[:2]
    s = np.sqrt(squares / rng.chisquare(2, EXACT_DRAWS))
    a, b = (
        best[:, None] + s * rng.multivariate_normal([0, 0], np.linalg.inv(design.T @ design), EXACT_DRAWS).T
    )
    parameters = {"a": FLAT, "b": FLAT, "s": {"prior": "flat", "start": 1.0, "lower": 0}}
    answer = {name: summary(values, moments=False) for name, values in {"a": a, "b": b, "s": s}.items()}
    return parameters, line, {"t": t, "y": y}, {"sd": "s"}, answer


@posterior
def far_scales(rng):
    t = np.linspace(1e8, 3e9, 12)
    y = 2e9 * np.exp(-1e-9 * t) + 2e8 * rng.normal(size=12)
    answer = on_grid(
        lambda a, k: total(-0.5 * ((y - a * np.exp(-k * t)) / 2e8) ** 2) - 0.5 * (k / 2e-9) ** 2,
        a=np.linspace(5e8, 4e9, 300),
        k=np.linspace(1e-10, 4e-9, 300),
    )
    parameters = {"a": FLAT, "k": normal(0.0, 2e-9, lower=0)}
    return parameters, lambda p, x: p["a"] * np.exp(-p["k"] * x["t"]), {"t": t, "y": y}, {"sd": 2e8}, answer


@posterior
def against_bounds(rng):
    y, grid = np.array([-1.0, -0.2, 0.0, 0.1, 0.5, 0.9, 1.0, 1.3]), np.linspace(0, 1, 20001)
    answer = {f"k[{i}]": summary(grid, np.exp(-0.5 * ((grid - y[i]) / 0.1) ** 2)) for i in range(8)}
    parameters = {"k": {"prior": "uniform", "lower": 0.0, "upper": 1.0, "size": 8}}
    return parameters, lambda p, x: p["k"], {"y": y}, {"sd": 0.1}, answer


@posterior
def only_noise(rng):
    y = 3 + 0.5 * rng.normal(size=6)
    answer = on_grid(
        lambda c, s: total(-0.5 * ((y - c) / s) ** 2 - np.log(s)) - 0.5 * (c / 10) ** 2 - 0.5 * (s / 2) ** 2,
        c=np.linspace(-3, 9, 800),
        s=np.geomspace(0.05, 10, 400),
    )
    parameters = {"c": normal(0.0, 10.0), "s": normal(0.0, 2.0, lower=0)}
    return parameters, lambda p, x: 0 * p["c"] * x["y"], {"y": y}, {"sd": "s", "offset": "c"}, answer


@posterior
def aliases(rng):
    """Even sampling cannot tell a frequency from its aliases: a dozen narrow modes."""
    t = np.arange(1.0, 5.0)
    y = np.cos(1.1 * t) + 0.1 * rng.normal(size=4)
    answer = on_grid(
        lambda w, a: total(-50 * (y - a * np.cos(w * t)) ** 2) - 0.5 * (w / 12) ** 2 - 12.5 * (a - 1) ** 2,
        w=np.linspace(0, 60, 20001),
        a=np.linspace(0.6, 1.4, 101),
    )
    parameters = {"w": normal(0.0, 12.0, lower=0), "a": normal(1.0, 0.2)}
    return parameters, lambda p, x: p["a"] * np.cos(p["w"] * x["t"]), {"t": t, "y": y}, {"sd": 0.1}, answer


def _groups(rng, count, spread):
    """A normal hierarchy's data, and exact draws of its mean, its spread and the first group's effect."""
    y = 2 + np.sqrt(1 + spread**2) * rng.normal(size=count)
    mu, tau = np.meshgrid(np.linspace(-6, 10, 801), np.geomspace(1e-4, 30, 1500))
    logs = sum(-0.5 * (value - mu) ** 2 / (1 + tau**2) - 0.5 * np.log1p(tau**2) for value in y)
    logs += -0.5 * (mu / 5) ** 2 - np.log1p((tau / 2) ** 2) + np.log(tau)
    mass = np.exp(logs - logs.max()).ravel()
    chosen = rng.choice(mass.size, EXACT_DRAWS, p=mass / mass.sum())
    mu, tau = mu.ravel()[chosen] + rng.uniform(-0.01, 0.01, EXACT_DRAWS), tau.ravel()[chosen]
    shrink = tau**2 / (1 + tau**2)
    effect = shrink * (y[0] - mu) + np.sqrt(shrink) * rng.normal(size=EXACT_DRAWS)
    parameters = {"mu": normal(0.0, 5.0), "tau": {"prior": "cauchy", "loc": 0.0, "scale": 2.0, "lower": 0}}
    return y, parameters, {"mu": summary(mu), "tau": summary(tau)}, effect, tau


@posterior
def hierarchy(rng):
    """Thirty groups, not centred."""
    y, parameters, answer, effect, tau = _groups(rng, 30, 1.5)
    parameters["z"], answer["z[0]"] = normal(0.0, 1.0, size=30), summary(effect / tau)
    return parameters, lambda p, x: p["mu"] + p["tau"] * p["z"], {"y": y}, {"sd": 1.0}, answer


@posterior
def funnel(rng):
    """Eight groups, centred: the density has no top, and the neck holds real mass."""
    y, parameters, answer, effect, _ = _groups(rng, 8, 0.7)
    parameters["e"], answer["e[0]"] = {**FLAT, "size": 8}, summary(effect)
    noise = {"y": {"sd": 1.0}, "zero": {"sd": "tau"}}
    return (
        parameters,
        lambda p, x: {"y": p["mu"] + p["e"], "zero": p["e"]},
        {"y": y, "zero": 0 * y},
        noise,
        answer,
    )


@posterior
def underdetermined(rng):
    """More parameters than observations, so the fit can be perfect and the noise level zero."""
    design = rng.normal(size=(7, 10))
    y, grid = design @ rng.normal(size=10) + rng.normal(size=7), np.geomspace(1e-5, 12, 4000)
    strengths, axes = np.linalg.eigh(design @ design.T)
    variances = strengths + grid[:, None] ** 2
    logs = -0.5 * ((y @ axes) ** 2 / variances + np.log(variances)).sum(axis=1) - grid**2 / 8
    answer = {"s": summary(grid, np.exp(logs) * grid)}
    parameters = {"k": normal(0.0, 1.0, size=10), "s": normal(0.0, 2.0, lower=0)}
    return parameters, lambda p, x: p["k"] @ design.T, {"y": y}, {"sd": "s"}, answer


@posterior
def ring(rng):
    grid = np.linspace(-1.2, 1.2, 1201)
    answer = on_grid(
        lambda a, b: -0.5 * ((np.hypot(a, b) - 1) / 0.02) ** 2 - 0.5 * (a - 0.5) ** 2 - 0.5 * b**2,
        a=grid,
        b=grid,
    )
    parameters = {"a": normal(0.5, 1.0), "b": normal(0.0, 1.0)}
    return parameters, lambda p, x: np.hypot(p["a"], p["b"]) + 0 * x["y"], {"y": [1.0]}, {"sd": 0.02}, answer


@posterior
def spike(rng):
    """The prior is infinite at zero, and the data prefer 1: both hold mass."""
    answer = on_grid(
        lambda a, b: -0.7 * np.log(a) - a - 0.5 * b**2 - 0.5 * ((a + 0.1 * b - 1) / 0.4) ** 2,
        a=np.geomspace(1e-16, 5, 4000),
        b=np.linspace(-5, 5, 201),
    )
    parameters = {"a": {"prior": "gamma", "shape": 0.3, "scale": 1.0}, "b": normal(0.0, 1.0)}
    return parameters, line, {"t": [0.1], "y": [1.0]}, {"sd": 0.4}, answer


@posterior
def product(rng):
    """Only a product is measured, so the ridge spans six decades."""
    a = 10 ** rng.uniform(-3, 3, EXACT_DRAWS)
    both = 2 + 0.05 * rng.normal(size=EXACT_DRAWS)
    inside = (both / a < 1e3) / both
    answer = {"a": summary(a, inside, moments=False), "b": summary(both / a, inside, moments=False)}
    decades = {"prior": "loguniform", "lower": 1e-3, "upper": 1e3}
    return (
        {"a": decades, "b": decades},
        lambda p, x: p["a"] * p["b"] + 0 * x["y"],
        {"y": [2.0]},
        {"sd": 0.05},
        answer,
    )


def _arma_forecasts(phi, theta, y):
    forecasts, error, last = [], 0.0, 0.0
    for value in y:
        forecasts.append(np.atleast_1d(phi * last + theta * error))
        error, last = value - forecasts[-1], value
    return np.concatenate(forecasts, axis=-1)


@posterior
def arma(rng):
    """Roots that nearly cancel, and forecasts that overflow over much of the prior."""
    shocks, y = rng.normal(size=61), [0.0]
    for now, before in zip(shocks[1:], shocks, strict=False):
        y.append(0.6 * y[-1] + now - 0.3 * before)
    y, grid = np.array(y[1:]), np.linspace(-1.6, 1.6, 241)

    def log_density(phi, theta, s):
        squares = total((y - _arma_forecasts(phi, theta, y)) ** 2)
        return -0.5 * squares / s**2 - 60 * np.log(s) - (phi**2 + theta**2) / 8 - np.log1p((s / 2.5) ** 2)

    answer = on_grid(log_density, phi=grid, theta=grid, s=np.linspace(0.5, 1.8, 80))
    parameters = {"phi": normal(0.0, 2.0), "theta": normal(0.0, 2.0)}
    parameters["s"] = {"prior": "cauchy", "loc": 0.0, "scale": 2.5, "lower": 0}
    return (
        parameters,
        lambda p, x: _arma_forecasts(p["phi"], p["theta"], x["y"]),
        {"y": y},
        {"sd": "s"},
        answer,
    )


@posterior
def outliers(rng):
    from scipy.special import betaln

    t = np.linspace(0, 2, 20)
    y = np.exp(0.8 * t) + 0.2 * rng.standard_t(2, size=20) + 5 * (np.arange(20) == 7)

    def log_density(k, s, nu):
        each = -(nu + 1) / 2 * np.log1p(((y - np.exp(k * t)) / s) ** 2 / nu)
        return (
            total(each - np.log(s * nu**0.5) - betaln(nu / 2, 0.5)) + np.log(nu) - nu / 10 - (k**2 + s**2) / 2
        )

    answer = on_grid(
        log_density,
        k=np.linspace(0.65, 0.95, 101),
        s=np.geomspace(0.02, 1.5, 70),
        nu=np.geomspace(0.3, 40, 70),
    )
    parameters = {"k": normal(0.0, 1.0), "s": normal(0.0, 1.0, lower=0)}
    parameters["nu"] = {"prior": "gamma", "shape": 2.0, "scale": 10.0}
    return parameters, lambda p, x: np.exp(p["k"] * x["t"]), {"t": t, "y": y}, {"sd": "s", "df": "nu"}, answer


@posterior
def bananas(rng):
    """Each of six parameters follows the square of the one before it, in two chains of three."""
    k = rng.normal(1, 0.4, (EXACT_DRAWS, 6))
    for j in (1, 2, 4, 5):
        k[:, j] = k[:, j - 1] ** 2 + 0.05 * rng.normal(size=EXACT_DRAWS)

    def model(p, x):
        first = np.arange(6) % 3 == 0
        return np.where(first, (p["k"] - 1) / 8, p["k"] - np.roll(p["k"], 1, axis=-1) ** 2)

    answer = {f"k[{j}]": summary(k[:, j]) for j in range(6)}
    return {"k": {**FLAT, "size": 6}}, model, {"y": np.zeros(6)}, {"sd": 0.05}, answer


@posterior
def two_noise_levels(rng):
    """Either the prior on the slope holds and the noise is large, or the slope fits and it is small."""
    t = np.linspace(-1, 1, 12)
    y = 7.3 * t + 0.5 * rng.normal(size=12)
    answer = on_grid(
        lambda a, b, s: total(-0.5 * ((y - a - b * t) / s) ** 2 - np.log(s)) - (a**2 + b**2) / 2 - np.log(s),
        a=np.sinh(np.linspace(-4, 4, 81)) / 7,
        b=np.linspace(-4, 9, 261),
        s=np.geomspace(0.1, 20, 90),
    )
    parameters = {"a": normal(0.0, 1.0), "b": normal(0.0, 1.0)}
    parameters["s"] = {"prior": "loguniform", "lower": 0.1, "upper": 20.0}
    return parameters, line, {"t": t, "y": y}, {"sd": "s"}, answer


@posterior
def saturation(rng):
    """Beyond some rate the data say nothing, and its Cauchy prior takes over."""
    t = np.array([0.5, 1.0, 2.0, 4.0])
    y = 3 * np.tanh(2 * t) + 0.1 * rng.normal(size=4)
    answer = on_grid(
        lambda a, k: total(-0.5 * ((y - a * np.tanh(k * t)) / 0.3) ** 2) - np.log1p(k**2),
        a=np.linspace(1.5, 4.5, 301),
        k=np.geomspace(0.1, 1e6, 3000),
        moments=False,
    )
    parameters = {"k": {"prior": "cauchy", "loc": 0.0, "scale": 1.0, "lower": 0}}
    parameters["a"] = {"prior": "uniform", "lower": 0.0, "upper": 100.0}
    return parameters, lambda p, x: p["a"] * np.tanh(p["k"] * x["t"]), {"t": t, "y": y}, {"sd": 0.3}, answer


@posterior
def change_point(rng):
    """The model is a staircase in one parameter, so it has no gradient to climb."""
    t = np.arange(100.0)
    y = 1.0 * (t > 81.5) + 0.5 * rng.normal(size=100)
    answer = on_grid(
        lambda c, a: total(-2 * (y - a * (t > c)) ** 2) - a**2 / 8,
        c=np.arange(0.01, 100, 0.02),
        a=np.linspace(0, 2, 61),
    )
    parameters = {"c": {"prior": "uniform", "lower": 0.0, "upper": 100.0}, "a": normal(0.0, 2.0)}
    return parameters, lambda p, x: p["a"] * (x["t"] > p["c"]), {"t": t, "y": y}, {"sd": 0.5}, answer


@posterior
def constrained(rng):
    """NaN marks a constraint that cuts the mode off."""
    t, grid = np.array([-1.0, 0.0, 1.0]), np.linspace(-1, 2, 1201)
    y = 0.8 + 0.8 * t
    answer = on_grid(
        lambda a, b: np.where(
            a + 1.1 * b < 1, total(-0.5 * ((y - a - b * t) / 0.3) ** 2) - (a**2 + b**2) / 2, -np.inf
        ),
        a=grid,
        b=grid,
    )

    def model(p, x):
        return np.where(p["a"] + 1.1 * p["b"] < 1, line(p, x), np.nan)

    return {"a": normal(0.0, 1.0), "b": normal(0.0, 1.0)}, model, {"t": t, "y": y}, {"sd": 0.3}, answer


@posterior
def hidden_mode(rng):
    """Among twelve parameters, one that is weakly measured has a second mode."""
    design, grid = rng.normal(size=(30, 11)), np.linspace(-2, 2, 4001)
    y = np.append(design @ rng.normal(size=11), 0.01)

    def model(p, x):
        bent = p["k"] + 0.1 * np.sin(p["k"])
        return np.concatenate([bent @ design.T, 0.01 * np.atleast_1d(p["w"]) ** 2], axis=-1)

    answer = {"w": summary(grid, np.exp(-0.5 * (grid - 1.2) ** 2 - 0.5 * ((grid**2 - 1) / 0.1) ** 2))}
    return {"k": normal(0.0, 1.0, size=11), "w": normal(1.2, 1.0)}, model, {"y": y}, {"sd": 0.001}, answer


SKEWED = {"t": np.array([0.5, 1.0, 2.0, 4.0]), "y": np.array([0.9, 1.2, 1.9, 1.8])}


def skewed_job(vectorized=True, **mcmc):
    """A saturating curve on four points, whose rate has a long tail."""
    parameters = {
        "size": normal(2.0, 1.0),
        "rate": {"prior": "lognormal", "mu": 0.0, "sigma": 1.0},
        "noise": {"prior": "uniform", "lower": 0.1, "upper": 0.6},
    }

    def model(theta, x):
        return theta["size"] * -np.expm1(-theta["rate"] * x["t"])

    return job_of(parameters, model, SKEWED, {"sd": "noise"}, vectorized, **mcmc)


@cache
def skewed_mass():
    """By the midpoint rule: the grid, each cell's mass, and the log evidence."""
    edges = np.linspace(-2, 7, 241), np.linspace(-5, 5, 301), np.linspace(0.1, 0.6, 51)
    size, log_rate, noise = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij")
    rate = np.exp(log_rate)
    squares = sum((y - size * -np.expm1(-rate * t)) ** 2 for t, y in zip(*SKEWED.values(), strict=True))
    mass = np.exp(-0.5 * (squares / noise**2 + (size - 2) ** 2 + log_rate**2)) / noise**4
    mass *= np.prod([e[1] - e[0] for e in edges]) / (2 * np.pi) ** 3 / 0.5
    return (size, rate, noise), mass, np.log(mass.sum())
