"""Attributes each file, variable and import to the project's code or to an installed package."""

import contextlib
import importlib.util
import os
import re
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NamedTuple

from ...cache.module_locator import ModuleLocator
from ...cache.observations import ENVIRONMENT, VARIABLE, describes_the_machine, observation
from ...util.files import read_or_none, signature
from .dependencies import LIST, READ, STAT, Dependencies, PathClassifier, PathUse, kind_of_open
from .installed import is_installed
from .packages import InstalledPackages, file_of, is_tracked_module
from .syscalls import SyscallTracer

_STANDARD = (f"{sysconfig.get_path('stdlib')}/", "<frozen ")
_TRANSPARENT = (__name__, f"{__package__}.hooks")
# They look for modules and their sources, and imports are tracked as such.
_IMPORT_MACHINERY = ("importlib._bootstrap_external", "importlib.metadata", "inspect", "linecache")


class _Caller(NamedTuple):
    """The innermost code on the stack that is not the standard library's."""

    package: str | None  # None for the project's own code
    file: str = ""
    is_looking_for_modules: bool = False


_NATIVE_CODE = _Caller("")


def _find_caller() -> _Caller:
    frame: FrameType | None = sys._getframe(1)
    is_looking = False
    while frame:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        is_standard = file.startswith(_STANDARD) and "-packages/" not in file
        if not is_standard and module not in _TRANSPARENT:
            is_a_package = is_installed(str(frame.f_globals.get("__file__") or file))
            return _Caller(module.partition(".")[0] if is_a_package else None, file, is_looking)
        is_looking |= module in _IMPORT_MACHINERY
        frame = frame.f_back
    return _Caller(None)  # a thread that runs a function of the standard library


def _may_read_variables(path: str) -> bool:
    """Whether this is a shared library that calls getenv, so that every variable is an input."""
    is_a_library = re.search(r"\.(so[.\d]*|dylib)$", path)
    return bool(is_a_library) and b"getenv\0" in (read_or_none(path) or b"")


