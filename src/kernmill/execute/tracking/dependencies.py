"""What some Python has read, and the rules for what counts as one of its inputs."""

import os
import sys
import tempfile
from collections.abc import Iterable
from typing import NamedTuple

from ...model.project import GENERATED, ORIGIN
from ...util.files import Signature, signature
from .installed import is_installed

# For a PROBE only the path's existence matters. A STAT may also tell a size, or where a link leads.
READ, WRITE, LIST, PROBE, STAT = "read", "write", "list", "probe", "stat"

_NEVER_INPUTS = ("/proc/", "/sys/")
# The loader and the C library use these for any program, and they differ on every machine.
_SYSTEM_FOLDERS = (
    "/dev/", "/etc/", "/bin/", "/sbin/", "/lib/", "/lib64/", "/usr/bin/", "/usr/sbin/", "/usr/lib/",
    "/usr/lib64/", "/usr/libexec/", "/usr/share/locale", "/usr/share/zoneinfo/", "/var/run/",
    *(f"{prefix}/{sub}/" for prefix in (sys.prefix, sys.base_prefix) for sub in ("bin", "lib")),
    f"{sys.prefix}/pyvenv.cfg/",
)  # fmt: skip


def kind_of_open(flags: int, existed: bool) -> str:
    """A file that is opened read-write, as by NumPy's `memmap` or SQLite, counts as read."""
    if flags & (os.O_WRONLY | os.O_TRUNC) or (flags & os.O_CREAT and not existed):
        return WRITE
    if flags & getattr(os, "O_PATH", 0):
        return STAT
    return LIST if flags & os.O_DIRECTORY else READ


class PathUse(NamedTuple):
    kind: str
    path: str  # absolute
    signature: Signature | None  # when it was used


class Dependencies:
    """What one file of the project, or one installed package, has used."""

    def __init__(self) -> None:
        self.uses: dict[tuple[str, str], Signature | None] = {}  # by kind and path
        self.variables: set[str] = set()  # names of observations
        self.imports: set[str] = set()  # top-level modules, also those that were not found

    def add(self, use: PathUse) -> None:
        self.uses.setdefault((use.kind, use.path), use.signature)

    def _saw_own_output(self, use: PathUse) -> bool:
        """Of a file that the code wrote, only the contents from before that are an input.

        Signatures tell which came first, since what C code does is reported late.
        """
        if (WRITE, use.path) not in self.uses:
            return False
        before_writing = self.uses[WRITE, use.path]
        return use.kind != READ or before_writing is None or use.signature != before_writing

    def inputs(self) -> list[PathUse]:
        uses = (PathUse(kind, path, found) for (kind, path), found in self.uses.items())
        return [use for use in uses if not self._saw_own_output(use)]

    def cache_files(self) -> list[str]:
        """Those that the code looked for in vain and then wrote. Its next run may read them."""
        missed = (path for (kind, path), found in self.uses.items() if kind != WRITE and not found)
        return [path for path in missed if (WRITE, path) in self.uses and os.path.isfile(path)]

    def is_current(self) -> bool:
        return all(map(is_unchanged, self.inputs()))


def is_unchanged(use: PathUse) -> bool:
    now = signature(use.path)
    if use.kind == PROBE or (use.kind == STAT and os.path.isdir(use.path)):
        return (now is None) == (use.signature is None)
    return now == use.signature


def _ancestors(paths: Iterable[str]) -> set[str]:
    found = set()
    for path in paths:
        while path not in found:
            found.add(path)
            path = os.path.dirname(path)
    return found


class PathClassifier:
    """Says what a path is to the project in the working folder."""

    def __init__(self, search_path: Iterable[str]) -> None:
        self.root = os.getcwd()
        self._origin = os.path.realpath(ORIGIN) if os.path.islink(ORIGIN) else self.root
        self._temporary = tempfile.gettempdir()
        self._private = f"{self.root}/{GENERATED}/."
        own = (self.root, self._origin, self._temporary, os.__file__, sys.executable)
        self._passed_through = _ancestors([*own, *search_path])

    def absolute(self, path: str) -> str:
        """Keeps a `..` that follows a link, or that leaves the project from inside."""
        given = os.path.join(os.getcwd(), path)
        tidy = os.path.normpath(given)
        if ".." not in given.split("/"):
            return tidy
        if os.path.realpath(os.path.dirname(given)) != os.path.realpath(os.path.dirname(tidy)):
            return given
        if given.startswith(f"{self.root}/") and not self.is_inside(tidy):
            return f"{self.root}/{os.path.relpath(tidy, self.root)}"
        return tidy

    def relative(self, path: str) -> str:
        """Also strips the root of a project that `kernmill.build` mirrors with links."""
        if path in (self.root, self._origin):
            return "."
        return path.removeprefix(f"{self.root}/").removeprefix(f"{self._origin}/")

    def is_inside(self, path: str) -> bool:
        return not os.path.isabs(self.relative(path))

    def is_passed_through(self, path: str) -> bool:
        """Whether `realpath` looks at this folder on its way to the project or to a package."""
        return path in self._passed_through

    def can_be_an_input(self, use: PathUse, is_by_the_project: bool) -> bool:
        """`is_by_the_project` says that the project's own Python named the path."""
        path = f"{use.path}/"
        if use.kind == STAT and self.is_passed_through(use.path):
            return False
        if path.startswith(self._private) or "/__pycache__/" in path:
            return False
        if self.is_inside(use.path) or is_installed(use.path):
            return True
        if path.startswith((*_NEVER_INPUTS, f"{self._temporary}/")):
            return False
        return is_by_the_project or not path.startswith(_SYSTEM_FOLDERS)
