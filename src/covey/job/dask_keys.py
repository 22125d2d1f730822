"""The `[dask]` table of a job file."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from covey.job.keys import Count, Keys

Walltime = Annotated[str, Field(pattern=r"^(\d+-\d+(:\d+){0,2}|\d+(:\d+){0,2})$")]


class SlurmKeys(Keys):
    """Workers that are SLURM jobs. Each worker makes one run at a time."""

    jobs: Count
    memory: str  # for each job, as in "4GB"
    walltime: Walltime  # for each job, as sbatch's --time takes it
    workers_per_job: Count = 1
    cores_per_worker: Count = 1
    queue: str | None = None
    account: str | None = None
    interface: str | None = None  # the network that joins the scheduler and the workers, as in "ib0"
    directives: list[str] = Field(default_factory=list)  # more sbatch options
    prologue: list[str] = Field(default_factory=list)  # shell lines that run before the workers start
    python: str | None = None
    logs: str | None = None
    tls: bool = True


class DaskKeys(Keys):
    workers: Count | None = None
    address: Annotated[str, Field(min_length=1)] | None = None
    scheduler_file: Annotated[str, Field(min_length=1)] | None = None
    slurm: SlurmKeys | None = None

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        given = [name for name in type(self).model_fields if getattr(self, name) is not None]
        if len(given) != 1:
            raise ValueError(
                "give exactly one of workers, address, scheduler_file and [dask.slurm]"
                + (f", not {' and '.join(given)}" if given else "")
            )
        return self
