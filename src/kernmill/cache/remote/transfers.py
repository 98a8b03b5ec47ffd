"""Runs transfers in the background, and gives up when waiting for them has cost too much."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

NEEDED, PREFETCH, UPLOAD = range(3)  # the most urgent first
PATIENCE = 6.0  # seconds of waiting, beyond those that the cache has saved
MAX_THREADS = 32


class GaveUpError(Exception):
    pass


class Transfers:
    """Its threads are daemons, so one that hangs does not keep the process alive."""

    def __init__(self, warn: Callable[[str | Exception], None]) -> None:
        self._warn = warn
        self._queue: queue.PriorityQueue[tuple[int, int, Any, Any]] = queue.PriorityQueue()
        self._serials = itertools.count()
        self._changed = threading.Condition()
        self._threads = self._uploads = self._waiting = 0
        self._waited, self._since = 0.0, 0.0
        self._has_stopped = self._is_closing = False

    def _give_up(self, trouble: str | Exception) -> None:
        with self._changed:
            had_stopped, self._has_stopped = self._has_stopped, True
            if not had_stopped:
                self._warn(trouble)
            self._changed.notify_all()

    def _claim(self, future: Future[Any], priority: int) -> bool:
        """Whether to run the transfer. A prefetch is queued again once it is needed."""
        with self._changed:
            is_wanted = not self._has_stopped and (priority == UPLOAD or not self._is_closing)
            is_free = not future.running() and not future.done()
            return is_wanted and is_free and future.set_running_or_notify_cancel()

    def _serve(self) -> None:
        while (job := self._queue.get())[2] is not None:
            priority, _, future, work = job
            try:
                if self._claim(future, priority):
                    future.set_result(work())
            except Exception as error:  # a library for a remote system can raise anything
                self._give_up(error)
            with self._changed:
                self._uploads -= priority == UPLOAD
                self._changed.notify_all()

    def start(self, future: Future[T], work: Callable[[], T], priority: int) -> None:
        with self._changed:
            if self._has_stopped:
                return
            self._uploads += priority == UPLOAD
            self._queue.put((priority, next(self._serials), future, work))
            if self._threads < MAX_THREADS:
                self._threads += 1
                threading.Thread(target=self._serve, daemon=True).start()

    def _update_waited(self, more_waiting: int = 0) -> None:
        """Waiting time counts once, however many threads wait."""
        now = time.monotonic()
        self._waited += now - self._since if self._waiting else 0
        self._since, self._waiting = now, self._waiting + more_waiting

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        with self._changed:
            self._update_waited(1)
            try:
                while not is_done():
                    self._update_waited()
                    if self._waited >= PATIENCE:
                        self._give_up("is too slow, or does not answer")
                    if self._has_stopped:
                        raise GaveUpError
                    self._changed.wait(PATIENCE - self._waited)
            finally:
                self._update_waited(-1)

    def wait(self, future: Future[T]) -> T:
        """Raises GaveUpError."""
        self._wait_until(future.done)
        return future.result()

    def credit(self, seconds: float) -> None:
        """Allows more waiting, since a download has saved the build this much time."""
        with self._changed:
            self._update_waited()
            self._waited = max(self._waited - seconds, 0)

    def close(self) -> None:
        """Waits for the uploads, within what is left of PATIENCE."""
        self._is_closing = True
        with contextlib.suppress(GaveUpError):
            self._wait_until(lambda: not self._uploads)
        with self._changed:
            self._has_stopped = True
            for _ in range(self._threads):
                self._queue.put((NEEDED, next(self._serials), None, None))
