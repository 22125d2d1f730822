"""`covey runs`."""

import logging
import sys
from argparse import Namespace

from covey.job.tables.write import csv_text
from covey.report.files import require_writable, write_whole
from covey.report.result import load_result
from covey.report.runs import runs_caveats, runs_table


def main(arguments: Namespace) -> int:
    result = load_result(arguments.file)
    if arguments.output:
        require_writable(arguments.output, result.job_files)
    text = csv_text(runs_table(result.contents))
    for caveat in runs_caveats(result.contents):
        logging.getLogger("covey").warning("%s", caveat)
    if arguments.output:
        write_whole(arguments.output, text.encode(), result.job_files)
    else:
        sys.stdout.write(text)
    return 0
