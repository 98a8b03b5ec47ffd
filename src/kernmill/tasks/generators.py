"""Runs a user's task at the moment when a kernel's build first looks at one of its targets.

doit's graph cannot hold this order. Configs and stamps are read before there is a graph, and only a
compile tells which headers it needs. So these tasks get a runner of their own.
"""

import collections
import contextlib
import copy
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from doit.control import TaskControl
from doit.loader import generate_tasks
from doit.reporter import ExecutedOnlyReporter
from doit.runner import Runner
from doit.task import Stream, Task

from ..cache.observations import FILE, LISTING, STATUS, parse_observation
from ..errors import ProjectError
from .freshness import Freshness


def _folders_above(path: str) -> Iterator[str]:
    while (folder := os.path.dirname(path)) != path:
        yield (path := folder)


class _Once:
    """A task's `execute`, which this module and doit's own runner may both come to."""

    def __init__(self, execute: Callable[[Stream], Any]) -> None:
        self._execute, self._lock = execute, threading.Lock()
        self._failure: Any = None
        self.ended = 0

    def __call__(self, stream: Stream) -> Any:
        with self._lock:
            if not self.ended:
                self._failure = self._execute(stream)
                self.ended = time.time_ns()
            return self._failure


class _Runner(Runner):  # type: ignore[misc]
    """Passes by the gate that doit's own runner puts before a task, since its caller is inside."""

    executes: dict[str, _Once]

    def execute_task(self, task: Task) -> Any:
        if not self.executes[task.name].ended:
            self.reporter.execute_task(task)
            if task.teardown:
                self.teardown_list.append(task)
        return self.executes[task.name](self.stream)


def with_created_tasks(tasks: Sequence[Task], placeholder: Task) -> list[Task]:
    """The tasks, with those that a `create_after` function makes instead of its placeholders."""
    creator, arguments = placeholder.loader.creator, placeholder.loader.kwargs or {}
    created = generate_tasks(placeholder.name, creator(**arguments), creator.__doc__)
    by_name = {task.name: task for task in created}
    for task in tasks:
        if task.loader and task.loader.creator == creator:  # `creates` gives several placeholders
            task.loader = None
            by_name.get(task.name, task).creator_params = task.creator_params
    return [*(task for task in tasks if task.name not in by_name), *created]


class Generators:
    def __init__(
        self,
        freshness: Freshness,
        options: Mapping[str, Any],
        output: IO[str],
        warn: Callable[[str], None],
    ) -> None:
        self._root, self._lock, self._warn = os.getcwd(), threading.Lock(), warn
        self._real_folders: dict[str, str] = {}
        self._has_passed: dict[str, bool] = {}
        reporter = ExecutedOnlyReporter(output, options)
        stream = Stream(options.get("verbosity"), False)
        # The copy shares the database, and is not given the gate.
        self._runner = _Runner(copy.copy(freshness), reporter, True, options.get("always"), stream)
        self._runner.executes = {}
        self.set_tasks([], [])

    def set_tasks(self, tasks: Sequence[Task], too_late: Sequence[Task]) -> None:
        """`tasks` need none of kernmill's. Those that are `too_late` do, and cannot run first."""
        self._control = TaskControl(list(tasks))
        self._makers = {os.path.realpath(t): task.name for task in tasks for t in task.targets}
        self._late = {os.path.realpath(t): task.name for task in too_late for t in task.targets}
        self._inside: dict[str, list[str]] = collections.defaultdict(list)  # targets by folder
        for target in self._makers:
            for folder in _folders_above(target):
                self._inside[folder].append(target)
        self._needed: dict[str, list[str]] = {}  # targets, by the path or observation
        for task in tasks:
            if task.name not in self._runner.executes:
                task.execute = self._runner.executes[task.name] = _Once(task.execute)

    def _real_path(self, path: str) -> str:
        folder, name = os.path.split(full := os.path.join(self._root, path))
        if name in ("", ".", "..") or os.path.islink(full):
            return os.path.realpath(full)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)

    def _targets_behind(self, name: str) -> list[str]:
        kind, subject = parse_observation(name)
        if kind not in ("", FILE, LISTING, STATUS):
            return []
        path = self._real_path(subject)
        if path in self._late:
            self._warn(
                f"a kernel reads {subject}, but its task {self._late[path]} depends on kernmill's "
                "tasks, and so cannot run before them"
            )
        targets = [each for each in (path, *_folders_above(path)) if each in self._makers]
        for target in self._inside.get(path, ()):
            entry = os.path.join(path, os.path.relpath(target, path).partition("/")[0])
            is_new_entry = entry == target or not os.path.exists(entry)
            if (kind == LISTING and is_new_entry) or not os.path.exists(path):
                targets.append(target)
        return targets

    def _run(self, task: str) -> bool:
        """With the tasks that it depends on. Returns whether all of them passed."""
        self._control.selected_tasks = [task]
        dispatcher, reporter = self._control.task_dispatcher(), self._runner.reporter
        self._runner.run_tasks(dispatcher)
        reporter.complete_run()
        reporter.failures.clear()
        reporter.outstream.flush()
        return bool(dispatcher.nodes[task].run_status != "failure")

    def run_once(self, task: str) -> bool:
        """Returns whether the task has passed, now or earlier."""
        with self._lock:
            if task not in self._has_passed:
                self._has_passed[task] = self._run(task)
            return self._has_passed[task]

    def update(self, names: Iterable[str]) -> int:
        ended = 0
        for name in names:
            if name not in self._needed:
                self._needed[name] = self._targets_behind(name)
            for target in self._needed[name]:
                task = self._makers[target]
                if not self.run_once(task):
                    shown = os.path.relpath(target, self._root)
                    raise ProjectError(f"the task {task}, which writes {shown}, has failed")
                ended = max(ended, self._runner.executes[task].ended)
        return ended

    def named_in(self, message: str) -> list[str]:
        def is_named(target: str) -> bool:
            name = re.escape(os.path.basename(target))
            return bool(re.search(rf"(?<![\w.-]){name}(?![\w-]|\.\w)", message))

        libraries = [f"lib{name}" for name in re.findall(r"(?<![\w-])-l([\w.+-]+)", message)]
        return [
            target
            for target in self._makers
            if is_named(target) or os.path.splitext(os.path.basename(target))[0] in libraries
        ]

    @contextlib.contextmanager
    def with_options(self, words: Mapping[str, Sequence[str]]) -> Iterator[None]:
        """Gives tasks their options from the command line. doit parses those only for a task that
        has none yet, so they are taken away again before it starts."""
        for name in words.keys() & self._control.tasks.keys():
            self._control.tasks[name].init_options(list(words[name]))
        yield
        for task in self._control.tasks.values():
            task.options = None

    def tear_down(self) -> None:
        self._runner.teardown()
