"""The [[correlations]] tables, and the places of a field's elements."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from covey.errors import InputError, listing, suggest
from covey.job.places import at
from covey.job.statistical_keys import CorrelationKeys, FieldKeys
from covey.job.tables.table import Table, read_matrix, read_table
from covey.problem.arrays import Matrix
from covey.problem.parameters import Parameters


def check_correlation(matrix: Matrix, place: str) -> None:
    if not np.allclose(matrix, matrix.T, rtol=0, atol=1e-5):
        row, column = np.unravel_index(abs(matrix - matrix.T).argmax(), matrix.shape)
        raise InputError(f"{place}: the matrix is not symmetric at row {row + 1}, column {column + 1}.")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InputError(f"{place}: the matrix is not positive definite.") from None


def _from_file(path: Path, labels: Sequence[str]) -> Matrix:
    """If its headings are these labels, they give its order."""
    matrix = read_matrix(path)
    with suppress(InputError):
        headings = list(read_table(path).names[-len(labels) :])
        if sorted(headings) == sorted(labels) and matrix.shape == (len(labels), len(labels)):
            order = [headings.index(label) for label in labels]
            return matrix[np.ix_(order, order)]
    return matrix


def _members(labels: Sequence[str], parameters: Parameters, taken: set[int]) -> list[int]:
    known = {label: [i] for i, label in enumerate(parameters.labels)}
    known |= {block: list(range(span.start, span.stop)) for block, span in parameters.spans.items()}
    owners, members = [block for block in parameters.blocks for _ in block.priors], []
    for label in labels:
        if label not in known:
            raise InputError(f'no free parameter "{label}".{suggest(label, known)}')
        if taken & set(known[label]):
            raise InputError(f'"{label}" is named twice.')
        if not parameters.proper[known[label]].all():
            raise InputError(f'"{label}" has a flat prior, which cannot be correlated.')
        if (owner := owners[known[label][0]]).field or owner.per:
            raise InputError(
                f'"{label}" has "{"field" if owner.field else "per"}", so it cannot be named here.'
            )
        taken |= set(known[label])
        members += known[label]
    return members


def read_correlations(
    groups: Sequence[CorrelationKeys], parameters: Parameters, folder: Path, name: str
) -> Matrix:
    matrix, taken = np.eye(parameters.size), set[int]()
    for number, group in enumerate(groups):
        place = f"{name}: correlations[{number}]"
        with at(f"{place}.parameters"):
            members = _members(group.parameters, parameters, taken)
        with at(f"{place}.matrix"):
            labels, given = [parameters.labels[i] for i in members], group.matrix
            rows = _from_file(folder / given, labels).tolist() if isinstance(given, str) else given
            if not members or [len(row) for row in rows] != [len(members)] * len(members):
                raise InputError(f"must have {len(members)} rows of {len(members)} numbers.")
            block = np.array(rows, float)
            if not np.isfinite(block).all():
                raise InputError(f"row {np.isfinite(block).all(axis=1).argmin() + 1} has an empty cell.")
            if not np.allclose(np.diag(block), 1):
                raise InputError("holds correlations, so its diagonal must be 1.")
        check_correlation(block, f"{place}.matrix")
        matrix[np.ix_(members, members)] = (block + block.T) / 2
    return matrix


def _coordinates(table: Table) -> list[str]:
    """x, y and z, if it has any of them; or else all its numbers, unless some may be no coordinate."""
    numeric = [name for name in table.names if name in table.faults or table.columns[name].dtype.kind == "f"]
    if named := [name for name in table.names if name.casefold() in ("x", "y", "z")]:
        return named
    counters = [name for name in numeric if (np.diff(table.numbers(name)) == 1).all()]
    if not 1 <= len(numeric) <= 3 or (counters and len(numeric) > 1):
        raise InputError(
            f"it is unclear which columns of {table.name} are coordinates: it has {listing(table.names)}. "
            'Name them with "columns".'
        )
    return numeric


def field_places(keys: FieldKeys, folder: Path) -> Matrix:
    """(element, coordinate)"""
    if not isinstance(keys.points, str):
        if not keys.points or len({np.size(point) for point in keys.points}) > 1:
            raise InputError("must have a point for each element, all with as many coordinates.")
        return np.array(keys.points, float).reshape(len(keys.points), -1)
    table = read_table(folder / keys.points)
    places = np.column_stack([table.numbers(name) for name in keys.columns or _coordinates(table)])
    if not (sound := np.isfinite(places).all(axis=1)).all():
        raise InputError(f"{table.place(int(sound.argmin()))}: a coordinate is missing.")
    return places
