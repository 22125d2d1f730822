"""What a rank receives and holds as chains are added, and the messages in a stop. The data is synthetic."""

import pickle
import resource
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import covey
from benchmarks.commands import heading, row
from covey.errors import Stopped
from covey.parallel.communicator import Communicator
from covey.parallel.launch import join_launcher
from covey.runner.session import Options, execute

ROWS = 100_000
PLAN = {"sampler": "metropolis", "steps": 30, "burn_in": 5, "tune_in": 5, "delay": 0}


class Counted:
    """An mpi4py communicator that counts the bytes that collectives deliver, and the messages sent."""

    def __init__(self, comm):
        self.comm, self.received, self.messages = comm, 0, 0

    def Dup(self):
        return self

    def __getattr__(self, name):
        def call(*arguments):
            value = getattr(self.comm, name)(*arguments)
            self.messages += name == "issend"
            if name in ("gather", "allgather", "alltoall") or (name == "bcast" and self.comm.rank):
                self.received += len(pickle.dumps(value))
            return value

        return call


def chains(count, folder):
    comm, x = Counted(join_launcher()), np.linspace(0, 1, ROWS)
    model = {"model": lambda theta, x: theta["a"] * x["x"] + theta["b"], "vectorized": True}
    job = covey.Job(
        seed=1,
        parameters={name: {"prior": "normal", "mean": 1.0, "sd": 1.0} for name in "ab"},
        experiments={"e": {"data": {"x": x, "y": x + 1}, "observe": {"y": {"sd": 100.0}}, **model}},
        mcmc={"chains": int(count), **PLAN},
    )
    execute(job, Communicator(comm), Options(Path(folder, f"{count}-{comm.Get_size()}.h5")))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if ranks := comm.comm.gather((peak, comm.received / 1e6)):
        figures = zip(ranks[0], np.max(ranks[1:], axis=0), strict=True)
        row(count, len(ranks), *(f"{value:.0f}" for pair in figures for value in pair))


def stop():
    comm = Counted(join_launcher())
    world = Communicator(comm)
    world.stop.reason = "SIGUSR1"
    with suppress(Stopped), world.together():
        world.post.wait(lambda: world.halted)
    if sent := comm.comm.gather(comm.messages):
        row(len(sent), sum(sent))


def launch(ranks, *arguments):
    words = [
        Path(sys.executable).with_name("mpiexec"),
        "-n",
        ranks,
        sys.executable,
        "-m",
        "benchmarks.traffic",
    ]
    subprocess.run(list(map(str, [*words, *arguments])), check=True, stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    if sys.argv[1:]:
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        heading("Chains", "Ranks", "Peak MB, rank 0", "Another rank", "MB received, rank 0", "Another rank")
        with tempfile.TemporaryDirectory() as folder:
            for count, ranks in ((16, 4), (64, 4), (256, 4), (256, 16), (1024, 4)):
                launch(ranks, "chains", count, folder)
        print()
        heading("Ranks that are all signalled", "Messages")
        for ranks in (4, 16):
            launch(ranks, "stop")
