"""Imports point down the layers, and the maths knows nothing of MPI, Dask or HDF5."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter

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
    "cluster",
    "assess",
    "methods",
    "problem",
    "models",
    "errors",
    "version",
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


def import_graph(source):
    """Each module's imports of the others, wherever they stand: in a function, or for type checking."""
    files = {
        ".".join(file.relative_to(source.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for file in source.rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in files else node.module for name in names}
    return {module: imported & files.keys() for module, imported in graph.items()}


def test_there_is_no_circle_of_imports():
    graph = import_graph(ROOT / "src/covey")
    assert "covey.report.summary" in graph["covey.report.result"]
    graphlib.TopologicalSorter(graph).prepare()


def test_a_circle_through_a_function_is_seen(tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/a.py").write_text("from p import b")
    (tmp_path / "p/b.py").write_text("def f():\n    from p.a import g")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph(tmp_path / "p")).prepare()


def test_help_imports_nothing_slow():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "covey", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "predict" in done.stdout and "numpy" not in done.stderr


def test_no_class_name_is_used_for_two_things():
    names = Counter(
        node.name
        for path in (ROOT / "src").rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert names and not [name for name, count in names.items() if count > 1]
