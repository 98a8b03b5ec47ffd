"""Loads a project's Python in a worker, and records every file that it depends on.

Python's own caches would get in the way: a `.pyc` is trusted on size and mtime, and
`sys.modules` would hand one kernel's `helpers` to the next.
"""

import ast
import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import itertools
import linecache
import os
import sys
import sysconfig
import traceback
import zipimport
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

from ...cache.observations import LISTING, observation
from ...errors import BuildError
from ...model.project import BUILT_IN, KERNELS
from ...util.text import decode_file, readable
from ..action import GPU_VARIABLE, SOURCE, ActionInputs
from .dependencies import LIST, PROBE, READ, STAT, Dependencies
from .hooks import PythonHooks
from .inputs import InputCollector
from .installed import is_installed
from .syscalls import SyscallTracer
from .tracker import PythonTracker

_PACKAGE = "kernmill_project"  # stands for the root, so that relative imports work
_STANDARD = tuple(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib"))
_NEEDED_BY_WORKERS = ("numpy", "ml_dtypes", "triton")  # so no module of a project can replace them
_active: "list[ProjectCode]" = []
has_run: "set[ProjectCode]" = set()  # a worker empties it before each action
tracer: SyscallTracer | None = None  # a worker sets it
# The target that installed packages have been told of. They keep the answers while they are loaded.
gpu = os.environ.get(GPU_VARIABLE, "")
Edit = Callable[[ast.Module, dict[str, Any]], None]  # gets a source's tree and its global variables


def looked_at() -> set[str]:
    """The paths, listings and variables that the project code in `has_run` has looked at."""
    names = {name for code in has_run for name in (*code.paths(READ, PROBE, STAT), *code.variables)}
    return names | {observation(LISTING, path) for code in has_run for path in code.paths(LIST)}


def opened() -> set[str]:
    """The paths that the project code in `has_run` has read, or has tried to."""
    return {path for code in has_run for path in code.paths(READ)}


def _compile(text: str, path: str, edit: Callable[[ast.Module], None] | None = None) -> CodeType:
    text = readable(text)
    # Triton reads functions back through linecache; with no mtime, the entry is never dropped.
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    if edit is None:
        return compile(text, path, "exec", dont_inherit=True)
    edit(tree := ast.parse(text, path))
    return compile(tree, path, "exec", dont_inherit=True)


_read_bytecode = importlib.machinery.SourceFileLoader.get_code


def _get_code(loader: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
    """Replaces the stock loader's method, so that it holds however a module is loaded."""
    path, tracker = os.path.abspath(loader.path), _tracker()
    if not is_installed(path):
        tracker.note_module(READ, path)
    else:
        package = name.partition(".")[0]
        with tracker.unobserved():
            if not _active or not tracker.packages.may_be_edited(package, path):
                return _read_bytecode(loader, name)
    content = loader.get_data(path)
    try:
        text = importlib.util.decode_source(content)  # honours a `coding:` line, as Python does
    except (SyntaxError, UnicodeDecodeError):
        text = decode_file(os.path.relpath(path), content)  # raises if the encoding is the cause
    return _compile(text, path)


class _Finder(importlib.machinery.FileFinder):
    def find_spec(self, fullname: str, target: ModuleType | None = None) -> Any:
        self.invalidate_caches()
        tracker, stem = _tracker(), os.path.join(self.path, fullname.rpartition(".")[2])
        with tracker.unobserved():
            for path in (f"{stem}.py", stem, f"{stem}/__init__.py"):
                tracker.note_module(PROBE, path)
            spec = super().find_spec(fullname, target)
            if spec and spec.origin:
                tracker.note_module(READ, spec.origin)
        return spec


def _path_hook(folder: str) -> _Finder:
    folder = os.path.abspath(folder)
    if is_installed(folder) or os.path.isfile(folder):
        raise ImportError
    extensions = (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES)
    return _Finder(folder, extensions, (importlib.machinery.SourceFileLoader, [".py"]))


@functools.cache
def _tracker() -> PythonTracker:
    return PythonTracker(tracer)


@functools.cache
def _hooks() -> PythonHooks:
    hooks = PythonHooks(_tracker(), lambda name: _active[-1].prefer_own_module(name))
    importlib.machinery.SourceFileLoader.get_code = _get_code  # type: ignore[assignment, method-assign]
    sys.path_hooks.insert(0, _path_hook)
    sys.path_importer_cache.clear()
    return hooks


def _forget_archives() -> None:
    """Python would go on with the table of contents that a zip file had when first imported."""
    for importer in list(sys.path_importer_cache.values()):
        if isinstance(importer, zipimport.zipimporter):
            importer.invalidate_caches()


def _newest_module() -> str:
    return next(reversed(sys.modules))


@functools.cache
def _is_standard_folder(folder: str) -> bool:
    return f"{folder}/".startswith(_STANDARD) and "-packages" not in folder


def _is_package_folder(folder: str) -> bool:
    return is_installed(folder) and folder.endswith("-packages")


def _is_project_module(module: object) -> bool:
    spec = getattr(module, "__spec__", None)
    if spec is None:
        return False
    try:
        paths = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    except KeyError:  # a namespace package, whose parent has failed to import
        paths = spec.submodule_search_locations._path
    return bool(paths) and not all(map(is_installed, paths))


class ProjectCode:
    """One file of the project with the modules that it imports, kept apart from all others."""

    def __init__(self, path: str, is_tracked: bool = True) -> None:
        """Code that is timed passes `is_tracked=False`, since tracking would slow it."""
        self._root = os.getcwd()
        self._is_tracked = is_tracked
        self._built_in = path.startswith(BUILT_IN) and path.replace(":", ".")
        self._path = os.path.normpath(os.path.join(self._root, path))
        self._is_above = path.startswith("../")
        self._was_rendered = False
        self._search = [os.path.dirname(self._path), f"{self._root}/{KERNELS}", self._root]
        self._modules: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] = {}  # installed ones, while its own have their names
        self._dependencies = Dependencies()

    def _relative(self, path: str) -> str:
        path = _tracker().classifier.relative(path)
        if self._is_above and path.startswith(f"{os.path.dirname(self._path)}/"):
            return os.path.relpath(path, self._root)  # as the key has it, which others may share
        return path

    def paths(self, *kinds: str) -> list[str]:
        """The paths that the code has used in these ways, outside installed packages."""
        uses = (use for use in self._dependencies.inputs() if use.kind in kinds)
        return [self._relative(use.path) for use in uses if not is_installed(use.path)]

    @property
    def variables(self) -> set[str]:
        return self._dependencies.variables

    def inputs(self) -> ActionInputs:
        if self._built_in:
            return ActionInputs((), (), {})
        with _tracker().unobserved():
            return InputCollector(_tracker(), self._dependencies, self._relative).collect()

    def installed_imports(self) -> set[str]:
        """The installed packages that the code imports."""
        with _tracker().unobserved():
            return set(filter(_tracker().packages.dependencies, self._dependencies.imports))

    def watch_package(self, name: str) -> None:
        """Makes each loaded file of an installed package an input, however large the package."""
        _tracker().packages.watched_whole.add(name)

    def is_current(self) -> bool:
        return self._dependencies.is_current()

    def _hide(self, name: str) -> None:
        for key in [key for key in sys.modules if key.partition(".")[0] == name]:
            self._hidden[key] = sys.modules.pop(key)

    def prefer_own_module(self, name: str) -> None:
        """Hides an installed package of this name, if the project has such a module itself."""
        loaded = sys.modules.get(name)
        if loaded is not None and name not in _NEEDED_BY_WORKERS and not _is_project_module(loaded):
            own = itertools.takewhile(lambda f: not _is_package_folder(f), sys.path)
            spec = importlib.machinery.PathFinder.find_spec(name, [*own])
            if spec and spec.origin and not is_installed(spec.origin):
                self._hide(name)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The project's modules can be imported only inside this block."""
        if self._built_in:  # all of kernmill's code is in every key
            yield
            return
        hooks = _hooks()
        path, known = sys.path[:], sys.modules.copy()
        # After the standard library, or what an earlier action imported would decide a clash.
        standard = list(filter(_is_standard_folder, path))
        sys.path[:] = [*standard, *self._search, *(f for f in path if f not in standard)]
        for name in self._modules.keys() & known.keys():
            self._hide(name)
        sys.modules.update(self._modules)
        before = len(sys.modules), _newest_module()
        _active.append(self)
        has_run.add(self)
        try:
            with contextlib.ExitStack() as tracking:
                if self._is_tracked:
                    tracking.enter_context(hooks.installed())
                    tracking.enter_context(_tracker().recording(self._dependencies))
                yield
        finally:
            _active.pop()
            self._search = [folder for folder in sys.path if folder not in path]
            for name in self._hidden:
                known.pop(name, None)
            # A reference is called thousands of times, and seldom imports anything.
            is_as_before = not self._hidden and before == (len(sys.modules), _newest_module())
            added = self._modules if is_as_before else sys.modules.keys() - known.keys()
            ours = [name for name in sorted(added) if _is_project_module(sys.modules[name])]
            self._modules = {name: sys.modules.pop(name) for name in ours}
            sys.modules.update(self._hidden)
            self._hidden.clear()
            sys.path[:] = path

    def load(self, text: str | None = None, edit: Edit | None = None) -> ModuleType:
        """Runs the file, or `text` in its place as `edit` changes it. Call it while `running`."""
        if self._built_in:
            return importlib.import_module(self._built_in)
        with _tracker().unobserved():
            _forget_archives()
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
            change = None if edit is None else lambda tree: edit(tree, vars(module))
            code = loader.get_code(name) if text is None else _compile(text, self._path, change)
            assert code is not None
            exec(code, module.__dict__)
        except (Exception, SystemExit) as error:
            raise self.blame(error) from None
        return module

    def _python_files(self) -> list[str]:
        read = (path for kind, path in self._dependencies.uses if kind == READ)
        return [path for path in read if path.endswith(".py")]

    def place(self, path: str | None, line: int | None) -> str:
        path = path or self._path
        name = SOURCE if path == self._path and self._was_rendered else self._relative(path)
        return f"{name}:{line}" if line else name

    def locate(self, first_line: str, offset: int) -> str | None:
        """The place `offset` lines below the line of the project's code that has this text."""
        for path in (self._path, *self._python_files()):
            for number, line in enumerate(linecache.getlines(path), 1):
                if line.strip() == first_line.strip():
                    return self.place(path, number + offset)
        return None

    def blame(self, error: BaseException, called: CodeType | None = None) -> BuildError:
        """Names the last line of the project's own code that the error passed through."""
        try:
            cause = f"{type(error).__name__}: {error}"
        except Exception:  # its own __str__ is the project's code too
            cause = f"{type(error).__name__}, whose message cannot be printed"
        frames = traceback.extract_tb(error.__traceback__)
        files = [self._path, *(path for path in self._python_files() if not is_installed(path))]
        ours = [frame for frame in frames if frame.filename in files]
        where = self.place(ours[-1].filename, ours[-1].lineno) if ours else self.place(None, None)
        if called and not ours:  # the call itself failed, as on a wrong parameter
            where = self.place(called.co_filename, called.co_firstlineno)
        bodies = [frame for frame in frames if frame.name == "<module>"]
        if bodies and is_installed(bodies[-1].filename):
            cause += f"\nwhile importing {bodies[-1].filename}:{bodies[-1].lineno}"
        if isinstance(earlier := error.__cause__ or error.__context__, ImportError):
            cause += f"\nafter {type(earlier).__name__}: {earlier}"
        if isinstance(error, SyntaxError):
            where, cause = self.place(error.filename, error.lineno), f"SyntaxError: {error.msg}"
        return BuildError(f"{where}: {cause}", "".join(traceback.format_exception(error)))
