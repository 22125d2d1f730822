"""Reference answers that share no code with the samplers, and the comparison with them."""

import numpy as np


def summary(values, weights=None, moments=True):
    """As in the cases' reference.json. Heavy tails have quantiles only."""
    order = np.argsort(values)
    values = values[order]
    weights = np.full(len(values), 1 / len(values)) if weights is None else weights[order] / weights.sum()
    q05, q95 = np.interp([0.05, 0.95], np.cumsum(weights) - weights / 2, values)
    mean = weights @ values
    found = {"mean": mean, "sd": np.sqrt(weights @ (values - mean) ** 2)} if moments else {}
    return found | {"q05": q05, "q95": q95}


def on_grid(log_density, moments=True, **axes):
    """Quadrature. The density is given open grids, with one more axis for the observations."""
    grids = np.meshgrid(*axes.values(), indexing="ij", sparse=True)
    logs = log_density(*(grid[..., None] for grid in grids))[..., 0]
    mass = np.exp(logs - logs.max())
    for widths in np.meshgrid(*map(np.gradient, axes.values()), indexing="ij", sparse=True):
        mass = mass * widths
    return {
        name: summary(axis, np.moveaxis(mass, i, 0).reshape(len(axis), -1).sum(axis=1), moments)
        for i, (name, axis) in enumerate(axes.items())
    }


def total(logs):
    return logs.sum(axis=-1, keepdims=True)


def faults(draws, labels, answer):
    """Means over 0.15 sd out, and tails without 2% to 8% of the draws beyond the 5% points."""
    found = []
    for label, expected in answer.items():
        values = draws[..., labels.index(label)]
        if "sd" in expected and abs(error := (values.mean() - expected["mean"]) / expected["sd"]) > 0.15:
            found.append(f"{label}: the mean is {error:.2f} sd out")
        for share in ((values < expected["q05"]).mean(), (values > expected["q95"]).mean()):
            if not 0.02 <= share <= 0.08:
                found.append(f"{label}: {share:.1%} of the draws in a 5% tail")
    return found
