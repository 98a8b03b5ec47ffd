"""The project's files that workers get.

It is all of them, since code may list a folder or try a name without that being seen.
"""

import fnmatch
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..errors import ProjectError
from ..project import GENERATED, cache_folder
from ..store.files import entries, read_or_none, remove, write_atomically

UNSENT = "KERNMILL_UNSENT"
MAX_BYTES, MAX_FILES = 128 << 20, 20_000
FILE, PROGRAM, FOLDER, GONE = "file", "program", "folder", "gone"


class Item(NamedTuple):
    path: str
    kind: str
    content: bytes = b""


def read_item(root: str, path: str) -> Item:
    full = os.path.join(root, path)
    if os.path.isdir(full):
        return Item(path, FOLDER)
    if os.path.isfile(full) and os.path.getsize(full) > MAX_BYTES:
        raise ProjectError(f"{path} is over {MAX_BYTES >> 20} MB, too large to send to a worker")
    if not os.path.isfile(full) or (content := read_or_none(full)) is None:
        return Item(path, GONE)
    return Item(path, PROGRAM if os.access(full, os.X_OK) else FILE, content)


def write_item(root: str, item: Item, staging: str) -> None:
    full = os.path.join(root, item.path)
    if item.kind == GONE:
        remove(full)
        return
    os.makedirs(full if item.kind == FOLDER else os.path.dirname(full), exist_ok=True)
    # Written only if it differs, since a running action may have it open.
    if item.kind != FOLDER and read_or_none(full) != item.content:
        write_atomically(full, item.content, staging)
    if item.kind == PROGRAM:
        os.chmod(full, 0o755)


class Parcel:
    def __init__(self, root: str) -> None:
        self._root = root
        self._log: list[Item] = []
        self._latest: dict[str, Item] = {}
        self._lock = threading.Lock()
        self._unsent = [
            os.path.normpath(each.strip()) for each in os.environ.get(UNSENT, "").split(",")
        ]
        self._never = frozenset(map(os.path.realpath, (cache_folder(), f"{root}/{GENERATED}")))
        self._trees: set[str] = set()
        self._sizes: dict[str, int] = {}
        self.supply_trees(["."])

    def _is_sent(self, path: str) -> bool:
        name = os.path.basename(path)
        is_hidden = name[0] == "." and ("/" not in path or name == ".git")
        if (
            is_hidden
            or name == "__pycache__"
            or any(fnmatch.fnmatch(path, each) for each in self._unsent)
        ):
            return False
        marks = ("pyvenv.cfg", "conda-meta")
        return not any(os.path.exists(f"{self._root}/{path}/{mark}") for mark in marks)

    def _under(self, folder: str, above: frozenset[str]) -> Iterator[str]:
        """Follows links, but not in a circle."""
        real = os.path.realpath(f"{self._root}/{folder}")
        if real in above:
            return
        for name in entries(real):
            if self._is_sent(path := f"{folder}/{name}".removeprefix("./")):
                yield path
                if os.path.isdir(f"{real}/{name}"):
                    yield from self._under(path, above | {real})

    def _weigh(self, paths: Iterable[str]) -> list[str]:
        """Refuses before anything is read."""
        found, total = [], sum(self._sizes.values())
        for path in paths:
            full = f"{self._root}/{path}"
            self._sizes[path] = os.path.getsize(full) if os.path.isfile(full) else 0
            found.append(path)
            if (total := total + self._sizes[path]) > MAX_BYTES or len(self._sizes) > MAX_FILES:
                raise ProjectError(
                    f"workers get the whole project, which passes {MAX_BYTES >> 20} MB or "
                    f"{MAX_FILES:,} files at {path}; {UNSENT}=data,*.ckpt leaves paths out"
                )
        return found

    def _add(self, path: str) -> None:
        if self._latest.get(path, Item(path, GONE)) != (item := read_item(self._root, path)):
            self._latest[path] = item
            self._log.append(item)

    def supply_trees(self, folders: Iterable[str]) -> None:
        with self._lock:
            for folder in (each for each in folders if each not in self._trees):
                inside = [os.path.realpath(self._root)] * (folder != ".")
                for path in self._weigh(self._under(folder, self._never.union(inside))):
                    self._add(path)
                self._trees.add(folder)

    def supply(self, paths: Iterable[str]) -> None:
        with self._lock:
            for path in paths:
                self._add(path)

    def __len__(self) -> int:
        """It only grows: a file that changes is listed again."""
        return len(self._log)

    def __contains__(self, path: str) -> bool:
        return path in self._latest

    def since(self, position: int) -> Sequence[Item]:
        with self._lock:
            return self._log[position:]
