"""Runs a command so that a hook is called in each of its Python processes that imports Triton.

`site/sitecustomize.py` loads this file by its path, in a Python that may lack kernmill. So it
imports only the standard library, and a process that never imports Triton loads nothing else.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")
_HOOKS = "KERNMILL_HOOKS"


class _ImportWatcher:
    def __init__(self, name: str, callback: Callable[[], object]) -> None:
        self._name, self._callback = name, callback

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        finders: list[Any] = sys.meta_path
        later = (each for each in finders[finders.index(self) + 1 :] if hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec and spec.loader:
            spec.loader = _WatchedLoader(spec.loader, self._imported)
        return spec

    def _imported(self) -> None:
        if self.cancel():
            self._callback()

    def cancel(self) -> bool:
        """Returns whether it was still waiting."""
        is_waiting = self in sys.meta_path
        sys.meta_path = [each for each in sys.meta_path if each is not self]
        return is_waiting


class _WatchedLoader:
    def __init__(self, loader: Any, callback: Callable[[], object]) -> None:
        self._loader, self._callback = loader, callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._callback()


def when_imported(name: str, callback: Callable[[], object]) -> Callable[[], object]:
    """Calls back once the module is imported, or at once if it is. The result cancels the wait."""
    watcher = _ImportWatcher(name, callback)
    if name in sys.modules:
        importlib.import_module(name)  # waits for a thread that is still importing it
        callback()
    else:
        sys.meta_path.insert(0, watcher)
    return watcher.cancel


class _PackageFinder:
    """Finds a few packages, without adding the others in their folders to the import path."""

    def __init__(self, folders: Mapping[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._folders:
            return None
        return importlib.machinery.PathFinder.find_spec(name, [self._folders[name]])


def _read_hooks(environment: Mapping[str, str]) -> list[Any]:
    import json

    return list(json.loads(environment.get(_HOOKS, "[]")))


def environment_with(
    hook: str, arguments: Sequence[object], packages: Sequence[ModuleType] = ()
) -> dict[str, str]:
    """This process's environment, in which Python calls `hook` after it has imported Triton.

    `hook` is `module:function`, and its `arguments` pass through JSON. The runtime and `packages`
    can be imported there, also by a Python that does not have them installed.
    """
    import json

    paths = [os.path.dirname(os.path.dirname(SITE)), *(each.__path__[0] for each in packages)]
    folders = {os.path.basename(path): os.path.dirname(path) for path in paths}
    hooks = [*_read_hooks(os.environ), [hook, list(arguments), folders]]
    search = os.pathsep.join(filter(None, (SITE, os.environ.get("PYTHONPATH"))))
    return {**os.environ, _HOOKS: json.dumps(hooks), "PYTHONPATH": search}


def is_being_captured() -> bool:
    return any(hook.startswith("kernmill.capture.") for hook, *_ in _read_hooks(os.environ))


def _call_hooks(environment: Mapping[str, str]) -> None:
    for hook, arguments, folders in _read_hooks(environment):
        sys.meta_path = [_PackageFinder(folders), *sys.meta_path]
        module, _, function = hook.partition(":")
        getattr(importlib.import_module(module), function)(*arguments)


def start_process() -> None:
    """Waits for Triton, and runs the `sitecustomize` that ours hides, if there is one."""
    environment = {name: value for name, value in os.environ.items() if name == _HOOKS}
    when_imported("triton", lambda: _call_hooks(environment))
    ours = os.path.join("_runtime", "serving", "site")  # also that of another installation
    sys.path[:] = [folder for folder in sys.path if not folder.endswith(ours)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
