"""Dask workers that are SLURM jobs, started through dask-jobqueue and replaced when they end."""

import copy
import logging
import os
import re
import shlex
import shutil
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_bytes
from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed import SchedulerPlugin, Security, Status

from covey.cluster.environment import clean_environment
from covey.errors import CoveyError, InputError
from covey.job.dask_keys import SlurmKeys
from covey.simulators.dask.cluster import CLOSE, HTTP_ADDRESS, client_of
from covey.simulators.dask.jobs import Canceller, JobId, ended_among
from covey.simulators.process.running import Supervisor

ASK_EVERY = 10.0  # seconds between calls of squeue, and only while some job has no worker
FALSE_STARTS = 3  # jobs in a row that may end without their worker having connected
WORKER_SECRETS = ("tls_ca_file", "tls_worker_cert", "tls_worker_key")

log = logging.getLogger("covey")


class WorkerJob(SLURMJob):  # type: ignore[misc]
    """dask-jobqueue's job, with its paths quoted, a clean environment, and the cluster that it went to."""

    def __init__(self, *arguments: Any, canceller: Canceller, security: Any = None, **options: Any) -> None:
        self._canceller = canceller
        self.submitted: JobId | None = None
        if security:
            security = copy.copy(security)
            for name in WORKER_SECRETS:
                setattr(security, name, shlex.quote(getattr(security, name)))
        super().__init__(*arguments, security=security, **options)

    async def _submit_job(self, script: str) -> Any:
        # A job submitted from inside another would inherit its ranks, CPUs and memory.
        site = {name: os.environ[name] for name in ("SLURM_CONF", "SLURM_CLUSTERS") if name in os.environ}
        printed = await self._call(
            [self.submit_command, "--parsable", script], env=clean_environment() | site
        )
        if not (found := re.search(r"^(\d+)(?:;([\w.-]+))?$", printed, re.MULTILINE)):
            raise RuntimeError(f"it printed {printed!r}, with no job's number.")
        self.submitted = JobId(found[1], found[2] or "")
        self._canceller.update(add=[self.submitted])
        return self.submitted.number

    async def close(self) -> None:
        """The job has ended, or is cancelled together with the others."""
        self.status = Status.closed


