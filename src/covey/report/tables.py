"""The tables of estimates, diagnostics and covariances, as rows of text."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np

from covey.assess.bounds import quantiles
from covey.assess.view import METHODS
from covey.methods.laplace.analysis import analyse
from covey.methods.laplace.check import HIGHEST_K
from covey.problem.arrays import Matrix, Vector
from covey.report.data import ResultData
from covey.report.findings import verdict_words
from covey.report.misfit import MATTERS, too_narrow
from covey.report.words import Rows, formatted, number, rough, share, transposed

MOST_IN_MATRIX = 12  # parameters; larger matrices are in the JSON, the file and the report
MOST_PAIRS = 6
ENDS = np.array([0.05, 0.95])


def labels(result: ResultData) -> list[str]:
    """Each parameter's label, with its unit."""
    return [
        f"{label} ({unit})" if unit else label
        for label, unit in zip(result.parameters, result.units, strict=True)
    ]


def _estimates(centre_name: str, centre: Vector, sd: Vector, low: Vector, high: Vector) -> list[list[str]]:
    places = [
        [name, *map(number, values, sd)]
        for name, values in ((centre_name, centre), ("5%", low), ("95%", high))
    ]
    return [places[0], ["sd", *map(number, sd)], *places[1:]]


def _narrowness(result: ResultData) -> list[list[str]]:
    ratios = result.width_ratios
    if not (too_narrow(result) and result.informed and (ratios[~result.informed.noise] >= MATTERS).any()):
        return []
    shown = (ratios >= MATTERS) & ~result.informed.noise
    return [
        ["too narrow by", *(f"{rough(r)} times" * bool(show) for r, show in zip(ratios, shown, strict=True))]
    ]


def _derived_rows(statistics: Mapping[str, Mapping[str, float]], centre: str, width: int) -> Rows:
    rows = []
    for label, own in statistics.items():
        if "mean" in own:
            values = (np.array([own[name]]) for name in (centre, "sd", "q05", "q95"))
            rows.append([label, *(column[1] for column in _estimates("", *values)), "derived", ""][:width])
    return rows


def _mode_tables(result: ResultData) -> dict[str, Rows]:
    tables, names = {}, ["parameter", *labels(result)]
    for rank, (mode, derived) in enumerate(zip(result.modes, result.derived_by_mode, strict=True), 1):
        heading = f"Mode {rank}, with {share(mode.weight)}" if result.mixed else f"Group {rank}"
        rows = transposed([names, *_estimates("mean", mode.mean, mode.sd, mode.low, mode.high)])
        rows += _derived_rows(derived, "mean", len(rows[0]))
        for column in _narrowness(result) if rank == 1 else ():
            rows = [[*row, cell] for row, cell in zip_longest(rows, column, fillvalue="")]
        tables[f"{heading} of {result.source}"] = rows
    return tables


def estimate_tables(result: ResultData) -> dict[str, Rows]:
    """The best estimates that there are, by their heading: one table, or one for each mode."""
    view = result.view
    if view is None or result.modes:
        return _mode_tables(result)
    if view.chains is None:
        sd, centre = np.sqrt(view.normal.covariance.diagonal()), f"{view.method}_mode"
        columns = _estimates("mode", view.normal.mode, sd, *quantiles(view, ENDS).T)
    else:
        centre = "mean"
        columns = _estimates(centre, *(result.statistics[name] for name in ("mean", "sd", "q05", "q95")))
    columns += [["by the data", *verdict_words(result)], *_narrowness(result)]
    rows = transposed([["parameter", *labels(result)], *columns])
    return {
        f"Estimates, from {result.source}": rows
        + _derived_rows(result.derived_estimates, centre, len(rows[0]))
    }


def draw_rows(result: ResultData) -> Rows:
    """The draws as a whole, whatever their modes. The best draw is not the posterior's mode."""
    found, sd = result.statistics, result.statistics["sd"]
    mean, spread, low, high = _estimates("mean", found["mean"], sd, found["q05"], found["q95"])
    median, best = (["50%", *map(number, found["q50"], sd)], ["best draw", *map(number, found["map"], sd)])
    return transposed([["parameter", *labels(result)], mean, spread, low, median, high, best])


