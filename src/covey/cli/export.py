"""`covey export`."""

import logging
from argparse import Namespace

from covey.cli.jobs import constants_of, job_of
from covey.cli.streams import prints_to_stderr
from covey.errors import InputError
from covey.job.conditions import with_constants
from covey.job.own_files import own_files
from covey.job.tables.write import csv_text
from covey.report.files import require_writable, write_whole
from covey.report.result import load_result
from covey.runner.export import (
    best_point,
    derived_at,
    prior_draws,
    require_same_parameters,
    some_draws,
    table_of,
    write_decks,
)

log = logging.getLogger("covey")


def main(arguments: Namespace) -> int:
    decks, output = arguments.decks, arguments.output
    if decks and not arguments.job:
        raise InputError("--decks: needs --job, which has the templates.")
    if decks and not arguments.best and arguments.draws is None:
        raise InputError("--decks: needs --best, or --draws N.")
    if not decks and (arguments.constant or arguments.set):
        raise InputError("--constant and --set apply only to --decks.")
    result = load_result(arguments.file)
    checkpoint, view = result.checkpoint, result.view
    with prints_to_stderr():
        job = arguments.job and with_constants(
            job_of(arguments).seeded(result.study.seed), constants_of(arguments)
        )
    own = [*result.job_files, *(own_files(job) if job else ())]
    if output:
        require_writable(output, own)
    if job:
        require_same_parameters(job, result.parameters)
    if arguments.best:
        selection = best_point(checkpoint)
    elif view:
        selection = some_draws(view, arguments.draws)
    else:
        selection = prior_draws(checkpoint, result.problem.parameters, arguments.draws)
    if selection is None:
        raise InputError(f"{arguments.file}: has no draws and no Gaussian yet. Continue its run first.")
    if decks:
        count = write_decks(job, selection, decks)
        log.info("%s", f"Wrote {count:,} folder{'s' * (count > 1)} in {decks}, at {selection.source}.")
    if output or not decks:
        derived = derived_at(selection, checkpoint, job)
        if not (derived or job) and checkpoint.appraisal and checkpoint.appraisal.derived_from:
            log.info("Add --job for the derived quantities at these points.")
        table = csv_text(table_of(result.parameters, selection, derived, bool(decks)))
        if output:
            write_whole(output, table.encode(), own)
            log.info("%s", f"Wrote {selection.source} to {output}.")
        else:
            print(table, end="")
    doubted = result.provisional if view else result.status != "finished"
    for caveat in result.caveats if view else ["The result has no posterior."]:
        log.info("%s", f"covey: not to be trusted: {caveat}" if doubted else caveat)
    return 3 if doubted else 0
