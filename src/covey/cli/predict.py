"""`covey predict`."""

import logging
from argparse import Namespace
from typing import TYPE_CHECKING

from covey.cli.streams import prints_to_stderr
from covey.parallel.launch import join_launcher, load
from covey.parallel.signals import StopRequest

if TYPE_CHECKING:
    from covey.runner.forecast import Budget

log = logging.getLogger("covey")


def _announce(budget: "Budget") -> None:
    from covey.report.words import duration

    def cost(runs: int) -> str:
        time = "" if budget.seconds is None else f", or {duration(runs * budget.seconds)} of one core"
        return f"{runs:,} model runs{time}"

    stored = f"{budget.stored:,} of the {budget.draws:,} draws have stored runs. " * bool(budget.stored)
    if not budget.most:
        log.info("%sThis needs no model run.", stored)
    elif budget.likely < budget.most:
        log.info(
            "%sThis needs about %s, if an emulator passes its test; if not, %s.",
            stored,
            cost(budget.likely),
            cost(budget.most),
        )
    else:
        log.info("%sThis needs up to %s.", stored, cost(budget.most))


def main(arguments: Namespace) -> int:
    stop = StopRequest()
    stop.listen()
    comm = join_launcher()
    load("h5py")

    from covey.cli.jobs import constants_of, job_of
    from covey.job.own_files import own_files
    from covey.job.tables.write import csv_text
    from covey.parallel.communicator import Communicator
    from covey.report.files import require_writable, write_whole
    from covey.report.result import load_result
    from covey.runner.predict import Question, prediction

    world, output = Communicator(comm, stop), arguments.output and arguments.output.absolute()
    with prints_to_stderr():
        with world.together():
            job, result, constants = job_of(arguments), load_result(arguments.file), constants_of(arguments)
            if output and world.rank == 0:
                require_writable(output, [*filter(None, [arguments.job, arguments.inputs]), *own_files(job)])
        request = Question(
            arguments.experiment,
            arguments.inputs,
            arguments.draws,
            same_model=arguments.same_model,
            name=arguments.file,
            columns=[name for word in arguments.columns or () for name in word.split(",")],
            constants=constants,
            exact=arguments.exact,
            announce=_announce,
        )
        found = prediction(result, job, world, request)

    def write() -> None:
        table = csv_text(found.as_typed())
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
