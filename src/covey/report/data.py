"""The numbers of a result. Summaries, figures and the page are made from these, and are not known here."""

from dataclasses import fields
from functools import cached_property, reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.assess import sandwich, widths
from covey.assess.abscissa import Abscissa
from covey.assess.bounds import Pile, piles
from covey.assess.fit import NARROWING, FitCheck, check_fits, inputs_of
from covey.assess.holdout import HeldOut
from covey.assess.informed import CONFLICT, Informed, informed
from covey.assess.modes import Mode, find_modes
from covey.assess.view import PosteriorView, whose_draws
from covey.job.own_files import named_in
from covey.methods.mcmc.diagnostics import Diagnostics
from covey.methods.mcmc.pooling import Moments
from covey.methods.protocol import MethodState
from covey.problem.arrays import Array, Matrix, Vector
from covey.report.derived import QUANTILES, Statistics, by_mode, of_draws, of_gaussian
from covey.store import layout
from covey.store.content import Appraisal, Contents
from covey.store.reader import SLAB_VALUES
from covey.store.views import diagnostics_of, view_of

if TYPE_CHECKING:
    import pandas
    import xarray


class ResultData:
    """What a result file holds, and what follows from it without running a model."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.status = contents.status
        self.study, self.checkpoint = contents.study, contents.checkpoint
        self.problem = self.study.problem
        self.parameters = self.problem.parameters.labels
        self.units = [block.unit for block in self.problem.parameters.blocks for _ in block.labels]
        self.doubts = self.checkpoint.doubts
        self.gaussians = self.checkpoint.gaussians  # VBayes and SQP, by name
        self.count = contents.draws.shape[2]  # kept draws in each chain
        self.evaluations = {name: cost.account.evaluations for name, cost in self.checkpoint.costs.items()}

    @property
    def total_runs(self) -> int:
        """Of the model, by every method and every check."""
        return self.checkpoint.evaluations

    @property
    def chains(self) -> Array:
        """The draws, as (parameter, chain, draw)."""
        return self.contents.draws[:-1]

    @property
    def drawn_by(self) -> str:
        return layout.drawn_by(self.checkpoint)

    @property
    def _answer(self) -> MethodState | None:
        """Of the method whose draws these are, unless they are MCMC's."""
        return self.checkpoint.states.get(self.drawn_by)

    @property
    def emulated(self) -> bool:
        return self._answer is not None

    @property
    def mixed(self) -> bool:
        return self.emulated or bool(self.diagnostics and self.diagnostics.worst_rhat < layout.MIXED)

    @property
    def draws_source(self) -> str:
        return whose_draws(self.drawn_by) + ", which have not mixed" * (not self.mixed)

    @property
    def source(self) -> str:
        """What `view` is, in words."""
        return self.view.source if self.view and self.view.chains is None else self.draws_source

    @property
    def centres(self) -> dict[str, Vector]:
        """Each Gaussian's mode, and the draws' mean."""
        found = {name: gaussian.mode for name, gaussian in self.gaussians.items()}
        return found | ({self.drawn_by: self._moments.mean} if self.count else {})

    @property
    def job_files(self) -> list[str]:
        """The names of its job's files, which no output may replace."""
        return named_in(self.study.provenance.get("job_files"), self.study.job_text)

    @cached_property
    def _draw_groups(self) -> dict[str, layout.Group]:
        draws = self.contents.draws
        return (
            layout.draw_groups(self.problem.parameters, self.checkpoint, draws.shape[1], self.count, draws)
            if self.count
            else {}
        )

    @cached_property
    def draws(self) -> dict[str, Array]:
        """By name, derived quantities too: (chain, draw) or (chain, draw, size). Empty if there are none."""
        variables = self._draw_groups["posterior"].variables if self.count else {}
        return {name: variable.data for name, variable in variables.items()}

    @property
    def lp(self) -> Matrix:
        """(chain, draw)"""
        lp: Matrix = self.contents.draws[-1]
        return lp

    @cached_property
    def diagnostics(self) -> Diagnostics | None:
        return diagnostics_of(self.contents)

    @cached_property
    def _moments(self) -> Moments:
        flat = self.contents.draws[:-1].reshape(len(self.parameters), -1).T
        return reduce(add, map(Moments.of, np.array_split(flat, -(-flat.size // SLAB_VALUES))))

    @cached_property
    def covariances(self) -> dict[str, Matrix]:
        """For each method that has one."""
        found = {name: gaussian.covariance for name, gaussian in self.gaussians.items()}
        return found | ({self.drawn_by: self._moments.covariance} if self.count else {})

    @cached_property
    def statistics(self) -> dict[str, Vector]:
        """Of the draws, one value for each parameter. Empty if there are none."""
        best, diagnostics = self.checkpoint.samples.best, self.diagnostics
        if self._answer:
            best = self.contents.draws.reshape(len(self.parameters) + 1, -1)[:, self.lp.argmax()]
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

    @property
    def _appraisal(self) -> Appraisal:
        return self.checkpoint.current_appraisal or Appraisal("")

    @property
    def derived(self) -> dict[str, Array]:
        """By name, (chain, draw) or (chain, draw, size). Empty until a run that has draws has ended."""
        return self._appraisal.derived

    @cached_property
    def derived_statistics(self) -> Statistics:
        """By label: the draws' statistics as for a parameter, and each Gaussian's value at its mode and sd.

        Without draws, the mean, the sd and the quantiles are those of the Gaussian that `view` has.
        """
        found = of_draws(self.derived, self.lp)
        for method, values in self._appraisal.derived_from.items():
            for label, described in of_gaussian(values, method).items():
                own = found.setdefault(label, {})
                own |= described if not self.derived and self.view and self.view.method == method else {}
                own |= {f"{method}_mode": described[f"{method}_mode"], f"{method}_sd": described["sd"]}
        return found

    @cached_property
    def derived_estimates(self) -> Statistics:
        """As those, but all from `view`, which is a Gaussian beside draws that have not mixed."""
        if self.view is None or self.view.chains is not None:
            return self.derived_statistics
        return of_gaussian(self._appraisal.derived_from.get(self.view.method, {}), self.view.method)

    @cached_property
    def derived_by_mode(self) -> list[Statistics]:
        return by_mode(self.derived, self.chains, self.modes)

    @property
    def holdout(self) -> list[HeldOut]:
        """For each observed column of the experiments that hold members out."""
        return list(self._appraisal.held_out)

    @property
    def appraisal_notes(self) -> list[str]:
        """Why held-out members were not tested, or not in full; and derived quantities that have gaps."""
        gaps = {name: 1 - np.isfinite(draws).mean() for name, draws in self.derived.items()}
        notes = [
            f'"{n}" has no value at {gap:.1%} of the draws, which its statistics leave out.'
            for n, gap in gaps.items()
            if gap
        ]
        return [*self._appraisal.notes, *notes]

    @cached_property
    def view(self) -> PosteriorView | None:
        """What checks and predictions rest on: the draws if they have mixed, or else the best Gaussian."""
        return view_of(self.contents, self.diagnostics)

    @property
    def provisional(self) -> bool:
        """Whether the method behind `view` is unfinished or in doubt."""
        if self.checkpoint.rounding:
            return True
        view, state = self.view, self._answer or self.checkpoint.mcmc
        if view and view.chains is None:
            return bool(view.normal.doubts)
        return not (state and state.done and not state.doubts)

    @property
    def caveats(self) -> list[str]:
        """What to bear in mind about anything that rests on `view`."""
        view = self.view
        if view is None:
            return []
        lead = f"The analysis rests on {view.source}"
        if self.provisional:
            return [f"{lead}, and is provisional: that method is unfinished or not to be trusted."]
        check = self.checkpoint.checks.get(view.method)
        if view.chains is not None or (check and check.verdict == "good"):
            return []
        return [f"{lead}, which is {check.verdict if check else 'unchecked'}. MCMC may say otherwise."]

    @cached_property
    def informed(self) -> Informed | None:
        """What the data told about each parameter, and which combinations they measure."""
        return informed(self.view) if self.view else None

    @cached_property
    def reshaped_priors(self) -> dict[int, Vector]:
        """Quantiles of the marginal priors that are not as stated, by index."""
        return widths.reshaped(self.problem.parameters)

    @cached_property
    def modes(self) -> list[Mode]:
        """The heaviest first. Empty if the draws lie together, or `view` is a Gaussian."""
        return find_modes(self.view.chains) if self.view and self.view.chains is not None else []

    @cached_property
    def piles(self) -> dict[int, Pile]:
        """The parameters that are piled against a bound, by index."""
        if self.view is None or self.informed is None or self.modes:
            return {}
        verdicts = self.informed.verdicts  # a prior may peak at its own bound
        return {index: pile for index, pile in piles(self.view).items() if verdicts[index] != "prior"}

    @cached_property
    def verdicts(self) -> list[str]:
        """What the data did to each parameter."""
        found = self.informed.verdicts if self.informed else []
        return ["bound" if index in self.piles else verdict for index, verdict in enumerate(found)]

    @property
    def conflicts(self) -> list[int]:
        """The parameters that lie far out in their priors, other than at a bound."""
        far = np.flatnonzero(abs(self.informed.shift) > CONFLICT).tolist() if self.informed else []
        return [index for index in far if index not in self.piles]

    @cached_property
    def abscissas(self) -> list[list[Abscissa]]:
        """For each observed column, the inputs that it is most likely to be read along."""
        view, tables, chosen = self.view, self.contents.tables, self.study.plot_against
        if view is None:
            return []
        wanted = {name: [chosen[name]] if name in chosen else [] for name in tables}
        return [inputs_of(view, t, tables[t.experiment], wanted[t.experiment]) for t in self.problem.terms]

    @cached_property
    def fits(self) -> list[FitCheck]:
        """The fit checks of each observed column."""
        return check_fits(self.view, self.abscissas) if self.view else []

    @cached_property
    def width_ratios(self) -> Vector:
        """How many times too narrow each posterior is, by the residuals. 1 if the checks find no cause."""
        flags = {flag for fit in self.fits for flag in fit.flags}
        if self.view is None or self.informed is None or not flags & set(NARROWING):
            return np.ones(len(self.parameters))
        inputs = [
            next(each for each in own if each.column == fit.along) if fit.p_values else None
            for fit, own in zip(self.fits, self.abscissas, strict=True)
        ]
        with np.errstate(all="ignore"):
            ratios = sandwich.width_ratios(self.view, inputs, bool(flags & {"pull", "pattern"}), self.modes)
            return np.minimum(ratios, np.fmax(1 / self.informed.width, 1))  # no wider than the prior

    def summary(self) -> "pandas.DataFrame":
        """A row for each parameter and derived quantity: the draws' statistics, and each Gaussian's."""
        import pandas

        columns: dict[str, Any] = {
            "prior": [str(prior) for prior in self.problem.parameters.priors],
            **self.statistics,
        }
        for name, gaussian in self.gaussians.items():
            columns |= {f"{name}_mode": gaussian.mode, f"{name}_sd": np.sqrt(np.diag(gaussian.covariance))}
        frame = pandas.DataFrame(columns, index=pandas.Index(self.parameters, name="parameter"))
        for label, statistics in self.derived_statistics.items():
            frame.loc[label] = ["derived", *(statistics.get(key, np.nan) for key in frame.columns[1:])]
        return frame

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
                    {key: value for key, value in group.attrs.items() if key != "coordinates"},
                ).set_coords(group.attrs.get("coordinates", "").split())
                for path, group in groups.items()
            }
        )
