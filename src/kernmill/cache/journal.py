"""The list of the files and folders that kernmill has made under generated/.

Only these may be replaced or removed. A path is appended before it is made, so a killed build
leaves nothing unlisted. A build with nothing to do never opens the list.
"""

import contextlib
import os
import threading

from ..model.project import JOURNAL, KERNEL_STATES, SCRATCH
from ..util.files import Signature, entries, read_or_none, seal, signature, unseal, write_atomically


class Journal:
    """Its file has the whole list on the first line, and one later path on each other line.

    A folder's path ends in a slash.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._file = f"{root}/{JOURNAL}"
        self._lock = threading.RLock()
        self._paths: set[str] | None = None
        self._signature: Signature | None = None
        self._is_on_disk = False  # whether the file has an undamaged first line
        self._has_changed = False  # since that line was written

    def _current(self) -> set[str]:
        """Reads the file again if another process has changed it."""
        found = signature(self._file)
        if self._paths is None or found != self._signature:
            first, *later = (read_or_none(self._file) or b"").split(b"\n")
            listed = unseal(first)
            self._is_on_disk = listed is not None
            if listed is None:
                from .recognition import earlier_output

                listed = earlier_output(self._root)
            self._paths = {*listed, *filter(None, map(unseal, later))}
            self._signature, self._has_changed = found, bool(later) or not self._is_on_disk
        return self._paths

    def _write(self, paths: set[str]) -> None:
        write_atomically(self._file, seal(sorted(paths)), f"{self._root}/{SCRATCH}")
        self._signature, self._is_on_disk, self._has_changed = signature(self._file), True, False

    def __contains__(self, path: str) -> bool:
        with self._lock:
            return path in self._current()

    def begin(self) -> None:
        """Makes sure that the file exists, before anything that it is inferred from changes."""
        with self._lock:
            paths = self._current()
            if not self._is_on_disk:
                self._write(paths)

    def add(self, path: str) -> None:
        with self._lock:
            if path not in (paths := self._current()):
                if not self._is_on_disk:
                    self._write(paths)
                try:
                    with open(self._file, "ab") as file:
                        file.write(b"\n" + seal(path))
                except OSError as error:
                    raise OSError(error.errno, error.strerror, self._file) from None
                paths.add(path)
                self._signature, self._has_changed = signature(self._file), True

    def discard(self, path: str) -> None:
        """Takes effect on disk with the next `close`."""
        with self._lock:
            if path in (paths := self._current()):
                paths.remove(path)
                self._has_changed = True

    def close(self) -> None:
        """Merges the appended paths into the first line. If that fails, they remain listed."""
        with self._lock, contextlib.suppress(OSError):
            is_worth_writing = self._has_changed and (self._paths or self._is_on_disk)
            if is_worth_writing and self._paths is not None:
                self._write(self._current())
            self._paths = None

    def prune(self) -> None:
        """Forgets what is gone, and removes the file once no build has left anything."""
        with self._lock:
            paths = {p for p in self._current() if os.path.lexists(f"{self._root}/{p.rstrip('/')}")}
            folders = (p for p in paths if p.endswith("/"))
            shared = {p for p in folders if not os.path.islink(f"{self._root}/{p[:-1]}")}
            if paths - shared or entries(f"{self._root}/{KERNEL_STATES}"):
                self._write(paths)
            else:
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    os.unlink(self._file)
            self._paths = None


_journals: dict[str, Journal] = {}


def journal_of(root: str) -> Journal:
    """All threads share one for each project."""
    return _journals.get(root) or _journals.setdefault(root, Journal(root))
