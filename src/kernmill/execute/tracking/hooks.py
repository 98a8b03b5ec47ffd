"""Hooks that report to a tracker the files, variables and modules that running code asks for.

Audit events cover opening and listing. Python raises none for `stat`, for the environment, or for
the import of a module that is loaded already, so those functions are replaced meanwhile.
"""

import builtins
import contextlib
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .dependencies import LIST, READ, STAT
from .packages import is_tracked_module
from .syscalls import UNTRACED
from .tracker import PythonTracker

_OS_SUPPORT_SETS = (
    os.supports_dir_fd, os.supports_effective_ids, os.supports_fd, os.supports_follow_symlinks,
)  # fmt: skip
_STARTS_A_PROGRAM = ("os.system", "os.posix_spawn", "subprocess.Popen")
_EVENTS = {"open", "os.listdir", "os.scandir", "ctypes.dlopen", "ctypes.dlsym", *_STARTS_A_PROGRAM}


def _as_path(value: object) -> str | None:
    path = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    return path if path and "\0" not in path else None


def _audit(tracker: PythonTracker, event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not tracker.is_listening:
        return
    if event == "open" and (path := _as_path(arguments[0])):
        tracker.note_path(READ, path, flags=arguments[2])
    elif event in ("os.listdir", "os.scandir") and (path := _as_path(arguments[0] or ".")):
        tracker.note_path(LIST, path)
    elif event == "ctypes.dlsym" and arguments[1] in ("getenv", "secure_getenv"):
        tracker.note_variable(None)
    elif event == "ctypes.dlopen" and "/" in (path := _as_path(arguments[0]) or ""):
        tracker.note_path(READ, path)
    elif event in _STARTS_A_PROGRAM:
        tracker.note_variable(None)  # the program inherits them all


def _untraced(function: Callable[..., Any], path: Any, *arguments: Any, **options: Any) -> Any:
    """Calls the function in a way that the system call tracer ignores."""
    if sys.platform == "linux" and isinstance(path, str) and path.startswith("/"):
        options["dir_fd"] = UNTRACED
    return function(path, *arguments, **options)


def _tracking_its_path(tracker: PythonTracker, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def tracked(path: Any, *arguments: Any, **options: Any) -> Any:
        if not tracker.has_owners or options.get("dir_fd") is not None:
            return function(path, *arguments, **options)
        if tracker.is_listening and (text := _as_path(path)):
            tracker.note_path(STAT, text)
        return _untraced(function, path, *arguments, **options)

    for functions in (each for each in _OS_SUPPORT_SETS if function in each):
        functions.add(tracked)
    return tracked


def _tracking_environment(tracker: PythonTracker) -> type:
    """A class for `os.environ` and `os.environb`."""
    listed: dict[int, Any] = {}  # the very objects that the last iteration gave, by identity

    class Environment(os._Environ):  # type: ignore[type-arg]
        def __getitem__(self, key: Any) -> Any:
            is_by_name = id(key) not in listed and _as_path(key) != "_"  # the shell sets `_`
            if tracker.is_listening and is_by_name and (name := _as_path(key)):
                tracker.note_variable(name)
            return super().__getitem__(key)

        def __iter__(self) -> Iterator[Any]:
            if tracker.is_listening:
                tracker.note_variable(None)
            keys = list(super().__iter__())
            listed.clear()
            listed.update((id(key), key) for key in keys if len(key) > 1)  # shorter ones are shared
            return iter(keys)

    return Environment


class PythonHooks:
    def __init__(self, tracker: PythonTracker, before_import: Callable[[str], None]) -> None:
        """`before_import` gets each top-level module that the project's own code asks for."""
        self._tracker, self._before_import = tracker, before_import
        environment = _tracking_environment(tracker)
        import_machinery = sys.modules["_frozen_importlib_external"]
        self._replacements: list[tuple[object, str, Any]] = [
            *(
                (os, name, _tracking_its_path(tracker, getattr(os, name)))
                for name in ("stat", "lstat", "access", "readlink")
            ),
            (import_machinery, "_path_stat", functools.partial(_untraced, os.stat)),
            (os.environ, "__class__", environment),
            (os.environb, "__class__", environment),
            (builtins, "__import__", self._wrap_import_statement(builtins.__import__)),
            (importlib, "import_module", self._wrap_import_function(importlib.import_module)),
            (importlib.util, "find_spec", self._wrap_import_function(importlib.util.find_spec)),
        ]
        sys.addaudithook(functools.partial(_audit, tracker))

    def _tracked_import(self, module: str, names: Sequence[str], perform: Callable[[], Any]) -> Any:
        name = module.partition(".")[0]
        if not is_tracked_module(name) or not self._tracker.wants_import(name):
            return perform()
        with self._tracker.importing(module, names) as is_by_the_project:
            if is_by_the_project:
                self._before_import(name)
            return perform()

    def _wrap_import_statement(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __import__(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            module = (globals or {}).get("__package__") or "" if level else name
            perform = functools.partial(original, name, globals, locals, fromlist, level)
            return self._tracked_import(module, () if level else fromlist or (), perform)

        return __import__

    def _wrap_import_function(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def tracked(name: str, package: str | None = None) -> Any:
            module = package or "" if name.startswith(".") else name
            return self._tracked_import(module, (), functools.partial(original, name, package))

        return tracked

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        originals = [(owner, name, getattr(owner, name)) for owner, name, _ in self._replacements]
        for replacement in self._replacements:
            setattr(*replacement)
        try:
            yield
        finally:
            for original in originals:
                setattr(*original)
