"""Gives a task that measures time the machine to itself."""

import collections
import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from doit.task import Task

from .commands import Command


class Gate:
    """Admits in order of arrival: any number that share, or one alone."""

    def __init__(self) -> None:
        self._present: collections.OrderedDict[object, bool] = collections.OrderedDict()
        self._changed = threading.Condition()

    def _may_enter(self, ticket: object) -> bool:
        for position, (other, is_alone) in enumerate(self._present.items()):
            if other is ticket:
                return position == 0 or not is_alone
            if is_alone:
                break
        return False

    @contextlib.contextmanager
    def entered(self, alone: bool) -> Iterator[None]:
        ticket = object()
        try:
            with self._changed:
                self._present[ticket] = alone
                self._changed.wait_for(lambda: self._may_enter(ticket))
            yield
        finally:
            with self._changed:
                self._present.pop(ticket, None)
                self._changed.notify_all()


def install_gate(freshness: Any) -> None:
    """doit asks for each task's status before it runs it, also of a task that it creates late.

    Working out a status renders and hashes, so that waits at the gate too.
    """
    gate, get_status = Gate(), freshness.get_status

    def gated_status(task: Task, *arguments: Any, **options: Any) -> Any:
        execute, is_errand = task.execute, isinstance(task, Command)

        def gated_execute(stream: Any) -> Any:
            with gate.entered(alone=is_errand and task.runs_alone):
                return execute(stream)

        task.execute = gated_execute
        with gate.entered(alone=False):
            return get_status(task, *arguments, **options)

    freshness.get_status = gated_status
