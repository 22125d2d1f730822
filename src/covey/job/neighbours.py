"""The modules that lie beside a model's file and that it imports.

Python keeps one module for each name, but two studies, or two experiments, may each have a `helper.py`.
"""

import ast
import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

INSTALLED = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))


def files_of(neighbour: Path) -> list[Path]:
    return sorted(neighbour.rglob("*.py")) if neighbour.is_dir() else [neighbour]


def _imports(file: Path) -> Iterator[str]:
    """Top-level names, from imports inside functions too."""
    with suppress(SyntaxError, ValueError):  # reported when the file is imported
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.split(".")[0]


def _installed(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name == "covey" or name in sys.stdlib_module_names or file.startswith(INSTALLED)


def find(folder: Path, names: list[str], files: list[Path]) -> dict[str, Path]:
    """The folder's modules among these names, and among what these files import at any depth."""
    found: dict[str, Path] = {}
    waiting = [*names, *(name for file in files for name in _imports(file))]
    while waiting:
        name = waiting.pop()
        path = folder / name if (folder / name / "__init__.py").is_file() else folder / f"{name}.py"
        if name not in found and path.exists() and not _installed(name):
            found[name] = path
            waiting += (name for file in files_of(path) for name in _imports(file))
    return dict(sorted(found.items()))


def loaded(name: str) -> list[str]:
    """The module and its submodules, as far as they have been imported."""
    return [each for each in sys.modules if each == name or each.startswith(f"{name}.")]


def forget(name: str) -> None:
    for each in loaded(name):
        del sys.modules[each]


def _is(path: Path, file: str | None) -> bool:
    return file is not None and Path(file).resolve().is_relative_to(path.resolve())


def in_use(name: str, path: Path) -> bool:
    """Whether the module of this name has been imported, and from this neighbour."""
    return _is(path, getattr(sys.modules.get(name), "__file__", None))


def claim(neighbours: Mapping[str, Path]) -> None:
    """From now on, let an import of each name give this neighbour."""
    for name, path in neighbours.items():
        if not in_use(name, path):
            forget(name)
        if name not in sys.modules and not _is(path, getattr(importlib.util.find_spec(name), "origin", None)):
            sys.path.insert(0, str(path.parent))


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    cached, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # it can hide an edit of the same second
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = cached
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for what the model imports as it runs
