"""Which kernels a command line needs tasks for, and whether each selector matches one."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from doit import get_var
from doit.cmdparse import CmdOption, CmdParseError, TaskParse
from doit.task import Task

from ..builder.build import Build
from ..builder.step import BUNDLE_STEP, STAGES
from ..errors import BuildError, suggestion
from ..model.project import GENERATED, JUNIT, MANIFEST
from ..model.project import REPORT as REPORT_FILE
from .names import (
    BENCH,
    C_LIBRARY,
    DOCTOR,
    GC,
    PACK,
    PER_KERNEL,
    REPLACEABLE,
    REPLAY,
    REPORT,
    SHOW,
    WHEEL,
)

_WHOLE_PROJECT = (*STAGES, BUNDLE_STEP, MANIFEST, REPORT_FILE, JUNIT)


def _dependencies(task: Task) -> list[str]:
    return [*task.task_dep, *task.wild_dep, *task.setup_tasks, *task.calc_dep, *task.file_dep]


def _selectors(words: Sequence[str], tasks: Mapping[str, Task]) -> Sequence[str]:
    """The words that are sure to name tasks. After a task with options, only doit can tell."""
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
            except CmdParseError:  # doit will say so
                break
            given[word], rest = rest[: len(rest) - len(left)], left
        if task.pos_arg if task else word in (REPLAY, SHOW, PACK):
            break
    return _CommandLine(selectors, rest, given)


def _gather_shown(words: Sequence[str], users: Mapping[str, Task]) -> list[str]:
    """Turns `show:K/V` into `show K/V`, which must come last since it takes all that follows."""
    shown = [word for word in _split(words, users)[0] if word.startswith(f"{SHOW}:")]
    if SHOW in users or not shown:
        return list(words)
    others = [word for word in words if word not in shown]
    return [*others, *[SHOW] * (SHOW not in others), *(w.partition(":")[2] for w in shown)]


def kernels_named(words: Iterable[str], build: Build) -> list[str]:
    """The kernels whose own tasks these names, patterns or files may mean."""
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
        self._words = _gather_shown(words, self._users) if is_run else list(words)
        self._selectors, self.arguments, self.options = (
            _split(self._words, self._users) if is_run else _CommandLine(self._words, [], {})
        )
        self._producers = {t: task for task in user_tasks for t in task.targets} | self._users
        self._build = build
        self._is_run = is_run
        self.errands = [name for name in REPLACEABLE if name not in self._users]
        self._groups = [name for name in PER_KERNEL if name in self.errands]
        # A task that doit creates later can depend on anything.
        self._is_open = any(task.loader for task in user_tasks)
        self._mentioned = [word for task in user_tasks for word in _dependencies(task)]
        self._reached = reached = self._reach(self._selectors)
        self._members = {group: self._find_members(group) for group in self._groups}
        needs_bundle = self.has(REPORT) or self.has(BENCH) or bool(self.members(BENCH))
        self.wraps_the_bundle = not get_var("bundle")  # and no other, such as a merged one
        needs_bundle |= (self.has(WHEEL) or self.has(C_LIBRARY)) and self.wraps_the_bundle
        self.is_whole = needs_bundle or not reached.isdisjoint(_WHOLE_PROJECT)
        self.kernels = list(build.kernels) if self.is_whole else kernels_named(reached, build)
        self.may_measure = self._is_open or any(self._members.values()) or self.has(PACK)
        self.will_bundle = needs_bundle or not reached.isdisjoint((BUNDLE_STEP, MANIFEST))

    @property
    def only_lists_variants(self) -> bool:
        """Whether nothing past `expand` runs or is depended on, so that variants need no tasks."""
        words = (word for word in (*self._reached, *self._mentioned) if word not in self._producers)
        stages = {word.partition(":")[0] for word in words}
        return self._is_run and not self._is_open and stages <= {"config", "expand"}

    def _reach(self, words: Iterable[str]) -> set[str]:
        producers, reached, pending = self._producers, set(), list(words)
        while pending:
            if (word := pending.pop()) not in reached:
                reached.add(word)
                if "*" in word:
                    names = [*self._users, *STAGES, BUNDLE_STEP, *self.errands]
                    pending += fnmatch.filter(names, word)
                elif word in producers:
                    pending += [producers[word].name, *_dependencies(producers[word])]
        return reached

    def _any_is_kernmills(self, words: Iterable[str]) -> bool:
        others = [word for word in words if word not in self._producers]
        ours = (*_WHOLE_PROJECT, *self.errands, DOCTOR, GC, REPLAY)
        is_named = any(word in ours or self._is_ours(word) for word in others)
        return is_named or bool(kernels_named(others, self._build))

    @property
    def has_kernmills_tasks(self) -> bool:
        return self._any_is_kernmills(self._reached)

    def needs_kernmill(self, task: Task) -> bool:
        """Whether a user's task depends on a task or a file of kernmill's, however indirectly."""
        return self._any_is_kernmills(self._reach([task.name]))

    def is_complete(self, task: Task) -> bool:
        """Whether doit knows already each task that this one depends on."""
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

    def has(self, errand: str) -> bool:
        return errand in self.errands and errand in self._reached

    def names(self, task: str) -> bool:
        """Whether the task is asked for by its own name, and not by a group or a pattern."""
        return task in self._reached

    def members(self, group: str) -> list[str]:
        """The kernels whose task `group:KERNEL` is selected."""
        return self._members.get(group, [])

    def may_need_members(self, group: str) -> bool:
        """Making a task for each kernel would slow a build that has nothing to do."""
        is_mentioned = any(word.startswith(f"{group}:") for word in self._mentioned)
        return not self._is_run or self._is_open or is_mentioned or bool(self.members(group))

    def must_exist(self) -> list[str]:
        """doit checks the dependencies of all tasks, also of those that it will not run."""
        if self._is_open:
            return list(self._build.kernels)
        return kernels_named([*self._selectors, *self._mentioned], self._build)

    def _is_ours(self, word: str) -> bool:
        return word.partition(":")[0] in (*STAGES, *self._groups)

    def _resolve(self, word: str, names: Mapping[str, Task], files: set[str]) -> str:
        stage, _, rest = word.partition(":")
        kernel = self._build.loaded.get(rest.partition("/")[0]) if stage in STAGES else None
        if kernel and kernel.error and word not in names:
            raise kernel.error  # its variants are unknown, and this is why
        if kernel and rest == kernel.name and word not in names:
            word += "/*"
        if word in names or word in files or ("*" in word and fnmatch.filter(names, word)):
            return word
        if self._is_open and not self._is_ours(word):
            return word
        known = [n for n in names if ":" not in n or (kernel and n.startswith(f"{stage}:"))]
        known = [name for name in known if not name.startswith("_")]
        if self._is_ours(word) and kernel is None:
            known = [f"{stage}:{name}" for name in self._build.kernels]
        if stage == PACK and rest:
            raise BuildError(f"{word} matches no task; did you mean `{PACK} {rest}`?")
        if word in self._build.kernels:
            known = [f"{group}:{word}" for group in (*self._groups, "verify")]
            raise BuildError(f"{word} matches no task; name a kernel as in {', '.join(known)}")
        raise BuildError(f"{word} matches no task{suggestion(word, known)}")

    def mend_dependencies(self, tasks: Sequence[Task]) -> None:
        """Holds users' dependencies on kernmill's tasks to the same rules as selectors.

        doit would let a pattern that matches nothing pass, also where a broken config is why.
        """
        names = {task.name: task for task in tasks}
        for task in self._users.values():
            ours = [w for w in (*task.task_dep, *task.wild_dep) if self._is_ours(w)]
            task.task_dep = [word for word in task.task_dep if word not in ours]
            task.wild_dep = [word for word in task.wild_dep if word not in ours]
            for name in kernels_named([*ours, *task.file_dep], self._build):
                if self._build.loaded[name].error:
                    task.task_dep.append(f"config:{name}")
            for word in ours:
                try:
                    task.update_deps({"task_dep": [self._resolve(word, names, set())]})
                except BuildError as error:
                    if task.name in self._reached:
                        raise BuildError(f"{task.name} depends on {word}, but {error}") from None

    def resolve(self, tasks: Sequence[Task]) -> list[str]:
        """The words as doit should take them, where `compile:K` is short for `compile:K/*`."""
        names = {task.name: task for task in tasks}
        files = {target for task in tasks for target in task.targets}
        sure = _selectors(self._words, names)
        return [self._resolve(word, names, files) for word in sure] + self._words[len(sure) :]


def expand_patterns(words: Sequence[str], tasks: Sequence[Task]) -> list[str]:
    """Task names, for the commands that take no patterns and no files."""
    names = [task.name for task in tasks]
    makers = {target: task.name for task in tasks for target in task.targets}
    return [
        name
        for word in words
        for name in (fnmatch.filter(names, word) if "*" in word else [makers.get(word, word)])
    ]
