"""Loads a project's Python in a worker, and records every file that it depends on.

Python's own caches would get in the way: a `.pyc` is trusted on size and mtime, and
`sys.modules` would hand one kernel's `helpers` to the next.
"""

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from ..errors import BuildError
from ..project import BUILT_IN, GENERATED, KERNELS, ORIGIN
from ..store.files import Signature, signature
from ..text import decode, readable
from .action import SOURCE
from .installed import is_installed

_PACKAGE = "kernmill_project"  # stands for the root, so that relative imports work
_STANDARD = tuple(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib"))
_active: "list[ProjectCode]" = []
missed: set[str] = set()  # what any project code of this process has looked for in vain


def _compile(text: str, path: str) -> CodeType:
    text = readable(text)
    # Triton reads functions back through linecache; with no mtime, the entry is never dropped.
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    return compile(text, path, "exec", dont_inherit=True)


_read_bytecode = importlib.machinery.SourceFileLoader.get_code


def _get_code(loader: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
    """Replaces the stock loader's method, so that it holds however a module is loaded."""
    path = os.path.abspath(loader.path)
    if is_installed(path):
        return _read_bytecode(loader, name)
    for code in _active:
        code.note_read(path)
    return _compile(decode(loader.get_data(path)), path)


class _Finder(importlib.machinery.FileFinder):
    def find_spec(self, fullname: str, target: ModuleType | None = None) -> Any:
        self.invalidate_caches()
        stem = os.path.join(self.path, fullname.rpartition(".")[2])
        for code in _active:
            for path in (f"{stem}.py", stem, f"{stem}/__init__.py"):
                code.note_probe(path)
        spec = super().find_spec(fullname, target)
        if spec and spec.origin and _active:
            _active[-1].note_read(spec.origin)
        return spec


def _path_hook(folder: str) -> _Finder:
    folder = os.path.abspath(folder)
    if is_installed(folder) or os.path.isfile(folder):
        raise ImportError
    extensions = (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES)
    return _Finder(folder, extensions, (importlib.machinery.SourceFileLoader, [".py"]))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _active and not isinstance(arguments[0], int):
        writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
        _active[-1].note_open(os.path.abspath(os.fsdecode(arguments[0])), bool(writes))
    elif event == "ctypes.dlopen" and _active and "/" in str(arguments[0]):
        _active[-1].note_open(os.path.abspath(os.fsdecode(arguments[0])), False)


@functools.cache
def _install_hooks() -> None:
    importlib.machinery.SourceFileLoader.get_code = _get_code  # type: ignore[assignment, method-assign]
    sys.path_hooks.insert(0, _path_hook)
    sys.path_importer_cache.clear()
    sys.addaudithook(_audit)


def _is_project_module(module: object) -> bool:
    spec = getattr(module, "__spec__", None)
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations
    return bool(places) and not all(map(is_installed, places))


class ProjectCode:
    """One file of the project with the modules that it imports, kept apart from all others."""

    def __init__(self, path: str) -> None:
        self._root = os.getcwd()
        self._origin = os.path.realpath(ORIGIN) if os.path.islink(ORIGIN) else self._root
        self._built_in = path.startswith(BUILT_IN) and path.replace(":", ".")
        self._path = os.path.normpath(os.path.join(self._root, path))
        self._is_above = path.startswith("../")
        self._was_rendered = False
        self._search = [os.path.dirname(self._path), f"{self._root}/{KERNELS}", self._root]
        self._modules: dict[str, ModuleType] = {}
        self._read: dict[str, Signature | None] = {}
        self._probed: dict[str, bool] = {}
        self._written: set[str] = set()

    def _relative(self, path: str) -> str:
        """Code that resolves the links of a mirror gets to the same files by another way."""
        path = path.removeprefix(f"{self._root}/").removeprefix(f"{self._origin}/")
        if self._is_above and path.startswith(f"{os.path.dirname(self._path)}/"):
            return os.path.relpath(path, self._root)  # as the key has it, which others may share
        return path

    @property
    def read(self) -> list[str]:
        return [self._relative(path) for path in self._read if path not in self._written]

    @property
    def probed(self) -> list[str]:
        return [self._relative(path) for path in self._probed if path not in self._written]

    def note_read(self, path: str) -> None:
        if self._read.setdefault(path, signature(path)) is None:
            missed.add(self._relative(path))

    def note_probe(self, path: str) -> None:
        if not self._probed.setdefault(path, os.path.exists(path)):
            missed.add(self._relative(path))

    def note_open(self, path: str, writes: bool) -> None:
        """Data files count as inputs where they lie in the project."""
        if self._relative(path).startswith(("/", f"{GENERATED}/.")) or is_installed(path):
            return
        if writes:
            self._written.add(path)
        elif os.path.isfile(path):
            self.note_read(path)
        else:
            self.note_probe(path)

    def is_current(self) -> bool:
        return all(signature(path) == was for path, was in self._read.items()) and all(
            os.path.exists(path) == was for path, was in self._probed.items()
        )

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The project's modules can be imported only in here."""
        if self._built_in:  # all of kernmill's code is in every key
            yield
            return
        _install_hooks()
        path, known = sys.path[:], set(sys.modules)
        # After the standard library, or what an earlier action imported would decide a clash.
        standard = [
            folder
            for folder in path
            if f"{folder}/".startswith(_STANDARD) and "-packages" not in folder
        ]
        sys.path[:] = [*standard, *self._search, *(f for f in path if f not in standard)]
        sys.modules.update(self._modules)
        _active.append(self)
        try:
            yield
        finally:
            _active.pop()
            self._search = [folder for folder in sys.path if folder not in path]
            added = [name for name in list(sys.modules) if name not in known]
            ours = [name for name in added if _is_project_module(sys.modules[name])]
            self._modules = {name: sys.modules.pop(name) for name in ours}
            sys.path[:] = path

    def load(self, text: str | None = None) -> ModuleType:
        """Runs the file, or `text` in its place. Call it while `running`."""
        if self._built_in:
            return importlib.import_module(self._built_in)
        spec = importlib.machinery.ModuleSpec(_PACKAGE, None, is_package=True)
        spec.submodule_search_locations = [self._root]
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
        name = ".".join([_PACKAGE, *os.path.splitext(self._relative(self._path))[0].split("/")])
        loader = importlib.machinery.SourceFileLoader(name, self._path)
        located = importlib.util.spec_from_file_location(name, self._path, loader=loader)
        assert located is not None
        module = sys.modules[name] = importlib.util.module_from_spec(located)
        self._was_rendered = text is not None
        try:
            code = loader.get_code(name) if text is None else _compile(text, self._path)
            assert code is not None
            exec(code, module.__dict__)
        except (Exception, SystemExit) as error:
            raise self.blame(error) from None
        return module

    def place(self, path: str | None, line: int | None) -> str:
        path = path or self._path
        name = SOURCE if path == self._path and self._was_rendered else self._relative(path)
        return f"{name}:{line}" if line else name

    def locate(self, first_line: str, offset: int) -> str | None:
        """The place `offset` lines below the line of the project's code that has this text."""
        for path in (self._path, *(path for path in self._read if path.endswith(".py"))):
            for number, line in enumerate(linecache.getlines(path), 1):
                if line.strip() == first_line.strip():
                    return self.place(path, number + offset)
        return None

    def blame(self, error: BaseException, called: CodeType | None = None) -> BuildError:
        """Names the last line of the project's own code that the error passed through."""
        cause = f"{type(error).__name__}: {error}"
        frames = traceback.extract_tb(error.__traceback__)
        ours = [f for f in frames if f.filename == self._path or f.filename in self._read]
        where = self.place(ours[-1].filename, ours[-1].lineno) if ours else self.place(None, None)
        if called and not ours:  # the call itself failed, as on a wrong parameter
            where = self.place(called.co_filename, called.co_firstlineno)
        if isinstance(error, SyntaxError):
            where, cause = self.place(error.filename, error.lineno), f"SyntaxError: {error.msg}"
        return BuildError(f"{where}: {cause}", "".join(traceback.format_exception(error)))
