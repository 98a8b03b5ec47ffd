"""Runs a generator, which is a user's task with targets, when a build first looks at one of those.

doit's graph cannot express that order: configs and stamps are read before there is a graph, and
only a compile tells which headers it needs. So these tasks get a runner of their own.
"""

import collections
import contextlib
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from doit.control import TaskControl
from doit.loader import generate_tasks
from doit.reporter import ExecutedOnlyReporter
from doit.task import Stream, Task

from ..builder.build import Build
from ..cache.observations import FILE, LISTING, STATUS, parse_observation
from ..config.discovery import find_configs
from ..errors import BuildError, ProjectError
from ..model.project import CONFIGS
from .doit_patches import Freshness, GeneratorRunner
from .selection import TaskSelection
from .terminal import warn


def _folders_above(path: str) -> Iterator[str]:
    while (folder := os.path.dirname(path)) != path:
        yield (path := folder)


def _with_created_tasks(tasks: Sequence[Task], placeholder: Task) -> list[Task]:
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
        self, build: Build, freshness: Freshness, options: Mapping[str, Any], output: IO[str]
    ) -> None:
        self._build, self._freshness = build, freshness
        self._root, self._lock = build.root, threading.Lock()
        self._real_folders: dict[str, str] = {}
        self._has_passed: dict[str, bool] = {}
        self._runner = GeneratorRunner(
            freshness.without_gate(),
            ExecutedOnlyReporter(output, options),
            continue_=True,
            always_execute=options.get("always"),
            stream=Stream(options.get("verbosity"), False),
        )

    def _select(self, words: Sequence[str], tasks: Sequence[Task]) -> TaskSelection:
        """Indexes the tasks' targets, and tells the build of the configs among them."""
        targets = [os.path.relpath(target) for task in tasks for target in task.targets]
        self._build.set_configs(find_configs(self._root, targets))
        selection = TaskSelection(words, tasks, self._build, True)
        late = [task for task in tasks if selection.needs_kernmill(task)]  # cannot run first
        early = [task for task in tasks if task not in late and selection.is_complete(task)]
        for task in early:
            self._freshness.guard(task)
        self._control = TaskControl(early)
        self._makers = {os.path.realpath(t): task.name for task in early for t in task.targets}
        self._late = {os.path.realpath(t): task.name for task in late for t in task.targets}
        self._inside: dict[str, list[str]] = collections.defaultdict(list)  # targets by folder
        for target in self._makers:
            for folder in _folders_above(target):
                self._inside[folder].append(target)
        self._needed: dict[str, list[str]] = {}  # targets, by the path or observation
        return selection

    def start(
        self, words: Sequence[str], tasks: list[Task], loading: contextlib.ExitStack
    ) -> TaskSelection:
        """From here on, a task runs as soon as the build looks at one of its targets.

        Adds the selected tasks of `create_after` to `tasks`, since doit would create them only
        after kernels have read their targets. Close `loading` before doit's runner starts.
        """
        selection = self._select(words, tasks)
        while placeholder := selection.next_to_create():
            with self._with_options(selection.options):
                if not all(map(self._run_once, placeholder.task_dep)):
                    raise BuildError(
                        f"the task {placeholder.loader.task_dep} has failed, so the task "
                        f"{placeholder.name} cannot be created"
                    )
            tasks[:] = _with_created_tasks(tasks, placeholder)
            selection = self._select(words, tasks)
        self._build.stamps.generated = self
        writes_configs = any(os.path.relpath(t) == CONFIGS for task in tasks for t in task.targets)
        if writes_configs and selection.has_kernmills_tasks:  # it decides which kernels exist
            with self._with_options(selection.options):
                self.update([CONFIGS])
            selection = self._select(words, tasks)
        loading.enter_context(self._with_options(selection.options))
        return selection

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
            warn(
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

    def _run_once(self, task: str) -> bool:
        """Runs the task and its dependencies. Returns whether all have passed, now or earlier."""
        with self._lock:
            if task not in self._has_passed:
                self._control.selected_tasks = [task]
                dispatcher, reporter = self._control.task_dispatcher(), self._runner.reporter
                self._runner.run_tasks(dispatcher)
                reporter.complete_run()
                reporter.failures.clear()
                reporter.outstream.flush()
                self._has_passed[task] = dispatcher.nodes[task].run_status != "failure"
            return self._has_passed[task]

    def update(self, names: Iterable[str]) -> int:
        """Runs the tasks that write these inputs. Returns when the last of them ended, in ns."""
        ended = 0
        for name in names:
            if name not in self._needed:
                self._needed[name] = self._targets_behind(name)
            for target in self._needed[name]:
                task = self._makers[target]
                if not self._run_once(task):
                    shown = os.path.relpath(target, self._root)
                    raise ProjectError(f"the task {task}, which writes {shown}, has failed")
                ended = max(ended, self._control.tasks[task].execute.ended_ns)
        return ended

    def named_in(self, message: str) -> list[str]:
        """The targets that an error mentions, by their file name or as -lNAME."""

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
    def _with_options(self, words: Mapping[str, Sequence[str]]) -> Iterator[None]:
        """Gives tasks their options from the command line. doit parses those only for a task that
        has none yet, so they are removed again before its own runner starts."""
        for name in words.keys() & self._control.tasks.keys():
            self._control.tasks[name].init_options(list(words[name]))
        yield
        for task in self._control.tasks.values():
            task.options = None

    def tear_down(self) -> None:
        self._runner.teardown()
