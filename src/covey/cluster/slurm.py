"""This process's SLURM job, and putting it back in the queue when its run has stopped and saved."""

import logging
import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from covey.errors import InputError

SAVED = 75
KILLED = [128 + number for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGUSR1)]
TIME_LEFT = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")
# A user's own defaults, which would hide the job from a command or send it to another cluster.
FILTERS = ("SQUEUE_", "SCANCEL_", "SCONTROL_")

log = logging.getLogger("covey")


def slurm_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(FILTERS)}


def ask_slurm(command: Sequence[str], environment: dict[str, str], timeout: float = 60) -> str | None:
    """What a SLURM command printed, or None if it failed."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout


def this_job() -> str:
    """As SLURM's commands take it; empty outside a job. One task's SLURM_JOB_ID is also its whole array's."""
    if "SLURM_ARRAY_TASK_ID" in os.environ and "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID", "")


def job_label() -> str:
    """The same in every start of one job, and different for any other."""
    return ";".join(filter(None, [this_job(), os.environ.get("SLURM_CLUSTER_NAME")]))


def restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT") or 0)


def _prepared(command: Sequence[str]) -> list[str]:
    """The options that a stop needs of srun. The user's own come later, and so override them."""
    if Path(command[0]).name != "srun":
        return list(command)
    # Ranks leave one by one, all with 75. If one has died, the rest are ended after a minute.
    options = ["--kill-on-bad-exit=0", "--wait=60"]
    if cpus := os.environ.get("SRUN_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_PER_TASK"):
        options.append(f"--cpus-per-task={cpus}")  # which srun 22.05 does not inherit
    return [command[0], *options, *command[1:]]


def _run(command: list[str]) -> tuple[int, bool]:
    """The exit code, and whether SLURM told this process to end. It tells the ranks that itself."""
    heard: list[int] = []
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: heard.append(number))
    try:
        process = subprocess.Popen(command)
    except OSError as error:
        raise InputError(f"{command[0]}: cannot be started: {error.strerror}.") from None
    while (code := process.poll()) is None:
        if signal.SIGUSR1 in heard:  # --signal=B:USR1 warns only the batch script
            heard.remove(signal.SIGUSR1)
            process.send_signal(signal.SIGUSR1)
        time.sleep(0.05)
    return code if code >= 0 else 128 - code, signal.SIGTERM in heard


def _seconds(left: str) -> float:
    if found := TIME_LEFT.fullmatch(left):
        return sum(
            int(part or 0) * unit for part, unit in zip(found.groups(), (86400, 3600, 60, 1), strict=True)
        )
    return 0 if left == "INVALID" else float("inf")  # past its limit, or without one


def run_and_requeue(command: Sequence[str], most: int, margin: float) -> int:
    """Returns the command's exit code.

    A rank that is deep in native code, or has barely started, is killed. Within `margin` seconds of the
    time limit, that counts as a stop.
    """
    code, ended = _run(_prepared(command))
    job = this_job()
    if ended or not job or code not in (SAVED, *KILLED):
        return code
    environment = slurm_environment()
    environment.pop("SLURM_CLUSTERS", None)  # this job is on the node's own cluster
    answer = ask_slurm(["squeue", "--noheader", f"--jobs={job}", "--format=%T %L"], environment) or ""
    state, _, left = answer.strip().partition(" ")
    if state not in ("", "RUNNING") or (code != SAVED and _seconds(left) > margin):
        return code
    if restarts() >= most:
        log.warning("covey: job %s has been requeued %d times. Submit it again to continue.", job, most)
    elif ask_slurm(["scontrol", "requeue", job], environment) is None:
        log.warning("covey: SLURM did not requeue job %s. Submit it again to continue.", job)
    return SAVED
