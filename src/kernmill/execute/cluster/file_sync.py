"""The project's files that workers get: those that some action has read, and no others.

Of a file that was only listed or tested for, they get a placeholder with its name and size.
"""

import os
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...errors import ProjectError
from ...util.files import entries, read_or_none, remove, write_atomically

MAX_BYTES = 128 << 20
FILE, PROGRAM, PLACEHOLDER, FOLDER, GONE = "file", "program", "placeholder", "folder", "gone"


class SyncedFile(NamedTuple):
    path: str
    kind: str
    content: bytes = b""  # for a placeholder, the file's size and permissions in digits


def read_file(root: str, path: str, is_read: bool = True) -> SyncedFile:
    full = os.path.join(root, path)
    if os.path.isdir(full):
        return SyncedFile(path, FOLDER)
    if not os.path.isfile(full):
        return SyncedFile(path, GONE)
    if not is_read:
        mode = 0o755 if os.access(full, os.X_OK) else 0o644
        return SyncedFile(path, PLACEHOLDER, b"%d %d" % (os.path.getsize(full), mode))
    if os.path.getsize(full) > MAX_BYTES:
        raise ProjectError(f"{path} is over {MAX_BYTES >> 20} MB, too large to send to a worker")
    if (content := read_or_none(full)) is None:
        return SyncedFile(path, GONE)
    return SyncedFile(path, PROGRAM if os.access(full, os.X_OK) else FILE, content)


def write_file(root: str, item: SyncedFile, staging: str) -> None:
    full = os.path.join(root, item.path)
    if item.kind == GONE:
        remove(full)
        return
    os.makedirs(full if item.kind == FOLDER else os.path.dirname(full), exist_ok=True)
    if item.kind == PLACEHOLDER:
        size, mode = map(int, item.content.split())
        with open(full, "ab") as file:
            file.truncate(size)
        os.chmod(full, mode)
    # Written only if it differs, since a running action may have it open.
    elif item.kind != FOLDER and read_or_none(full) != item.content:
        write_atomically(full, item.content, staging)
    if item.kind == PROGRAM:
        os.chmod(full, 0o755)


class FileSync:
    """A log of files, of which each worker is sent the entries that it does not have yet."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._log: list[SyncedFile] = []
        self._latest: dict[str, SyncedFile] = {}
        self._read: set[str] = set()
        self._lock = threading.Lock()

    def supply(
        self, read: Iterable[str] = (), probed: Iterable[str] = (), listed: Sequence[str] = ()
    ) -> None:
        """Logs the paths that actions have read, looked for or listed, unless they are known."""
        names = [f"{each}/{name}" for each in listed for name in entries(f"{self._root}/{each}")]
        with self._lock:
            self._read.update(read := [*map(_normalize, read)])
            for path in (*read, *map(_normalize, (*probed, *listed, *names))):
                item = read_file(self._root, path, path in self._read)
                if self._latest.get(path, SyncedFile(path, GONE)) != item:
                    self._latest[path] = item
                    self._log.append(item)

    def __len__(self) -> int:
        """The log only grows, since a file that changes is logged again."""
        return len(self._log)

    def __contains__(self, path: str) -> bool:
        return path in self._read

    def since(self, position: int) -> Sequence[SyncedFile]:
        with self._lock:
            return self._log[position:]


def _normalize(path: str) -> str:
    """One spelling for each path. A `..` stays, since the folder before it may be a link."""
    return "/".join(part for part in path.split("/") if part not in ("", ".")) or "."
