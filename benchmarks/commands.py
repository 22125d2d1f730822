"""Timing whole commands."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

JOBS = Path(__file__).parent.parent / "jobs"


@dataclass
class Timed:
    wall: float
    cpu: float
    megabytes: float  # the peak of the largest process
    log: str


def timed(words, **environment):
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": log}
        process = subprocess.Popen(list(map(str, words)), env=os.environ | environment, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        log.seek(0)
        text = log.read()
    if process.returncode not in (0, 3):
        raise RuntimeError(f"{words} ended with {process.returncode}:\n{text}")
    return Timed(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, text)


def covey_command(*arguments, keys=None, **environment):
    overrides = [
        word for key, value in (keys or {}).items() for word in ("--set", f"{key}={json.dumps(value)}")
    ]
    return timed([sys.executable, "-m", "covey", *arguments, *overrides], **environment)


def heading(*names):
    print(f"| {' | '.join(names)} |\n|{'---|' * len(names)}", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
