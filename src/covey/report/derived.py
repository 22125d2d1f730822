"""Statistics of derived quantities, by label."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields

import numpy as np

from covey.assess.modes import Mode, assign
from covey.methods.mcmc.diagnostics import diagnose, tabulate
from covey.problem.arrays import Array, Matrix

Statistics = dict[str, dict[str, float]]
QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}


def _by_label(arrays: Mapping[str, Array], leading: int) -> Iterator[tuple[str, Array]]:
    for name, array in arrays.items():
        if array.ndim == leading:
            yield name, array
        else:
            yield from ((f"{name}[{i}]", array[..., i]) for i in range(array.shape[-1]))


def _described(draws: Array) -> dict[str, float]:
    finite = draws[np.isfinite(draws)]
    if len(finite) < 2:
        return dict.fromkeys(("mean", "sd", *QUANTILES), np.nan)
    quantiles = dict(zip(QUANTILES, np.quantile(finite, list(QUANTILES.values())).tolist(), strict=True))
    return {"mean": float(finite.mean()), "sd": float(finite.std(ddof=1)), **quantiles}


def of_draws(derived: Mapping[str, Array], lp: Matrix) -> Statistics:
    """As for a parameter."""
    found = {}
    for label, draws in _by_label(derived, 2):
        found[label] = _described(draws) | {"map": float(draws.flat[lp.argmax()])}
        if np.isfinite(draws).all() and np.ptp(draws):
            row = tabulate([diagnose(draws)])
            found[label] |= {field.name: float(getattr(row, field.name)[0]) for field in fields(row)}
    return found


def of_gaussian(derived: Mapping[str, Array], method: str) -> Statistics:
    """From the values at its mode, and then at draws from it."""
    each = _by_label(derived, 1)
    return {label: _described(draws[1:]) | {f"{method}_mode": float(draws[0])} for label, draws in each}


def by_mode(derived: Mapping[str, Array], chains: Array, modes: Sequence[Mode]) -> list[Statistics]:
    if not (modes and derived):
        return [{} for _ in modes]
    labels = assign([mode.cuts for mode in modes], chains.reshape(len(chains), -1).T)
    return [
        {label: _described(draws.ravel()[labels == index]) for label, draws in _by_label(derived, 2)}
        for index in range(len(modes))
    ]
