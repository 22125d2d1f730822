"""`covey report`."""

import logging
from argparse import Namespace
from pathlib import Path

from covey.report.files import require_writable
from covey.report.result import load_result


def main(arguments: Namespace) -> int:
    result, folder, form = load_result(arguments.file), arguments.figures, arguments.format
    output = arguments.output or Path(arguments.file.stem + ".html")

    from covey.report.figures import Figures
    from covey.report.page import write_page

    figures = Figures(result, arguments.against, arguments.annotate)
    if not (folder and output.resolve().parent == folder.resolve() and not output.exists()):
        require_writable(output, result.job_files)  # unless it goes in the folder that is about to be made
    if folder:
        figures.save(folder, form)
    write_page(figures, output)
    logging.getLogger("covey").info("Wrote %s%s.", output, f", and the figures in {folder}" if folder else "")
    return 0
