"""No run outlives Covey, and a run that was ended from outside is not a failure."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from simulators.outside import LINE, alive, descendants, experiment, pids, points, shell
from support import ROOT, wait_for

from covey.errors import Stopped
from covey.problem.seams import Status
from covey.simulators.process.running import Supervisor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")


def family(path):
    """Shell that is deaf to SIGTERM, with a child and an orphan in a session of its own: three ids."""
    orphan = f"(setsid sleep 600 & echo $! >> {path})"
    return f"trap '' TERM; echo $$ >> {path}; sleep 600 & echo $! >> {path}; {orphan}"


def hanging(kind, path, **keys):
    script = f"{family(path)}; wait"
    if kind == "program":
        return shell(script + " # {{ a }}", **keys)
    return experiment(model=lambda theta, x: os.system(script), **{"timeout": 600, **keys})


@pytest.mark.parametrize("kind", ["program", "function"])
def test_a_timeout_ends_the_whole_family(build, tmp_path, kind):
    runs = build(hanging(kind, tmp_path / "pids", timeout=1))(points(1))
    assert runs.status.tolist() == [Status.TIMEOUT]
    assert not any(map(alive, pids(tmp_path / "pids", 3)))


def test_what_a_good_run_leaves_running_is_ended(build, tmp_path):
    assert build(shell(f"{family(tmp_path / 'pids')}; {LINE}"))(points(1)).ok.all()
    assert not any(map(alive, pids(tmp_path / "pids", 3)))


@pytest.mark.parametrize("kind", ["program", "function"])
def test_closing_from_another_thread_stops_the_calls(build, tmp_path, kind):
    model = build(hanging(kind, tmp_path / "pids"))
    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(model, points(1, 2)) for _ in range(2)]
        running = pids(tmp_path / "pids", 6)
        model.close()
        assert all(isinstance(call.exception(30), Stopped) for call in calls)
    assert not any(map(alive, running))
    assert not (tmp_path / "failures").exists()


@pytest.mark.parametrize("kind", ["program", "function"])
def test_an_exception_from_a_signal_handler_ends_the_run(build, tmp_path, kind):
    def stop(*_):
        raise Stopped

    def send():
        pids(tmp_path / "pids", 3)
        os.kill(os.getpid(), signal.SIGUSR2)

    model, previous = build(hanging(kind, tmp_path / "pids")), signal.signal(signal.SIGUSR2, stop)
    threading.Thread(target=send).start()
    try:
        with pytest.raises(Stopped):
            model(points(1))
    finally:
        signal.signal(signal.SIGUSR2, previous)
    assert not any(map(alive, pids(tmp_path / "pids", 3)))


@pytest.mark.parametrize("kind", ["program", "function"])
def test_nothing_outlives_a_sigkill(tmp_path, kind):
    script = (
        "from simulators.test_process import *; from covey.simulators.guard import build_model\n"
        f"build_model(hanging({kind!r}, {str(tmp_path / 'pids')!r}), None)(points(1))"
    )
    (tmp_path / "tmp").mkdir()
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": str(ROOT / "tests")}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, start_new_session=True) as covey:
        try:
            everyone = {*pids(tmp_path / "pids", 3), *descendants(covey.pid)}
            assert list((tmp_path / "tmp").iterdir())
        finally:
            os.killpg(covey.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(alive, everyone)))
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(
    ("trap", "number", "targets"),
    [
        (":", signal.SIGUSR1, "program"),
        (":", signal.SIGKILL, "program"),
        (":", signal.SIGKILL, "supervisor"),
        ("trap 'exit 1' TERM", signal.SIGTERM, "supervisor program"),
        ("trap 'printf \"y\\n0\\n0\\n0\" > out.csv; exit 0' TERM", signal.SIGTERM, "supervisor program"),
    ],
)
def test_a_run_ended_from_outside_is_made_again(build, tmp_path, trap, number, targets):
    """As when SLURM signals every process of the job, and Covey has not yet heard."""
    path = tmp_path / "pids"
    model = build(shell(f"if [ ! -e {path} ]; then {trap}; echo $$ > {path}; sleep 600 & wait; fi; {LINE}"))
    with ThreadPoolExecutor(1) as threads:
        call = threads.submit(model, points(7))
        (program,) = pids(path)
        named = {"program": program, "supervisor": psutil.Process(program).ppid()}
        for target in targets.split():
            os.kill(named[target], number)
        assert call.result(60).outputs.tolist() == [[7, 7, 7]]
    assert not (tmp_path / "failures").exists()
    wait_for(lambda: not alive(program))


def test_a_program_dies_with_its_supervisor(tmp_path):
    """As when both Covey and the supervisor are killed, so that neither can end it."""
    supervisor = Supervisor(str(tmp_path), "test")
    supervisor.start(["sh", "-c", "sleep 600 & printf '%s\\n' $$ $! > pids; wait"], str(tmp_path), os.environ)
    program, child = pids(tmp_path / "pids", 2)
    psutil.Process(program).parent().kill()
    wait_for(lambda: not (alive(program) or alive(child)))
    supervisor.close()


def test_a_program_dies_with_a_supervisor_that_is_killed_as_it_starts(tmp_path):
    for number in range(15):
        supervisor = Supervisor(str(tmp_path), "test")
        script = f"echo $$ > {number}; kill -KILL $PPID; exec sleep 600"
        supervisor.start(["sh", "-c", script], str(tmp_path), os.environ)
        (program,) = pids(tmp_path / str(number))
        wait_for(lambda program=program: not alive(program), 20)
        supervisor.close()


def test_a_run_that_is_always_killed_is_a_crash_and_is_kept(build, tmp_path):
    runs = build(shell("echo allocating; kill -KILL $$ # {{ a }}"))(points(1))
    assert runs.status.tolist() == [Status.CRASH]
    assert "memory" in runs.message
    (kept,) = (tmp_path / "failures").iterdir()
    assert (kept / "stdout.txt").read_text() == "allocating\n"
