"""CPU time and peak memory of reading synthetic listings."""

import tempfile
import time
import tracemalloc
from pathlib import Path

from covey.job.tables.listing import Section, read_block

PAGE = " node ux uy uz\n" + "        21 -1.259369E-17  6.789774E-13 -9.432481E-03\n" * 60
CASES = [
    ("A table of 120 rows", 2, 1, 200),
    ("The last table of 100 MB", 100_000_000 // len(PAGE), "last", 1),
    ("100 MB that is all one table", 100_000_000 // len(PAGE), 1, 1),
]


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "listing")
        for label, pages, occurrence, repeats in CASES:
            path.write_text(PAGE * pages + "End\n")
            block, began = Section("node", "End", occurrence), time.process_time()
            for _ in range(repeats):
                read_block(path, path.name, block, None)
            seconds = (time.process_time() - began) / repeats
            tracemalloc.start()
            rows = read_block(path, path.name, block, None).rows
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"{label}: {rows:,} rows in {1000 * seconds:,.1f} ms, with {peak / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
