"""The command and the variables with which a run starts, once it has been placed."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from covey.cluster.environment import OPEN_MPI_DEFAULTS, THREAD_VARIABLES
from covey.simulators.process.placement import Placement, warn_of_few_cores

LAUNCHERS = re.compile(r"(mpiexec|mpirun)(\.\w+)?|srun|aprun")
PLACEHOLDER = re.compile(r"(?<![{$])\{(slot|cores)\}(?!\})")
# Options with which the user has placed a step already. srun refuses the first two beside --overlap.
PLACING = re.compile(r"--(exclusive|exact|nodelist|nodefile|exclude|relative|jobid)(=.*)?|-[wFxr].*")
# What the job asked for its own ranks, which srun would apply to the run's step too.
STEP_SHAPE = (
    *("SLURM_NTASKS_PER_", "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK"),
    "SLURM_DISTRIBUTION",
)


def threads_of(environment: Mapping[str, str]) -> int:
    outermost = environment.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(outermost) if outermost.isdigit() else 1


def _own_words(words: Sequence[str]) -> list[str]:
    """A launcher's options, as far as they can be told from the program and its arguments."""
    return list(itertools.takewhile(lambda word: re.match(r"[-\d]", word), words[1:]))


def _option(words: Sequence[str], *names: str) -> tuple[int, slice] | None:
    """The number that one of a launcher's options gives, and the words that give it."""
    pattern = re.compile(rf"(?:{'|'.join(names)})[= ]?(\d+)\S*")
    for at, length in itertools.product(range(1, 1 + len(_own_words(words))), (1, 2)):
        if found := pattern.fullmatch(" ".join(words[at : at + length])):
            return int(found[1]), slice(at, at + length)
    return None


def _step_options(placement: Placement, nodes: int) -> list[str]:
    """By itself srun puts every step on the first cores of the job's first node. `nodes` is the user's -N."""
    node, cores = os.environ.get("SLURMD_NODENAME"), placement.cores
    if not node or nodes > 1:
        return ["--overlap", "--cpu-bind=none"]
    options = ["--overlap", f"--nodelist={node}"]
    if cores == len(placement.cpus):
        return [*options, "--nodes=1", f"--cpu-bind=mask_cpu:{sum(1 << cpu for cpu in placement.cpus):#x}"]
    return [*options, f"--nodes=1-{os.environ.get('SLURM_JOB_NUM_NODES', 1)}", "--cpu-bind=none"]


def _step(placement: Placement, words: list[str]) -> list[str]:
    """An srun command on the run's node and cores, unless the user has left that to SLURM or seen to it."""
    own, cores = _own_words(words), placement.cores
    if any(map(PLACING.fullmatch, own)) or not (cores or "--overlap" in own):
        return words
    nodes = _option(words, "-N", "--nodes")
    options, rest = _step_options(placement, nodes[0] if nodes else 1), list(words)
    if cores:
        each = _option(words, "-c", "--cpus-per-task")
        if each and "--nodes=1" in options:  # srun would choose the cores itself, the same for every run
            del rest[each[1]]
        options.append(f"--ntasks={_ranks(words, cores)}")
    return [words[0], *options, *rest[1:]]


def _ranks(words: Sequence[str], cores: int) -> int:
    """How many processes a command starts."""
    if not (words and LAUNCHERS.fullmatch(Path(words[0]).name)):
        return 1
    ranks, each = _option(words, "-np", "-n", "--ntasks"), _option(words, "-c", "--cpus-per-task")
    return max(1, ranks[0] if ranks else cores // max(1, each[0] if each else 1))


def placed(
    placement: Placement,
    place: str,
    words: Sequence[str],
    inherited: Mapping[str, str],
    own: Mapping[str, str],
) -> tuple[list[str], dict[str, str]]:
    """`inherited` are Covey's variables, cleaned, and `own` are the simulator's."""
    cores, values = placement.cores, {"slot": str(placement.slot), "cores": str(placement.cores or 1)}
    fill = partial(PLACEHOLDER.sub, lambda found: values[found[1]])
    words, own = list(map(fill, words)), {name: fill(value) for name, value in own.items()}
    ranks, srun = _ranks(words, cores or 1), bool(words) and Path(words[0]).name == "srun"
    variables = {**inherited, "COVEY_SLOT": values["slot"], "COVEY_CORES": values["cores"]}
    if cores:
        variables = OPEN_MPI_DEFAULTS | {k: v for k, v in variables.items() if not k.startswith(STEP_SHAPE)}
    if "SLURM_JOB_ID" in variables:
        variables["COVEY_SRUN"] = " ".join(_step_options(placement, 1))
        words = _step(placement, words) if srun else words
    # OpenBLAS and MKL follow OMP_NUM_THREADS only where their own variables are not set.
    if threads := own.get("OMP_NUM_THREADS", cores and max(1, cores // ranks)):
        variables |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    variables = {"OMP_NUM_THREADS": "1", **variables, **own}
    if not srun:  # whose step may have other nodes' cores
        warn_of_few_cores(place, cores or ranks * threads_of(variables), len(placement.cpus), bool(cores))
    return words, variables
