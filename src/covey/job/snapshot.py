"""A model's files as they were when its job was loaded, for processes that start later."""

import importlib.util
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType

from covey.job.model_files import top_level
from covey.job.neighbours import files_of, forget


@dataclass(frozen=True)
class SourceFile:
    module: str
    path: str
    text: bytes

    @classmethod
    def read(cls, module: str, path: str | Path) -> "SourceFile":
        return cls(module, str(path), Path(path).read_bytes())

    def compiled(self) -> CodeType:
        return compile(self.text, self.path, "exec")


def sources_of(neighbours: Mapping[str, Path]) -> Iterator[SourceFile]:
    for path in neighbours.values():
        for file in files_of(path):
            name = ".".join(file.relative_to(path.parent).with_suffix("").parts)
            yield SourceFile.read(name.removesuffix(".__init__"), file)


class _Importer(SourceFileLoader):
    def __init__(self, source: SourceFile) -> None:
        super().__init__(source.module, source.path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return self._source.compiled()


class _Finder:
    def __init__(self) -> None:
        self.sources: dict[str, SourceFile] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (source := self.sources.get(name)) is None:
            return None
        return importlib.util.spec_from_file_location(name, source.path, loader=_Importer(source))


_FINDER = _Finder()


def restore(sources: tuple[SourceFile, ...]) -> None:
    """From now on, let an import of each module give this text, whatever is on disk."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    # Experiments share a process, and each must get its own modules.
    served = _FINDER.sources
    for name in {top_level(each.module) for each in sources if served.get(each.module, each) != each}:
        forget(name)
        served = {module: source for module, source in served.items() if top_level(module) != name}
    for source in sources:
        if getattr(sys.modules.get(source.module), "__file__", None) != source.path:
            forget(source.module)
    _FINDER.sources = served | {source.module: source for source in sources}
