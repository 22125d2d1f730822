"""The stored runs as one table."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from covey.problem.seams import Status
from covey.simulators.recording import RunBlock
from covey.simulators.selection import BARE
from covey.simulators.text_outputs import is_text
from covey.store.content import Contents

OWN_COLUMNS = ("status", "method", "seconds", "finished", "message")


def _rows(contents: Contents) -> Iterator[tuple[RunBlock, list[int]]]:
    """Each block, with the row of each of its runs. A row is one point, through every simulator."""
    rows: dict[tuple[Any, ...], int] = {}
    repeats: Counter[tuple[Any, ...]] = Counter()
    for block in contents.runs:
        own = []
        for point in block.points:
            run = block.method, block.step, point.tobytes()
            repeats[block.simulator, run] += 1
            own.append(rows.setdefault((run, repeats[block.simulator, run]), len(rows)))
        yield block, own


def _outputs(contents: Contents, block: RunBlock) -> Iterator[tuple[tuple[str, str], Any]]:
    """Each array of numbers as (run, element), under its simulator's name and its own."""
    study = contents.study
    source = next(each for each in study.simulators if block.simulator in each.experiments)
    for name, values in block.outputs.items():
        if not is_text(name):
            if name == BARE:
                observed = [t.column for t in study.terms if source.key.startswith(t.experiment)]
                name = observed[0] if len(set(observed)) == 1 else "output"
            yield (block.simulator, name), values.reshape(len(values), -1)


def runs_table(contents: Contents) -> dict[str, Any]:
    """Columns, with a row for each run in the order in which they were stored."""
    blocks, labels = list(_rows(contents)), contents.study.problem.parameters.labels
    count = max((max(rows) + 1 for _, rows in blocks), default=0)
    points, status = np.empty((count, len(labels))), np.zeros(count, np.int8)
    seconds, finished = np.zeros(count), np.full(count, np.nan)
    methods, messages = np.full(count, "", object), np.full(count, "", object)
    widths: dict[tuple[str, str], int] = {}
    for block, rows in blocks:
        first = np.array(rows)[(status[rows] == Status.OK) & (block.status != Status.OK)]
        status[rows] = np.where(status[rows] == Status.OK, block.status, status[rows])
        points[rows], methods[rows], messages[first] = block.points, block.method, block.message
        seconds[rows] += block.seconds
        finished[rows] = np.fmax(finished[rows], block.finished)
        for key, values in _outputs(contents, block):
            widths[key] = max(widths.get(key, 0), values.shape[1])
    outputs = {key: np.full((width, count), np.nan) for key, width in widths.items()}
    for block, rows in blocks:
        for key, values in _outputs(contents, block):
            outputs[key][: values.shape[1], rows] = values.T

    own = (
        np.array([kind.name.lower() for kind in Status], object)[status],
        methods,
        seconds,
        np.array([_date(time) for time in finished], object),
        messages,
    )
    columns = dict(zip(labels, points.T, strict=True))
    columns |= {
        f"run.{name}" if name in labels else name: v for name, v in zip(OWN_COLUMNS, own, strict=True)
    }
    order = [name for each in contents.study.simulators for name in each.experiments]
    for (simulator, name), values in sorted(outputs.items(), key=lambda item: order.index(item[0][0])):
        elements = [f"[{i}]" for i in range(len(values))] if len(values) > 1 else [""]
        columns |= {f"{simulator}.{name}{at}": column for at, column in zip(elements, values, strict=False)}
    return columns


def _date(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds") if np.isfinite(time) else ""


def runs_caveats(contents: Contents) -> list[str]:
    """Why the table may have fewer rows than there were runs."""
    caveats = ["Every model is vectorized, so the quick calls of MCMC and of checks were not kept."]
    caveats *= contents.study.vectorized
    if contents.runs.dropped:
        caveats.append(f"The store of runs was full, and {contents.runs.dropped:,} later ones were not kept.")
    return caveats
