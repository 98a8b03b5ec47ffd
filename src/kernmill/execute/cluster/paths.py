"""Converts between local paths and portable ones, which mean the same on any machine."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

from ...cache.observations import record_fingerprint
from ...cache.snapshot import ABSENT, PRESENT
from ...util.files import Signature, signature
from ..tracking.installed import PACKAGE_FOLDERS

# No real path contains a NUL, so these prefixes are unambiguous.
_PACKAGES, _ROOT = "\0packages/", "\0root/"


class PortablePaths:
    """The project and Python's packages may lie anywhere. Other paths must be the same."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._package_prefixes = [
            f"{prefix}/"
            for folder in PACKAGE_FOLDERS
            for prefix in dict.fromkeys([folder, folder.removeprefix(f"{root}/")])
        ]
        self._digests: dict[str, tuple[Signature, str]] = {}

    def portable(self, path: str) -> str:
        for folder in self._package_prefixes:
            if path.startswith(folder):
                return _PACKAGES + path.removeprefix(folder)
        is_own = f"{path}/".startswith(f"{self._root}/")
        return _ROOT + path[len(self._root) + 1 :] if is_own else path

    def local(self, path: str) -> str:
        if path.startswith(_ROOT):
            return f"{self._root}/{path.removeprefix(_ROOT)}"
        if not path.startswith(_PACKAGES):
            return path
        candidates = [f"{folder}/{path.removeprefix(_PACKAGES)}" for folder in PACKAGE_FOLDERS]
        return next(filter(os.path.exists, candidates), candidates[0])

    def as_keyed(self, path: str) -> str:
        """The local path as a result's inputs list it: relative if it lies in the project."""
        return self.local(path).removeprefix(f"{self._root}/")

    def full(self, path: str) -> str:
        return os.path.join(self._root, self.local(path))

    def presence(self, path: str) -> str:
        return PRESENT if os.path.exists(self.full(path)) else ABSENT

    def content(self, path: str) -> str:
        """A digest of the file as it is now."""
        full = self.full(path)
        if (now := signature(full)) is None:
            return ABSENT
        known = self._digests.get(full) if is_installed_path(path) else None
        if known is None or known[0] != now:
            known = self._digests[full] = now, _fingerprint(full)
        return known[1]

    def state(self, path: str, recorded: str) -> str:
        return self.presence(path) if recorded in (ABSENT, PRESENT) else self.content(path)


def _fingerprint(path: str) -> str:
    try:
        with open(path, "rb") as file:
            if not path.endswith(".dist-info/RECORD"):
                return hashlib.file_digest(file, "sha256").hexdigest()
            return record_fingerprint(file.read())
    except OSError:
        return ABSENT


def is_installed_path(portable: str) -> bool:
    """Whether a worker has to have the file itself, since it is none of the project's."""
    return portable.startswith(("/", _PACKAGES))


def shown(portable: str) -> str:
    return portable.replace(_PACKAGES, "site-packages/").replace(_ROOT, "")


def map_paths(value: Any, convert: Callable[[str], str]) -> Any:
    """Applies `convert` to each string in the JSON of an action's local paths."""
    if isinstance(value, dict):
        return {name: map_paths(each, convert) for name, each in value.items()}
    if isinstance(value, list):
        return [map_paths(each, convert) for each in value]
    return convert(value) if isinstance(value, str) else value


def map_path_list(value: str, convert: Callable[[str], str]) -> str:
    """Applies `convert` to a variable's value, which may be a list of folders."""
    return os.pathsep.join(map(convert, value.split(os.pathsep)))
