"""Runs the programs of a launch one at a time, and switches from one that waits for another."""

import collections
import threading
from collections.abc import Callable, Iterable


class _CancelledError(Exception):
    """Ends a waiting program after another one has failed."""


class Scheduler:
    """A waiting program keeps its thread. One thread runs at a time, in a fixed order."""

    def __init__(self, programs: Iterable[int], run_program: Callable[[int], None]) -> None:
        self._pending = collections.deque(programs)
        self._run_program = run_program
        self._waiting: collections.deque[threading.Event] = collections.deque()
        self._finished = threading.Event()
        self._error: Exception | None = None

    def _run_pending(self) -> None:
        try:
            while self._pending:
                self._run_program(self._pending.popleft())
        except Exception as error:
            self._error = self._error or error
            self._pending.clear()
        (self._waiting.popleft() if self._waiting else self._finished).set()

    def run(self) -> None:
        self._run_pending()
        self._finished.wait()
        if self._error:
            raise self._error

    def switch(self) -> None:
        """Returns once each other program has ended or waits too."""
        self._waiting.append(turn := threading.Event())
        if self._pending:
            threading.Thread(target=self._run_pending, daemon=True).start()
        else:
            self._waiting.popleft().set()
        turn.wait()
        if self._error:
            raise _CancelledError
