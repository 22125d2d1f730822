"""One measure of convergence, and one check of the answer, for every sampler."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats

from benchmarks.peers.chains import CHAINS, Chains
from benchmarks.peers.posteriors import Array

ENOUGH, MIXED = 400, 1.01


@dataclass(frozen=True)
class Verdict:
    runs: int
    ess: float
    rhat: float
    right: bool
    trusted: bool  # by the sampler itself

    @property
    def converged(self) -> bool:
        return self.trusted and self.ess >= ENOUGH and self.rhat < MIXED


def ess(values: Array) -> float:
    """The least of bulk and tail, for (chain or walker, draw). `walker_dependence` checks it for walkers."""
    bulk = array_stats.ess(values, method="bulk")
    return float(np.nan_to_num([bulk, array_stats.ess(values, method="tail", prob=(0.05, 0.95))]).min())


def rhat(values: Array) -> float:
    """Walkers are dealt into four chains, in time order, or each would need an ESS of about 100 to pass.

    Walkers are not independent chains, so this flatters an ensemble. The check of the answer does not.
    """
    dealt = values.reshape(CHAINS, -1, values.shape[1]).swapaxes(1, 2).reshape(CHAINS, -1)
    return float(np.nan_to_num(array_stats.rhat(dealt), nan=np.inf))


def walker_dependence(draws: Array) -> float:
    """The ESS from the series of ensemble means, over that from walkers taken as independent chains.

    The first (Goodman and Weare, 2010) allows for any dependence, but is too noisy to take the least of.
    This is the geometric mean over the parameters.
    """
    ratios = []
    for values in np.moveaxis(draws, -1, 0):
        means = values.mean(axis=0, keepdims=True)
        together = array_stats.ess(means, method="mean") * values.var() / means.var()
        ratios.append(together / array_stats.ess(values, method="mean"))
    return float(np.exp(np.log(ratios).mean()))


def is_right(draws: Array, case: Path, effective: float) -> bool:
    """Means within 0.15 sd of the reference's, and 2% to 8% of the draws beyond its 5% and 95% points.

    A run of ESS 400 would often miss those by chance, so four standard errors are allowed where that is more.
    """
    answers = json.loads((case / "reference.json").read_text())["parameters"].values()
    mean, sd, low, high = (np.array([each[key] for each in answers]) for key in ("mean", "sd", "q05", "q95"))
    chance = 4 / np.sqrt(max(effective, ENOUGH))
    tails = np.array([(draws < low).mean(axis=(0, 1)), (draws > high).mean(axis=(0, 1))])
    return bool(
        abs((draws.mean(axis=(0, 1)) - mean) / sd).max() <= max(0.15, chance)
        and abs(tails - 0.05).max() <= max(0.03, chance * np.sqrt(0.05 * 0.95))
    )


def judge(chains: Chains, case: Path, trusted: bool = True) -> Verdict:
    columns = np.ascontiguousarray(np.moveaxis(chains.draws, -1, 0))
    least = min(map(ess, columns))
    return Verdict(chains.runs, least, max(map(rhat, columns)), is_right(chains.draws, case, least), trusted)


def earliest(chains: Chains, case: Path) -> Verdict:
    """The first converged length, in steps of 5%, or else the whole run: a peer never overshoots."""
    length, stubborn = chains.draws.shape[1], 0
    for count in np.unique(np.round(length * 1.05 ** -np.arange(60.0)).astype(int)):
        if count < 20:
            continue
        columns = np.moveaxis(chains.draws[:, :count], -1, 0)
        # The parameter that failed last is tried first: it usually fails again.
        order = np.roll(np.arange(len(columns)), -stubborn)
        failed = next((i for i in order if ess(columns[i]) < ENOUGH or rhat(columns[i]) >= MIXED), None)
        if failed is None:
            return judge(chains.first(count), case)
        stubborn = int(failed)
    return judge(chains, case)
