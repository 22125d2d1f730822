"""Where an experiment finds its outputs among the files that a program writes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covey.errors import InputError, suggest
from covey.job.functions import digest
from covey.job.program import STDOUT, ProgramKeys
from covey.job.tables.table import Table


@dataclass(frozen=True)
class Reading:
    file: str
    columns: dict[str, str] | list[str] | None
    interpolate: str | None  # the column that is the abscissa of both the data and the result

    @cached_property
    def name(self) -> str:
        """Of the table that is read. It begins the names of that table's outputs."""
        return self.file if self.columns is None else f"{self.file}#{digest(repr(self.columns).encode())[:6]}"


def load_reading(keys: ProgramKeys, place: str, table: Table) -> Reading:
    if keys.result is None:
        raise InputError(
            f'{place}: "result" is missing. It names the table that the program writes; '
            f'if the program prints it, say result = "{STDOUT}".'
        )
    if keys.interpolate is not None:
        _check_abscissa(keys.interpolate, f"{place}.interpolate", table)
    return Reading(keys.result, keys.result_columns, keys.interpolate)


def _check_abscissa(name: str, place: str, table: Table) -> None:
    if name not in table.names:
        raise InputError(f'{place}: the data has no column "{name}".{suggest(name, table.names)}')
    try:
        empty = np.flatnonzero(~np.isfinite(table.numbers(name)))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if len(empty):
        raise InputError(f'{place}: "{name}" has no value at {table.place(empty[0])}.')
