"""`covey compare`."""

import json
from argparse import Namespace

from covey.report.comparison import compare


def main(arguments: Namespace) -> int:
    found = compare([arguments.file, *arguments.others], arguments.by)
    print(json.dumps(found.to_dict(), indent=1, allow_nan=False) if arguments.json else found)
    return 3 if found.doubts else 0
