"""Numbers and tables as plain text."""

from collections.abc import Sequence
from math import floor, isfinite, log10

Rows = list[list[str]]  # the first is the header

UNITS = ((86400.0, "days"), (3600.0, "h"), (60.0, "min"), (1.0, "s"), (1e-3, "ms"), (1e-6, "us"))


def duration(seconds: float) -> str:
    size, name = next(((size, name) for size, name in UNITS if seconds >= 2 * size), UNITS[-1])
    return f"{seconds / size:,.{0 if seconds >= 10 * size else 1}f} {name}"


def number(value: float | None, sd: float | None = None, digits: int = 3) -> str:
    """With `sd`, enough digits to resolve a hundredth of it. What is unknown is a dash."""
    if value is None or not isfinite(value):
        return "-"
    if sd and value and isfinite(sd):
        digits = min(max(floor(log10(abs(value))) - floor(log10(sd)) + 3, 2), 15)
    text = f"{value:#.{digits}g}"
    return f"{float(text):.0f}" if 100 <= abs(value) < 1e7 and ("e" in text or text[-1] == ".") else text


def without_priors(rows: Rows) -> Rows:
    """They are the second column, and a wide one, which need stand in only one table."""
    return [[row[0], *row[2:]] for row in rows]


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned left. Nothing is wrapped or cut."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            cell.ljust(w) if i < left else cell.rjust(w)
            for i, (cell, w) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)
