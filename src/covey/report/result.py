"""A result, as Python sees it."""

from dataclasses import fields
from functools import cached_property, reduce
from operator import add
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.mcmc.diagnostics import Diagnostics, diagnose, tabulate
from covey.mcmc.pooling import Moments
from covey.problem.arrays import Array, Matrix, Vector
from covey.store import layout
from covey.store.content import Contents
from covey.store.reader import SLAB_VALUES, Reader

if TYPE_CHECKING:
    import pandas
    import xarray

QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}


class Result:
    """A finished, running or killed run. It is all in memory, and does not depend on its file."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.status = contents.status
        self.study, self.checkpoint = contents.study, contents.checkpoint
        self.problem = self.study.problem
        self.parameters = self.problem.parameters.labels
        self.doubts = self.checkpoint.doubts
        self.gaussians = self.checkpoint.gaussians  # VBayes and SQP, by name
        self.count = contents.draws.shape[2]  # kept draws in each chain
        self.evaluations = {name: cost.account.evaluations for name, cost in self.checkpoint.costs.items()}

    @cached_property
    def _draw_groups(self) -> dict[str, layout.Group]:
        draws = self.contents.draws
        return (
            layout.draw_groups(self.problem.parameters, draws.shape[1], self.count, draws)
            if self.count
            else {}
        )

    @cached_property
    def draws(self) -> dict[str, Array]:
        """By name, (chain, draw) or (chain, draw, size). Empty if there are none."""
        variables = self._draw_groups["posterior"].variables if self.count else {}
        return {name: variable.data for name, variable in variables.items()}

    @property
    def lp(self) -> Matrix:
        """(chain, draw)"""
        lp: Matrix = self.contents.draws[-1]
        return lp

    @cached_property
    def diagnostics(self) -> Diagnostics | None:
        state = self.checkpoint.mcmc
        if state and state.done and state.diagnostics:
            return state.diagnostics
        return tabulate([diagnose(column) for column in self.contents.draws[:-1]]) if self.count else None

    @cached_property
    def _moments(self) -> Moments:
        flat = self.contents.draws[:-1].reshape(len(self.parameters), -1).T
        return reduce(add, map(Moments.of, np.array_split(flat, -(-flat.size // SLAB_VALUES))))

    @cached_property
    def covariances(self) -> dict[str, Matrix]:
        """For each method that has one."""
        found = {name: gaussian.covariance for name, gaussian in self.gaussians.items()}
        return found | ({"mcmc": self._moments.covariance} if self.count else {})

    @cached_property
    def statistics(self) -> dict[str, Vector]:
        """Of the draws, one value for each parameter. Empty if there are none."""
        best, diagnostics = self.checkpoint.samples.best, self.diagnostics
        if best is None or diagnostics is None:
            return {}
        levels = list(QUANTILES.values())
        quantiles = np.array([np.quantile(column, levels) for column in self.contents.draws[:-1]]).T
        return {
            "mean": self._moments.mean,
            "sd": np.sqrt(np.diag(self._moments.covariance)),
            **dict(zip(QUANTILES, quantiles, strict=True)),
            "map": best[:-1],
            **{field.name: getattr(diagnostics, field.name) for field in fields(diagnostics)},
        }

    def summary(self) -> "pandas.DataFrame":
        """One row for each parameter: its prior, the statistics of the draws, and each Gaussian's mode and sd."""
        import pandas

        columns: dict[str, Any] = {
            "prior": [str(prior) for prior in self.problem.parameters.priors],
            **self.statistics,
        }
        for name, gaussian in self.gaussians.items():
            columns |= {f"{name}_mode": gaussian.mode, f"{name}_sd": np.sqrt(np.diag(gaussian.covariance))}
        return pandas.DataFrame(columns, index=pandas.Index(self.parameters, name="parameter"))

    def to_datatree(self) -> "xarray.DataTree":
        """The file's public groups, as ArviZ takes them."""
        import xarray

        contents = self.contents
        groups = {
            "/": layout.root_group(self.study, self.checkpoint, self.status, contents.writer),
            **self._draw_groups,
        }
        groups |= layout.method_groups(self.study, self.checkpoint, self.covariances.get("mcmc"))
        groups |= layout.data_groups(self.study, contents.tables, contents.pointwise)
        return xarray.DataTree.from_dict(
            {
                path: xarray.Dataset(
                    {name: (v.dims, v.data, dict(v.attrs)) for name, v in group.variables.items()},
                    group.coords,
                    group.attrs,
                )
                for path, group in groups.items()
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """What `covey summary --json` prints."""
        from covey.report.summary import as_dict

        return as_dict(self)

    def __repr__(self) -> str:
        from covey.report.summary import as_text

        return as_text(self)


def load_result(path: str | PathLike[str]) -> Result:
    """Read a result file. It may be one that a run is still writing."""
    with Reader(Path(path)) as reader:
        return Result(reader.contents())
