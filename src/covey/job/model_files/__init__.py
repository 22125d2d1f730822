"""A model's file is imported as a module of this package, under a name that spells its path.

Two files with one name then never clash, and any process can import either, as the workers of a model's
own `spawn` pool must.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

PREFIX = f"{__name__}.file_"


def module_name(path: Path) -> str:
    return PREFIX + bytes(path).hex()


def top_level(module: str) -> str:
    """The package that a module is imported and forgotten with. A model's file stands alone."""
    return module if module.startswith(PREFIX) else module.split(".")[0]


class _PathInName:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(PREFIX):
            return None
        file = os.fsdecode(bytes.fromhex(name.removeprefix(PREFIX)))
        return importlib.util.spec_from_file_location(name, file) if os.path.isfile(file) else None


sys.meta_path.append(_PathInName)
