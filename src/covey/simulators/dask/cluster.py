"""Reaching a Dask cluster, or starting one on this machine."""

import json
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, Security

from covey.errors import InputError
from covey.simulators.process.running import Supervisor

CONNECT = 10  # seconds to wait for a scheduler, or for its file
CLOSE = 3
LOOPBACK = "127.0.0.1"
HTTP_ADDRESS = f"{LOOPBACK}:0"  # Dask always serves HTTP, with no authentication, dashboard or not


@contextmanager
def client_of(cluster: Any) -> Iterator[Any]:
    """A client that does not become the default of the user's own Dask code.

    One that fails to connect is closed too. Left to the garbage collector, it may close on the thread of a
    later client or cluster, which holds the lock that it needs.
    """
    client: Any = Client.__new__(Client)
    try:
        client.__init__(cluster, timeout=CONNECT, set_as_default=False)
        yield client
    finally:
        with suppress(OSError):  # the scheduler may be gone, or too busy to say goodbye
            client.close(timeout=CLOSE)


@contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    """A cluster that keeps `workers` runs going.

    Every run is made in a child process, so Dask's own threads only wait. They can therefore live in
    this process, which spares each worker a second of imports and leaves no server behind after a kill.
    TLS keeps the machine's other users from sending it tasks.
    """
    with closing(Supervisor(tempfile.gettempdir(), "dask.workers")) as supervisor:
        settings: dict[str, Any] = {
            "temporary-directory": str(supervisor.folder),
            "distributed.scheduler.worker-ttl": None,  # a job that was suspended keeps its worker
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            "distributed.worker.profile.enabled": False,
        }
        with dask.config.set(settings):
            cluster = LocalCluster(
                n_workers=1,
                threads_per_worker=workers,
                processes=False,
                memory_limit=0,
                host=LOOPBACK,
                security=Security.temporary(),
                dashboard_address=HTTP_ADDRESS,
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        try:
            with client_of(cluster) as client:
                yield client
        finally:
            with suppress(TimeoutError):
                cluster.close(timeout=CLOSE)


def address_in(path: Path) -> str:
    """The address in a scheduler file, which a scheduler that is just starting may not have written yet."""
    deadline = time.monotonic() + CONNECT
    while True:
        try:
            return str(json.loads(path.read_bytes())["address"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() > deadline:
                why = error.strerror if isinstance(error, OSError) else "it is not a Dask scheduler file"
                raise InputError(f"dask.scheduler_file: cannot read {path}: {why}.") from None
            time.sleep(0.1)
