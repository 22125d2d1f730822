"""Synthetic problems with many parameters or many observations."""

import numpy as np
from mcmc.posteriors import job_of, normal


def conduction(size, rows, vectorized=False, **mcmc):
    """Steady heat flow through a slab whose log conductivity has `size` cosine modes."""
    rng, cells = np.random.default_rng(1), (np.arange(4 * size) + 0.5) / (4 * size)
    order = np.arange(size)[:, None]
    modes, places = (
        np.cos(np.pi * order * cells) * 0.5 / (1 + order),
        np.linspace(0, 4 * size - 1, rows).astype(int),
    )

    def model(theta, x):
        return np.cumsum(np.exp(-theta["k"] @ modes) * (1.2 - cells), axis=-1)[..., places] / len(cells)

    sd = 0.002 * (rows / 200) ** 0.5
    y = model({"k": rng.normal(size=size)}, None) + sd * rng.normal(size=rows)
    return job_of({"k": normal(0.0, 1.0, size=size)}, model, {"y": y}, {"sd": sd}, vectorized, **mcmc)


def sheet(size, rows, vectorized=False, **mcmc):
    """The data fix half of the directions, of parameters that each act through a curve."""
    rng = np.random.default_rng(1)
    mixing, design = rng.normal(size=(size, size // 2)) / size**0.5, rng.normal(size=(size // 2, rows))

    def model(theta, x):
        return (5 * np.expm1(theta["k"] / 5)) @ mixing @ design

    sd = 0.02 * rows**0.5
    y = model({"k": rng.normal(size=size)}, None) + sd * rng.normal(size=rows)
    return job_of({"k": normal(0.0, 1.0, size=size)}, model, {"y": y}, {"sd": sd}, vectorized, **mcmc)
