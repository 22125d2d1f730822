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
from covey.report.figures import chains, covariance, fits, posterior
from covey.report.figures.canvas import styled
from covey.report.files import require_writable, write_whole

EVERY = 10**6
PAGE_DPI, FILE_DPI = 130, 200


@dataclass(frozen=True)
class FigureKind:
    draw: Callable[[ResultData, Sequence[int]], Figure]
    needs: str
    together: int = EVERY  # parameters, or observed columns, in one figure
    most: int = EVERY  # and in all figures of this kind


KINDS = {
    "informed": FigureKind(posterior.informed, "a posterior"),
    "marginals": FigureKind(posterior.marginals, "draws or a Gaussian", 20, 120),
    "pairs": FigureKind(posterior.pairs, "draws or a Gaussian, and two parameters", 7, 7),
    "fits": FigureKind(fits.fits, "a posterior", 6, 120),
    "traces": FigureKind(chains.traces, "chains", 12, 12),
    "convergence": FigureKind(chains.convergence, "chains", 12, 12),
    "correlations": FigureKind(covariance.correlations, "draws or a Gaussian, and two parameters"),
    "uncertainty": FigureKind(covariance.uncertainty, "draws or a Gaussian"),
    "eigenvalues": FigureKind(covariance.eigenvalues, "draws or a Gaussian, and two parameters"),
    "eigenvectors": FigureKind(covariance.eigenvectors, "draws or a Gaussian, and two parameters"),
}


@dataclass(frozen=True)
class Plate:
    """One figure of the report."""

    name: str
    number: int  # among those of its kind, from 1
    chosen: list[int]
    figure: Figure


def available(result: ResultData) -> list[str]:
    spread = bool(result.gaussians or result.statistics)
    has = {
        "a posterior": result.view is not None,
        "chains": result.checkpoint.mcmc is not None,
        "draws or a Gaussian": spread,
        "draws or a Gaussian, and two parameters": spread and len(result.parameters) > 1,
    }
    return [name for name, kind in KINDS.items() if has[kind.needs]]


def _most_correlated(result: ResultData) -> list[int]:
    """Whole pairs, the closest first."""
    matrix = list(result.covariances.values())[-1]
    strength = np.nan_to_num(np.triu(matrix**2 / np.outer(matrix.diagonal(), matrix.diagonal()), 1))
    closest = np.argsort(-strength, axis=None, kind="stable")[: 4 * len(matrix)]
    return list(dict.fromkeys(np.column_stack(np.divmod(closest, len(matrix))).ravel().tolist()))


def _selection(result: ResultData, name: str) -> list[int]:
    """Everything if it fits, and otherwise what most needs a look."""
    most, ranked = KINDS[name].most, list(range(len(result.parameters)))
    if name == "fits":
        ranked = sorted(range(len(result.fits)), key=lambda index: not result.fits[index].flags)
        return ranked[:most] if len(ranked) > KINDS[name].together else sorted(ranked)
    if len(ranked) <= most:
        return ranked
    if name == "pairs":
        ranked = _most_correlated(result)
    elif name == "marginals" and result.informed:
        ranked = np.argsort(result.informed.width, kind="stable").tolist()
    elif result.diagnostics:
        ranked = np.argsort(-np.nan_to_num(result.diagnostics.rhat, nan=np.inf), kind="stable").tolist()
    return sorted(ranked[:most])


def _named(result: ResultData, name: str, only: Sequence[str]) -> list[int]:
    known: dict[str, list[int]] = {}
    if name == "fits":
        for index, term in enumerate(result.problem.terms):
            known.setdefault(term.experiment, []).append(index)
    else:
        known = {label: [index] for index, label in enumerate(result.parameters)}
        known |= {block: list(range(s.start, s.stop)) for block, s in result.problem.parameters.spans.items()}
    for word in only:
        if word not in known:
            what = "experiment" if name == "fits" else "parameter"
            raise InputError(f'only: there is no {what} "{word}".{suggest(word, known)}')
    return list(dict.fromkeys(index for word in only for index in known[word]))


def figure(result: ResultData, name: str, only: Sequence[str] | None = None) -> Figure:
    if name not in KINDS:
        raise InputError(f'there is no figure "{name}". There are {listing(KINDS)}.{suggest(name, KINDS)}')
    if name not in available(result):
        raise InputError(f'the figure "{name}" needs {KINDS[name].needs}, which this result does not have.')
    with styled():
        return KINDS[name].draw(result, _named(result, name, only) if only else _selection(result, name))


def plates(result: ResultData) -> Iterator[Plate]:
    """One at a time, as each holds megabytes."""
    for name in available(result):
        with styled():
            kind, chosen = KINDS[name], _selection(result, name)
        for number, first in enumerate(range(0, len(chosen), kind.together), 1):
            with styled():
                part = chosen[first : first + kind.together]
                drawn = kind.draw(result, part)
            yield Plate(name, number, part, drawn)


def encoded(drawn: Figure, form: str) -> bytes:
    buffer = io.BytesIO()
    options: dict[str, Any] = {"dpi": FILE_DPI}
    with styled(), warnings.catch_warnings():
        if form == "svg":  # the browser draws the letters, with its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            options = {"dpi": PAGE_DPI, "metadata": dict.fromkeys(["Creator", "Date", "Format", "Type"])}
        drawn.savefig(buffer, format=form, **options)
    return buffer.getvalue()


def prepare_folder(folder: Path, form: str) -> None:
    if form not in ("png", "pdf"):
        raise InputError(f'format: must be "png" or "pdf", not "{form}".')
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made a folder: {error.strerror}.") from None
    for name in KINDS:
        require_writable(folder / f"{name}.{form}")


def save(plate: Plate, folder: Path, form: str) -> Path:
    path = folder / f"{plate.name}{f'-{plate.number}' * (plate.number > 1)}.{form}"
    write_whole(path, encoded(plate.figure, form))
    return path


def save_figures(result: ResultData, folder: Path, form: str) -> list[Path]:
    prepare_folder(folder, form)
    return [save(plate, folder, form) for plate in plates(result)]
