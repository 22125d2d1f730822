"""The share of the Trinity job's wall time that goes on checkpoints."""

import re
import tempfile
from pathlib import Path

from benchmarks.commands import JOBS, covey_command, heading, row


def main():
    heading("Ranks", "Whole command, s", "Commits, s", "Share")
    for ranks in (1, 2, 3):
        with tempfile.TemporaryDirectory() as folder:
            run = covey_command(
                "run", JOBS / "trinity.toml", "-o", Path(folder, "out.h5"), "-n", ranks, COVEY_LOG="DEBUG"
            )
        seconds = float(re.search(r"Checkpoints took ([\d.]+)", run.log)[1])
        row(ranks, f"{run.wall:.1f}", f"{seconds:.2f}", f"{seconds / run.wall:.1%}")


if __name__ == "__main__":
    main()
