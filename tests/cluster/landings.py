"""A job whose runs each note where they ran, and when."""

import itertools
import json
from dataclasses import dataclass

PROGRAM = r"""
began=$(date +%s%N)
sleep 0.05
cpus=$(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status)
threads=$OMP_NUM_THREADS/${OPENBLAS_NUM_THREADS:-$OMP_NUM_THREADS}/${MKL_NUM_THREADS:-$OMP_NUM_THREADS}
echo "$began $(date +%s%N) ${SLURMD_NODENAME:-here} $2 $cpus $GPU $threads" >> "$(dirname "$0")/landings"
[ "${SLURM_PROCID:-0}${PMI_RANK:-0}" = 00 ] || exit 0
echo "$1" | awk '{ printf "%.17g\n", $1 + $2 + $3 + $4 + $5 + $6 }'
"""
MODEL = """
import os, time
GPU = os.environ["COVEY_SLOT"]

def model(theta, x):
    began = time.time_ns()
    time.sleep(0.05)
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    threads = "/".join([os.environ["OMP_NUM_THREADS"]] * 3)
    with open(os.path.join(os.path.dirname(__file__), "landings"), "a") as log:
        print(began, time.time_ns(), "here", "-", cpus, GPU, threads, file=log)
    return [theta["a"].sum()]
"""
JOB = """
seed = 1
methods = ["vbayes"]
[parameters]
a = { prior = "normal", mean = 1.0, sd = 10.0, size = 6 }
[experiments.e]
data = "e.csv"
observe.y = { sd = 0.1 }
"""


@dataclass
class Landing:
    began: int
    ended: int
    node: str
    word: str  # the program's second argument
    cpus: frozenset
    slot: int
    threads: str  # of OpenMP, OpenBLAS and MKL


def write_job(folder, launcher=(), python=False, word="-", environment=None, **keys):
    (folder / "e.csv").write_text("y\n2\n")
    (folder / "note.sh").write_text(PROGRAM)
    (folder / "note.py").write_text(MODEL)
    if python:
        keys |= {"model": "note.py:model"}
    else:
        keys |= {"command": [*launcher, "sh", "{job_dir}/note.sh", "{{ a }}", word], "result": "stdout.txt"}
        keys |= {"result_columns": ["y"], "environment.GPU": "{slot}", "environment.SLURM_PROCID": "0"}
        keys |= {f"environment.{name}": value for name, value in (environment or {}).items()}
    (folder / "job.toml").write_text(JOB + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()))
    return folder / "job.toml"


def _cpus(listed):
    spans = [[int(end) for end in span.split("-")] for span in listed.split(",")]
    return frozenset(cpu for span in spans for cpu in range(span[0], span[-1] + 1))


def landings(folder):
    rows = [line.split() for line in (folder / "landings").read_text().splitlines()]
    return [
        Landing(int(a), int(b), node, word, _cpus(c), int(slot), n) for a, b, node, word, c, slot, n in rows
    ]


def side_by_side(runs):
    """The pairs that were under way on one node at once."""
    pairs = itertools.combinations(runs, 2)
    return [(a, b) for a, b in pairs if a.node == b.node and a.began < b.ended and b.began < a.ended]
