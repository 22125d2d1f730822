"""The workers' SLURM jobs: which have ended, and cancelling the rest."""

import getpass
import subprocess
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from covey.cluster.slurm import ask_slurm, slurm_environment
from covey.simulators.dask.cluster import CLOSE


class JobId(NamedTuple):
    number: str
    cluster: str  # which sbatch names only where it chose among several

    @property
    def options(self) -> list[str]:
        """What squeue and scancel need to find the job."""
        return [f"--clusters={self.cluster}"] if self.cluster else []


class Canceller:
    """Cancels the jobs when Covey ends, however it ends. A shell waits for its input to close."""

    # Each line of input replaces the last, and has the arguments of one scancel between semicolons.
    SCRIPT = """
        trap '' HUP INT TERM USR1
        while read -r line; do last=$line; done
        echo "$last" | tr ';' '\\n' | while read -r jobs; do [ -z "$jobs" ] || scancel $jobs; done
    """

    def __init__(self) -> None:
        self._jobs: set[JobId] = set()
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", self.SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=slurm_environment(),
            start_new_session=True,
        )

    def update(self, add: Collection[JobId] = (), remove: Collection[JobId] = ()) -> None:
        self._jobs = self._jobs.union(add).difference(remove)
        calls: dict[str, list[str]] = {}
        for job in sorted(self._jobs):
            calls.setdefault(job.cluster, job.options).append(job.number)
        assert self._shell.stdin
        with suppress(BrokenPipeError, ValueError):  # a worker then ends when it finds no scheduler
            self._shell.stdin.write(";".join(map(" ".join, calls.values())).encode() + b"\n")

    def close(self) -> None:
        assert self._shell.stdin
        self._shell.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # it goes on alone
            self._shell.wait(CLOSE)


def ended_among(jobs: Collection[JobId]) -> set[JobId]:
    """Those that are neither pending nor running. A cluster that does not answer has lost none."""
    gone = set()
    for cluster, sample in {job.cluster: job for job in jobs}.items():
        command = [
            "squeue",
            *sample.options,
            "--noheader",
            "--all",
            "--format=%i",
            f"--user={getpass.getuser()}",
        ]
        if (listed := ask_slurm(command, slurm_environment())) is not None:
            gone |= {job for job in jobs if job.cluster == cluster and job.number not in listed.split()}
    return gone
