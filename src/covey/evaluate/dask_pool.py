"""Model runs as tasks on a Dask cluster."""

from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from covey.job.dask_keys import DaskKeys
from covey.job.experiment import Experiment
from covey.problem.arrays import Matrix
from covey.problem.seams import Runs


class DaskPool:
    def __init__(
        self,
        experiments: Sequence[Experiment],
        failures: Path | None,
        keys: DaskKeys | None,
        folder: Path,
        client: Any = None,
    ) -> None:
        raise NotImplementedError("Dask")

    @property
    def width(self) -> int:
        raise NotImplementedError

    def submit(self, experiment: int, batches: list[Matrix]) -> Future[list[Runs]]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError
