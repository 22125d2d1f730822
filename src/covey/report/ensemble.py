"""The prior ensemble in words and tables: whether the runs reach the data, and what moves the outputs."""

import warnings

import numpy as np

from covey.problem.arrays import Array, Matrix, Vector
from covey.report.data import ResultData
from covey.report.misfit import fit_name
from covey.report.words import Rows, formatted

HEADING = "Sobol indices over the prior, as means over the outputs and at their largest"
IDLE = 0.01  # a total index below which a parameter does not move an output


def ensemble_arrays(result: ResultData) -> dict[str, Array]:
    """Its arrays by name, as in /sensitivity. Empty if there are none."""
    state = result.checkpoint.states.get("prior")
    found = {name: array.values for name, array in state.arrays.items()} if state else {}
    return found if "outside" in found else {}


def mean_indices(indices: Matrix) -> Vector:
    """Over the outputs that vary."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmean(indices, axis=0))


def idle(result: ResultData) -> list[int]:
    """The parameters that a model reads, but that move no output, even allowing for the indices' errors."""
    arrays = ensemble_arrays(result)
    if "sobol_total" not in arrays or not np.isfinite(arrays["sobol_total"]).any():
        return []
    most = np.nan_to_num(arrays["sobol_total"] + 2 * arrays["sobol_total_error"]).max(axis=0)
    return np.flatnonzero(result.problem.modelled & (most < IDLE)).tolist()


def sensitivity_rows(result: ResultData) -> Rows:
    """The most influential first. Only the header, if there are no indices."""
    rows = [["parameter", "first order", "total", "largest total", "error", "at"]]
    arrays = ensemble_arrays(result)
    if "sobol_total" not in arrays:
        return rows
    total, terms = np.nan_to_num(arrays["sobol_total"], nan=-1.0), result.problem.terms
    first, mean = mean_indices(arrays["sobol_first"]), mean_indices(arrays["sobol_total"])
    for index in (i for i in np.argsort(-mean, kind="stable") if result.problem.modelled[i]):
        output = int(total[:, index].argmax())
        term = next(term for term in terms if output < term.span.stop)
        place = (
            f"{fit_name(result, term.experiment, term.column)}, row {term.rows[output - term.first] + 1:,}"
        )
        largest = [arrays[name][output, index] for name in ("sobol_total", "sobol_total_error")]
        cells = [formatted(value, "z.3f") for value in (first[index], mean[index], *largest)]
        rows.append([result.parameters[index], *cells, place])
    return rows
