"""`covey summary`."""

import json
from argparse import Namespace

from covey.report.result import load_result


def main(arguments: Namespace) -> int:
    result = load_result(arguments.file)
    print(json.dumps(result.to_dict(), indent=1, allow_nan=False) if arguments.json else result)
    return 0
