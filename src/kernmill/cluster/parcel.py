"""The project's files that workers get. It starts as a guess, and grows by what they miss."""

import math
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..errors import ProjectError
from ..project import KERNELS
from ..store.files import read_or_none, remove, write_atomically

MAX_FILE_BYTES = 256 << 20
_GUESSED_FILE_BYTES = 1 << 20
_GUESSED_BYTES = 8 << 20
FILE, PROGRAM, FOLDER, GONE = "file", "program", "folder", "gone"


class Item(NamedTuple):
    path: str
    kind: str
    content: bytes = b""


def read_item(root: str, path: str) -> Item:
    full = os.path.join(root, path)
    if os.path.isdir(full):
        return Item(path, FOLDER)
    if os.path.isfile(full) and os.path.getsize(full) > MAX_FILE_BYTES:
        raise ProjectError(
            f"{path} is over {MAX_FILE_BYTES >> 20} MB, too large to send to a worker"
        )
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
        self._guess(self._under(KERNELS))

    def _under(self, top: str) -> Iterator[str]:
        for folder, inner, names in os.walk(f"{self._root}/{top}"):
            inner[:] = sorted(name for name in inner if name[0] != "." and name != "__pycache__")
            relative = folder.removeprefix(f"{self._root}/")
            yield from (f"{relative}/{name}" for name in sorted(names) if name[0] != ".")

    def _add(self, path: str) -> None:
        if self._latest.get(path, Item(path, GONE)) != (item := read_item(self._root, path)):
            self._latest[path] = item
            self._log.append(item)

    def _guess(self, paths: Iterable[str]) -> None:
        room: float = _GUESSED_BYTES
        for path in paths:
            full = os.path.join(self._root, path)
            size = os.path.getsize(full) if os.path.isfile(full) else math.inf
            if size <= min(_GUESSED_FILE_BYTES, room):
                room -= size
                self._add(path)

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
