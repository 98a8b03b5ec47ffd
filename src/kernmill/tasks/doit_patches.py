"""Everything that kernmill replaces in doit. Check these when the version of doit changes.

- `Freshness` replaces a command's dependency manager, which doit does not let a loader choose.
- `set_selection` changes a command's selected tasks, since doit knows no shorthand for them.
- `wrap_command` wraps a command's work, since doit has no hook that runs however that ends.
- `UserTaskGuard` wraps a user's task, since doit's thread runner does not isolate tasks.
- `GeneratorRunner` runs users' tasks from within another task, which doit's runner cannot.
"""

import contextlib
import copy
import functools
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from doit import Globals
from doit.cmd_info import Info
from doit.dependency import Dependency, DependencyStatus, JsonDB
from doit.runner import Runner
from doit.task import Stream, Task

from ..cache.outputs import Outputs
from ..model.project import STATE
from ..util.files import read_or_none, seal, unseal
from .gate import Gate
from .graph import OwnTask, StepTask

_REASONS = "kernmill"
_SHOWN_REASONS = 20

Lock = contextlib.AbstractContextManager[Any]


class UserTaskGuard:
    """Takes the place of a user's task's `execute`, and makes it safe among threads.

    It runs the task at most once, since both doit's runner and a GeneratorRunner may reach it. It
    holds `turn` meanwhile, since doit captures output by swapping sys.stdout.
    """

    def __init__(self, task: Task, gate: Gate, turn: Lock) -> None:
        self._execute, self._gate, self._turn = task.execute, gate, turn
        self._lock = threading.Lock()
        self._failure: Any = None
        self.ended_ns = 0
        teardown, main = task.execute_teardown, threading.main_thread()
        task.execute = self
        # doit's thread runner would run each teardown once in every thread.
        task.execute_teardown = lambda s: (
            teardown(s) if threading.current_thread() is main else None
        )

    def run_once(self, stream: Stream) -> Any:
        with self._lock:
            if not self.ended_ns:
                with self._turn:
                    self._failure = self._execute(stream)
                self.ended_ns = time.time_ns()
            return self._failure

    def __call__(self, stream: Stream) -> Any:
        with self._gate.entered():
            return self.run_once(stream)


class _Database(JsonDB):  # type: ignore[misc]
    """doit's records of users' tasks, in a file that a kill cannot leave half written."""

    def __init__(self, name: str, codec: Any, module_name: str | None = None) -> None:
        self.name = name
        self._db = unseal(read_or_none(name)) or {}
        self._saved = seal(self._db)
        self.removed: set[str] = set()  # task names, or * for all

    def remove(self, task_id: str) -> None:
        self.removed.add(task_id)
        super().remove(task_id)

    def remove_all(self) -> None:
        self.removed.add("*")
        super().remove_all()

    def dump(self) -> None:
        if (content := seal(self._db)) != self._saved:
            Outputs(os.getcwd()).write(self.name, content)
            self._saved = content


def _format_reasons(reasons: Mapping[str, Any]) -> str:
    if _REASONS not in reasons:
        return str(Info.get_reasons(reasons))
    lines = [f" * {reason}" for reason in reasons[_REASONS]]
    if len(lines) > _SHOWN_REASONS:
        lines[_SHOWN_REASONS:] = [f" * and {len(lines) - _SHOWN_REASONS} more"]
    return "\n".join(lines)


class Freshness(Dependency):  # type: ignore[misc]
    """Asks a step whether its task is up to date, and leaves users' tasks to doit."""

    def __init__(self, cmd: Any, checker: str | type, is_writable: bool, turn: Lock) -> None:
        super().__init__(_Database, f"{STATE}/tasks", checker_cls=cmd.get_checker_cls(checker))
        self.gate = self._status_gate = Gate()
        self._turn, self._is_writable, self._is_building = turn, is_writable, cmd.execute_tasks
        self._succeeded: set[str] = set()  # a generator may run before doit's runner reaches it
        cmd.dep_manager = Globals.dep_manager = self
        if isinstance(cmd, Info):
            cmd.get_reasons = _format_reasons

    def guard(self, task: Task) -> None:
        if not isinstance(task, OwnTask) and not isinstance(task.execute, UserTaskGuard):
            UserTaskGuard(task, self.gate, self._turn)

    def get_status(self, task: Task, tasks_dict: Mapping[str, Task], get_log: bool = False) -> Any:
        """doit calls this before it runs any task, even one that it creates during the run."""
        self.guard(task)
        status = DependencyStatus(get_log)
        with self._status_gate.entered():  # finding a status renders and hashes
            if isinstance(task, StepTask):
                if not task.may_skip(self._is_building):
                    status.set_reason(_REASONS, task.reasons() if get_log else [])
            elif task.name not in self._succeeded:
                status = super().get_status(task, tasks_dict, get_log)
        return status

    def without_gate(self) -> "Freshness":
        """A copy that shares the database, for a caller that is already inside the gate."""
        other = copy.copy(self)
        other._status_gate = Gate()
        return other

    def save_success(self, task: Task, result_hash: str | None = None) -> None:
        if not isinstance(task, OwnTask):
            super().save_success(task, result_hash)
            self._succeeded.add(task.name)
            self.backend.dump()  # doit would wait until the end, which a killed build never reaches

    def is_forgotten(self, task: Task) -> bool:
        return not self.backend.removed.isdisjoint((task.name, "*"))

    def close(self) -> None:
        if self._is_writable:
            super().close()


class GeneratorRunner(Runner):  # type: ignore[misc]
    """Does not wait at the gate, since the step that needs the task is already inside it."""

    def execute_task(self, task: Task) -> Any:
        if not task.execute.ended_ns:
            self.reporter.execute_task(task)
            if task.teardown:
                self.teardown_list.append(task)
        return task.execute.run_once(self.stream)


def set_selection(cmd: Any, pos_args: list[str], words: list[str]) -> None:
    """Some commands read `sel_tasks`, and others their positional arguments."""
    if pos_args:
        pos_args[:] = words
    cmd.sel_tasks = words


def wrap_command(cmd: Any, wrapper: Callable[[Callable[[], int]], int]) -> None:
    """`wrapper` gets a function that does the command's work, and returns the exit status."""
    execute = cmd._execute

    @functools.wraps(execute)  # doit picks the options by the function's signature
    def wrapped(**options: Any) -> int:
        return wrapper(lambda: execute(**options) or 0)

    cmd._execute = wrapped
