"""The `covey` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import io
import logging
import os
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import NoReturn

from covey.cluster.environment import default_to_one_thread
from covey.cluster.launcher import forget_unused_launcher, launcher_rank, local_rank
from covey.errors import CoveyError, InputError, Stopped
from covey.parallel.launch import load
from covey.parallel.leaving import leave
from covey.version import __version__

EXITS = """exit codes:
  0   finished and converged
  2   bad input; nothing was written or changed
  3   finished and saved, but not to be trusted
  75  stopped by a signal or max_time; saved; the same command continues it
  1   anything else"""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="covey",
        description="Bayesian calibration of expensive simulators.",
        epilog=EXITS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"covey {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, does: str, subject: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=does, description=f"{does[0].upper()}{does[1:]}.")
        sub.add_argument(subject.lower(), metavar=subject, type=Path)
        return sub

    command("init", "write a small working job, model, data file and SLURM script to edit", "DIR")
    check = command("check", "validate a job, run each model once, and estimate the cost", "JOB")
    run = command("run", "run a job's methods, or continue them", "JOB")
    run.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="default: the job's name with .h5, here"
    )
    run.add_argument("-n", "--ranks", type=int, help="start this many MPI ranks")
    run.add_argument("--overwrite", action="store_true", help="start again, keeping FILE as a backup")
    run.add_argument(
        "--reuse", metavar="OLD.h5", type=Path, action="append", default=[], help="start from its stored runs"
    )
    runs = command("runs", "write a result's stored runs of the model as a table", "FILE")
    runs.add_argument("-o", "--output", metavar="RUNS.csv", type=Path, help="default: standard output")
    summary = command("summary", "print the verdict and the estimates, even while it is running", "FILE")
    summary.add_argument("--details", action="store_true", help="add the diagnostics, costs and matrices")
    summary.add_argument("--json", action="store_true", help="print everything as JSON instead")
    report = command("report", "write one self-contained page with the figures", "FILE")
    report.add_argument(
        "-o", "--output", metavar="PAGE.html", type=Path, help="default: FILE's name with .html, here"
    )
    report.add_argument("--figures", metavar="DIR", type=Path, help="also save each figure in this folder")
    report.add_argument("--format", choices=["png", "pdf", "svg"], default="png", help="of the saved figures")
    report.add_argument(
        "--against", metavar="COLUMN", action="append", default=[], help="draw fits against this input"
    )
    report.add_argument(
        "--annotate", action="store_true", help="mark findings and the start's fit in the fits"
    )
    compare = command("compare", "rank results that were fitted to the same data", "FILE")
    compare.add_argument("others", metavar="FILE", type=Path, nargs="+")
    compare.add_argument(
        "--by", choices=["member", "row"], help="what is left out; default: a member, if any"
    )
    compare.add_argument("--json", action="store_true", help="print everything as JSON instead")
    predict = command("predict", "bands for any output of the model, at any inputs", "FILE")
    predict.add_argument("--job", required=True, type=Path, help="supplies the model, and must match FILE")
    predict.add_argument("--experiment", metavar="NAME", help="may be left out if there is only one")
    predict.add_argument("--inputs", metavar="TABLE", type=Path, help="default: the experiment's own rows")
    predict.add_argument(
        "--columns", metavar="NAME", nargs="+", action="extend", help="outputs; default: the observed ones"
    )
    predict.add_argument("-o", "--output", metavar="OUT.csv", type=Path, help="default: standard output")
    predict.add_argument("--draws", type=int, help="how many posterior draws the bands rest on")
    predict.add_argument("--exact", action="store_true", help="run the model at every draw, however slow")
    export = command("export", "write draws as a table, or as folders that are ready to run", "FILE")
    which = export.add_mutually_exclusive_group()
    which.add_argument("--draws", metavar="N", type=int, help="default: all, or 4,000 from a Gaussian")
    which.add_argument("--best", action="store_true", help="the one point of highest posterior density")
    export.add_argument("-o", "--output", metavar="OUT.csv", type=Path, help="default: standard output")
    export.add_argument("--decks", metavar="DIR", type=Path, help="write a program's folder for each point")
    export.add_argument("--job", type=Path, help="supplies the templates and files for --decks")
    for sub in (predict, export):
        sub.add_argument(
            "--constant", metavar="NAME=VALUE", action="append", default=[], help="a constant's new value"
        )
    for sub in (run, check):
        sub.add_argument("--keep", metavar="DIR", type=Path, help="keep the folder of each run of a program")
    does = "in an sbatch script: run a command, and requeue the job if the run stopped and saved"
    requeue = commands.add_parser("requeue", help=does, description=f"{does[0].upper()}{does[1:]}.")
    requeue.add_argument("--most", metavar="N", type=int, default=50, help="requeues of one job; default 50")
    requeue.add_argument(
        "--margin", metavar="SECONDS", type=float, default=180,
        help="a run that is killed this close to the time limit is requeued too; default 180",
    )  # fmt: skip
    requeue.add_argument(
        "words", metavar="COMMAND", nargs=argparse.REMAINDER, help="as in: srun covey run JOB"
    )
    for sub in (run, check, predict, export):
        sub.add_argument(
            "--set", metavar="KEY=VALUE", action="append", default=[], help="override one key of the job"
        )
    for sub in (run, predict):
        sub.add_argument(
            "--same-model", action="store_true", help="accept edited source if stored points reproduce"
        )
    return top


def _run(arguments: argparse.Namespace) -> int:
    """Every rank has the same fault and the same exit code, and one of them speaks."""
    speaker = launcher_rank() == 0
    if speaker:
        handler = logging.StreamHandler()
        logging.getLogger("covey").addHandler(handler)
        logging.getLogger("covey").setLevel(os.environ.get("COVEY_LOG", "INFO"))
    elif arguments.command not in ("run", "predict"):
        return 0
    else:
        logging.getLogger("covey").addHandler(logging.NullHandler())
    logging.getLogger("covey").propagate = False
    try:
        code: int = load(f"covey.cli.{arguments.command}").main(arguments)
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # as in `covey summary | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except CoveyError as error:
        code, message = 2 if isinstance(error, InputError) else 1, f"covey: {error}"
    except (Stopped, KeyboardInterrupt) as stop:
        code, message = 75, f"covey: stopped by {str(stop) or 'SIGINT'}."
        if getattr(stop, "saved", False):
            less = " without --overwrite" * arguments.overwrite
            message += f" The work is saved, and the same command{less} continues it."
        else:
            message += " Nothing was written."
    except Exception:
        code, message = 1, traceback.format_exc().rstrip()
    logging.getLogger("covey").error("%s", message)
    return code


def main() -> NoReturn:
    arguments = parser().parse_args()
    if arguments.command != "requeue":
        default_to_one_thread()
        forget_unused_launcher()
        os.environ["COVEY_SLOT"] = str(local_rank())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a title may not fit the locale
    code = _run(arguments)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # srun may send it as the first rank exits, and report 143
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        sys.stderr.flush()
        mpi.Finalize()
    if code and any(thread.name == "covey-model" for thread in threading.enumerate()):
        sys.stdout.flush()
        leave(code)
    sys.exit(code)
