"""One MPI run on two hosts: network namespaces, with host names of their own, joined by one cable."""

import json
import os
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from support import command, wait_for

import covey

HOSTS = ("192.0.2.1", "192.0.2.2")  # reserved for examples, and known only inside the namespaces


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def prefix():
    """Each host's namespace is named by this and its address."""
    if not (shutil.which("ip") and shutil.which("unshare")):
        pytest.skip("two hosts need the commands ip and unshare")
    prefix = f"covey-{os.getpid()}-"
    first, second = (prefix + host for host in HOSTS)
    try:
        try:
            ip("netns", "add", first)
            ip("netns", "add", second)
            ip("-n", first, "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", second)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces are not available: {error.stderr.strip()}")
        for host in HOSTS:
            ip("-n", prefix + host, "address", "add", f"{host}/30", "dev", "cable")
            for device in ("lo", "cable"):
                ip("-n", prefix + host, "link", "set", device, "up")
        # MPI passes over a device until the kernel has noticed its carrier.
        wait_for(
            lambda: all("state UP" in ip("-n", name, "link", "show", "cable") for name in (first, second))
        )
        yield prefix
    finally:
        for name in (first, second):
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_a_run_on_two_hosts_gives_the_draws_of_one(prefix, folder, tmp_path):
    mpiexec, *rest = command("run", "job.toml", ranks=2)
    if "HYDRA" not in subprocess.run([mpiexec, "--version"], capture_output=True, text=True).stdout:
        pytest.skip("this test uses the options of MPICH's mpiexec")
    on = tmp_path / "on"  # `on HOST COMMAND`, which stands in for rsh
    on.write_text(
        f'#!/bin/sh\nexec ip netns exec "{prefix}$1" unshare --uts '
        """sh -c 'hostname "$0" && eval "exec $*"' "$@"\n"""
    )
    on.chmod(0o755)
    launch = ["-launcher", "rsh", "-launcher-exec", str(on), "-iface", "cable", "-hosts", ",".join(HOSTS)]
    tcp_only = {**os.environ, "UCX_TLS": "tcp,self", "FI_PROVIDER": "tcp"}
    done = subprocess.run(
        [on, HOSTS[0], shlex.join([mpiexec, *launch, *rest])],
        cwd=folder,
        env=tcp_only,
        input="",
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    assert {path.name for path in folder.glob("ran-on-*")} == {f"ran-on-{host}" for host in HOSTS}
    (cable,) = json.loads(ip("-n", prefix + HOSTS[1], "-json", "-stats", "link", "show", "cable"))
    assert cable["stats64"]["tx"]["bytes"] > 20_000
    alone = covey.run(covey.load_job(folder / "job.toml"))
    np.testing.assert_array_equal(covey.load_result(folder / "job.h5").draws["a"], alone.draws["a"])
