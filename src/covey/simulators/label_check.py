"""Refusing a model whose labels disagree with the data's, where one run could not tell."""

from collections.abc import Callable, Sequence

import numpy as np

from covey.errors import InputError
from covey.job.simulator import Simulator
from covey.problem.seams import Raw
from covey.simulators.pairing import remedy
from covey.simulators.selection import pairings


def require_labels_agree(
    simulators: Sequence[Simulator], first: Sequence[Raw], elsewhere: Callable[[], Sequence[Raw] | None]
) -> None:
    """A shared column that agrees with nothing is a computed output only if it changes with the parameters.

    `first` is a good run, with the outputs of each simulator. `elsewhere` makes another, at a point that
    differs in every parameter, and is called only if there is such a column.
    """
    paired = [(i, *each) for i, simulator in enumerate(simulators) for each in pairings(simulator, first[i])]
    for _, experiment, pairing in paired:
        if names := pairing.disguised():
            how = ', as with "result_columns",' * bool(experiment.reading)
            raise InputError(
                f'{experiment.place}: "{names[0]}" in the result has the values of "{names[1]}" in the data, '
                f"in another order. Give them one name{how} to pair rows by them, "
                "or set match = [] to pair rows by position."
            )
    suspects = [
        (index, experiment, name, values)
        for index, experiment, pairing in paired
        for name, values in pairing.unmatched().items()
        if np.any(values)  # an output may well be 0 at both points
    ]
    if not suspects or (second := elsewhere()) is None:
        return
    for index, experiment, name, values in suspects:
        again = next(p for e, p in pairings(simulators[index], second[index]) if e is experiment).unmatched()
        if np.array_equal(again.get(name, ()), values):
            theirs, ours = (", ".join(map(str, each[:4])) for each in (values, experiment.label(name).typed))
            raise InputError(
                f'{experiment.place}: "{name}" begins {theirs} in the result, but {ours} in the data, '
                f"so their rows cannot be paired. {remedy(experiment, name)}."
            )
