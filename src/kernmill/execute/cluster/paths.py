"""Names files in ways that hold on two machines."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

from ...cache.observations import record_fingerprint
from ...cache.snapshot import ABSENT, PRESENT
from ...util.files import Signature, signature
from ..tracking.installed import PACKAGE_FOLDERS

# No path has a zero in it.
_PACKAGES, _ROOT = "\0packages/", "\0root/"


class Paths:
    """One machine's. The project and Python's packages may lie anywhere, and all else may not."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._spellings = [
            f"{spelling}/"
            for folder in PACKAGE_FOLDERS
            for spelling in dict.fromkeys([folder, folder.removeprefix(f"{root}/")])
        ]
        self._digests: dict[str, tuple[Signature, str]] = {}

    def portable(self, path: str) -> str:
        for folder in self._spellings:
            if path.startswith(folder):
                return _PACKAGES + path.removeprefix(folder)
        is_own = f"{path}/".startswith(f"{self._root}/")
        return _ROOT + path[len(self._root) + 1 :] if is_own else path

    def local(self, path: str) -> str:
        if path.startswith(_ROOT):
            return f"{self._root}/{path.removeprefix(_ROOT)}"
        if not path.startswith(_PACKAGES):
            return path
        places = [f"{folder}/{path.removeprefix(_PACKAGES)}" for folder in PACKAGE_FOLDERS]
        return next(filter(os.path.exists, places), places[0])

    def as_keyed(self, path: str) -> str:
        """Local, and relative where it lies in the project."""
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

    def state(self, path: str, like: str) -> str:
        return self.presence(path) if like in (ABSENT, PRESENT) else self.content(path)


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


def respelled(value: Any, spell: Callable[[str], str]) -> Any:
    """Applies `spell` to each string in the JSON of an action's local paths."""
    if isinstance(value, dict):
        return {name: respelled(each, spell) for name, each in value.items()}
    if isinstance(value, list):
        return [respelled(each, spell) for each in value]
    return spell(value) if isinstance(value, str) else value


def respelled_list(value: str, spell: Callable[[str], str]) -> str:
    """A variable, which may be a list of folders."""
    return os.pathsep.join(map(spell, value.split(os.pathsep)))
