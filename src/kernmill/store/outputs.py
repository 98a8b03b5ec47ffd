"""Writes files under generated/, and remembers their signatures for a stamp."""

import os
import stat

from ..project import SCRATCH
from .files import digest, entries, remove, signature_of, write_atomically
from .stamps import Watched


class Outputs:
    def __init__(self, root: str, watched: Watched | None = None) -> None:
        self._root = root
        self.watched = watched or Watched()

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

    def write(self, path: str, content: bytes) -> None:
        write_atomically(self.full(path), content, self.full(SCRATCH))
        self.watch(path)

    def ensure(self, path: str, content: bytes) -> bool:
        """Leaves a file that is already right alone, and says whether it wrote."""
        if self.holds(path, digest(content)):
            return False
        self.write(path, content)
        return True

    def watch(self, path: str) -> None:
        self.watched.signatures[path] = signature_of(os.stat(self.full(path)))

    def make_folder(self, path: str) -> None:
        """Replaces a file or link in its place, so that no sweep can reach a user's folder."""
        try:
            os.mkdir(self.full(path))
        except FileExistsError:
            if not stat.S_ISDIR(os.lstat(self.full(path)).st_mode):
                os.unlink(self.full(path))
                os.mkdir(self.full(path))

    def entries(self, folder: str) -> list[str]:
        return [] if os.path.islink(self.full(folder)) else entries(self.full(folder))

    def remove(self, path: str) -> None:
        """Does nothing where a link below generated/ leads to the path."""
        self.watched.signatures.pop(path, None)
        folder = os.path.dirname(path)
        while "/" in folder:
            if os.path.islink(self.full(folder)):
                return
            folder = os.path.dirname(folder)
        remove(self.full(path))
