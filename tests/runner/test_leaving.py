"""The launcher reports exit 75, though a model's native code is still running."""

import signal
import subprocess

import pytest
from support import HANG, command, decay_job, settings, wait_for

import covey

NATIVE = """
import ctypes, itertools, threading, time
from pathlib import Path
from covey.cluster.launcher import launcher_name, launcher_rank

libc, here, rank, calls = ctypes.CDLL(None), Path(__file__).parent, launcher_rank(), itertools.count()
hanging, gate = here / f"hanging-{rank}", ctypes.create_string_buffer(64)
"""
# However slow the runs seem, they stay in the main thread.
UNSHARED = """
import covey.parallel.ensemble as ensemble
ensemble.SHARE_WITH_IDLE_RANKS = ensemble.SHARE_WITH_BUSY_RANKS = float("inf")
"""
# C runs these exit handlers last first: one makes the abandoned run crash, as a destructor could, and
# the last shows that no launcher killed the rank while it was still on its way out.
CRASHES_AT_EXIT = """
mark = ctypes.create_string_buffer(bytes(here / f"leaving-{rank}"))
if launcher_name() == "MPICH":
    (here / f"leaving-{rank}").touch()
libc.sem_init(gate, 0, 0)
libc.__cxa_atexit(libc.unlink, mark, None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(50_000 + 150_000 * rank), None)
libc.__cxa_atexit(libc.sem_post, gate, None)

def hang():
    hanging.touch()
    while libc.sem_wait(gate):
        pass
    libc.abort()
"""


def stopped(folder, body, top, stuck):
    """Signal a job on two ranks once `stuck` of them hang, and return what it said."""
    job, out = decay_job(folder, body, top), folder / "out.h5"
    keys = settings(mcmc__sampler="metropolis", mcmc__target_ess=10**6)
    words = command("run", job, "-o", out, "-n", 2, *keys)
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: len(list(folder.glob("hanging-*"))) == stuck)
            process.send_signal(signal.SIGUSR1)
            said = process.communicate(timeout=60)[1]
        finally:
            process.terminate()
    assert process.returncode == 75, said
    return said


def test_every_rank_leaves_in_order_though_its_abandoned_run_crashes(tmp_path):
    body = """
    time.sleep(0.06)
    if threading.current_thread().name == "covey-model" and (here / "out.h5").exists(): hang()
    """
    said = stopped(tmp_path, body, NATIVE + CRASHES_AT_EXIT, stuck=2)
    assert said.count("the same command continues") == 1
    assert not list(tmp_path.glob("leaving-*"))
    assert covey.load_result(tmp_path / "out.h5").status == "stopped"


@pytest.mark.parametrize(
    ("ranks", "words"), [([1], "A rank did not answer"), ([0, 1], "The model did not return")]
)
def test_ranks_that_cannot_take_the_signal_are_ended(tmp_path, ranks, words):
    body = f"if next(calls) == 500 and rank in {ranks}: hang(hanging)"
    said = stopped(tmp_path, body, NATIVE + UNSHARED + HANG, len(ranks))
    assert words in said
    assert covey.load_result(tmp_path / "out.h5").status == "running"
