"""Writes files under generated/, and remembers their signatures for a stamp.

It replaces and removes only what kernmill wrote. That includes all of generated/.state.
"""

import contextlib
import errno
import os
import stat

from ..model.project import BUNDLE, CLIB, DIST, SCRATCH, STATE
from ..util.files import digest, entries, remove, signature_of, write_atomically
from .journal import journal_of
from .stamps import Watched


def _is_state(path: str) -> bool:
    return path == STATE or path.startswith(f"{STATE}/")


def _is_in_a_variant_folder(path: str) -> bool:
    """Such a path contains a variant's id, so only a build can have chosen it."""
    return path.count("/") == 3 and not path.startswith((f"{BUNDLE}/", f"{CLIB}/", f"{DIST}/"))


def _is_folder(full: str) -> bool:
    return os.path.isdir(full) and not os.path.islink(full)


def _in_the_way(path: str) -> FileExistsError:
    reason = "something that kernmill did not write is in its place; move that away"
    return FileExistsError(errno.EEXIST, reason, path)


class Outputs:
    def __init__(self, root: str, watched: Watched | None = None) -> None:
        self._root = root
        self.watched = watched or Watched()
        self.journal = journal_of(root)

    def full(self, path: str) -> str:
        return f"{self._root}/{path}"

    def read(self, path: str, expected: str) -> bytes | None:
        """The file's bytes, if they have the expected digest."""
        try:
            with open(self.full(path), "rb", buffering=0) as file:
                before = signature_of(os.fstat(file.fileno()))
                content = file.readall()
        except OSError:
            return None
        if digest(content) != expected:
            return None
        self.watched.signatures[path] = before
        return content

    def holds(self, path: str, expected: str) -> bool:
        return self.read(path, expected) is not None

    def owns(self, path: str) -> bool:
        """Whether kernmill wrote the file. A link in place of a folder that it made counts too."""
        if _is_state(path) or path in self.journal:
            return True
        if os.path.islink(self.full(path)):
            return f"{path}/" in self.journal
        from .recognition import is_recognized

        return is_recognized(self._root, path)

    def has_own(self, path: str) -> bool:
        """Whether `remove` would remove anything."""
        if not _is_folder(full := self.full(path)):
            return os.path.lexists(full) and self.owns(path)
        if not (names := entries(full)):
            return _is_state(path) or f"{path}/" in self.journal
        return any(self.has_own(f"{path}/{name}") for name in names)

    def require_free(self, path: str) -> None:
        """Raises OSError if writing the file would destroy something of a user's."""
        if _is_state(path) or not os.path.lexists(full := self.full(path)):
            return
        is_replaceable = _is_in_a_variant_folder(path) or self.owns(path)
        if not is_replaceable or (_is_folder(full) and entries(full)):
            raise _in_the_way(path)

    def claim(self, path: str) -> None:
        """Notes that the file is kernmill's."""
        if not _is_state(path):
            self.journal.add(path)

    def write(self, path: str, content: bytes) -> None:
        self.require_free(path)
        self.claim(path)
        write_atomically(self.full(path), content, self.full(SCRATCH))
        self.watch(path)

    def ensure(self, path: str, content: bytes) -> bool:
        """Writes the file unless it already has this content, and returns whether it wrote."""
        if self.holds(path, digest(content)):
            self.claim(path)
            return False
        self.write(path, content)
        return True

    def ensure_link(self, path: str, target: str) -> None:
        if not os.path.islink(full := self.full(path)) or os.readlink(full) != target:
            self.require_free(path)
            self.claim(path)
            remove(full)
            os.symlink(target, full)
        self.watch(path)

    def watch(self, path: str) -> None:
        self.watched.signatures[path] = signature_of(os.stat(self.full(path)))

    def make_folder(self, path: str) -> None:
        """Replaces a link at this path, or writes and removals would reach a user's folder."""
        full = self.full(path)
        try:
            mode = os.lstat(full).st_mode
        except FileNotFoundError:
            self.claim(f"{path}/")
        else:
            if stat.S_ISDIR(mode):
                return
            if not _is_state(path) and f"{path}/" not in self.journal:
                raise _in_the_way(path)
            os.unlink(full)
        with contextlib.suppress(FileExistsError):  # another thread was faster
            os.mkdir(full)

    def entries(self, folder: str) -> list[str]:
        return [] if os.path.islink(self.full(folder)) else entries(self.full(folder))

    def _remove_own(self, path: str) -> bool:
        """Returns whether nothing is left at the path."""
        if _is_folder(full := self.full(path)):
            removed = [self._remove_own(f"{path}/{name}") for name in entries(full)]
            if not all(removed) or not (removed or f"{path}/" in self.journal):
                return False
            os.rmdir(full)
        elif os.path.lexists(full):
            if not self.owns(path):
                return False
            os.unlink(full)
        self.journal.discard(path)
        self.journal.discard(f"{path}/")
        return True

    def remove(self, path: str) -> None:
        """Removes kernmill's own files at or under the path, and the folders that this empties.

        Does nothing where a link below generated/ leads to the path.
        """
        self.watched.signatures.pop(path, None)
        folder = os.path.dirname(path)
        while "/" in folder:
            if os.path.islink(self.full(folder)):
                return
            folder = os.path.dirname(folder)
        if _is_state(path):
            remove(self.full(path))
        elif os.path.lexists(self.full(path)):
            self._remove_own(path)
