"""Where a worker's `import` finds a top-level module, worked out without importing anything."""

import itertools
import os
import sys
import zipimport
from collections.abc import Iterator
from importlib import machinery
from typing import NamedTuple

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# Both are taken before a dodo.py or a reference can add to them, since a new worker lacks that.
_FROM_SITE = [
    entry
    for entry in itertools.dropwhile(lambda entry: entry != _STANDARD_LIBRARY, sys.path)
    if entry != _STANDARD_LIBRARY and not entry.endswith("lib-dynload")
]
_FINDERS = list(sys.meta_path)
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


class ModuleLocation(NamedTuple):
    file: str | None = None  # the module, the package's __init__, or the zip file that holds it
    folders: tuple[str, ...] = ()  # a package has one, and a namespace package may have several


def search_path(root: str) -> list[str]:
    """The `sys.path` of a worker that starts in `root`, without the standard library."""
    given = os.environ.get("PYTHONPATH")
    entries = [*(given.split(os.pathsep) if given else ()), *_FROM_SITE]
    return list(dict.fromkeys(os.path.normpath(os.path.join(root, each)) for each in entries))


def _archive_of(path: str) -> str | None:
    """The zip file that the path names or leads into."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path if os.path.isfile(path) else None


def _location(spec: machinery.ModuleSpec | None) -> ModuleLocation:
    if spec is None:
        return ModuleLocation()
    folders = (each for each in spec.submodule_search_locations or () if os.path.isdir(each))
    return ModuleLocation(spec.origin if spec.has_location else None, tuple(folders))


def _in_archive(entry: str, name: str) -> ModuleLocation:
    try:
        importer = zipimport.zipimporter(entry)
        importer.invalidate_caches()
        is_there = importer.find_spec(name) is not None
    except SyntaxError:  # it compiles the module that it finds
        is_there = True
    except (ImportError, OSError):
        is_there = False
    return ModuleLocation(_archive_of(entry)) if is_there else ModuleLocation()


class ModuleLocator:
    """Remembers its answers, so an instance should last for one build at most."""

    def __init__(self, root: str) -> None:
        self.entries = search_path(root)
        self.archives = {each: found for each in self.entries if (found := _archive_of(each))}
        self._finders = {each: machinery.FileFinder(each, *_LOADERS) for each in self.entries}
        self._found: dict[str, ModuleLocation] = {}

    def _on_the_search_path(self, name: str) -> ModuleLocation:
        portions: list[str] = []
        for entry, finder in self._finders.items():
            is_archive = entry in self.archives
            found = _in_archive(entry, name) if is_archive else _location(finder.find_spec(name))
            if found.file:
                return found
            portions += found.folders
        return ModuleLocation(None, tuple(portions))

    def _candidates(self, name: str) -> Iterator[ModuleLocation]:
        """An editable install may bring a finder of its own."""
        for finder in _FINDERS:
            if finder is machinery.PathFinder:
                yield self._on_the_search_path(name)
            elif finder not in (machinery.BuiltinImporter, machinery.FrozenImporter):
                try:
                    yield _location(finder.find_spec(name, None))
                except Exception:  # then the import fails too, and says why
                    continue

    def locate(self, name: str) -> ModuleLocation:
        if name not in self._found:
            self._found[name] = next(filter(any, self._candidates(name)), ModuleLocation())
        return self._found[name]
