"""Numbers and tables as plain text."""

from collections.abc import Iterable, Sequence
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
    if not value:
        return "0"
    if sd and isfinite(sd):
        digits = min(max(floor(log10(abs(value))) - floor(log10(sd)) + 3, 2), 15)
    text = f"{value:#.{digits}g}"
    return f"{float(text):.0f}" if 100 <= abs(value) < 1e7 and ("e" in text or text[-1] == ".") else text


def formatted(value: float, form: str) -> str:
    return format(value, form) if isfinite(value) else "-"


def rough(value: float) -> str:
    return number(value, digits=2).rstrip(".")


def span(values: Iterable[float]) -> str:
    """As in "0.16 to 0.43", or one number if they round alike."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys([rough(ordered[0]), rough(ordered[-1])]))


def share(value: float) -> str:
    if not isfinite(value):
        return "-"
    return "<0.1%" if 0 <= value < 0.001 else f"{value:.{1 if 0 < value < 0.1 else 0}%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def transposed(columns: Sequence[Sequence[str]]) -> Rows:
    return [list(row) for row in zip(*columns, strict=True)]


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
