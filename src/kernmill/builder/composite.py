"""Performs composite actions, such as a library that is linked from several objects.

A composite is cached like any action, with the inputs of all its subactions as its own. So a build
that finds it in the cache never looks at the subactions.
"""

import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..cache.result import ActionResult
from ..cache.snapshot import ABSENT, PRESENT, States
from ..execute.action import Action, AnyAction, Item, Product, T
from ..execute.runner import ResultWithFiles, Runner
from ..util.files import digest_json
from ..util.machine import cores

# Each variant's thread may start threads of its own. Together they run one tool for each core.
_CORES = threading.Semaphore(cores())


def _merged(each: Sequence[States]) -> States | None:
    """None if a file changed between two subactions."""
    merged: States = {}
    for states in each:
        for path, state in states.items():
            known = merged.setdefault(path, state)
            if known != state and (ABSENT in (known, state) or PRESENT not in (known, state)):
                return None
            if known == PRESENT:
                merged[path] = state
    return merged


class _SubactionRunner:
    def __init__(self, obtain: Callable[[AnyAction], tuple[str, ResultWithFiles[Any]]]) -> None:
        self._obtain = obtain
        self.inputs: dict[str, str] = {}  # by key

    def run(self, action: Action[Any, Any, T]) -> Product[T]:
        key, (result, files) = self._obtain(action)
        self.inputs[key] = result.inputs
        return Product(result.outcome, files)

    def map(self, function: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        if not items[1:]:
            return list(map(function, items))
        with concurrent.futures.ThreadPoolExecutor(cores()) as threads:
            return list(threads.map(function, items))


class Composites:
    """An instance serves one kernel."""

    def __init__(self, runner: Runner, force: bool) -> None:
        self._runner = runner
        self._store = runner.services.store
        self._force = force
        self._made: dict[str, ActionResult[Any]] = {}  # in this build, with uncached failures

    def _load(self, action: Action[Any, Any, T], key: str) -> ResultWithFiles[T] | None:
        result = self._made.get(key)
        if result is None and not self._force:
            result = self._runner.look_up(action, key) or self._runner.fetch(action, key)
        return self._runner.with_files(result)

    def _obtain(self, action: Action[Any, Any, T]) -> tuple[str, ResultWithFiles[T]]:
        key = self._runner.key(action)
        with self._runner.services.exclusive(key):
            if (performed := self._load(action, key)) is None:
                with contextlib.nullcontext() if self._runner.services.cluster else _CORES:
                    started = time.monotonic()
                    performed = self._runner.perform(action, key)
                self._runner.publish(key, performed.result, time.monotonic() - started)
                if performed.result.inputs:
                    self._made[key] = performed.result
        return key, performed

    def run_as_subactions(self, action: Action[Any, Any, T]) -> Product[T]:
        """Caches a simple action as a subaction, and of a composite only its subactions."""
        subactions = _SubactionRunner(self._obtain)
        return action.compose(subactions) if action.is_composite else subactions.run(action)

    def _key_of_last_run(self, step: str) -> str:
        """Lists the step's last subactions. Unlike its cache key, this key survives edits."""
        return digest_json(["subactions", self._runner.services.root, step])

    def perform(
        self, step: str, action: Action[Any, Any, T], keeps_failures: bool
    ) -> ResultWithFiles[T]:
        """As `Runner.perform` does for a simple action."""
        runner, subactions = self._runner, _SubactionRunner(self._obtain)
        try:
            product = action.compose(subactions)
        finally:
            listed = ActionResult("", {}, None, sorted(subactions.inputs))
            self._store.add_result(self._key_of_last_run(step), listed)
        outputs = {name: self._store.put(data) for name, data in product.files.items()}
        snapshot = runner.services.snapshot
        loaded = [
            snapshot.load_states(name) if name else None for name in subactions.inputs.values()
        ]
        states = None if None in loaded else _merged([each or {} for each in loaded])
        if states is None or not all(map(runner.tracker.is_unchanged, action.tools)):
            runner.tracker.inputs_unchanged = False
            return ResultWithFiles(ActionResult("", outputs, product.outcome), product.files)
        result = ActionResult(
            snapshot.save_states(states), outputs, product.outcome, listed.subactions
        )
        if keeps_failures or not result.failure:
            self._store.add_result(runner.key(action), result)
        return ResultWithFiles(result, product.files)

    def forget(self, step: str, key: str | None) -> None:
        """Forgets the subactions of the results under `key`, and those of the step's last run."""
        for listing in filter(None, (key, self._key_of_last_run(step))):
            for result in self._store.results(listing):
                for subaction in result.subactions:
                    self._store.forget(subaction)
