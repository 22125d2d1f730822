"""`covey requeue`."""

from argparse import Namespace

from covey.cluster.slurm import run_and_requeue
from covey.errors import InputError


def main(arguments: Namespace) -> int:
    words = arguments.words[arguments.words[:1] == ["--"] :]
    if not words:
        raise InputError("requeue: give the command to run, as in `covey requeue srun covey run job.toml`.")
    return run_and_requeue(words, arguments.most, arguments.margin)
