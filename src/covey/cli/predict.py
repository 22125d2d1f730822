"""`covey predict`."""

import logging
from argparse import Namespace

from covey.cli.streams import prints_to_stderr
from covey.parallel.launch import join_launcher, load
from covey.parallel.signals import Stop

log = logging.getLogger("covey")


def main(arguments: Namespace) -> int:
    stop = Stop()
    stop.listen()
    comm = join_launcher()
    load("h5py")

    from covey.cli.jobs import job_of
    from covey.job.own_files import own_files
    from covey.parallel.communicator import Communicator
    from covey.report.files import require_writable, write_whole
    from covey.report.result import load_result
    from covey.runner.predict import Request, prediction

    world, output = Communicator(comm, stop), arguments.output and arguments.output.absolute()
    with prints_to_stderr():
        with world.together():
            job, result = job_of(arguments), load_result(arguments.file)
            if output and world.rank == 0:
                require_writable(output, [arguments.job, arguments.inputs, *own_files(job)])
        request = Request(
            arguments.experiment,
            arguments.inputs,
            arguments.draws,
            same_model=arguments.same_model,
            name=arguments.file,
        )
        found = prediction(result, job, world, request)

    def write() -> None:
        table = found.frame().to_csv(index=False, lineterminator="\n")
        if output:
            write_whole(output, table.encode())
        else:
            print(table, end="", flush=True)

    world.settle()
    with world.together():
        world.lead(write)
    for line in (
        found.account,
        *found.notes,
        *(f"covey: not to be trusted: {doubt}" for doubt in found.doubts),
    ):
        log.info("%s", line)
    return 3 if found.doubts else 0