class Roll(SchedulerPlugin):  # type: ignore[misc]
    """The names of the workers that have ever connected."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.names.add(scheduler.workers[worker].name)


class SlurmWorkers:
    """Each job holds one Dask worker, with a thread for each run that it makes at once."""

    def __init__(self, keys: SlurmKeys, cores: int, folder: Path, stack: ExitStack) -> None:
        """`cores` is the most that a run asks for. What has to be closed goes on `stack`."""
        if not shutil.which("sbatch"):
            raise InputError("dask.slurm: there is no sbatch on the PATH, so workers cannot be submitted.")
        if "cores_per_worker" not in keys.model_fields_set:
            keys = keys.model_copy(update={"cores_per_worker": cores})
        if keys.workers_per_job * keys.cores_per_worker < cores:
            raise InputError(
                f"dask.slurm.cores_per_worker: a job would lack the {cores} cores that a run needs. "
                "Leave it out."
            )
        self._jobs = keys.jobs
        self._logs = Path("dask-logs").absolute() if keys.logs is None else folder.absolute() / keys.logs
        self._roll, self._false_starts, self._asked = Roll(), 0, time.monotonic()
        # Its folder, which only this user can read, holds the TLS key for as long as Covey lives.
        private = stack.enter_context(closing(Supervisor(str(self._logs), "dask.slurm.logs"))).folder
        self._canceller = Canceller()
        stack.callback(self._canceller.close)
        try:
            with dask.config.set({"temporary-directory": str(private)}):
                self._cluster = SLURMCluster(canceller=self._canceller, **_options(keys, self._logs, private))
        except (ValueError, RuntimeError) as error:
            raise InputError(f"dask.slurm: {error}") from None
        stack.callback(self._close)
        self._cluster.scheduler.add_plugin(self._roll)
        self.client = stack.enter_context(client_of(self._cluster))
        try:
            self._cluster.sync(self._replace, [])
        except RuntimeError as error:
            raise InputError(f"dask.slurm: {_refusal(error)}") from None

    def tend(self) -> None:
        """Submit a job for each that has ended. Raises CoveyError if workers cannot be had."""
        if time.monotonic() - self._asked < ASK_EVERY:
            return
        absent = self._cluster.sync(self._absent)
        if not absent:
            return
        self._asked = time.monotonic()
        gone = ended_among([job for job in absent.values() if job])
        ended = [name for name, job in absent.items() if job is None or job in gone]
        for name in ended:
            self._false_starts = 0 if name in self._roll.names else self._false_starts + 1
            if self._false_starts >= FALSE_STARTS and not self._cluster.scheduler.workers:
                raise CoveyError(f"dask.slurm: {self._why_no_worker(absent[name])}")
        try:
            self._cluster.sync(self._replace, ended)
        except RuntimeError as error:  # as when the controller restarts; tried again on the next round
            log.warning("dask.slurm: %s", _refusal(error))

    async def _absent(self) -> dict[str, JobId | None]:
        """The SLURM job, if there is one, of each worker that is not connected."""
        connected = {worker.name for worker in self._cluster.scheduler.workers.values()}
        jobs = {name: job.submitted for name, job in self._cluster.workers.items()}
        return {name: jobs.get(name) for name in self._cluster.worker_spec if name not in connected}

    async def _replace(self, names: list[str]) -> None:
        for name in names:
            self._cluster.worker_spec.pop(name)
            if name in self._cluster.workers:
                job = self._cluster.workers.pop(name)
                self._canceller.update(remove=[job.submitted])
                await job.close()
        while len(self._cluster.worker_spec) < self._jobs:
            self._cluster.worker_spec.update(self._cluster.new_worker_spec())
        await self._cluster

    def _why_no_worker(self, job: JobId | None) -> str:
        path = self._logs / f"worker-{job and job.number}.log"
        lines = path.read_text(errors="replace").strip().splitlines() if path.exists() else []
        return (
            f"{self._false_starts} jobs in a row ended before their worker connected. Workers must be able "
            'to import covey, and to reach this machine (see "interface").'
            + (f" {path} ends with: {lines[-1]!r}" if lines else f" Their logs go to {self._logs}.")
        )

    def _close(self) -> None:
        """One scancel for all the jobs, where dask-jobqueue would make one for each."""
        self._canceller.close()
        with suppress(TimeoutError):
            self._cluster.close(timeout=CLOSE)


def _options(keys: SlurmKeys, logs: Path, private: Path) -> dict[str, Any]:
    if parse_bytes(keys.memory) < 2**26:
        raise ValueError(f'memory = "{keys.memory}" is too little for a job. Give a unit, as in "4GB".')
    log_file = str(logs).replace("%", "%%").replace('"', '\\"') + "/worker-%j.log"
    return {
        "job_cls": WorkerJob,
        "job_name": "covey-worker",
        "cores": keys.workers_per_job,
        "job_cpu": keys.workers_per_job * keys.cores_per_worker,
        "processes": 1,
        "nanny": False,
        "memory": keys.memory,
        "walltime": keys.walltime,
        "queue": keys.queue,
        "account": keys.account,
        "interface": keys.interface,
        "python": shlex.quote(keys.python or sys.executable),
        "job_extra_directives": [f'--output="{log_file}"', *keys.directives],
        "job_script_prologue": [
            *keys.prologue,
            f"export OMP_NUM_THREADS=${{OMP_NUM_THREADS:-{keys.cores_per_worker}}}",
        ],
        "worker_extra_args": ["--no-dashboard", "--dashboard-address", HTTP_ADDRESS],
        "security": _security(private) if keys.tls else None,
        "scheduler_options": {"dashboard": False, "dashboard_address": HTTP_ADDRESS},
        "silence_logs": logging.CRITICAL,
    }


def _security(private: Path) -> Any:
    """A new key, with the workers' copy in files. dask-jobqueue's own would outlive the folder."""
    security = Security.temporary()
    for name in WORKER_SECRETS:
        path = private / name
        path.touch(0o600)
        path.write_text(getattr(security, name))
        setattr(security, name, str(path))
    return security


def _refusal(error: RuntimeError) -> str:
    return "sbatch refused a worker's job: " + " ".join(str(error).rpartition("stderr:")[2].split())
