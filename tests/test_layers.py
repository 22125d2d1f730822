"""Imports point down the layers, and the maths knows nothing of MPI, Dask or HDF5."""

import ast
import subprocess
import sys

import pytest
from support import ROOT

LAYERS = [
    "cli",
    "api",
    "report",
    "runner",
    "store",
    "parallel",
    "simulators",
    "job",
    "assess",
    "methods",
    "problem",
    "models",
    "errors",
]
MATHS = LAYERS[LAYERS.index("assess") :]


def imports_of(layer):
    source = ROOT / "src/covey"
    files = [*source.glob(f"{layer}/**/*.py"), *source.glob(f"{layer}.py")]
    assert files
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (
                [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            )


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    modules = set(imports_of(layer))
    assert {m.split(".")[1] for m in modules if m.startswith("covey.")} <= set(LAYERS[LAYERS.index(layer) :])
    assert layer not in MATHS or not {m.split(".")[0] for m in modules} & {
        "mpi4py",
        "h5py",
        "dask",
        "distributed",
    }


def test_help_imports_nothing_slow():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "covey", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "predict" in done.stdout and "numpy" not in done.stderr
