"""What it costs to keep a run of 1,000 outputs, early and late in a store of 100,000."""

import tempfile
from pathlib import Path
from time import perf_counter, process_time

import numpy as np

import covey
from benchmarks.commands import heading, row
from covey.runner.continuing import describe
from covey.simulators.function import FunctionModel
from covey.simulators.recording import Recorder
from covey.store.content import Checkpoint
from covey.store.lock import owned
from covey.store.reader import Reader
from covey.store.writer import Writer

OUTPUTS, RUNS, PART = 1000, 100_000, 20_000


def main():
    t = np.linspace(0, 1, OUTPUTS)
    line = {"data": {"t": t, "y": t}, "model": lambda p, x: p["a"] * x["t"], "observe": {"y": {"sd": 0.1}}}
    job = covey.Job(parameters={"a": {"prior": "normal", "mean": 1.0, "sd": 1.0}}, experiments={"line": line})
    point, recorder = np.ones((1, 1)), Recorder(job.simulators)
    runs = FunctionModel(job.simulators[0])(point)
    heading("Runs", "Wall ms a run", "CPU ms a run")
    with tempfile.TemporaryDirectory() as folder, owned(path := Path(folder, "out.h5")) as ownership:
        writer = Writer(path, describe(job, job.problem.modelled, 1, None), {}, "serial", ownership)
        writer.create(Checkpoint(point[0], runs.outputs[0]), [])
        for first in range(0, RUNS, PART):
            wall, cpu = perf_counter(), process_time()
            for _ in range(PART):  # each is written alone, as a slow model's are
                recorder.add(0, point, runs, 1.0)
                writer.record(recorder.take())
            times = (
                (now - then) / PART * 1e3 for now, then in [(perf_counter(), wall), (process_time(), cpu)]
            )
            row(f"{first:,} to {first + PART:,}", *(f"{time:.2f}" for time in times))
        writer.close()
        cpu = process_time()
        with Reader(path) as reader:
            count = sum(len(block.points) for block in reader.runs)
        print(f"\nReading and checking all {count:,} takes {process_time() - cpu:.1f} s of CPU.")


if __name__ == "__main__":
    main()
