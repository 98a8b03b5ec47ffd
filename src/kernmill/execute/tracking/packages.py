"""The installed packages that a worker has loaded, and the inputs that stand for each of them.

A package stays loaded for later actions, so what it read and imported is kept with the package, and
counts for all code that imports it. The inputs are the RECORD of its distribution, which has a
digest of each file, and the loaded files themselves, since they may be edited in place. Of a large
package only a few files are watched, or a build with nothing to do would look at thousands.
"""

import base64
import contextlib
import csv
import functools
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...cache.module_locator import ModuleLocator
from ...cache.observations import IMPORT, RECORD, observation
from ...util.files import entries, read_or_none
from .dependencies import Dependencies
from .installed import is_installed

_MODULES_OF_A_LARGE_PACKAGE = 200
_BYTES_OF_A_LARGE_FILE = 8 << 20
_OWN = ("kernmill", "kernmill_runtime", "kernmill_project", "__main__")


def is_tracked_module(name: str) -> bool:
    """Python's version and all of kernmill's code are in every key already."""
    return bool(name) and name not in sys.stdlib_module_names and name not in _OWN


class _Distributions(NamedTuple):
    names: list[str]  # of their .dist-info folders
    digests: dict[str, str]  # by absolute path, as RECORD spells them
    is_large: bool


@functools.cache
def _distributions(folder: str, entry: str, is_namespace: bool) -> _Distributions:
    """Finds the distributions that installed `entry` into `folder`; most are named after it."""
    infos = [name for name in entries(folder) if name.endswith(".dist-info")]
    infos.sort(key=lambda name: name.partition("-")[0].lower() != entry.lower())
    starts, names, digests = (f"{entry}/", f"{entry},"), [], dict[str, str]()
    for info in infos:
        text = os.fsdecode(read_or_none(f"{folder}/{info}/RECORD") or b"")
        lines = text.splitlines() if entry in text else ()
        if rows := [*csv.reader(line for line in lines if line.startswith(starts))]:
            names.append(info)
            digests |= {f"{folder}/{row[0]}": row[1] for row in rows if row[1:] and row[1]}
            if not is_namespace:
                break
    modules = sum(path.endswith(".py") for path in digests)
    return _Distributions(names, digests, modules > _MODULES_OF_A_LARGE_PACKAGE)


def file_of(module: object) -> str | None:
    """The module's `__file__`, read in a way that does not load a lazy module."""
    with contextlib.suppress(AttributeError):
        path = object.__getattribute__(module, "__dict__").get("__file__")
        return path if isinstance(path, str) else None
    return None


class InstalledPackages:
    def __init__(self, locator: ModuleLocator) -> None:
        self._locator = locator
        self._dependencies: dict[str, Dependencies | None] = {}
        self._installers: dict[str, list[_Distributions]] = {}
        self.watched_whole: set[str] = set()  # these never count as large

    def dependencies(self, name: str) -> Dependencies | None:
        """What the package has used so far, or None if no such top-level module is installed."""
        if name not in self._dependencies:
            file, folders = self._locator.locate(name)
            is_there = is_tracked_module(name) and any(map(is_installed, [file or "", *folders]))
            self._dependencies[name] = Dependencies() if is_there else None
        return self._dependencies[name]

    def _installed_by(self, name: str) -> list[_Distributions]:
        if name not in self._installers:
            file, folders = self._locator.locate(name)
            paths = folders or [*filter(None, [file])]
            self._installers[name] = [_distributions(*os.path.split(p), not file) for p in paths]
        return self._installers[name]

    def is_large(self, name: str) -> bool:
        installers = () if name in self.watched_whole else self._installed_by(name)
        return any(each.is_large for each in installers)

    def _recorded_digest(self, name: str, path: str) -> str | None:
        return next((e.digests[path] for e in self._installed_by(name) if path in e.digests), None)

    def is_watched(self, name: str, path: str) -> bool:
        """Whether a file of the package is an input by itself, beside the package's RECORD."""
        if self.is_large(name):
            return False
        is_large_file = os.path.isfile(path) and os.path.getsize(path) > _BYTES_OF_A_LARGE_FILE
        return not (is_large_file and self._recorded_digest(name, path))

    def may_be_edited(self, name: str, path: str) -> bool:
        """Whether the file differs from its RECORD, so that its `.pyc` cannot be trusted."""
        if self.dependencies(name) is None or self.is_large(name):
            return False
        actual = base64.urlsafe_b64encode(hashlib.sha256(read_or_none(path) or b"").digest())
        return self._recorded_digest(name, path) != f"sha256={actual.decode().rstrip('=')}"

    def import_path(self, path: str, imported: Iterable[str] = ()) -> str | None:
        """The subject of the IMPORT observation that names this path on any machine.

        `imported` are top-level modules that may lie outside the search path.
        """
        inside = (e for e in self._locator.entries if path.startswith(f"{e}/"))
        guesses = [path[len(entry) + 1 :].partition("/")[0].partition(".")[0] for entry in inside]
        for name in filter(is_tracked_module, (*guesses, *imported)):
            file, folders = self._locator.locate(name)
            if path == file:
                return name
            for folder in folders:
                if f"{path}/".startswith(f"{folder}/"):
                    return name + path.removeprefix(folder)
        return None

    def closure(self, names: Iterable[str]) -> dict[str, Dependencies | None]:
        """These top-level modules, and those that the installed ones among them import."""
        found, pending = dict[str, Dependencies | None](), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found[name] = dependencies = self.dependencies(name)
                pending += dependencies.imports if dependencies else ()
        return found

    def identity(self, name: str) -> Iterator[str]:
        """The observations that stand for an installed package's code, as far as it is loaded."""
        infos = [info for each in self._installed_by(name) for info in each.names]
        yield from (observation(RECORD, f"{name}/{info}") for info in infos)
        if self.is_large(name):
            return
        loaded = (m for key, m in list(sys.modules.items()) if key.partition(".")[0] == name)
        for path in filter(None, map(file_of, loaded)):
            if self.is_watched(name, path) and (subject := self.import_path(path, [name])):
                yield observation(IMPORT, subject)
                # No RECORD would tell of a new module, which a failed import may have looked for.
                if not infos and path.endswith("/__init__.py"):
                    yield observation(IMPORT, f"{subject.removesuffix('/__init__.py')}/")
