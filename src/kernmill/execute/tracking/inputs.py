"""Turns what a project's Python has used into the inputs of an action, with portable names."""

import os
import re
import time
from collections.abc import Callable

from ...cache.dependency_tracker import DependencyTracker
from ...cache.observations import (
    FILE,
    IMPORT,
    LISTING,
    MODIFIED,
    PARENT,
    RECORD,
    STATUS,
    observation,
    observe,
)
from ...cache.snapshot import Snapshot
from ...util.files import read_or_none
from ..action import CHANGED, ActionInputs
from .dependencies import LIST, PROBE, READ, STAT, Dependencies, PathUse, is_unchanged
from .installed import is_installed
from .tracker import PythonTracker

_loaded_states: dict[str, str] = {}  # of installed code, as this process has it in memory


def _may_use_modification_times(code: Dependencies) -> bool:
    """No hook sees which fields of a `stat` are used, so the project's own source has to tell."""
    modules = (path for kind, path in code.uses if kind == READ and path.endswith(".py"))
    texts = (read_or_none(path) or b"" for path in modules if not is_installed(path))
    return any(re.search(rb"(?i)\b(st_|get)[mc]time", text) for text in texts)


class InputCollector:
    def __init__(
        self, tracker: PythonTracker, code: Dependencies, relative: Callable[[str], str]
    ) -> None:
        """`relative` gives a path as keys hold it. Use the collector only while `unobserved`."""
        self._tracker, self._code, self._relative = tracker, code, relative
        self._snapshot = Snapshot(tracker.classifier.root, None, tracker.locator)
        self._tracks_times = _may_use_modification_times(code)
        self._read: list[str] = []
        self._probed: list[str] = []
        self._observed: dict[str, str] = {}

    def _observe(self, name: str, use: PathUse | None = None) -> None:
        if use and not is_unchanged(use):
            self._observed[name] = CHANGED
        elif name not in self._observed:
            self._observed[name] = observe(name, DependencyTracker(self._snapshot))

    def _observe_loaded(self, name: str) -> None:
        """An installed package is loaded once, so a file that has changed since is out of date."""
        if name not in _loaded_states:
            dependencies = DependencyTracker(self._snapshot)
            state = observe(name, dependencies)
            files = (
                found
                for path, found in dependencies.watched.signatures.items()
                if os.path.isfile(path)
            )
            is_new = any(self._tracker.started < ctime <= time.time_ns() for ctime, *_ in files)
            _loaded_states[name] = CHANGED if is_new else state
        self._observed[name] = _loaded_states[name]

    def _add_importable(self, use: PathUse) -> bool:
        """Returns whether the path belongs to a module on the search path."""
        subject = self._tracker.packages.import_path(use.path, self._code.imports)
        if subject:
            self._observe(observation(IMPORT, f"{subject}/" if use.kind == LIST else subject), use)
        elif use.path.endswith(".dist-info/METADATA"):
            info = os.path.basename(os.path.dirname(use.path))
            self._observe(observation(RECORD, f"/{info}"), use)
            return True
        elif use.kind == PROBE:  # the observation of its top-level module says as much
            folders = (os.path.dirname(use.path), os.path.dirname(os.path.dirname(use.path)))
            return any(folder in self._tracker.locator.entries for folder in folders)
        return bool(subject)

    def _add(self, use: PathUse, is_of_a_package: bool) -> None:
        name, root = self._relative(use.path), self._tracker.classifier.root
        # A module of the project's keeps its own path as well, since tuning records list that.
        if self._add_importable(use) and (is_installed(use.path) or os.path.isabs(name)):
            return
        # Code may have derived this path from `__file__`, so it may differ in another checkout.
        is_outside = os.path.isabs(name) and use.signature is not None
        if is_outside and (common := os.path.commonpath([root, name])) != "/":
            self._observe(observation(PARENT, os.path.relpath(common, root)))
        if use.kind == READ and is_of_a_package:
            self._observe(observation(FILE, name), use)
        elif use.kind == READ:
            self._read.append(name)
        elif use.kind == LIST:
            self._observe(observation(LISTING, name), use)
        else:
            self._probed.append(name)
            is_known = (READ, use.path) in self._code.uses or not use.signature
            if use.kind == STAT and (os.path.islink(use.path) or not is_known):
                self._observe(observation(STATUS, name), use)
            if use.kind == STAT and self._tracks_times and not is_of_a_package:
                self._observe(observation(MODIFIED, name), use)

    def collect(self) -> ActionInputs:
        packages = self._tracker.packages
        owners = [self._code]
        for name, package in packages.closure(self._code.imports).items():
            if package is None:
                self._observe(observation(IMPORT, name))
                continue
            owners.append(package)
            for each in (observation(IMPORT, name), *packages.identity(name)):
                self._observe_loaded(each)
        for owner in owners:
            # The pool fills these in, since it knows what the worker was started with.
            self._observed |= dict.fromkeys(owner.variables, "")
            for use in owner.inputs():
                self._add(use, is_of_a_package=owner is not self._code)
        for path in self._code.cache_files():
            self._observe(observation(FILE, self._relative(path)))
        return ActionInputs(self._read, self._probed, self._observed)
