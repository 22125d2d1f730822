"""What Covey puts on a Dask cluster: its models, and the task that runs them."""

import asyncio
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
from distributed import SchedulerPlugin, WorkerPlugin, get_worker

from covey.errors import InputError, Stopped
from covey.problem.arrays import Matrix
from covey.simulators.model import Model
from covey.simulators.timing import TimedRuns, timed


class Models(WorkerPlugin):  # type: ignore[misc]
    """The scheduler hands this to each worker once, also to those that join later."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._pickled = cloudpickle.dumps(list(models))
        self.models: list[Model] = []

    def setup(self, worker: Any) -> None:
        self.models = pickle.loads(self._pickled)
        self._pickled = b""

    async def teardown(self, worker: Any) -> None:
        await asyncio.gather(*(asyncio.to_thread(model.close) for model in self.models))


class Lease(SchedulerPlugin):  # type: ignore[misc]
    """Takes the models off a cluster that outlives their client, which ends the runs in flight."""

    def __init__(self, models: str, client: str) -> None:
        self._models, self._client = models, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(lease_name(self._models))
            if self._models in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self._models)


def lease_name(models: str) -> str:
    return f"{models}-lease"


def run_batches(name: str, simulator: int, batches: list[Matrix]) -> TimedRuns | InputError | None:
    """None if the worker is closing, which says nothing about the points.

    An InputError is returned, because a worker logs whatever a task raises.
    """
    plugin = get_worker().plugins.get(name)
    try:
        return None if plugin is None else timed(plugin.models[simulator], batches)
    except InputError as error:
        return error
    except Stopped:
        return None
