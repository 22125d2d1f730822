"""Run every benchmark, or those that are named: `python -m benchmarks workers scaling`."""

import os
import subprocess
import sys

NAMES = (
    "samplers",
    "reliability",
    "emulator",
    "peers",
    "gaussians",
    "discrepancy",
    "metropolis_step",
    "checkpoints",
    "store",
    "reuse",
    "overheads",
    "listings",
    "workers",
    "spread",
    "traffic",
    "scaling",
)

for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}\n", flush=True)
    subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}"], env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True
    )
