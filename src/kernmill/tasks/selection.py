"""Works out which kernels a command line needs, and resolves the task names in it."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from doit import get_var
from doit.cmdparse import CmdOption, CmdParseError, TaskParse
from doit.task import Task

from ..builder.build import Build
from ..builder.step import BUNDLE_STEP, KERNEL_STAGES, ORDER, STAGES
from ..errors import BuildError, suggestion
from ..model.project import GENERATED, JUNIT, MANIFEST
from ..model.project import REPORT as REPORT_FILE
from . import names
from .names import BENCH, PACK, REPORT, SHOW

_WHOLE_PROJECT = (*ORDER, MANIFEST, REPORT_FILE, JUNIT)


def _dependencies(task: Task) -> list[str]:
    return [*task.task_dep, *task.wild_dep, *task.setup_tasks, *task.calc_dep, *task.file_dep]


def _selectors(words: Sequence[str], tasks: Mapping[str, Task]) -> Sequence[str]:
    """The words up to the first task that has options. Only doit can parse the rest."""
    for position, word in enumerate(words):
        task = tasks.get(word)
        if task and (task.params or task.creator_params or task.pos_arg):
            return words[: position + 1]
    return words


class _CommandLine(NamedTuple):
    selectors: list[str]  # the words that select tasks, without those tasks' options
    arguments: list[str]  # of the last task
    options: dict[str, list[str]]  # by task


def _split(words: Sequence[str], users: Mapping[str, Task]) -> _CommandLine:
    selectors, rest, given = [], list(words), {}
    while rest:
        selectors.append(word := rest.pop(0))
        task = users.get(word)
        if task and (options := [*task.creator_params, *task.params]):
            try:
                left = TaskParse([CmdOption(option) for option in options]).parse(rest)[1]
            except CmdParseError:  # doit will report it
                break
            given[word], rest = rest[: len(rest) - len(left)], left
        if task.pos_arg if task else word in names.WITH_ARGUMENTS:
            break
    return _CommandLine(selectors, rest, given)


def _gather_shown(words: Sequence[str], users: Mapping[str, Task]) -> list[str]:
    """Turns `show:K/V` into `show K/V`, which must come last since it takes all that follows."""
    shown = [word for word in _split(words, users)[0] if word.startswith(f"{SHOW}:")]
    if SHOW in users or not shown:
        return list(words)
    others = [word for word in words if word not in shown]
    if SHOW not in others:
        others.append(SHOW)
    return [*others, *(word.partition(":")[2] for word in shown)]


def kernels_named(words: Iterable[str], build: Build) -> list[str]:
    """The kernels whose own tasks these names, patterns or files may refer to."""
    named = set()
    for word in words:
        stage, colon, rest = word.partition(":")
        if word.startswith(f"{GENERATED}/"):
            named.add(word.split("/")[1])
        elif "*" not in word:
            named.update([rest.partition("/")[0]] if stage in STAGES else ())
        elif colon and fnmatch.filter(STAGES, stage):
            named.update(fnmatch.filter(build.kernels, rest.partition("/")[0]))
        elif not colon and any(f"{s}:".startswith(word.partition("*")[0]) for s in STAGES):
            named.update(build.kernels)
    return [name for name in build.kernels if name in named]


class TaskSelection:
    def __init__(
        self, words: Sequence[str], user_tasks: Sequence[Task], build: Build, is_run: bool
    ) -> None:
        self._users = {task.name: task for task in user_tasks}
        if taken := self._users.keys() & {*ORDER, *names.RESERVED}:
            raise BuildError(f"dodo.py: rename task_{min(taken)}; kernmill has such a task")
        self._words = _gather_shown(words, self._users) if is_run else list(words)
        self._selectors, self.arguments, self.options = (
            _split(self._words, self._users) if is_run else _CommandLine(self._words, [], {})
        )
        self._producers = {t: task for task in user_tasks for t in task.targets} | self._users
        self._build = build
        self._is_run = is_run
        self.replaced = self._users.keys() & set(names.REPLACEABLE)
        self._commands = [name for name in names.REPLACEABLE if name not in self.replaced]
        self._groups = [name for name in names.PER_KERNEL if name not in self.replaced]
        # A task that doit creates during the run can depend on anything.
        self._has_delayed_tasks = any(task.loader for task in user_tasks)
        self._mentioned = [word for task in user_tasks for word in _dependencies(task)]
        self._reached = reached = self._reach(self._selectors)
        self._members = {group: self._find_members(group) for group in self._groups}
        self.packages_own_bundle = not get_var("bundle")
        self.will_bundle = (
            not reached.isdisjoint((BUNDLE_STEP, MANIFEST))
            or any(map(self.has, (names.BUILD, REPORT, BENCH)))
            or bool(self.members(BENCH))
            or (self.packages_own_bundle and any(map(self.has, (names.WHEEL, names.C_LIBRARY))))
        )
        self.is_whole = self.will_bundle or not reached.isdisjoint(_WHOLE_PROJECT)
        self.kernels = list(build.kernels) if self.is_whole else kernels_named(reached, build)

    @property
    def only_lists_variants(self) -> bool:
        """Whether nothing past `expand` runs or is depended on, so that variants need no tasks."""
        words = (word for word in (*self._reached, *self._mentioned) if word not in self._producers)
        stages = {word.partition(":")[0] for word in words}
        return self._is_run and not self._has_delayed_tasks and stages.issubset(KERNEL_STAGES)

    def _reach(self, words: Iterable[str]) -> set[str]:
        """These words, and all that the users' tasks among them depend on."""
        producers, reached, pending = self._producers, set(), list(words)
        while pending:
            if (word := pending.pop()) not in reached:
                reached.add(word)
                if "*" in word:
                    pending += fnmatch.filter([*self._users, *ORDER, *self._commands], word)
                elif word in producers:
                    pending += [producers[word].name, *_dependencies(producers[word])]
        return reached

    def _any_is_kernmills(self, words: Iterable[str]) -> bool:
        others = [word for word in words if word not in self._producers]
        ours = (*_WHOLE_PROJECT, *self._commands, *names.RESERVED)
        is_named = any(word in ours or self._is_ours(word) for word in others)
        return is_named or bool(kernels_named(others, self._build))

    @property
    def has_kernmills_tasks(self) -> bool:
        return self._any_is_kernmills(self._reached)

    def needs_kernmill(self, task: Task) -> bool:
        """Whether a user's task depends on a task or a file of kernmill's, however indirectly."""
        return self._any_is_kernmills(self._reach([task.name]))

    def is_complete(self, task: Task) -> bool:
        """Whether all the tasks that this one depends on have been created."""
        tasks = [self._users[word] for word in self._reach([task.name]) if word in self._users]
        needed = (name for each in tasks for name in (*each.task_dep, *each.setup_tasks))
        return all(name in self._users for name in needed) and not any(t.loader for t in tasks)

    def _selects_delayed(self, task: Task) -> bool:
        pattern = task.loader.target_regex
        return any(
            word.partition(":")[0] == task.name or (pattern and re.match(pattern, word))
            for word in self._reached
        )

    def next_to_create(self) -> Task | None:
        """A selected task of `create_after` that can be created before any of kernmill's runs."""
        for task in self._users.values():
            if task.loader and self._selects_delayed(task) and not self.needs_kernmill(task):
                awaited = [self._users.get(name) for name in task.task_dep]
                if all(each and self.is_complete(each) for each in awaited):
                    return task if self.has_kernmills_tasks else None
        return None

    def _find_members(self, group: str) -> list[str]:
        if group in self._reached:
            return list(self._build.kernels)
        found: set[str] = set()
        for word in self._reached:
            if "*" in word:
                found.update(fnmatch.filter([f"{group}:{k}" for k in self._build.kernels], word))
            elif word.startswith(f"{group}:"):
                found.add(word)
        return [k for k in self._build.kernels if f"{group}:{k}" in found] if found else []

    def has(self, command: str) -> bool:
        """Whether kernmill's task of this name is selected."""
        return command in self._commands and command in self._reached

    def is_named(self, task: str) -> bool:
        """Whether the task is asked for by its own name, and not by a group or a pattern."""
        return task in self._reached

    def members(self, group: str) -> list[str]:
        """The kernels whose task `group:KERNEL` is selected."""
        return self._members.get(group, [])

    def may_need_members(self, group: str) -> bool:
        """Whether to make the group's task for each kernel, which would slow a no-op build."""
        is_mentioned = any(word.startswith(f"{group}:") for word in self._mentioned)
        return (
            not self._is_run or self._has_delayed_tasks or is_mentioned or bool(self.members(group))
        )

    def must_exist(self) -> list[str]:
        """The kernels to load because doit checks the dependencies even of unselected tasks."""
        if self._has_delayed_tasks:
            return list(self._build.kernels)
        return kernels_named([*self._selectors, *self._mentioned], self._build)

    def _is_ours(self, word: str) -> bool:
        return word.partition(":")[0] in (*STAGES, *self._groups)

    def _resolve(self, word: str, tasks: Collection[str], files: Collection[str]) -> list[str]:
        """Returns the names or patterns that doit should take for `word`, or raises."""
        if word == names.BUILD and word not in self.replaced:
            return [BUNDLE_STEP]  # `clean` and `--single` do not follow a task's dependencies
        if word in tasks or word in files:
            return [word]
        stage, _, rest = word.partition(":")
        kernel = self._build.loaded.get(rest.partition("/")[0]) if stage in STAGES else None
        if kernel and kernel.error:
            raise kernel.error  # the reason why its variants are unknown
        if kernel and rest == kernel.name:
            word += "/*"
        if "*" in word and fnmatch.filter(tasks, word):
            return [word]
        labels = {step.label: step.name for step in kernel.steps} if kernel else {}
        if found := fnmatch.filter(labels, word):  # it names variants as messages do
            return [labels[label] for label in found]
        if self._has_delayed_tasks and not self._is_ours(word):
            return [word]
        known = [name for name in tasks if ":" not in name and not name.startswith("_")]
        known += [label for label in labels if label.startswith(f"{stage}:")]
        if self._is_ours(word) and kernel is None:
            known = [f"{stage}:{name}" for name in self._build.kernels]
        if stage == PACK and rest:
            raise BuildError(f"{word} matches no task; did you mean `{PACK} {rest}`?")
        if word in self._build.kernels:
            known = [f"{group}:{word}" for group in (*self._groups, "verify")]
            raise BuildError(f"{word} matches no task; name a kernel as in {', '.join(known)}")
        raise BuildError(f"{word} matches no task{suggestion(word, known)}")

    def resolve_dependencies(self, tasks: Sequence[Task]) -> None:
        """Resolves users' dependencies on kernmill's tasks like words of the command line.

        doit would accept a pattern that matches nothing, even if a broken config is the cause.
        """
        known = {task.name for task in tasks}
        for task in self._users.values():
            ours = [w for w in (*task.task_dep, *task.wild_dep) if self._is_ours(w)]
            task.task_dep = [word for word in task.task_dep if word not in ours]
            task.wild_dep = [word for word in task.wild_dep if word not in ours]
            for name in kernels_named([*ours, *task.file_dep], self._build):
                if self._build.loaded[name].error:
                    task.task_dep.append(f"config:{name}")
            for word in ours:
                try:
                    task.update_deps({"task_dep": self._resolve(word, known, ())})
                except BuildError as error:
                    if task.name in self._reached:
                        raise BuildError(f"{task.name} depends on {word}, but {error}") from None

    def resolve(self, tasks: Sequence[Task]) -> list[str]:
        """The words as doit should take them, where `compile:K` is short for `compile:K/*`."""
        by_name = {task.name: task for task in tasks}
        files = {target for task in tasks for target in task.targets}
        selectors = _selectors(self._words, by_name)
        resolved = [each for word in selectors for each in self._resolve(word, by_name, files)]
        return resolved + self._words[len(selectors) :]


def expand_patterns(words: Sequence[str], tasks: Sequence[Task]) -> list[str]:
    """Task names, for the commands that take no patterns and no files."""
    known = [task.name for task in tasks]
    makers = {target: task.name for task in tasks for target in task.targets}
    return [
        name
        for word in words
        for name in (fnmatch.filter(known, word) if "*" in word else [makers.get(word, word)])
    ]
