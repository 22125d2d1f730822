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
from covey.runner.export import best_point, some_draws, table_of, write_decks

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
    if (view := result.view) is None:
        raise InputError(f"{arguments.file}: has no draws and no Gaussian yet. Continue its run first.")
    with prints_to_stderr():
        job = arguments.job and with_constants(job_of(arguments), constants_of(arguments))
    own = [*result.job_files, *(own_files(job) if job else ())]
    if output:
        require_writable(output, own)
    best = result.checkpoint.samples.best
    selection = best_point(view, best) if arguments.best else some_draws(view, arguments.draws)
    if decks:
        count = write_decks(job, list(result.parameters), selection, decks)
        log.info("%s", f"Wrote {count:,} folder{'s' * (count > 1)} in {decks}, at {selection.source}.")
    if output or not decks:
        table = csv_text(table_of(view, selection, bool(decks)))
        if output:
            write_whole(output, table.encode(), own)
            log.info("%s", f"Wrote {selection.source} to {output}.")
        else:
            print(table, end="")
    for caveat in result.caveats:
        log.info("%s", f"covey: not to be trusted: {caveat}" if result.provisional else caveat)
    return 3 if result.provisional else 0
