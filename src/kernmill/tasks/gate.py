"""A readers-writer lock, so that nothing runs beside a task that measures time."""

import contextlib
import threading
from collections.abc import Iterator


class Gate:
    """Admits in order of arrival: either any number of tasks that share, or one alone."""

    def __init__(self) -> None:
        self._queue: dict[object, bool] = {}  # whether each ticket wants to be alone
        self._changed = threading.Condition()

    def _may_enter(self, ticket: object) -> bool:
        for position, (other, is_alone) in enumerate(self._queue.items()):
            if other is ticket:
                return position == 0 or not is_alone
            if is_alone:
                break
        return False

    @contextlib.contextmanager
    def entered(self, alone: bool = False) -> Iterator[None]:
        ticket = object()
        try:
            with self._changed:
                self._queue[ticket] = alone
                self._changed.wait_for(lambda: self._may_enter(ticket))
            yield
        finally:
            with self._changed:
                self._queue.pop(ticket, None)
                self._changed.notify_all()
