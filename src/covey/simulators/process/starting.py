"""The command and the variables with which a run starts, once it has been placed."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from covey.cluster.environment import OPEN_MPI_DEFAULTS, THREAD_VARIABLES
from covey.simulators.process.placement import Placement, warn_of_few_cores

LAUNCHERS = re.compile(r"(mpiexec|mpirun)(\.\w+)?|srun|aprun")
PLACEHOLDER = re.compile(r"(?<![{$])\{(slot|cores)\}(?!\})")
# What the job asked for its own ranks, which srun would apply to the run's step too.
STEP_SHAPE = (
    *("SLURM_NTASKS_PER_", "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK"),
    "SLURM_DISTRIBUTION",
)


def threads_of(environment: Mapping[str, str]) -> int:
    outermost = environment.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(outermost) if outermost.isdigit() else 1


def _option(words: Sequence[str], *names: str) -> tuple[int, slice] | None:
    """The number that one of a launcher's own options gives, and the words that give it."""
    pattern = re.compile(rf"(?:{'|'.join(names)})[= ]?(\d+)\S*")
    for at, word in enumerate(words[1:], 1):
        for span in (slice(at, at + 1), slice(at, at + 2)):
            if found := pattern.fullmatch(" ".join(words[span])):
                return int(found[1]), span
        if not re.match(r"[-\d]", word):  # the program's name
            break
    return None


def _step_options(placement: Placement, nodes: int | None) -> list[str]:
    """By itself srun puts every step on the first cores of the job's first node. `nodes` is the user's -N."""
    node, cores = os.environ.get("SLURMD_NODENAME"), placement.cores
    if not node or (nodes or 1) > 1:
        return ["--overlap", "--cpu-bind=none"]
    options = ["--overlap", f"--nodelist={node}"]
    if cores == len(placement.cpus):
        return [*options, "--nodes=1", f"--cpu-bind=mask_cpu:{sum(1 << cpu for cpu in placement.cpus):#x}"]
    return [*options, f"--nodes=1-{os.environ.get('SLURM_JOB_NUM_NODES', 1)}", "--cpu-bind=none"]


def placed(
    placement: Placement,
    place: str,
    words: Sequence[str],
    inherited: Mapping[str, str],
    own: Mapping[str, str],
) -> tuple[list[str], dict[str, str]]:
    """`inherited` are Covey's variables, cleaned, and `own` are the simulator's."""
    values = {"slot": str(placement.slot), "cores": str(placement.cores or 1)}
    words = [PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in words]
    own = {name: PLACEHOLDER.sub(lambda found: values[found[1]], value) for name, value in own.items()}
    environment = {**inherited, "COVEY_SLOT": values["slot"], "COVEY_CORES": values["cores"]}
    name = Path(words[0]).name if words else ""
    launcher, threads = LAUNCHERS.fullmatch(name), placement.cores
    ranks = (_option(words, "-np", "-n", "--ntasks") or [placement.cores or 1])[0] if launcher else 1
    if placement.cores:
        threads = max(1, placement.cores // max(1, ranks))
        environment = OPEN_MPI_DEFAULTS | {
            k: v for k, v in environment.items() if not k.startswith(STEP_SHAPE)
        }
    step = name == "srun" and "SLURM_JOB_ID" in environment
    if "SLURM_JOB_ID" in environment:
        nodes = _option(words, "-N", "--nodes") if step else None
        options = _step_options(placement, nodes[0] if nodes else None)
        environment["COVEY_SRUN"] = " ".join(options)
        if step and placement.cores:
            # With this option srun would choose the cores itself, and the same for every run.
            if "--nodes=1" in options and (each := _option(words, "-c", "--cpus-per-task")):
                threads, ranks = each[0], max(1, placement.cores // max(1, each[0]))
                del words[each[1]]
            options.append(f"--ntasks={ranks}")
        words[1:1] = options if step else []
    # OpenBLAS and MKL follow OMP_NUM_THREADS only where their own variables are not set.
    if count := own.get("OMP_NUM_THREADS", threads):
        environment |= dict.fromkeys(THREAD_VARIABLES, str(count))
    environment = {"OMP_NUM_THREADS": "1", **environment, **own}
    if "srun" not in name or (step and "--nodes=1" in words):
        wanted = placement.cores or ranks * threads_of(environment)
        warn_of_few_cores(place, wanted, len(placement.cpus), placement.cores is not None)
    return words, environment
