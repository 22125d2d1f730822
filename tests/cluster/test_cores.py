"""Where runs land: their slots, cores and threads, on ranks and on Dask. test_slurm.py has srun's share."""

import os
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster.landings import landings, side_by_side, write_job
from hypothesis import given
from hypothesis import strategies as st
from support import command

from covey.simulators.process import placement
from covey.simulators.process.placement import Placement, Placer
from covey.simulators.process.starting import placed

pytestmark = [
    pytest.mark.xdist_group("cores"),
    pytest.mark.skipif(
        sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux, and two cores"
    ),
]


def run(job, *options, ranks=None, pinned=False):
    """On two cores, with no thread variables. A pinned rank has only the first."""
    two = sorted(os.sched_getaffinity(0))[:2]
    words = command("run", job, *options, ranks=ranks)
    words[3:3] = ["taskset", "-c", str(two[0])] if pinned else []
    done = subprocess.run(
        ["taskset", "-c", f"{two[0]},{two[1]}", *words],
        cwd=job.parent,
        env={name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name},
        input="",
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return landings(job.parent), set(two), done.stderr


@pytest.mark.parametrize(
    ("python", "ranks", "options"),
    [(False, 3, []), (True, 2, []), (False, 1, ["--set", "dask.workers=3"])],
    ids=["program", "python", "dask"],
)
def test_runs_of_pinned_ranks_get_a_core_each(tmp_path, python, ranks, options):
    runs, two, said = run(write_job(tmp_path, python=python, cores=1), *options, ranks=ranks, pinned=True)
    assert {each.cpus for each in runs} == {frozenset([cpu]) for cpu in two}
    assert {each.slot for each in runs} == {0, 1}
    assert all(a.cpus != b.cpus and a.slot != b.slot for a, b in side_by_side(runs))
    assert "core" not in said


def test_runs_that_need_the_whole_node_take_turns(tmp_path):
    runs, two, _ = run(write_job(tmp_path, cores=2, word="{cores}"), ranks=2, pinned=True)
    assert {(each.cpus, each.slot, each.threads, each.word) for each in runs} == {
        (frozenset(two), 0, "2/2/2", "2")
    }
    assert not side_by_side(runs)


def test_the_ranks_of_a_run_share_its_cores_with_a_thread_each(tmp_path):
    job = write_job(tmp_path, ["mpiexec", "-n", "{cores}"], cores=2)
    runs, two, _ = run(job, ranks=1, pinned=True)
    assert {each.threads for each in runs} == {"1/1/1"} and set().union(*(each.cpus for each in runs)) == two


def test_dask_s_runs_are_not_held_to_the_core_of_rank_0(tmp_path):
    runs, two, _ = run(write_job(tmp_path), "--set", "dask.workers=3", ranks=1, pinned=True)
    assert all(each.cpus == two and each.slot < 3 for each in runs)
    assert all(a.slot != b.slot for a, b in side_by_side(runs))


def test_threads_beyond_a_rank_s_cores_are_warned_of_once(tmp_path):
    runs, _, said = run(write_job(tmp_path, environment={"OMP_NUM_THREADS": "2"}), ranks=2, pinned=True)
    assert {each.threads for each in runs} == {"2/2/2"} and {each.slot for each in runs} == {0, 1}
    assert said.count("starts 2 threads or processes, but its rank has 1 core") == 1


def test_a_run_that_needs_more_than_the_node_has_is_warned_of(tmp_path):
    runs, two, said = run(write_job(tmp_path, cores=8))
    assert all(each.cpus == two for each in runs) and said.count("a run needs 8, but the job has 2") == 1


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12))
def test_runs_of_any_sizes_never_share_a_core_or_a_slot(sizes):
    job, in_use = uuid.uuid4().hex, []

    def one(cores):
        with Placer(cores, job).claim() as own:
            in_use.append(own)
            others = [each for each in list(in_use) if each is not own]
            time.sleep(0.001)
            in_use.remove(own)
        assert len(own.cpus) == min(cores, 8)
        assert all(each.slot != own.slot and not {*each.cpus} & {*own.cpus} for each in others)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(6) as threads:
        patch.setattr(placement, "_job_cpus", lambda: tuple(range(9000, 9008)))
        list(threads.map(one, sizes))


def test_two_jobs_on_a_machine_keep_apart_but_never_wait_for_each_other(monkeypatch):
    monkeypatch.setattr(placement, "_job_cpus", lambda: (9100, 9101))
    with Placer(1, "a").claim() as a, Placer(1, "b").claim() as b, Placer(2, "c").claim() as c:
        assert a.cpus != b.cpus and len(c.cpus) == 2 and a.slot == b.slot == c.slot == 0


OWN = "--overlap --nodelist=n2 --nodes=1 --cpu-bind=mask_cpu:0xf0"
ANY = "--overlap --nodelist=n2 --nodes=1-3 --cpu-bind=none"


@pytest.mark.parametrize(
    ("cores", "given", "started", "threads"),
    [
        (4, "srun solve", f"srun {OWN} --ntasks=4 solve", "1"),
        (4, "srun -n 2 solve -c 9", f"srun {OWN} --ntasks=2 -n 2 solve -c 9", "2"),
        (4, "srun --cpus-per-task=2 solve", f"srun {OWN} --ntasks=2 solve", "2"),
        (4, "srun -N2 -n4 solve", "srun --overlap --cpu-bind=none --ntasks=4 -N2 -n4 solve", "1"),
        (8, "srun solve", "srun --overlap --nodelist=n2 --nodes=1-3 --cpu-bind=none --ntasks=8 solve", "1"),
        (
            None,
            "srun --overlap x",
            "srun --overlap --nodelist=n2 --nodes=1-3 --cpu-bind=none --overlap x",
            "1",
        ),
        (None, "srun -n 2 solve", "srun -n 2 solve", "1"),
        (4, "srun --exclusive -n4 solve", "srun --exclusive -n4 solve", "1"),
        (4, "solve -n 2 {slot} ${slot} {{slot}}", "solve -n 2 1 ${slot} {{slot}}", "4"),
    ],
)
def test_commands_are_fitted_to_their_cores(monkeypatch, cores, given, started, threads):
    monkeypatch.setenv("SLURMD_NODENAME", "n2")
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "3")
    words, variables = placed(
        Placement(1, (4, 5, 6, 7), cores), "e", given.split(), {"SLURM_JOB_ID": "7"}, {}
    )
    assert (" ".join(words), variables["OMP_NUM_THREADS"]) == (started, threads)
