"""`covey run`."""

import gc
import sys
from argparse import Namespace
from pathlib import Path

from covey.cli.streams import prints_to_stderr
from covey.cluster.launcher import launched
from covey.cluster.slurm import restarts
from covey.errors import InputError
from covey.parallel.launch import join_launcher, load, relaunch
from covey.parallel.leaving import leave
from covey.parallel.signals import StopRequest


def _words(arguments: Namespace) -> tuple[str, ...]:
    """The command, but for its output."""
    ranks = ["-n", str(arguments.ranks)] if arguments.ranks else []
    keys = [word for key in arguments.set for word in ("--set", key)]
    return ("covey", "run", str(arguments.job), *ranks, *keys)


def main(arguments: Namespace) -> int:
    if arguments.ranks is not None and arguments.ranks < 1:
        raise InputError(f"-n: must be at least 1, not {arguments.ranks}.")
    if arguments.ranks and not launched():
        relaunch(arguments.ranks, sys.argv[1:])
    stop = StopRequest()
    stop.listen()  # before the slow imports, and until the process ends
    stop.insist(leave)
    gc.disable()  # imports make little garbage, and collecting it takes a tenth of their time
    comm = join_launcher()
    load("h5py")

    from covey.cli.jobs import job_of
    from covey.cli.progress import progress
    from covey.parallel.communicator import Communicator
    from covey.runner.continuing import begun_by_this_job
    from covey.runner.session import Options, execute

    gc.freeze()
    gc.enable()
    world, output = Communicator(comm, stop), arguments.output or Path(arguments.job.stem + ".h5")
    output = output.absolute()  # a model may change the current folder
    reuse = tuple(path.absolute() for path in arguments.reuse)
    with prints_to_stderr(), progress(world.rank == 0) as watch:
        with world.together():
            if arguments.ranks not in (None, world.size):
                raise InputError(
                    f"-n {arguments.ranks}: a launcher has already started {world.size}. Leave out -n."
                )
            if arguments.overwrite and world.lead(lambda: restarts() and begun_by_this_job(output)):
                arguments.overwrite = False  # or a requeued job would never get to its end
            with stop.interruptible():
                world.check()
                job = job_of(arguments)
        options = Options(
            output, True, arguments.overwrite, arguments.same_model, None, reuse, _words(arguments), watch
        )
        status = execute(job, world, options)

    def show() -> None:
        from covey.report.result import load_result

        result = load_result(output)
        print(result, flush=True)
        for doubt in result.doubts:
            print(f"covey: not to be trusted: {doubt}", file=sys.stderr)

    world.settle()
    with world.together():
        world.lead(show)
    return 0 if status == "finished" else 3
