"""Runs on real Dask clusters, on loopback."""

import gc
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, default_client
from pydantic import ValidationError
from simulators.outside import LINE, NORMAL, X, alive, descendants, experiment, pids, points, shell
from support import ROOT, wait_for

import covey
from covey.errors import CoveyError, InputError
from covey.job.dask_keys import DaskKeys
from covey.problem.seams import Status
from covey.simulators.dask import cluster as dask_cluster
from covey.simulators.dask.pool import DaskPool

pytestmark = pytest.mark.xdist_group("dask")  # they share a cluster

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}


def simulator(folder):
    """a times x. It crashes at -1; at -2 it notes its process id and waits for a file named go."""

    def model(theta, x):
        if theta["a"] == -1:
            os.kill(os.getpid(), signal.SIGSEGV)
        if theta["a"] == -2:
            with open(folder / "pids", "a") as file:
                print(os.getpid(), file=file)
            while not (folder / "go").exists():
                time.sleep(0.02)
        return theta["a"] * x["x"]

    return experiment(model=model)


def outputs(future):
    return np.concatenate([runs.outputs for runs in future.result(120)])


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def pool(client, tmp_path):
    client.wait_for_workers(2)
    with closing(DaskPool([simulator(tmp_path)], None, None, tmp_path, client)) as pool:
        yield pool


def traces(client):
    """What Covey has on a cluster."""
    names = client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.plugins, *dask_scheduler.tasks])
    for more in client.run(lambda dask_worker: list(dask_worker.plugins)).values():
        names += more
    return [name for name in names if "covey" in name]


def test_a_local_cluster(tmp_path, capfd):
    before = descendants()
    experiments = [simulator(tmp_path), shell(LINE), experiment(model=lambda theta, x: x["t"])]
    with closing(DaskPool(experiments, None, DaskKeys(workers=3), tmp_path)) as pool:
        assert pool.width == 3
        held = [pool.submit(0, [points(-2)]) for _ in range(2)]
        assert len(set(pids(tmp_path / "pids", 2))) == 2
        first, second = pool.submit(0, [points(1, -1), points(3)]).result(120)
        assert first.status.tolist() == [Status.OK, Status.CRASH]
        assert second.outputs.tolist() == [[3, 6, 9]]
        assert outputs(pool.submit(1, [points(5)])).tolist() == [[5, 5, 5]]
        assert isinstance(pool.submit(2, [points(5)]).exception(120), InputError)
        listening = [each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"]
        assert set(listening) == {"127.0.0.1"}
        with pytest.raises(ValueError, match="No clients"):
            default_client()
    assert all(future.cancelled() for future in held)
    assert descendants() <= before
    assert tuple(capfd.readouterr()) == ("", "")


def test_a_slow_run_holds_up_no_other(pool, tmp_path):
    slow = pool.submit(0, [points(-2)])
    quick = [pool.submit(0, [points(a)]) for a in range(30)]
    assert [outputs(future)[0, 0] for future in quick] == list(range(30))
    assert not slow.done()


def test_a_crash_costs_no_worker(pool, client):
    workers = client.run(os.getpid)
    assert pool.submit(0, [points(-1)]).result(120)[0].status.tolist() == [Status.CRASH]
    assert client.run(os.getpid) == workers


def test_killing_workers_changes_nothing(pool, client, tmp_path):
    """Both die, so the run is finished by one that joined later."""
    future = pool.submit(0, [points(-2)])
    (run,) = pids(tmp_path / "pids")
    for worker in client.run(os.getpid).values():
        os.kill(worker, signal.SIGKILL)
    wait_for(lambda: not alive(run))
    (tmp_path / "go").touch()
    np.testing.assert_array_equal(outputs(future), [-2 * X])


def test_closing_leaves_a_passed_client_open_and_clean(pool, client, tmp_path):
    futures = [pool.submit(0, [points(-2)]) for _ in range(4)]
    running = pids(tmp_path / "pids", 2)
    assert traces(client)
    pool.close()
    assert all(future.cancelled() for future in futures)
    wait_for(lambda: not any(map(alive, running)) and not traces(client))
    assert client.submit(abs, -3).result(60) == 3


def test_a_job_runs_on_a_passed_client(client):
    def job():
        line = {"data": {"x": X, "y": X}, "model": lambda theta, x: theta["a"] * x["x"]}
        line["observe"] = {"y": {"sd": 1.0}}
        return covey.Job(methods=["vbayes"], parameters={"a": NORMAL}, experiments={"line": line})

    there, here = covey.run(job(), client=client), covey.run(job())
    assert there.gaussians["vbayes"].mode == here.gaussians["vbayes"].mode == pytest.approx(14 / 15)
    wait_for(lambda: client.status == "running" and not traces(client))


@pytest.mark.parametrize("key", ["workers", "scheduler_file"])
def test_a_script_with_no_main_guard_leaves_nothing_after_sigkill(client, tmp_path, key):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    (tmp_path / "tmp").mkdir()
    (tmp_path / "script.py").write_text(
        "from pathlib import Path\nfrom simulators.test_dask_pool import *\n"
        f"keys = DaskKeys({key}={1 if key == 'workers' else 'scheduler.json'!r})\n"
        "DaskPool([simulator(Path.cwd())], None, keys, Path()).submit(0, [points(-2)]).result()"
    )
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": str(ROOT / "tests")}
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, env=environment) as process:
        try:
            everyone = {*pids(tmp_path / "pids"), *descendants(process.pid)}
        finally:
            process.kill()
    wait_for(lambda: not any(map(alive, everyone)) and not traces(client))
    assert not list((tmp_path / "tmp").iterdir())


