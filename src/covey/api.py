"""Running a job from Python."""

import tempfile
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from covey.errors import CoveyError, Stopped
from covey.job.job import Job, load_job
from covey.parallel.communicator import Communicator
from covey.report.result import Result, load_result
from covey.runner.session import Options, execute

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]


def run(
    job: Job | str | PathLike[str],
    output: str | PathLike[str] | None = None,
    *,
    comm: Any = None,
    client: Any = None,
    overwrite: bool = False,
    same_model: bool = False,
    reuse: Paths = (),
) -> Result:
    """Run the job's methods, continuing `output` if it exists.

    `reuse` names earlier results, whose runs the methods start from.

    With an mpi4py `comm`, every rank must make this call, and every rank gets the result. With a Dask
    `client`, the model runs on its workers, and it is left open.

    A result that is untrusted, or stopped by a signal or `max_time`, comes with a warning. Ctrl-C saves
    and then raises KeyboardInterrupt; with no `output` to save to, it returns what there is.
    """
    world, stopped = Communicator(comm), ""
    with ExitStack() as cleanup:
        cleanup.callback(world.close)
        cleanup.enter_context(world.stop.listening())
        with world.together():
            output = output and Path(output).absolute()  # a model may change the current folder
            given = [reuse] if isinstance(reuse, str | PathLike) else reuse
            earlier = tuple(Path(each).absolute() for each in given)
            job = job if isinstance(job, Job) else load_job(job)
            folder = world.lead(
                lambda: "" if output else cleanup.enter_context(tempfile.TemporaryDirectory())
            )
        path = Path(output or Path(folder, "result.h5"))
        try:
            execute(job, world, Options(path, bool(output), overwrite, same_model, client, earlier))
        except Stopped as stop:
            stopped = str(stop)
            if stopped == "SIGINT" and (output or not stop.saved):
                raise KeyboardInterrupt from None
            if not stop.saved:
                raise CoveyError(f"Stopped by {stopped} before the run began. Nothing was written.") from None
        with world.together():
            result = load_result(path) if output else world.lead(lambda: load_result(path))
    if stopped:
        warnings.warn(f"The run was stopped by {stopped}, and is not complete.", RuntimeWarning, stacklevel=2)
    elif result.doubts:
        warnings.warn(
            "This result is not to be trusted. " + " ".join(result.doubts), RuntimeWarning, stacklevel=2
        )
    return result
