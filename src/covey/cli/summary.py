"""`covey summary`."""

import json
from argparse import Namespace

from covey.report.result import load_result


def main(arguments: Namespace) -> int:
    result = load_result(arguments.file)
    if arguments.json:
        print(json.dumps(result.to_dict(), indent=1, allow_nan=False))
    else:
        print(result.details() if arguments.details else result)
    return 0
