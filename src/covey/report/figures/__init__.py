"""The report's figures: which of them a result has, what they show, and saving them."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from covey.errors import InputError, listing, suggest
from covey.report.data import ResultData
from covey.report.ensemble import ensemble_arrays
from covey.report.figures import chains, covariance, emulator, ensemble, fits, holdout, posterior
from covey.report.figures.canvas import Panel, add_legend, legend_entries, styled
from covey.report.files import require_writable, write_whole
from covey.report.waves import waves

EVERY = 10**6
PAGE_DPI, FILE_DPI = 150, 300
FORMATS = ("png", "pdf", "svg")
POSTERIOR, CHAINS = "a posterior", "chains"
HELD_OUT, ENSEMBLE, ROUNDS = "held-out members", "a prior ensemble", "the emulator's rounds"
SPREAD, PAIRS = "draws or a Gaussian", "draws or a Gaussian, and two parameters"


@dataclass(frozen=True)
class FigureKind:
    draw: Callable[[ResultData, Sequence[Any]], Figure]  # of the chosen parameters' indices, or panels
    needs: str
    together: int = EVERY  # parameters, or panels, in one figure
    most: int = EVERY  # and in all figures of this kind
    columns: int = 0  # if each has a panel that can stand alone
    # If it is not of parameters: what it could show, given the columns to draw against and `annotate`.
    panels: Callable[[ResultData, Sequence[str], bool], Sequence[Panel]] | None = None


KINDS = {
    "informed": FigureKind(posterior.informed, POSTERIOR),
    "marginals": FigureKind(posterior.marginals, SPREAD, 18, 120, 3),
    "pairs": FigureKind(posterior.pairs, PAIRS, 7, 7),
    "fits": FigureKind(fits.fits, POSTERIOR, 6, 120, 2, fits.panels),
    "holdout": FigureKind(holdout.holdout, HELD_OUT, 6, 120, 2, holdout.panels),
    "sensitivity": FigureKind(ensemble.sensitivity, ENSEMBLE, 6, 60, 2, ensemble.panels),
    "emulator": FigureKind(emulator.rounds, ROUNDS),
    "traces": FigureKind(chains.traces, CHAINS, 12, 12, 2),
    "convergence": FigureKind(chains.convergence, CHAINS, 12, 12, 3),
    "correlations": FigureKind(covariance.correlations, PAIRS),
    "uncertainty": FigureKind(covariance.uncertainty, SPREAD),
    "eigenvalues": FigureKind(covariance.eigenvalues, PAIRS),
    "eigenvectors": FigureKind(covariance.eigenvectors, PAIRS),
}


@dataclass(frozen=True)
class Plate:
    """What one figure of the report shows."""

    name: str
    number: int  # among those of its kind, from 1
    chosen: list[Any]

    @property
    def kind(self) -> FigureKind:
        return KINDS[self.name]

    @property
    def stem(self) -> str:
        return self.name + f"-{self.number}" * (self.number > 1)


def available(result: ResultData) -> list[str]:
    spread, samples = bool(result.gaussians or result.statistics), result.checkpoint.samples
    has = {
        POSTERIOR: result.view is not None,
        CHAINS: bool(result.checkpoint.mcmc and (samples.warmed or samples.count)),
        HELD_OUT: bool(result.view and result.holdout),
        ENSEMBLE: bool(ensemble_arrays(result)),
        ROUNDS: bool(waves(result)),
        SPREAD: spread,
        PAIRS: spread and len(result.parameters) > 1,
    }
    return [name for name, kind in KINDS.items() if has[kind.needs]]


def _most_correlated(result: ResultData) -> list[int]:
    """Whole pairs, the closest first."""
    matrix = list(result.covariances.values())[-1]
    strength = np.nan_to_num(np.triu(matrix**2 / np.outer(matrix.diagonal(), matrix.diagonal()), 1))
    closest = np.argsort(-strength, axis=None, kind="stable")[: 4 * len(matrix)]
    return list(dict.fromkeys(np.column_stack(np.divmod(closest, len(matrix))).ravel().tolist()))


def _parameters(result: ResultData, name: str) -> list[int]:
    """Everything if it fits, and otherwise what most needs a look."""
    most, ranked = KINDS[name].most, list(range(len(result.parameters)))
    if len(ranked) <= most:
        return ranked
    if name == "pairs":
        ranked = _most_correlated(result)
    elif name == "marginals" and result.informed:
        ranked = np.argsort(result.informed.width, kind="stable").tolist()
    elif result.diagnostics:
        ranked = np.argsort(-np.nan_to_num(result.diagnostics.rhat, nan=np.inf), kind="stable").tolist()
    return sorted(ranked[:most])


class Figures:
    """A result's figures. Fits are drawn against the first of the columns `against` that their table has.

    With `annotate` they also show the findings, the best stored draw and the fit near the start.
    """

    def __init__(self, result: ResultData, against: Sequence[str] | str = (), annotate: bool = False) -> None:
        self.result, self._annotate = result, annotate
        self._against = [against] if isinstance(against, str) else list(against)
        self._found: dict[str, Sequence[Panel]] = {}
        fits.require_columns(result, self._against)

    def _panels(self, name: str) -> Sequence[Panel]:
        """Empty for a figure of parameters."""
        if name not in self._found:
            find = KINDS[name].panels
            with styled():
                self._found[name] = find(self.result, self._against, self._annotate) if find else ()
        return self._found[name]

    def total(self, name: str) -> int:
        """How many parameters, or panels, there are to choose from."""
        return len(self._panels(name) or self.result.parameters)

    def _selection(self, name: str) -> list[Any]:
        if panels := self._panels(name):
            crowded = len(panels) > KINDS[name].together
            return sorted(panels, key=lambda each: crowded and not each.flagged)[: KINDS[name].most]
        with styled():
            return _parameters(self.result, name)

    def _named(self, name: str, only: Sequence[str]) -> list[Any]:
        known: dict[str, list[Any]] = {}
        if panels := self._panels(name):
            for each in panels:
                for word in dict.fromkeys([each.experiment, each.name]):
                    known.setdefault(word, []).append(each)
        else:
            known = {label: [index] for index, label in enumerate(self.result.parameters)}
            spans = self.result.problem.parameters.spans
            known |= {block: list(range(span.start, span.stop)) for block, span in spans.items()}
        for word in only:
            if word not in known:
                what = "experiment" if panels else "parameter"
                raise InputError(f'only: there is no {what} "{word}".{suggest(word, known)}')
        return list(dict.fromkeys(each for word in only for each in known[word]))

    def draw(self, name: str, chosen: Sequence[Any], legend: bool = True) -> Figure:
        with styled():
            figure = KINDS[name].draw(self.result, chosen)
            return add_legend(figure, legend_entries([figure])) if legend else figure

    def figure(self, name: str, only: Sequence[str] | None = None) -> Figure:
        if name not in KINDS:
            raise InputError(
                f'there is no figure "{name}". There are {listing(KINDS, 20)}.{suggest(name, KINDS)}'
            )
        if name not in available(self.result):
            raise InputError(
                f'the figure "{name}" needs {KINDS[name].needs}, which this result does not have.'
            )
        return self.draw(name, self._named(name, only) if only else self._selection(name))

    def plates(self) -> Iterator[Plate]:
        for name in available(self.result):
            chosen, together = self._selection(name), KINDS[name].together
            for number, first in enumerate(range(0, len(chosen), together), 1):
                yield Plate(name, number, chosen[first : first + together])

    def prepare(self, folder: Path, form: str) -> dict[Path, Plate]:
        """Make the folder, and check that every figure can be written there."""
        if form not in FORMATS:
            raise InputError(f'format: must be one of {listing(FORMATS)}, not "{form}".')
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: cannot be made a folder: {error.strerror}.") from None
        paths = {folder / f"{plate.stem}.{form}": plate for plate in self.plates()}
        for path in paths:
            require_writable(path, self.result.job_files)
        return paths

    def save(self, folder: Path, form: str) -> list[Path]:
        paths = self.prepare(folder, form)
        for path, plate in paths.items():
            write_whole(path, encoded(self.draw(plate.name, plate.chosen), form), self.result.job_files)
        return list(paths)


def encoded(drawn: Figure, form: str) -> bytes:
    buffer = io.BytesIO()
    options: dict[str, Any] = {"dpi": FILE_DPI}
    with styled(), warnings.catch_warnings():
        if form == "svg":  # the browser draws the letters, with its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            options = {"dpi": PAGE_DPI, "metadata": dict.fromkeys(["Creator", "Date", "Format", "Type"])}
        drawn.savefig(buffer, format=form, **options)
    return buffer.getvalue()
