"""What a sampler hands back."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.peers.posteriors import Array

CHAINS = 4


@dataclass(frozen=True)
class Chains:
    draws: Array  # (chain or walker, draw, parameter), after the warm-up
    warm_up_runs: int
    kept_runs: int

    @property
    def runs(self) -> int:
        return self.warm_up_runs + self.kept_runs

    def first(self, count: int) -> "Chains":
        """As if the run had stopped after `count` draws."""
        runs = round(self.kept_runs * count / self.draws.shape[1])
        return replace(self, draws=self.draws[:, :count], kept_runs=runs)

    def save(self, path: Path) -> None:
        np.savez(path, draws=self.draws, runs=[self.warm_up_runs, self.kept_runs])

    @staticmethod
    def load(path: Path) -> "Chains":
        with np.load(path) as saved:
            return Chains(saved["draws"], *saved["runs"].tolist())