def test_workers_that_cannot_import_covey_are_named(client, tmp_path):
    def hide():
        sys.hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("covey")}
        sys.modules["covey"] = None

    def restore():
        del sys.modules["covey"]
        sys.modules.update(sys.hidden)

    client.wait_for_workers(2)
    client.run(hide)
    try:
        with pytest.raises(InputError, match="must be able to import"):
            DaskPool([shell(LINE)], None, None, tmp_path, client)
    finally:
        client.run(restore)
    assert not traces(client)


def test_a_scheduler_that_goes_away_is_an_error(tmp_path):
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        pool = DaskPool([shell(LINE)], None, DaskKeys(address=cluster.scheduler_address), tmp_path)
        future = pool.submit(0, [points(1)])
    with closing(pool), pytest.raises(CoveyError, match="lost the cluster"):
        future.result(120)


def test_an_unreachable_scheduler_is_bad_input(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_cluster, "CONNECT", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", "pigeon://127.0.0.1:1"):
            with pytest.raises(InputError, match=r"dask\.address: cannot reach"):
                DaskPool([], None, DaskKeys(address=address), tmp_path)
            assert "connecting" not in {each.status for each in gc.get_objects() if type(each) is Client}
    with pytest.raises(InputError, match=r"dask\.scheduler_file: .*No such file"):
        DaskPool([], None, DaskKeys(scheduler_file="none.json"), tmp_path)


@pytest.mark.parametrize("keys", [{}, {"workers": 2, "scheduler_file": "s.json"}])
def test_exactly_one_cluster_is_named(keys):
    with pytest.raises(ValidationError, match="exactly one"):
        DaskKeys(**keys)


def test_an_adaptive_cluster_grows_with_the_backlog_and_shrinks_after_it(tmp_path):
    cluster = LocalCluster(n_workers=0, threads_per_worker=1, processes=False, protocol="tcp", **LOOPBACK)
    with cluster, Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=3, interval="100ms", target_duration="1s")
        with closing(DaskPool([simulator(tmp_path)], None, None, tmp_path, client)) as pool:
            futures = [pool.submit(0, [points(-2)]) for _ in range(12)]
            assert len(set(pids(tmp_path / "pids", 3))) == 3
            (tmp_path / "go").touch()
            assert all(np.array_equal(outputs(future), [-2 * X]) for future in futures)
            wait_for(lambda: not cluster.scheduler.tasks and not cluster.scheduler.workers)
