"""Which kernels a command line needs tasks for, and whether each selector matches one."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence

from doit.task import Task

from ..chain.build import Build
from ..chain.step import BUNDLE_STEP, STAGES
from ..errors import BuildError, suggestion
from ..project import GENERATED, JUNIT, MANIFEST, REPORT

_WHOLE_PROJECT = (*STAGES, BUNDLE_STEP, MANIFEST, REPORT, JUNIT)


def _dependencies(task: Task) -> list[str]:
    return [*task.task_dep, *task.wild_dep, *task.setup_tasks, *task.calc_dep, *task.file_dep]


def _selectors(words: Sequence[str], tasks: Mapping[str, Task]) -> Sequence[str]:
    """The words that are sure to name tasks. After a task with options, only doit can tell."""
    for position, word in enumerate(words):
        task = tasks.get(word)
        if task and (task.params or task.creator_params or task.pos_arg):
            return words[: position + 1]
    return words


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


class Selection:
    def __init__(self, words: Sequence[str], user_tasks: Sequence[Task], build: Build) -> None:
        self._words = list(words)
        self._users = {task.name: task for task in user_tasks}
        self._build = build
        producers = {target: task for task in user_tasks for target in task.targets} | self._users
        reached, pending = set(), list(words)
        while pending:
            if (word := pending.pop()) not in reached:
                reached.add(word)
                if "*" in word:
                    pending += fnmatch.filter([*self._users, *STAGES, BUNDLE_STEP], word)
                elif word in producers:
                    pending += [producers[word].name, *_dependencies(producers[word])]
        # A task that doit creates later can depend on anything.
        self._is_open = any(task.loader for task in user_tasks)
        self._reached = reached
        self.is_whole = not reached.isdisjoint(_WHOLE_PROJECT)
        self.kernels = list(build.kernels) if self.is_whole else kernels_named(reached, build)

    def must_exist(self) -> list[str]:
        """doit checks the dependencies of all tasks, also of those that it will not run."""
        if self._is_open:
            return list(self._build.kernels)
        mentioned = [word for task in self._users.values() for word in _dependencies(task)]
        return kernels_named([*self._words, *mentioned], self._build)

    def _resolve(self, word: str, names: Mapping[str, Task], files: set[str]) -> str:
        stage, _, rest = word.partition(":")
        kernel = self._build.loaded.get(rest.partition("/")[0]) if stage in STAGES else None
        if kernel and kernel.error and word not in names:
            raise kernel.error  # its variants are unknown, and this is why
        if kernel and rest == kernel.name and word not in names:
            word += "/*"
        if word in names or word in files or ("*" in word and fnmatch.filter(names, word)):
            return word
        if self._is_open and stage not in STAGES:
            return word
        known = [n for n in names if ":" not in n or (kernel and n.startswith(f"{stage}:"))]
        if stage in STAGES and kernel is None:
            known = [f"{stage}:{name}" for name in self._build.kernels]
        raise BuildError(f"{word} matches no task{suggestion(word, known)}")

    def mend_dependencies(self, tasks: Sequence[Task]) -> None:
        """Holds users' dependencies on kernmill's tasks to the same rules as selectors.

        doit would let a pattern that matches nothing pass, also where a broken config is why.
        """
        names = {task.name: task for task in tasks}
        for task in self._users.values():
            ours = [w for w in (*task.task_dep, *task.wild_dep) if w.partition(":")[0] in STAGES]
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