def diagnostic_rows(result: ResultData) -> Rows:
    found = result.statistics
    return transposed(
        [
            ["parameter", *result.parameters],
            ["R-hat", *_cells(found["rhat"], ".3f")],
            ["bulk ESS", *_cells(found["ess_bulk"], ",.0f")],
            ["tail ESS", *_cells(found["ess_tail"], ",.0f")],
            [
                "sampling error of the mean, in sds",
                *_cells(found["mcse_mean"] / np.where(found["sd"], found["sd"], np.nan), ".3f"),
            ],
        ]
    )


def comparison_rows(result: ResultData) -> Rows:
    """Each method's centre, sd, and sd relative to the prior value, side by side."""
    columns = [["parameter", *labels(result)]]
    for name, covariance in result.covariances.items():
        sd, kind = np.sqrt(np.diag(covariance)), "mode" if name in result.gaussians else "mean"
        columns.append([f"{METHODS[name]} {kind}", *map(number, result.centres[name], sd)])
        columns.append(["sd", *map(number, sd)])
        columns.append(
            ["sd/prior value", *_cells(analyse(result.problem.parameters, covariance).relative_sd, ".2%")]
        )
    check = result.checkpoint.checks.get(result.view.method) if result.view else None
    if check and check.pareto_k <= HIGHEST_K:  # with no draws to go by, and weights that can be relied on
        columns.append(["reweighted mean", *map(number, check.mean, check.sd)])
        columns.append(["sd", *map(number, check.sd)])
    return transposed(columns)


def _cells(values: Vector, form: str) -> list[str]:
    return [formatted(value, form) for value in values]


def correlations(result: ResultData) -> dict[str, Matrix]:
    return {name: analyse(result.problem.parameters, c).correlation for name, c in result.covariances.items()}


def pair_rows(result: ResultData) -> Rows:
    """The pairs that any method finds most closely correlated."""
    first, second = np.triu_indices(len(result.parameters), 1)
    found = {METHODS[name]: matrix for name, matrix in correlations(result).items()}
    if result.modes:
        whole = METHODS[result.drawn_by]
        del found[whole]
        found |= {f"{whole}, mode {rank}": mode.correlation for rank, mode in enumerate(result.modes[:4], 1)}
    values = np.array([correlation[first, second] for correlation in found.values()]).T
    closest = np.argsort(-np.nan_to_num(abs(values)).max(axis=1), kind="stable")[:MOST_PAIRS]
    names = result.parameters
    rows = [[f"{names[first[i]]}, {names[second[i]]}", *map(_correlation, values[i])] for i in closest]
    return [["strongest correlations", *found], *rows]


def _correlation(value: float) -> str:
    """With the digits to tell it from 1."""
    return formatted(value, f"z.{next((n for n in range(3, 9) if abs(round(value, n)) != 1), 3)}f")


def matrix_rows(title: str, names: Sequence[str], matrix: Matrix, form: str) -> Rows:
    return [[title, *names], *([name, *_cells(row, form)] for name, row in zip(names, matrix, strict=True))]


def eigen_rows(result: ResultData) -> Rows:
    """Eigenvalues of the covariance relative to the prior values, with each eigenvector's largest entries."""
    shown = min(len(result.parameters), MOST_IN_MATRIX)
    columns = [["rank", *map(str, range(1, shown + 1))]]
    for name, covariance in result.covariances.items():
        analysis = analyse(result.problem.parameters, covariance)
        columns.append([f"{METHODS[name]} eigenvalue", *map(number, analysis.eigenvalues[:shown])])
        vectors = [np.nan_to_num(vector) for vector in analysis.eigenvectors.T[:shown]]
        largest = [[i for i in np.argsort(-abs(v))[:2] if abs(v[i]) > 0.1] for v in vectors]
        words = [
            " ".join(f"{v[i]:+.2f} {result.parameters[i]}" for i in top)
            for v, top in zip(vectors, largest, strict=True)
        ]
        columns.append(["eigenvector", *(word or "-" for word in words)])
    return transposed(columns)
