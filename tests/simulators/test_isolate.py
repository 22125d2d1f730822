"""Python models in a child process."""

import ctypes
import importlib
import os
import shutil
import signal
import threading
import time
from types import ModuleType

import cloudpickle
import numpy as np
import pytest
from simulators.outside import X, alive, experiment, points
from support import wait_for

from covey.errors import InputError
from covey.job.neighbours import forget
from covey.problem.seams import Status
from covey.simulators.function import FunctionModel


def troubled():
    def model(theta, x):
        a = theta["a"]
        if np.any(a == 1):
            ctypes.string_at(0)
        if np.any(a == 2):
            time.sleep(600)
        if np.any(a == 3):
            os._exit(0)  # as Fortran's STOP does
        if np.any(a == 4):
            raise ValueError("no root")
        return np.sin(a * x["x"])

    return model


def whoami():
    return experiment(model=lambda theta, x: np.full(3, float(os.getpid())), retries=1)


@pytest.mark.parametrize(
    ("a", "status", "words"),
    [
        (1, Status.CRASH, "signal 11 (Segmentation fault) at test_isolate.py, line"),
        (2, Status.TIMEOUT, "within 1 s at test_isolate.py, line"),
        (3, Status.CRASH, "exited with code 0"),
        (4, Status.ERROR, "ValueError: no root (test_isolate.py, line"),
    ],
)
def test_a_failure_costs_one_run(build, a, status, words):
    runs = build(experiment(model=troubled(), timeout=1))(points(0.1, a, 0.3))
    assert runs.status.tolist() == [Status.OK, status, Status.OK]
    assert words in runs.message
    np.testing.assert_array_equal(runs.outputs[2], np.sin(0.3 * X))


def test_a_crash_does_not_condemn_its_batch(build, tmp_path):
    vectorized = experiment(model=troubled(), vectorized=True)
    model, good = build(vectorized, isolate=True), points(*np.linspace(5, 6, 50))
    np.testing.assert_array_equal(model(good).outputs, FunctionModel(vectorized)(good).outputs)
    assert model(points(0.1, 0.2, 1, 0.4)).status.tolist() == [0, 0, Status.CRASH, 0]
    assert len(list((tmp_path / "failures").iterdir())) == 1


def test_one_child_lasts_and_serves_every_experiment(build):
    first, second = build(whoami()), build(whoami())
    (pid,) = set(np.concatenate([first(points(1, 2)).outputs, second(points(3)).outputs]).flat)
    assert pid != os.getpid()
    first.close()
    assert not alive(int(pid))
    assert second(points(3)).ok.all()


def test_a_child_killed_between_runs_costs_nothing(build):
    model = build(experiment(model=whoami().model), isolate=True)
    pid = int(model(points(1)).outputs[0, 0])
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not alive(pid))
    assert model(points(1)).ok.all()


def test_a_method_with_big_data_and_a_slow_start(build):
    class Slow:
        def __reduce__(self):
            return time.sleep, (1.5,)

    class Simulator:
        def __init__(self):
            self.table, self.slow = np.arange(5e6), Slow()

        def run(self, theta, x):
            return self.table[-3:] * theta["a"]

    runs = build(experiment(model=Simulator().run, timeout=1))(points(2))
    assert runs.outputs.tolist() == [[9999994, 9999996, 9999998]]


MODEL_FILES = {  # what the file does first, and its way of writing 2
    "neighbour": ("import helper", "helper.two()"),
    "ctypes": ("import ctypes\nlibrary = ctypes.CDLL(None)", "library.abs(-2)"),
    "lock": ("import threading\nlock = threading.Lock()", "(lock and 2)"),
    "set-up": ("import math\nmath.factor = 2", "math.factor"),
    "cache": ("import functools\n@functools.cache\ndef two(): return 2", "two()"),
}


@pytest.mark.parametrize(("head", "two"), MODEL_FILES.values(), ids=MODEL_FILES)
def test_a_model_file_runs_as_it_was_when_the_job_began(build, tmp_path, head, two):
    text = f"{head}\ndef f(theta, x): return {two} * theta['a'] * x['x']"
    (tmp_path / "helper.py").write_text("def two(): return 2")
    (tmp_path / "model.py").write_text(text)
    model = build(experiment(tmp_path, model="model.py:f", timeout=60))
    (tmp_path / "helper.py").unlink()
    (tmp_path / "model.py").write_text(text.replace("2", "3"))
    assert model(points(2)).outputs.tolist() == [[4, 8, 12]]


HELPED = {  # the model's file, its text, the helper's file, and the model's name in a job
    "top": ("model.py", "import aid\ndef f(theta, x): return aid.K * x['x']", "aid.py", "model.py:f"),
    "late": ("model.py", "def f(theta, x): import aid; return aid.K * x['x']", "aid.py", "model.py:f"),
    "module": ("plain.py", "import aid\ndef f(theta, x): return aid.K * x['x']", "aid.py", "plain:f"),
    "package": (
        "kit/m.py",
        "from . import aid\ndef f(theta, x): return aid.K * x['x']",
        "kit/aid.py",
        "kit.m:f",
    ),
}


@pytest.mark.parametrize("removed", [False, True], ids=["edited", "removed"])
@pytest.mark.parametrize(
    ("kind", "imported"), [*((kind, False) for kind in HELPED), ("module", True), ("package", True)]
)
def test_a_helper_runs_as_it_was_and_never_as_another_study_s(
    build, tmp_path, monkeypatch, kind, imported, removed
):
    file, text, helper, name = HELPED[kind]
    models = []
    for factor in (1, 2):
        folder = tmp_path / str(factor)
        (folder / "kit").mkdir(parents=True)
        for path, content in {"kit/__init__.py": "", file: text, helper: f"K = {factor}"}.items():
            (folder / path).write_text(content)
        for module in ("aid", "plain", "kit"):
            forget(module)
        for module in cloudpickle.list_registry_pickle_by_value() & {
            "aid",
            "plain",
            "kit",
            "kit.m",
            "kit.aid",
        }:
            cloudpickle.unregister_pickle_by_value(ModuleType(module))  # as an earlier job left it
        monkeypatch.syspath_prepend(folder)
        model = importlib.import_module(name.split(":")[0]).f if imported else name
        models.append(build(experiment(folder, model=model, timeout=60)))
        if removed:
            shutil.rmtree(folder)
        else:
            (folder / helper).write_text("K = 1000")
    assert [model(points(1)).outputs.tolist() for model in models] == [[[1, 2, 3]], [[2, 4, 6]]]


def test_a_model_that_cannot_travel_is_bad_input(build):
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"experiments\.e\.model: .*cannot be sent"):
        build(experiment(model=lambda theta, x: lock, timeout=1))


def test_bad_input_found_by_the_child_is_raised_here(build):
    with pytest.raises(InputError, match='no column "t"'):
        build(experiment(model=lambda theta, x: x["t"], timeout=60))(points(1))


def test_the_child_is_no_mpi_rank_and_prints_to_standard_error(build, monkeypatch, capfd):
    def model(theta, x):
        print("chatter")
        return np.array([os.environ.get(name, 0) for name in ("PMI_SIZE", "OMP_NUM_THREADS", "MINE")], float)

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("PMI_SIZE", "4")
    monkeypatch.setenv("MINE", "5")
    assert build(experiment(model=model, timeout=60))(points(1)).outputs.tolist() == [[0, 1, 5]]
    assert tuple(capfd.readouterr()) == ("", "chatter\n")
