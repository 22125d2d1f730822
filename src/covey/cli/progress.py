"""A progress bar on a terminal, and a few plain lines in a batch log."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from time import perf_counter

from covey.report.words import duration
from covey.runner.methods import Update

LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun")


def _terminal_width() -> int | None:
    """Of standard error or, since a launcher pipes that, of the launcher's own."""
    if sys.stderr.isatty():
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    try:
        process = Path("/proc", str(os.getppid()))
        for _ in range(2):  # MPICH puts a proxy between the launcher and its ranks
            if (process / "comm").read_text().startswith(LAUNCHERS):
                if not os.readlink(process / "fd/2").startswith(("/dev/pts", "/dev/tty")):
                    return None
                with open(os.open(process / "fd/2", os.O_WRONLY | os.O_NOCTTY), "wb") as terminal:
                    return os.get_terminal_size(terminal.fileno()).columns or 80
            if "proxy" not in (process / "comm").read_text():
                return None
            process = Path("/proc", (process / "stat").read_text().rpartition(")")[2].split()[1])
    except OSError:
        pass
    return None


def _words(update: Update) -> tuple[str, str, float | None]:
    """The phase, its figures, and the share of the method that is done."""
    state, figures = update.state, [f"{update.evaluations:,} runs" if update.evaluations > 1 else "begun"]
    if state is None:
        return update.method, figures[0], None
    if isfinite(state.acceptance):
        figures.append(f"acceptance {state.acceptance:.0%}")
    if state.diagnostics and isfinite(state.diagnostics.worst_rhat):
        figures.append(f"R-hat {state.diagnostics.worst_rhat:.3f}, ESS {state.diagnostics.least_ess:,.0f}")
    if update.seconds_left:
        figures.append(f"{duration(max(update.seconds_left, 2.0))} left")
    return f"{state.sampler} {state.phase}", ", ".join(figures), state.progress or None


def _stage(update: Update) -> tuple[str, str]:
    return update.method, update.state.phase if update.state else ""


def _lines() -> Callable[[Update], None]:
    """A line for each new phase, and then at lengthening intervals."""
    seen, began, due = set[tuple[str, str]](), perf_counter(), 0.0

    def watch(update: Update) -> None:
        nonlocal due
        key, now = _stage(update), perf_counter()
        if update.method and key != ("mcmc", "") and (key not in seen or now > due):
            seen.add(key)
            due = now + min(max(30.0, now - began), 1800.0)
            logging.getLogger("covey").info("%s: %s", *_words(update)[:2])

    return watch


@contextmanager
def progress(shown: bool) -> Iterator[Callable[[Update], None]]:
    width = _terminal_width() if shown else None
    if width is None:
        yield _lines()
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    console, due, stage = Console(file=sys.stderr, force_terminal=True, width=width), 0.0, ("", "")
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)

    def watch(update: Update) -> None:
        nonlocal due, stage
        if update.method and (perf_counter() > due or _stage(update) != stage):
            due, stage, (phase, figures, done) = perf_counter() + 0.1, _stage(update), _words(update)
            bar = Table.grid(padding=(0, 1))
            bar.add_row(Text(phase), ProgressBar(1.0, done or 0.0, width=max(1, width - len(phase) - 1)))
            live.start()
            live.update(Group(bar, Text(figures)), refresh=True)  # together they would not fit 80 columns

    try:
        yield watch
    finally:
        live.stop()
