"""`covey init`."""

import shlex
from argparse import Namespace
from importlib.resources import files

from covey.errors import InputError

NAMES = ("job.toml", "model.py", "data.csv", "job.sbatch")


def main(arguments: Namespace) -> int:
    folder = arguments.dir
    for name in NAMES:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name}: exists already, and nothing was written. Name another folder."
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in NAMES:
            (folder / name).write_bytes((files("covey.cli") / "starter" / name).read_bytes())
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}.") from None
    job = shlex.quote(str(folder / "job.toml"))
    print(f"Wrote {', '.join(NAMES)} in {folder}. Next:\n    covey run {job} -n 2")
    return 0
