"""Stands in for doit's dependency manager: the chain answers for its own tasks."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from doit.dependency import Dependency, DependencyStatus, JsonDB
from doit.task import Task

from ..builder.build import Build
from ..builder.step import BuildStep
from ..cache.outputs import Outputs
from ..model.project import STATE
from ..util.files import read_or_none, seal, unseal
from .commands import Command
from .graph import OwnTask

_DATABASE = f"{STATE}/tasks"
_REASONS = "kernmill"
_SHOWN_REASONS = 20


class _UserTasks(JsonDB):  # type: ignore[misc]
    """doit's records of users' own tasks, in a file that a kill cannot leave half written."""

    def __init__(self, name: str, codec: Any, module_name: str | None = None) -> None:
        self.name = name
        self._db = unseal(read_or_none(name)) or {}
        self._saved = seal(self._db)

    def dump(self) -> None:
        if (content := seal(self._db)) != self._saved:
            Outputs(os.getcwd()).write(self.name, content)
            self._saved = content


class Freshness(Dependency):  # type: ignore[misc]
    def __init__(self, build: Build, checker: type) -> None:
        super().__init__(_UserTasks, _DATABASE, checker_cls=checker)
        self._build = build
        self._forgotten: list[BuildStep] = []
        self._succeeded: set[str] = set()  # a generator may run before doit's graph gets to it

    def listen_to_forget(self, tasks: Sequence[Task]) -> None:
        steps = {task.name: task.step for task in tasks if isinstance(task, OwnTask) and task.step}

        def remove(name: str) -> None:
            self._forgotten += [steps[name]] if name in steps else []
            self.backend.remove(name)

        def remove_all() -> None:
            self._forgotten += steps.values()
            self.backend.remove_all()

        self.remove, self.remove_all = remove, remove_all

    def _reasons(self, task: OwnTask) -> list[str]:
        return task.step.reasons() if task.step else self._build.waiting([task.name])

    def get_status(self, task: Task, tasks_dict: Mapping[str, Task], get_log: bool = False) -> Any:
        if task.name in self._succeeded:
            return DependencyStatus(get_log)
        if not isinstance(task, OwnTask):
            return super().get_status(task, tasks_dict, get_log)
        build, status = self._build, DependencyStatus(get_log)
        if task.step:
            is_current = build.is_stamped(task.step) or task.step.is_current()
        else:  # by the time that a run gets to a stage's task, there is nothing left of it to do
            is_current = build.is_writable or not self._reasons(task)
        if not is_current:
            status.set_reason(_REASONS, self._reasons(task) if get_log else [])
        return status

    def save_success(self, task: Task, result_hash: str | None = None) -> None:
        if not isinstance(task, OwnTask | Command):
            super().save_success(task, result_hash)
            self._succeeded.add(task.name)
            self.backend.dump()  # doit would wait until the end, which a kill never reaches

    def remove_success(self, task: Task) -> None:
        self.backend.remove(task.name)

    def close(self) -> None:
        if self._build.is_writable:
            if self._forgotten:
                self._build.forget(self._forgotten)
                self._forgotten = []
            super().close()


def format_reasons(reasons: Mapping[str, Any]) -> str | None:
    """What `doit info` prints for one of kernmill's tasks; None for any other."""
    if _REASONS not in reasons:
        return None
    lines = [f" * {reason}" for reason in reasons[_REASONS]]
    if len(lines) > _SHOWN_REASONS:
        lines[_SHOWN_REASONS:] = [f" * and {len(lines) - _SHOWN_REASONS} more"]
    return "\n".join(lines)
