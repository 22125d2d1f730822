"""Helpers for the tests of models that run outside Covey's process."""

from contextlib import suppress

import numpy as np
import psutil
from support import wait_for

from covey.job.job import Job

X = np.array([1.0, 2.0, 3.0])
NORMAL = {"prior": "normal", "mean": 0.0, "sd": 1.0}
LINE = "printf 'y\\n{{ a }}\\n{{ a }}\\n{{ a }}\\n' > out.csv"  # shell that answers a for every row


def experiment(folder=".", parameters=None, **keys):
    """The simulator of one experiment, by default with a parameter "a" and three rows of x and y."""
    keys = {"data": {"x": X, "y": X}, "observe": {"y": {"sd": 1.0}}, **keys}
    job = Job("job.toml", folder, parameters=parameters or {"a": NORMAL}, experiments={"e": keys})
    return job.simulators[0]


def shell(script, folder=".", **keys):
    """An experiment whose program is a shell script."""
    return experiment(folder, **{"command": ["sh", "-c", script], "result": "out.csv", **keys})


def points(*values):
    return np.array(values, float).reshape(len(values), -1)


def pids(path, count=1):
    """The process ids that a run writes to a file, one to a line."""
    wait_for(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [int(word) for word in path.read_text().split()]


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def descendants(pid=None):
    return {child.pid for child in psutil.Process(pid).children(recursive=True) if alive(child.pid)}