class PythonTracker:
    """Each process has one. The Python hooks call it, and it reads the system call log."""

    def __init__(self, tracer: SyscallTracer | None) -> None:
        self.started = time.time_ns()  # before any project code has imported anything
        self.locator = ModuleLocator(os.getcwd())
        self.classifier = PathClassifier(self.locator.entries)
        self.packages = InstalledPackages(self.locator)
        self._tracer = tracer
        self._owners: list[Dependencies] = []  # the project's code, then packages being imported
        self._imported: dict[str, Dependencies] = {}  # of installed packages, by name
        self._large: set[Dependencies] = set()  # those of large packages
        self._seen_by_python: set[tuple[str, str]] = set()
        self._lock = threading.RLock()
        self._busy_thread = 0
        os.register_at_fork(after_in_child=self._stop_in_child)

    def _stop_in_child(self) -> None:
        self._owners, self._tracer, self._lock = [], None, threading.RLock()

    @property
    def has_owners(self) -> bool:
        return bool(self._owners)

    @property
    def is_listening(self) -> bool:
        return bool(self._owners) and self._busy_thread != threading.get_native_id()

    @contextlib.contextmanager
    def unobserved(self) -> Iterator[None]:
        """Nothing that this thread does inside the block is recorded."""
        with self._lock:
            before, self._busy_thread = self._busy_thread, threading.get_native_id()
            self._update_tracer()
            try:
                yield
            finally:
                self._busy_thread = before
                self._update_tracer()

    def _update_tracer(self) -> None:
        if self._tracer:
            self._tracer.record(bool(self._owners), except_for=self._busy_thread)

    def _collect(self) -> None:
        for path, flags, found in self._tracer.accesses() if self._tracer else ():
            if self._is_large_package_import(path):
                continue
            kind = STAT if flags is None else kind_of_open(flags, existed=found is not None)
            full = self.classifier.absolute(os.path.join(self.classifier.root, path))
            if full.endswith(".pyc") and not is_installed(full):  # a child Python's, for its source
                with contextlib.suppress(ValueError):
                    found = signature(full := importlib.util.source_from_cache(full))
            if self._owners and (kind, full) not in self._seen_by_python:
                self._add(PathUse(kind, full, found), _NATIVE_CODE)
        self._seen_by_python.clear()

    @contextlib.contextmanager
    def recording(self, owner: Dependencies) -> Iterator[None]:
        with self.unobserved():
            self._collect()
            self._owners.append(owner)
        try:
            yield
        finally:
            with self.unobserved():
                self._collect()
                # Removes the last occurrence, since imports may be circular.
                positions = [number for number, each in enumerate(self._owners) if each is owner]
                if positions:
                    del self._owners[positions[-1]]

    def _owners_for(self, caller: _Caller) -> list[Dependencies]:
        """A package may keep what it has read, and serve it to other code later."""
        if caller.package is None:
            return list(dict.fromkeys(self._owners[:1] + self._owners[-1:]))
        own = self.packages.dependencies(caller.package) if caller.package else None
        return self._owners[-1:] + ([own] if own else [])

    def _add_installed(self, use: PathUse, caller: _Caller) -> None:
        """Python finds and loads modules without hooks, so most of these are of no interest."""
        if subject := self.packages.import_path(use.path):
            name = subject.partition("/")[0]
            if use.kind == READ:
                self._owners[-1].imports.add(name)
            package = self.packages.dependencies(name)
            is_its_own_use = use.kind == READ or caller.package == name
            if caller.package is None:
                self._owners[0].add(use)
            elif package and is_its_own_use and self.packages.is_watched(name, use.path):
                package.add(use)
        elif caller.package is None and use.kind == READ and not use.path.endswith(".py"):
            self._owners[0].add(use)  # a loose file, or a distribution's metadata

    def _add(self, use: PathUse, caller: _Caller) -> None:
        if not self.classifier.can_be_an_input(use, is_by_the_project=caller.package is None):
            return
        if use.kind == READ and not os.path.isfile(use.path):
            use = use._replace(kind=STAT)
        if is_installed(use.path):
            self._add_installed(use, caller)
            return
        first, *packages = self._owners_for(caller)
        if use.kind == READ and first is self._owners[0] and _may_read_variables(use.path):
            first.variables.add(observation(ENVIRONMENT))
        first.add(use)
        # A large package, such as NumPy, reads files on behalf of its callers.
        if packages and not (caller.package and self.packages.is_large(caller.package)):
            packages[0].uses[use.kind, use.path] = use.signature

    def _is_large_package_import(self, path: str) -> bool:
        """As a large package loads, it looks at thousands of installed modules."""
        is_a_module = path.endswith((".py", ".pyc")) or "." not in os.path.basename(path)
        return is_a_module and not self._large.isdisjoint(self._owners[-1:]) and is_installed(path)

    def note_path(self, kind: str, path: str, flags: int | None = None) -> None:
        """`flags` are those of an `open`, and decide the kind."""
        if self._is_large_package_import(path) or (
            kind == STAT and self.classifier.is_passed_through(path)
        ):
            return
        caller = _find_caller()
        with self.unobserved():
            full = self.classifier.absolute(path)
            found = signature(full)
            kind = kind if flags is None else kind_of_open(flags, existed=found is not None)
            self._seen_by_python.add((kind, full))
            is_a_search = caller.is_looking_for_modules and kind in (STAT, LIST)
            if self._owners and caller.package != "kernmill" and not is_a_search:
                self._add(PathUse(kind, full, found), caller)

    def note_module(self, kind: str, path: str) -> None:
        """Records that a module which is not installed was read or looked for."""
        with self.unobserved():
            use = PathUse(kind, path, signature(path))
            if kind == READ:  # an installed package may be what imports it
                for owner in self._owners_for(_Caller(None)):
                    owner.add(use)
            elif self._owners and self.classifier.can_be_an_input(use, is_by_the_project=False):
                self._owners[0].add(use)

    def note_variable(self, name: str | None) -> None:
        """With no name, all are read. Libraries do that to log them or to pass them on, so it
        counts only in the project's own code."""
        caller = _find_caller()
        is_incidental = name is None or describes_the_machine(name)
        if caller.package is None or (is_tracked_module(caller.package) and not is_incidental):
            read = observation(VARIABLE, name) if name else observation(ENVIRONMENT)
            with self.unobserved():
                for owner in self._owners_for(caller):
                    owner.variables.add(read)

    def _note_modules_by_name(self, module: str, names: Sequence[str]) -> None:
        """Even in a large package, what the project imports by name is watched file by file."""
        members = getattr(sys.modules.get(module), "__dict__", {})
        homes = (getattr(members.get(name), "__module__", None) for name in names)
        wanted = [module, *(f"{module}.{name}" for name in names)]
        for key in (*wanted, *(home for home in homes if isinstance(home, str))):
            path = file_of(sys.modules.get(key))
            is_source = is_tracked_module(key.partition(".")[0]) and str(path).endswith(".py")
            if path and is_source and is_installed(path) and self._owners:
                self._owners[0].add(PathUse(READ, path, signature(path)))

    def wants_import(self, name: str) -> bool:
        """False while the package of this name is loading, since it then imports itself."""
        return self.is_listening and self._owners[-1] is not self._imported.get(name)

    @contextlib.contextmanager
    def importing(self, module: str, names: Sequence[str]) -> Iterator[bool]:
        """Wraps any import, even of a loaded module. Yields whether the project's code asks."""
        caller, name = _find_caller(), module.partition(".")[0]
        with self.unobserved():
            package = self.packages.dependencies(name)
            if package:
                self._imported[name] = package
                self._large.update([package] if self.packages.is_large(name) else [])
            if caller.package != "kernmill":
                for owner in self._owners_for(caller):
                    owner.imports.add(name)
            user = self.packages.dependencies(caller.package) if caller.package else None
            if user and name == "triton" != caller.package:  # this file may hold kernels
                user.add(PathUse(READ, caller.file, signature(caller.file)))
        with self.recording(package) if package else contextlib.nullcontext():
            yield caller.package is None
        if caller.package is None:
            with self.unobserved():
                self._note_modules_by_name(module, names)
